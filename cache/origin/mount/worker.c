#include "cache/origin/mount/worker.h"

#include <stdlib.h>

#include "cache/origin/deadline.h"
#include "cache/origin/net.h"
#include "cache/origin/state.h"
#include "common/fork.h"
#include "common/stats/stats.h"
#include "common/text.h"

enum {
    MAX_ABANDONED = 1024, /* workers that have yet to return */
    STOPPED_MS = 1000     /* a poll this late shows that the process was not running */
};

typedef struct worker {
    nt_work work;
    nt_step (*run)(nt_work *work);

    /* Under the lock, as is writing `work.position`. */
    nt_job *job; /* NULL once it is abandoned */
    nt_net *net;
    bool is_stopping; /* so no further delivery begins */
    bool is_delivering;
    uint64_t delivered_ms;
    bool has_job_failed;
    nt_step outcome; /* NT_STEP_WAIT until it is over */
    nt_error error;
} worker;

static struct {
    nt_lock lock;
    pthread_cond_t changed;
    unsigned delivering;
    unsigned abandoned;
    bool is_forking;
} workers = {.lock = NT_LOCK_INIT(NT_RANK_WORKERS), .changed = PTHREAD_COND_INITIALIZER};

static worker *worker_of(nt_work *work)
{
    return NT_CONTAINER_OF(work, worker, work);
}

static void free_worker(worker *self)
{
    nt_listing_clear(&self->work.listing);
    free(self->work.path);
    free(self);
}

/* On a worker. */

/* The job, unless the work is abandoned. */
static nt_job *begin_delivery(worker *self)
{
    nt_lock_take(&workers.lock);
    while (workers.is_forking)
        nt_lock_wait(&workers.lock, &workers.changed, NT_NEVER);
    nt_job *job = self->is_stopping ? NULL : self->job;
    self->is_delivering = job != NULL;
    workers.delivering += self->is_delivering;
    nt_lock_drop(&workers.lock);
    return job;
}

static void end_delivery(worker *self, size_t length, nt_status status)
{
    nt_lock_take(&workers.lock);
    self->work.position += status == NT_OK ? length : 0;
    self->has_job_failed = status != NT_OK;
    self->delivered_ms = nt_now_ms();
    self->is_delivering = false;
    workers.delivering--;
    pthread_cond_broadcast(&workers.changed);
    nt_lock_drop(&workers.lock);
}

nt_step nt_worker_deliver(nt_work *work, nt_slice bytes)
{
    nt_job *job = begin_delivery(worker_of(work));
    if (!job)
        return nt_step_with(NT_STEP_FAIL, NT_ERR_CANCELLED, "it was abandoned");
    if (!job->story.answered_ns)
        job->story.answered_ns = nt_now_ns();
    nt_stats_add(NT_STAT_FETCH_BYTES, bytes.length);
    nt_status status = job->data(job, bytes.start, bytes.length);
    end_delivery(worker_of(work), bytes.length, status);
    return status == NT_OK ? NT_STEP_DONE : NT_STEP_FAIL;
}

static void run_worker(void *argument)
{
    worker *self = argument;
    nt_step outcome = self->run(&self->work);
    nt_lock_take(&workers.lock);
    self->outcome = outcome;
    nt_error_save(&self->error, outcome == NT_STEP_DONE ? NT_OK : nt_failure());
    bool is_abandoned = !self->job;
    if (is_abandoned)
        workers.abandoned--;
    else
        nt_net_wake(self->net);
    nt_lock_drop(&workers.lock);
    if (is_abandoned)
        free_worker(self);
}

/* On the transfer's thread. */

static bool are_too_many_stuck(void)
{
    nt_lock_take(&workers.lock);
    bool is_too_many = workers.abandoned >= MAX_ABANDONED;
    nt_lock_drop(&workers.lock);
    return is_too_many;
}

static void note_request(nt_transfer *transfer)
{
    nt_job_story *story = &transfer->job->story;
    if (!story->answered_ns)
        story->asked_ns = nt_now_ns();
    story->was_retried |= transfer->is_retry;
    nt_stats_add(NT_STAT_FETCH_REQUESTS, 1);
    nt_stats_add(NT_STAT_FETCH_RETRIES, transfer->is_retry);
    transfer->is_retry = false;
}

nt_step nt_worker_start(nt_transfer *transfer, const char *path, nt_step (*run)(nt_work *work))
{
    if (are_too_many_stuck())
        return nt_step_with(NT_STEP_RETRY, NT_ERR_TIMEOUT,
                            "%d earlier calls on file systems have yet to return", MAX_ABANDONED);
    worker *self = malloc(sizeof *self);
    if (!self) {
        (void)nt_fail_heap();
        return NT_STEP_FAIL;
    }
    *self = (worker){.work = {.path = nt_text_format("%s", path),
                              .version = transfer->origin->version,
                              .position = transfer->position,
                              .end = transfer->end},
                     .run = run,
                     .job = transfer->job,
                     .net = transfer->origin->net};
    note_request(transfer);
    pthread_t thread;
    if (!self->work.path || nt_thread_start(&thread, "nt-mount", run_worker, self) != NT_OK) {
        free_worker(self);
        return NT_STEP_RETRY;
    }
    pthread_detach(thread);
    transfer->work = &self->work;
    return NT_STEP_WAIT;
}

nt_step nt_worker_poll(nt_transfer *transfer)
{
    worker *self = worker_of(transfer->work);
    uint64_t now_ms = nt_now_ms();
    if (now_ms > nt_deadline_ms(transfer) + STOPPED_MS)
        transfer->progress.at_ms = now_ms;

    nt_lock_take(&workers.lock);
    if (self->work.position > transfer->position)
        nt_transfer_advance(transfer, self->work.position, self->delivered_ms);
    nt_step outcome = self->outcome;
    nt_lock_drop(&workers.lock);

    if (outcome != NT_STEP_WAIT) {
        transfer->cause_is_the_jobs = self->has_job_failed;
        (void)nt_error_raise(&self->error);
    } else if (transfer->cause.status == NT_OK) {
        transfer->cause = (nt_error){NT_ERR_TIMEOUT, "the file system does not answer"};
    }
    return outcome;
}

void nt_worker_stop(nt_transfer *transfer)
{
    worker *self = worker_of(transfer->work);
    transfer->work = NULL;
    nt_lock_take(&workers.lock);
    self->is_stopping = true;
    while (self->is_delivering)
        nt_lock_wait(&workers.lock, &workers.changed, NT_NEVER);
    self->job = NULL;
    bool is_over = self->outcome != NT_STEP_WAIT;
    workers.abandoned += !is_over;
    nt_lock_drop(&workers.lock);
    if (is_over)
        free_worker(self);
}

/* Around a fork. The child has no workers, and abandons their transfers with the net. */

static void before_fork(void)
{
    workers.is_forking = true;
    while (workers.delivering > 0)
        nt_lock_wait(&workers.lock, &workers.changed, NT_NEVER);
}

static void in_parent(void)
{
    workers.is_forking = false;
    pthread_cond_broadcast(&workers.changed);
}

static void in_child(void)
{
    workers.is_forking = false;
    workers.abandoned = 0;
    pthread_cond_init(&workers.changed, NULL);
}

__attribute__((constructor)) static void hook(void)
{
    nt_fork_register(NT_RANK_WORKERS,
                     (nt_fork_hooks){before_fork, in_parent, in_child, NULL, &workers.lock});
}
