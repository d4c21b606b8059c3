/* Remote files as memory. Include <nettensors.h>.
 *
 * A page fault fetches what is missing and waits for it. It cannot return an error, so one that
 * cannot be served prints the file, the offset and the cause, and raises SIGBUS. nt_fetch and
 * nt_read_ranges return such a failure as a status instead.
 *
 * A system call that is given unfetched bytes, as in write(fd, ptr, n), may fail with EFAULT:
 * call nt_fetch on them first.
 *
 * Where userfaultfd is refused, and for copy-on-write memory everywhere, faults arrive as SIGSEGV.
 * From the first such mapping we interpose on sigaction and signal, so that our handler stays in
 * front and yours gets all the rest. One that you set in another way, as by a raw system call, must
 * pass our faults on. A thread that accesses such memory must not block SIGSEGV.
 *
 * Page faults are served by threads that use malloc, and that stand still during a fork. So a
 * signal handler that may have interrupted malloc should access only pinned bytes; and so should a
 * thread that a pthread_atfork handler waits for, if that was registered before this library was
 * loaded.
 *
 * The preload lifts most of these limits; the manual's preload reference says which remain. */
#ifndef NETTENSORS_REMOTE_H
#define NETTENSORS_REMOTE_H

#include "core.h"

#ifdef __cplusplus
extern "C" {
#endif

#define NT_TO_END SIZE_MAX

/* Maps `length` bytes (or NT_TO_END) of the file at `url`, from any `offset`, read-only. The
 * pointer is as aligned as the offset is, up to a page. Asks the origin for the file's size and
 * version, and fetches nothing. NULL on failure. Free it with nt_free. */
NT_API void *nt_alloc_remote(const char *url, uint64_t offset, size_t length);

/* The same, but writable. Writes are private: they reach neither the cache nor another mapping,
 * and the blocks that hold them count against NT_HOST_LIMIT. A system call may write only to
 * bytes that the program has written before. A local file is simply mapped private, and neither
 * of these applies to it. */
NT_API void *nt_alloc_remote_cow(const char *url, uint64_t offset, size_t length);

/* Starts fetching a range, and returns at once. A hint: it fetches no more than the cache can
 * hold, and a failure shows when the bytes are used. This call and those below take a range within
 * any one allocation; memory that is not remote is simply always there. */
NT_API nt_status nt_prefetch(const void *ptr, size_t length);

/* Waits until a range is there, for system calls too. It stays at least until this thread's next
 * nt_fetch, unless a page fault finds no other space. Calls that follow on from each other are read
 * ahead of, as page faults are. */
NT_API nt_status nt_fetch(const void *ptr, size_t length);

/* As nt_fetch, but with no read-ahead, and the range stays until nt_unpin of the same range or
 * nt_free, unless its bytes in the cache are destroyed. Pins nest. A forked child has them too:
 * fork fetches again any that the disk had no room for. */
NT_API nt_status nt_pin(const void *ptr, size_t length);
NT_API nt_status nt_unpin(const void *ptr, size_t length);

typedef struct nt_range {
    const void *ptr;
    size_t length;
    void *into; /* gets a copy of the bytes; may be NULL */
} nt_range;

/* Runs on the calling thread, several times a second, and last with done == total. Return 0 to go
 * on; anything else ends the call with NT_ERR_CANCELLED. It must not fork. */
typedef int (*nt_progress_fn)(uint64_t done_bytes, uint64_t total_bytes, void *context);

/* Fetches many ranges with few requests, and copies those that have an `into`. They may be in any
 * order, overlap, lie in different allocations, and together be larger than the cache. `progress`
 * may be NULL. */
NT_API nt_status nt_read_ranges(const nt_range *ranges, size_t count, nt_progress_fn progress,
                                void *context);

#ifdef __cplusplus
}
#endif
#endif
