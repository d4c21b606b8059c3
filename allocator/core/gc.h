/* The GC threads (NT_GC_THREADS). They know nothing of memory: they run tasks when these fall
 * due, and sleep in between. They start when the first task is scheduled. */
#ifndef NT_ALLOCATOR_CORE_GC_H
#define NT_ALLOCATOR_CORE_GC_H

#include "allocator/core/sync.h"

/* A static object. It may be scheduled again while it runs, and so run on two threads at once. */
typedef struct nt_gc_task {
    void (*run)(void);
    atomic_bool is_scheduled; /* cleared just before it runs */
    uint64_t due_ms;
    struct nt_gc_task *next;
} nt_gc_task;

void nt_gc_enqueue(nt_gc_task *task, uint64_t delay_ms);

/* Runs `task` in `delay_ms`, unless it is scheduled already; never, if there is no GC thread. A
 * thread takes its starter's descriptor table, so the cache's own threads must not call this. */
static inline void nt_gc_schedule(nt_gc_task *task, uint64_t delay_ms)
{
    if (!task->is_scheduled)
        nt_gc_enqueue(task, delay_ms);
}

/* The same, but also brings it forward if it is scheduled for later. */
void nt_gc_hasten(nt_gc_task *task, uint64_t delay_ms);

/* As nt_gc_enqueue, for a caller that may hold any lock of ours. False if it must try again. */
bool nt_gc_try_enqueue(nt_gc_task *task, uint64_t delay_ms);

/* Runs `task` soon, but starts no thread for it; so the cache's threads may call this one. */
void nt_gc_nudge(nt_gc_task *task);

/* Starts the threads if need be. False if there are none. */
bool nt_gc_start(void);

bool nt_gc_is_this_thread(void);

/* Whether a long task should give up. */
bool nt_gc_is_stopping(void);

/* Waits for the tasks that are running, and ends the threads. None starts until nt_gc_resume,
 * which forgets the tasks that are scheduled. */
void nt_gc_pause(void);
void nt_gc_resume(void);

/* A device's runtime takes itself apart at exit, under any thread that is still inside it. So each
 * call into one goes between these two, which do nothing on a thread of the program. */
bool nt_gc_enter_runtime(void);
void nt_gc_leave_runtime(void);

/* For exit. No task starts any more, and those that run get a moment to give up. After that,
 * nt_gc_enter_runtime fails. */
void nt_gc_close_runtime(void);

#endif
