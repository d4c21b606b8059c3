/* What the parts of libnettensors_preload.so share: the C library's own functions, and who is
 * calling. */
#ifndef NT_FRONTENDS_PRELOAD_PRELOAD_H
#define NT_FRONTENDS_PRELOAD_PRELOAD_H

#include <stdatomic.h>

#include "private/preload.h"

/* Marks a function that takes the place of the C library's. */
#define PRELOAD_API __attribute__((visibility("default")))

#define PRELOAD_THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

/* Above 0 while the preload has called the library on this thread, and for good on the library's
 * own threads, whose descriptors are not the program's. Its calls go straight to the C library.
 *
 * Two callers are at depth 0 and may yet hold locks: jemalloc, and the library when the program
 * calls it directly. So an mmap, munmap, mprotect or madvise of memory that is not remote, and a
 * read or close of a descriptor that is not, must take no lock and no heap. */
extern PRELOAD_THREAD_LOCAL unsigned preload_depth;

/* True on the threads that the library starts, and on those that they start in turn. */
extern PRELOAD_THREAD_LOCAL bool preload_is_own_thread;

static inline bool preload_is_inside(void)
{
    return preload_depth > 0;
}

static inline void preload_enter(void)
{
    preload_depth++;
}

static inline void preload_leave(void)
{
    preload_depth--;
}

/* Puts the options in force, unless they are: a library's constructor may run before ours. False,
 * with nt_last_error set and a warning the first time, while an option is bad. Keeps errno. */
bool preload_start(void);

/* The definition of a function that ours hides. */
typedef struct preload_next {
    void *_Atomic address;
    const char *name;
} preload_next;

void *preload_find_next(preload_next *next);

/* Looking one up takes the loader's lock, which a signal handler, or a thread with a lock of ours,
 * must not. So the constructor looks up all, and only what runs before it does so for itself. */
void preload_find_all_next(void);

/* NEXT(read)(fd, into, length) calls the C library's read. */
#define NEXT(function)                                                                             \
    __extension__({                                                                                \
        static preload_next next __attribute__((section("preload_nexts"))) = {.name = #function};  \
        void *found = atomic_load_explicit(&next.address, memory_order_relaxed);                   \
        (__typeof__(&(function)))(found ? found : preload_find_next(&next));                       \
    })

/* For `nt run --summary`. The second is for a forked child. */
void preload_summary_start(void);
void preload_summary_start_afresh(void);
void preload_summary_note_url(void);

/* On the main thread. */
void preload_threads_start(void);

/* In a forked child, before the library starts threads again. */
void preload_threads_forget(void);

/* pthread_atfork for what must come before the library's handlers. */
int preload_hook_fork_at_once(void (*prepare)(void), void (*parent)(void), void (*child)(void));

#endif
