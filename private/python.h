/* What the Python package needs of the library. See private/common.h. */
#ifndef NT_PRIVATE_PYTHON_H
#define NT_PRIVATE_PYTHON_H

#include "common/key.h"
#include "private/common.h"

/* ---- Which model an open one is, to open the same one again in another process */

/* Changes with the version of any of its files. Reads those that have no validator. */
NT_API nt_key ntx_model_version(const nt_model *model);

/* A URL, with no secret, that names the model at its commit; or NULL. */
NT_API const char *ntx_model_pinned_url(const nt_model *model);

/* Whether it has metadata, or a table of it that is empty. */
NT_API bool ntx_model_has_metadata(const nt_model *model);

/* `url` as it may be stored: an HTTP URL that holds a secret gives way to its name, and any other
 * is as it was. For free(), or NULL with the error set. */
NT_API char *ntx_url_without_secrets(const char *url);

/* ---- A model's directory */

/* Its URL, at a commit if it has one, and then a line for each file; for free(). Empty if `url`
 * names a file, or its origin has no listings. */
NT_API nt_status ntx_list(const char *url, char **listing);

/* The URL, for free(), of a file in it. A name that leads out of it is NT_ERR_FORMAT. */
NT_API nt_status ntx_url_below(const char *directory, const char *name, char **child);

/* For the URLs that this thread opens, "NAME=value" strings take the place of those variables. They
 * end with an empty one, and must last until the next call. NULL ends that. */
NT_API void ntx_variables_override(const char *variables);

/* ---- Bypassing the disk cache. A loop over more bytes than it holds can keep only some of them,
 * and to write the others to disk would evict those. The first two calls are hints that return at
 * once, and ignore memory that is not remote. */

/* Starts fetching the first `ahead_bytes` of a range. Until ntx_bypass_end, whatever is fetched of
 * the range goes to memory. */
NT_API nt_status ntx_bypass_begin(const void *ptr, size_t length, size_t ahead_bytes);

/* The range is not needed again soon. Frees its blocks in memory, and makes those on disk the first
 * to be evicted. A block that it shares with its neighbours stays as it is. */
NT_API nt_status ntx_bypass_end(const void *ptr, size_t length);

/* The most that blocks in memory come to, while nothing else draws on NT_HOST_LIMIT. */
NT_API uint64_t ntx_bypass_max_bytes(void);

/* ---- Scattered rows of a table that is larger than the cache. The blocks around them would be
 * evicted before the rest of them was read. */

/* As nt_read_ranges; but of a range that is not cached, only its own bytes are fetched, and they
 * are not kept. `into` must be ordinary memory: a thread of ours writes to it. */
NT_API nt_status ntx_read_scattered(const nt_range *ranges, size_t count);

/* ---- Read-ahead */

/* The tensor of that index is about to be read whole. A caller who goes through them in the order
 * of the files or of the names is fetched ahead of. One thread at a time for a model. */
NT_API void ntx_hint_tensor_read(nt_model *model, size_t index);

/* Those from that index on will all be read next, in the order of the files. Say it again, with a
 * higher index, as they are. One thread at a time for a model. */
NT_API void ntx_hint_tensors_from(nt_model *model, size_t index);

/* ---- Views */

/* Maps a second time the `length` bytes, above 0, at `ptr`, which lie in one remote or local
 * mapping: the same version, without asking the origin, and without what was written there. It is
 * as if from nt_alloc_remote or, if `writable`, nt_alloc_remote_cow. NULL on failure. */
NT_API void *ntx_alloc_duplicate(const void *ptr, size_t length, bool writable);

/* A view: bytes of a remote file, fetched once, as private memory that only the kernel
 * looks after.
 *
 * It maps the store's data file copy-on-write, so nothing is copied, no read or write needs us or
 * a signal, and any system call may use it. Its leases belong to a description of their own, which
 * only a mapped page keeps open. So they last exactly as long as the view does, in this process and
 * in each forked child, and no eviction request can end them. Blocks that the disk has no room for
 * are copied, and count against the host budget. Writes do not. */
typedef struct ntx_view {
    char *address; /* as aligned as `ptr` was, up to a page */
    char *pages;   /* the blocks, and then the anchor: the page that keeps the leases */
    size_t page_bytes;
    uint64_t host_bytes;
    struct nt_view_lease *lease; /* where no page can keep them, as on overlayfs; else NULL */
} ntx_view;

/* False for bytes that are not served by the cache, as those of a local file. */
NT_API bool ntx_view_is_possible(const void *ptr);

/* Fetches a range of a read-only mapping, as nt_read_ranges does. The view outlives the mapping. */
NT_API nt_status ntx_view_new(const void *ptr, size_t length, nt_progress_fn progress,
                              void *context, ntx_view **out);

/* From any thread. `view` may be NULL. */
NT_API void ntx_view_free(ntx_view *view);

/* ---- Devices. Any thread may call these. */

/* Copies each range to its `into`, which is memory of `device` that the caller owns, while the
 * ranges after it are fetched. Waits first for `stream`, whose work may still use that memory, and
 * returns once all has arrived. `progress` may be NULL. */
NT_API nt_status ntx_upload(const nt_range *ranges, size_t count, int device, void *stream,
                            nt_progress_fn progress, void *context);

/* ---- Device memory for a framework. It has no host side, is aligned as cudaMalloc's, counts
 * against NT_DEVICE_LIMIT, and is never demoted. The address of 0 bytes is NULL. Each allocation
 * knows its size, device and stream, so a free ignores those arguments, which PyTorch passes. */

/* A segment for the framework's own pool to cut up. No stream is using it. PyTorch's MemPool takes
 * the second form, which logs a failure and returns NULL. */
NT_API nt_status ntx_segment_take(size_t bytes, int device, void *stream, void **address);
NT_API void *ntx_segment_alloc(size_t bytes, int device, void *stream);

/* Waits for the device, and gives the memory back to the runtime. */
NT_API void ntx_segment_free(void *address, size_t bytes, int device, void *stream);

/* One tensor's memory, for work that is queued on `stream` from now on. It may be what that stream
 * is still using under an earlier allocation, and then costs no call to the runtime. */
NT_API void *ntx_torch_alloc(size_t bytes, int device, void *stream);

/* Notes that another stream of the same device uses the allocation that starts at `address`. */
NT_API void ntx_torch_record_stream(void *address, void *stream);

/* Returns at once. The memory is used again only behind the work that is by now on the allocation's
 * own stream, and on all that were recorded. */
NT_API void ntx_torch_free(void *address, size_t bytes, int device, void *stream);

/* Waits for the streams that use freed memory, and gives it back to the runtime. */
NT_API void ntx_torch_empty_cache(void);

/* PyTorch does not check ntx_torch_alloc for NULL, so on failure that calls this function instead
 * of returning: libtorch's aoti_torch_check, which throws. */
typedef void ntx_torch_check_fn(bool is_well, const char *function, const char *file, uint32_t line,
                                const char *message);
NT_API void ntx_torch_set_check(ntx_torch_check_fn *function);

/* Between these, a stream may be capturing a graph, and ntx_torch_alloc refuses one that is. They
 * nest, and ignore the arguments that PyTorch passes. */
NT_API void ntx_torch_capture_begin(void);
NT_API void ntx_torch_capture_end(void);

/* As in torch.cuda.memory_stats. */
typedef struct ntx_torch_stat {
    uint64_t current;
    uint64_t peak;
    uint64_t allocated;
    uint64_t freed;
} ntx_torch_stat;

enum {
    NTX_TORCH_TENSORS,
    NTX_TORCH_ALLOCATED_BYTES,
    NTX_TORCH_RESERVED_BYTES,
    NTX_TORCH_STATS
};

typedef struct ntx_torch_usage {
    ntx_torch_stat stats[NTX_TORCH_STATS];
    uint64_t failures; /* for lack of memory */
} ntx_torch_usage;

/* Of ntx_torch_alloc on one device, after any reset. It starts no device. */
NT_API void ntx_torch_read_usage(int device, bool resets_peaks, bool resets_totals,
                                 ntx_torch_usage *usage);

#endif
