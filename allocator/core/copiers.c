#include "allocator/core/copiers.h"

#include <string.h>

#include "allocator/core/sync.h"
#include "common/log.h"
#include "common/machine.h"
#include "common/os.h"

#define PART_BYTES NT_MIB

/* With the caller, twelve: PCIe 5 takes about 55 GB/s, and a core reads page cache at about 5. */
enum {
    MAX_THREADS = 11
};

static nt_lock copiers_lock = NT_LOCK_INIT(NT_RANK_COPIERS);
static pthread_cond_t has_work = PTHREAD_COND_INITIALIZER;
static pthread_cond_t has_finished = PTHREAD_COND_INITIALIZER;

/* Under copiers_lock, as is each copy's progress. */
static nt_list queue = {&queue, &queue}; /* oldest first */
static pthread_t threads[MAX_THREADS];
static size_t thread_count;
static bool was_started;
static bool is_stopping;

/* Drops the lock while it copies. */
static void copy_next_part(void)
{
    nt_copy *copy = NT_CONTAINER_OF(queue.next, nt_copy, link);
    size_t at = copy->taken_bytes;
    size_t bytes = nt_min(copy->bytes - at, PART_BYTES);
    copy->taken_bytes += bytes;
    if (copy->taken_bytes == copy->bytes)
        nt_list_remove(&copy->link);
    nt_lock_drop(&copiers_lock);
    memcpy(copy->into + at, copy->from + at, bytes);
    nt_lock_take(&copiers_lock);
    copy->done_bytes += bytes;
    if (copy->done_bytes == copy->bytes)
        pthread_cond_broadcast(&has_finished);
}

static void serve(void *unused)
{
    (void)unused;
    nt_lock_take(&copiers_lock);
    while (!is_stopping) {
        if (nt_list_is_empty(&queue))
            (void)nt_lock_wait(&copiers_lock, &has_work, NT_NEVER);
        else
            copy_next_part();
    }
    nt_lock_drop(&copiers_lock);
}

static void start_threads(void)
{
    was_started = true;
    for (size_t wanted = nt_min(nt_less(nt_machine_cores(), 1), MAX_THREADS); thread_count < wanted;
         thread_count++) {
        if (nt_thread_start(&threads[thread_count], "nt-copier", serve, NULL) != NT_OK) {
            nt_warn("%s; copies to a device will be slower", nt_last_error());
            return;
        }
    }
}

void nt_copy_start(nt_copy *copy, void *into, const void *from, size_t bytes)
{
    *copy = (nt_copy){.into = into, .from = from, .bytes = bytes};
    nt_lock_take(&copiers_lock);
    bool is_worth_sharing = bytes > PART_BYTES || !nt_list_is_empty(&queue);
    nt_list_append(&queue, &copy->link);
    if (is_worth_sharing && !was_started)
        start_threads();
    if (is_worth_sharing)
        pthread_cond_broadcast(&has_work);
    nt_lock_drop(&copiers_lock);
}

/* Needs no deadline: it waits only for a memcpy. */
void nt_copy_finish(nt_copy *copy)
{
    nt_lock_take(&copiers_lock);
    while (copy->done_bytes < copy->bytes) {
        if (nt_list_is_empty(&queue))
            (void)nt_lock_wait(&copiers_lock, &has_finished, NT_NEVER);
        else
            copy_next_part();
    }
    nt_lock_drop(&copiers_lock);
}

static void forget_threads(void)
{
    thread_count = 0;
    was_started = false;
    is_stopping = false;
}

void nt_copiers_stop(void)
{
    nt_lock_take(&copiers_lock);
    is_stopping = was_started = true;
    size_t count = thread_count;
    pthread_cond_broadcast(&has_work);
    nt_lock_drop(&copiers_lock);
    for (size_t i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    nt_lock_take(&copiers_lock);
    forget_threads();
    nt_lock_drop(&copiers_lock);
}

static void reset_in_child(void)
{
    has_work = has_finished = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    nt_list_init(&queue);
    forget_threads();
}

NT_HOLD_ACROSS_FORK(copiers_lock, reset_in_child)
