/* What the preload needs of the library. See private/common.h. */
#ifndef NT_PRIVATE_PRELOAD_H
#define NT_PRIVATE_PRELOAD_H

#include <sys/uio.h>

#include "common/key.h"
#include "common/pages.h"
#include "private/common.h"

/* ---- Start, fork and threads */

/* For the preload's constructor. Puts the options in force unless they are, and then the program's
 * own first nt_init still fixes them. Opens no file and starts no thread. */
NT_API nt_status ntx_preload_init(void);

/* Registers the fork handlers, unless that is done. Those registered later run around ours. */
NT_API void ntx_fork_install(void);

/* Whether a thread that begins at `start` is the library's own. */
NT_API bool ntx_is_thread_main(void *(*start)(void *));

/* ---- Large blocks: heap allocations that behave as malloc's do. Each starts on a page, is private
 * to a forked child, and needs no call to a device. These run inside malloc, once the options are
 * loaded, and may change errno. */

typedef struct ntx_large {
    void *base;      /* NULL if there is no block */
    bool is_refused; /* by a limit that the user set, so no other heap may serve it */
} ntx_large;

/* `alignment` is a power of two. */
NT_API ntx_large ntx_large_alloc(size_t bytes, size_t alignment, bool is_zeroed);

/* The size of the block that starts at `base`, or 0 if none does. Takes no lock. */
NT_API size_t ntx_large_bytes(const void *base);

/* Resizes a block, in place if it can. If there is no new block, the old one is as it was. */
NT_API ntx_large ntx_large_resize(void *base, size_t bytes);

NT_API void ntx_large_free(void *base);

/* The program is about to protect, lock or advise pages from `address` on. If they are a block's,
 * that is undone when it is freed, as it is where glibc unmaps the block. Takes no lock. */
NT_API void ntx_large_note_altered(const void *address);

/* Gives all that the chunk cache holds back to the system. False if that was nothing. */
NT_API bool ntx_large_trim(void);

/* Has a GC thread call `decay` every NT_CHUNK_IDLE, for the heap of small blocks. The caller may
 * hold a lock of the library. False if it must try again. */
NT_API bool ntx_heap_start_decay(void (*decay)(void));

/* ---- Opening a file in two steps, so that many can be asked for at once */

typedef struct ntx_opening ntx_opening;

/* No secret in any of it. */
typedef struct ntx_opened {
    void *address; /* of the whole file, read-only, until ntx_unmap */
    uint64_t size;
    nt_key version;        /* equal only for the same bytes under the same name */
    bool is_pinned;        /* the URL names these bytes for good */
    bool needs_confirming; /* its Cache-Control wants the origin asked at each use */
    char *name;
    char *version_token; /* NULL if the origin gives no validator */
    char *path;          /* a local file of the user's that holds these bytes; or NULL */
} ntx_opened;

/* Asks the origin, if it must, and returns at once. With a `version_token`, opens the version that
 * it came from, and asks nothing. A forked child must leave its parent's openings alone. */
NT_API nt_status ntx_opening_begin(const char *url, const char *version_token, ntx_opening **out);

/* Whether finishing it may have to wait for the origin. */
NT_API bool ntx_opening_asks(const ntx_opening *opening);

/* Either one frees the opening. */
NT_API nt_status ntx_opening_finish(ntx_opening *opening, ntx_opened *opened);
NT_API void ntx_opening_abandon(ntx_opening *opening);

/* Frees the texts. The mapping stays. */
NT_API void ntx_opened_clear(ntx_opened *opened);

NT_API void ntx_unmap(void *address);

/* ---- Loans: bytes of a mapping that one thread can copy, or give to a system call, with no page
 * fault */

typedef struct ntx_loan {
    const char *start;
    const char *end;
    bool is_brief; /* much of the cache is on loan, so this one must not outlast its read */
} ntx_loan;

/* Waits for the start of a range, which is not empty, and fetches ahead as for an access. The loan
 * then holds `ptr`. It may end before the range does, or after it, so that a run of small reads
 * seldom needs this call.
 *
 * It lasts until this thread borrows with the same `loan` again or ends, or the mapping goes. A
 * forked child has none. After a failure it is empty. */
NT_API nt_status ntx_borrow(const void *ptr, size_t length, ntx_loan *loan);

/* The same for every page of the buffers that is ours, with nothing to tell in `loan`. Return it
 * even after a failure. Loans that follow on from each other are read ahead of. */
NT_API nt_status ntx_borrow_all(const struct iovec *buffers, size_t count, const ntx_loan *loan);

/* Ends this thread's loan, and empties it. */
NT_API void ntx_loan_return(ntx_loan *loan);

/* Around a read call, for the statistics. Both keep errno. */
NT_API void ntx_read_begin(void);
NT_API void ntx_read_end(void);

/* ---- mmap and its relatives. These take any range of addresses, act on the pages of it that are
 * ours, and skip the rest. A protection is PROT_NONE, PROT_READ or PROT_READ | PROT_WRITE. */

/* For mmap: maps whole pages of the file of the lazy mapping that has `of`. NULL on failure. */
NT_API void *ntx_mman_map(const void *of, const nt_map_params *map_params);

/* For munmap: leaves inaccessible pages behind. What is left of a point becomes one, or two. */
NT_API nt_status ntx_mman_unmap(nt_span pages);

/* The first run within `addresses` that is ours. Takes no lock and no heap, and never waits. */
NT_API nt_span ntx_mman_first(nt_span addresses);

/* A run of pages that are alike. */
typedef struct nt_piece {
    nt_span pages;
    uint64_t offset;
    const void *file; /* only to compare */
    uint64_t file_size;
    int protection;
    bool is_shared;
    bool is_dirty;
} nt_piece;

/* The first within `pages`. False if there is none. */
NT_API bool ntx_mman_describe(nt_span pages, nt_piece *piece);

/* NT_ERR_DENIED for writing to a shared mapping. */
NT_API nt_status ntx_mman_protect(nt_span pages, int protection);

/* Starts to fetch as much as the cache has a place for. */
NT_API nt_status ntx_mman_prefetch(nt_span pages);

/* Forgets what was written, and lets the cache have back what is not being read. */
NT_API nt_status ntx_mman_discard(nt_span pages);

/* Fetches the pages and keeps them mapped. Locks do not nest, and a child has none. If all locks
 * together would take over half of the cache or of NT_HOST_LIMIT, it only prefetches, warns, and
 * clears `*is_locked`. */
NT_API nt_status ntx_mman_lock(nt_span pages, bool *is_locked);
NT_API nt_status ntx_mman_unlock(nt_span pages);

/* Makes the writable pages dirty, so that the kernel can write to them. */
NT_API nt_status ntx_mman_make_writable(nt_span pages);

/* If the file that is mapped whole at `file` is a checkpoint, tells `mapping`, another of that
 * file, where its tensors lie: see cache/api/hints.h. Only a hint, so it does nothing if the header
 * cannot be read. */
NT_API void ntx_hint_tensors(const char *file, uint64_t size, const char *name,
                             const void *mapping);

#endif
