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
} ntx_view;

/* False for bytes that are not served by the cache, as those of a local file. */
NT_API bool ntx_view_is_possible(const void *ptr);

/* Fetches a range of a read-only mapping, as nt_read_ranges does. The view outlives the mapping. */
NT_API nt_status ntx_view_new(const void *ptr, size_t length, nt_progress_fn progress,
                              void *context, ntx_view **out);

/* From any thread. `view` may be NULL. */
NT_API void ntx_view_free(ntx_view *view);

/* ---- PyTorch's pluggable CUDA allocator: device memory with no host side. It comes from the
 * device's chunk cache and counts against NT_DEVICE_LIMIT, but is never demoted. PyTorch takes no
 * status, so each call also logs its failure. Any thread may call them. */

/* Memory for work that is queued on `stream` from now on, 256-byte aligned. It may be what that
 * stream is still using under an earlier allocation. NULL on failure, and for 0 bytes. */
NT_API void *ntx_torch_alloc(size_t bytes, int device, void *stream);

/* Notes that another stream of the same device uses the allocation that starts at `address`. */
NT_API void ntx_torch_record_stream(void *address, void *stream);

/* Returns at once. Other streams get the memory when the allocation's own, and all that were
 * recorded, have finished what is on them by now. The allocation knows its size, device and stream,
 * so those arguments are ignored. */
NT_API void ntx_torch_free(void *address, size_t bytes, int device, void *stream);

#endif
