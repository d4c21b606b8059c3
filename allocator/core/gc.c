#include "allocator/core/gc.h"

#include "common/log.h"
#include "common/options.h"
#include "common/os.h"

enum {
    MAX_THREADS = 64,
    EXIT_TIMEOUT_MS = 1000
};

static nt_lock gc_lock = NT_LOCK_INIT(NT_RANK_GC);
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

/* Under gc_lock. */
static nt_gc_task *tasks; /* soonest first */
static pthread_t threads[MAX_THREADS];
static size_t thread_count;
static bool was_started;

static atomic_bool is_stopping;
static atomic_bool is_exiting;
static atomic_bool is_runtime_closed;
static _Atomic unsigned inside_chore;
static _Atomic unsigned inside_runtime;
static _Thread_local bool is_gc_thread;

static nt_gc_task *pop_task(void)
{
    nt_gc_task *task = tasks;
    tasks = task->next;
    task->is_scheduled = false;
    return task;
}

static void serve(void *unused)
{
    (void)unused;
    is_gc_thread = true;
    nt_lock_take(&gc_lock);
    while (!is_stopping) {
        uint64_t due_ms = tasks && !is_exiting ? tasks->due_ms : NT_NEVER;
        if (due_ms == NT_NEVER || due_ms > nt_now_ms()) {
            (void)nt_lock_wait(&gc_lock, &changed, due_ms);
            continue;
        }
        nt_gc_task *task = pop_task();
        inside_chore++;
        nt_lock_drop(&gc_lock);
        task->run();
        inside_chore--;
        nt_lock_take(&gc_lock);
    }
    nt_lock_drop(&gc_lock);
}

static void start_threads(void)
{
    if (was_started || nt_gc_is_stopping())
        return;
    was_started = true;
    uint64_t wanted = nt_min(nt_option(NT_OPT_GC_THREADS)->number, MAX_THREADS);
    for (; thread_count < wanted; thread_count++) {
        if (nt_thread_start(&threads[thread_count], "nt-gc", serve, NULL) != NT_OK) {
            nt_warn("%s; freed memory may be given back late", nt_last_error());
            return;
        }
    }
}

bool nt_gc_start(void)
{
    nt_lock_take(&gc_lock);
    start_threads();
    bool has_threads = thread_count > 0 && !nt_gc_is_stopping();
    nt_lock_drop(&gc_lock);
    return has_threads;
}

static void insert(nt_gc_task *task, uint64_t delay_ms)
{
    if (task->is_scheduled)
        return;
    task->is_scheduled = true;
    task->due_ms = nt_now_ms() + delay_ms;
    nt_gc_task **link = &tasks;
    while (*link && (*link)->due_ms <= task->due_ms)
        link = &(*link)->next;
    task->next = *link;
    *link = task;
    pthread_cond_broadcast(&changed);
}

void nt_gc_enqueue(nt_gc_task *task, uint64_t delay_ms)
{
    nt_lock_take(&gc_lock);
    insert(task, delay_ms);
    start_threads();
    nt_lock_drop(&gc_lock);
}

bool nt_gc_try_enqueue(nt_gc_task *task, uint64_t delay_ms)
{
    if (!nt_lock_try(&gc_lock, 0))
        return false;
    insert(task, delay_ms);
    start_threads();
    nt_lock_drop(&gc_lock);
    return true;
}

void nt_gc_hasten(nt_gc_task *task, uint64_t delay_ms)
{
    nt_lock_take(&gc_lock);
    if (task->is_scheduled && task->due_ms > nt_now_ms() + delay_ms) {
        nt_gc_task **link = &tasks;
        while (*link != task)
            link = &(*link)->next;
        *link = task->next;
        task->is_scheduled = false;
    }
    insert(task, delay_ms);
    start_threads();
    nt_lock_drop(&gc_lock);
}

void nt_gc_nudge(nt_gc_task *task)
{
    nt_lock_take(&gc_lock);
    if (thread_count > 0)
        insert(task, 0);
    nt_lock_drop(&gc_lock);
}

bool nt_gc_is_this_thread(void)
{
    return is_gc_thread;
}

bool nt_gc_is_stopping(void)
{
    return is_stopping || is_exiting;
}

static void forget_threads(void)
{
    while (tasks)
        (void)pop_task();
    thread_count = 0;
    was_started = false;
    is_stopping = false;
}

void nt_gc_pause(void)
{
    nt_lock_take(&gc_lock);
    is_stopping = true;
    size_t count = thread_count;
    pthread_cond_broadcast(&changed);
    nt_lock_drop(&gc_lock);

    for (size_t i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

void nt_gc_resume(void)
{
    nt_lock_take(&gc_lock);
    forget_threads();
    nt_lock_drop(&gc_lock);
}

bool nt_gc_enter_runtime(void)
{
    if (!is_gc_thread)
        return true;
    inside_runtime++;
    if (!is_runtime_closed)
        return true;
    inside_runtime--;
    return false;
}

void nt_gc_leave_runtime(void)
{
    if (is_gc_thread)
        inside_runtime--;
}

static void await_zero(const _Atomic unsigned *count)
{
    uint64_t deadline_ms = nt_now_ms() + EXIT_TIMEOUT_MS;
    while (*count > 0 && nt_now_ms() < deadline_ms)
        nt_sleep_ms(1);
}

void nt_gc_close_runtime(void)
{
    nt_lock_take(&gc_lock);
    is_exiting = true;
    nt_lock_drop(&gc_lock);
    await_zero(&inside_chore);
    is_runtime_closed = true;
    await_zero(&inside_runtime);
}

static void reset_in_child(void)
{
    changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    inside_chore = 0;
    inside_runtime = 0;
    forget_threads();
}

NT_HOLD_ACROSS_FORK(gc_lock, reset_in_child)
