/* Each turn of a thread sleeps in epoll, lets libcurl move bytes, takes in what other threads have
 * left in its inbox, and gives each of its transfers one step. */
#include "cache/origin/net.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "cache/origin/credential_renewal.h"
#include "cache/origin/policy/scaling.h"
#include "cache/origin/state.h"
#include "common/lock.h"
#include "common/log.h"
#include "common/machine.h"
#include "common/options.h"
#include "common/os.h"
#include "common/stats/stats.h"

enum {
    MAX_THREADS = 64,
    DESCRIPTORS_A_THREAD = 64, /* its own, and the connections that it may leave idle */
    IDLE_CONNECTIONS = 128,    /* that the threads keep between them */
    EVENTS_A_TURN = 64,
    ARRIVALS_A_TURN = 24, /* or a burst would make all its connections before its first request */
    LONGEST_SLEEP_MS = 3600 * 1000,
    SAME_WAIT_MS = 60 * 1000,
    RANK_INBOX = NT_RANK_LEAF + 8 /* jobs may be started under any lock */
};

struct nt_net_thread {
    nt_net *net;
    pthread_t id;
    int epoll;
    int bell;
    _Atomic uint32_t is_running;

    /* Its own. */
    nt_http_client *client;
    nt_list transfers;
    uint64_t delivered_bytes; /* this turn */

    /* Under the net's `inbox`. */
    nt_list arrivals;
    nt_list retired;
    _Atomic unsigned jobs;
    bool has_rung;
};

struct nt_net {
    nt_lock gate; /* held by whoever pauses the threads, so that they have something to wait for */

    nt_lock state;
    bool is_paused;
    unsigned serving; /* threads that are within libcurl, and without the lock */
    pthread_cond_t has_served;
    nt_scaling scaling;
    nt_list renewals;
    uint64_t announced_wait_ms;
    uint64_t announced_until_ms;

    nt_lock inbox; /* guards what follows, and every job's `transfer` */
    nt_list origins;
    bool is_stopping;
    nt_net_thread *threads[MAX_THREADS];
    unsigned started;        /* written under `state` too */
    _Atomic unsigned active; /* the first so many take new jobs */
};

/* Under the inbox lock, so that the net cannot be stopped and freed under the caller. */
static void ring(nt_net_thread *thread)
{
    if (!thread->has_rung)
        thread->has_rung = eventfd_write(thread->bell, 1) == 0;
}

static void move(nt_list *to, nt_list *from, size_t most)
{
    for (; most > 0 && !nt_list_is_empty(from); most--) {
        nt_list *node = from->next;
        nt_list_remove(node);
        nt_list_append(to, node);
    }
}

/* False once the net is to stop. */
static bool empty_inbox(nt_net_thread *self)
{
    nt_net *net = self->net;
    nt_list retired;
    nt_list_init(&retired);
    nt_lock_take(&net->inbox);
    bool goes_on = !net->is_stopping;
    move(&self->transfers, &self->arrivals, goes_on ? ARRIVALS_A_TURN : SIZE_MAX);
    move(&retired, &self->retired, SIZE_MAX);
    eventfd_t rings = 0;
    if (self->has_rung && nt_list_is_empty(&self->arrivals))
        self->has_rung = eventfd_read(self->bell, &rings) != 0;
    nt_lock_drop(&net->inbox);

    NT_LIST_FOR_EACH (nt_origin, origin, &retired, node)
        nt_origin_destroy(origin);
    return goes_on;
}

static void step_transfers(nt_net_thread *self, uint64_t now_ms)
{
    NT_LIST_FOR_EACH (nt_transfer, transfer, &self->transfers, node) {
        nt_error outcome;
        if (!nt_transfer_step(transfer, now_ms, &outcome))
            continue;
        nt_job *job = transfer->job;
        nt_lock_take(&self->net->inbox);
        job->transfer = NULL;
        self->jobs--;
        nt_lock_drop(&self->net->inbox);
        nt_list_remove(&transfer->node);
        nt_transfer_free(transfer);
        job->done(job, &outcome);
    }
}

static int ms_to_sleep(nt_net_thread *self)
{
    uint64_t wake_ms =
        nt_list_is_empty(&self->net->renewals) ? NT_NEVER : nt_now_ms() + NT_RENEWAL_POLL_MS;
    NT_LIST_FOR_EACH (nt_transfer, transfer, &self->transfers, node)
        wake_ms = nt_min(wake_ms, nt_transfer_wake_ms(transfer));
    uint64_t sleep_ms = nt_min(nt_less(wake_ms, nt_now_ms()), LONGEST_SLEEP_MS);
    long tick_ms = self->client ? nt_http()->ms_to_tick(self->client) : -1;
    return (int)(tick_ms < 0 ? sleep_ms : nt_min(sleep_ms, (uint64_t)tick_ms));
}

/* Returns a time up to which every socket has been served. Silence is judged by it, so that a
 * pause of our own (a fork, SIGSTOP, a slow disk) is never blamed on an origin. */
static uint64_t serve_sockets(nt_net_thread *self)
{
    struct epoll_event events[EVENTS_A_TURN];
    uint64_t now_ms = nt_now_ms();
    int count = epoll_wait(self->epoll, events, EVENTS_A_TURN, 0);
    if (self->client)
        nt_http()->keep(self->client, self->jobs + IDLE_CONNECTIONS / self->net->active);
    for (int i = 0; i < count; i++) {
        if (events[i].data.fd != self->bell)
            nt_http()->act(self->client, events[i].data.fd, events[i].events);
    }
    if (self->client)
        nt_http()->tick(self->client);
    return count < EVENTS_A_TURN ? now_ms : 0;
}

static void begin_serving(nt_net *net)
{
    nt_lock_take(&net->state);
    while (net->is_paused) {
        nt_lock_drop(&net->state);
        nt_lock_take(&net->gate);
        nt_lock_drop(&net->gate);
        nt_lock_take(&net->state);
    }
    net->serving++;
    nt_lock_drop(&net->state);
}

/* Keeps the state lock. */
static void end_serving(nt_net *net)
{
    nt_lock_take(&net->state);
    if (--net->serving == 0 && net->is_paused)
        pthread_cond_signal(&net->has_served);
}

static nt_status start_thread(nt_net *net);

/* Under the state lock. A thread that is no longer needed ends its jobs, and sleeps. */
static nt_status scale(nt_net *net)
{
    nt_scaling *scaling = &net->scaling;
    nt_status status = NT_OK;
    while (status == NT_OK && net->started < scaling->threads)
        status = start_thread(net);
    if (status != NT_OK && net->started == 0)
        return status;
    if (status != NT_OK) {
        nt_info("going on with %u network threads: %s", net->started, nt_last_error());
        scaling->least = scaling->most = scaling->threads = net->started;
    }
    if (net->active != scaling->threads) {
        net->active = scaling->threads;
        nt_stats_set(NT_STAT_FETCH_THREADS, scaling->threads);
    }
    return NT_OK;
}

static void run(void *argument)
{
    nt_net_thread *self = argument;
    nt_net *net = self->net;
    self->is_running = true;
    nt_futex_wake(&self->is_running);
    for (bool goes_on = true; goes_on;) {
        begin_serving(net);
        uint64_t woke_ns = nt_now_ns();
        uint64_t now_ms = serve_sockets(self);
        end_serving(net);
        goes_on = empty_inbox(self);
        (goes_on ? nt_renewals_step : nt_renewals_cancel)(&net->renewals, self);
        step_transfers(self, now_ms);
        int sleep_ms = ms_to_sleep(self);
        nt_scaling_note(&net->scaling, woke_ns, nt_now_ns(), self->delivered_bytes);
        self->delivered_bytes = 0;
        if (goes_on)
            scale(net);
        else if (self->client)
            nt_http()->client_free(self->client);
        nt_lock_drop(&net->state);
        if (goes_on && sleep_ms > 0)
            epoll_wait(self->epoll, &(struct epoll_event){0}, 1, sleep_ms);
    }
}

static void free_thread(nt_net_thread *thread)
{
    if (thread->bell >= 0)
        close(thread->bell);
    if (thread->epoll >= 0)
        close(thread->epoll);
    free(thread);
}

static nt_status start_thread(nt_net *net)
{
    nt_net_thread *self = calloc(1, sizeof *self);
    if (!self)
        return nt_fail_heap();
    self->net = net;
    nt_list_init(&self->transfers);
    nt_list_init(&self->arrivals);
    nt_list_init(&self->retired);
    self->epoll = epoll_create1(EPOLL_CLOEXEC);
    self->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    struct epoll_event ringing = {.events = EPOLLIN, .data.fd = self->bell};
    nt_status status = NT_OK;
    if (self->epoll < 0 || self->bell < 0 ||
        epoll_ctl(self->epoll, EPOLL_CTL_ADD, self->bell, &ringing) < 0)
        status = nt_fail_errno(errno, "cannot set up a network thread");
    else
        status = nt_thread_start(&self->id, "nt-net", run, self);
    if (status != NT_OK) {
        free_thread(self);
        return status;
    }
    /* Starting uses the heap, so it must end under the state lock, which a fork waits for. */
    while (!self->is_running)
        nt_futex_wait(&self->is_running, false, NT_NEVER);
    nt_lock_take(&net->inbox);
    net->threads[net->started++] = self;
    nt_lock_drop(&net->inbox);
    return NT_OK;
}

static nt_scaling plan_threads(void)
{
    unsigned set = (unsigned)nt_min(nt_option(NT_OPT_NET_THREADS)->number, MAX_THREADS);
    if (set > 0)
        return (nt_scaling){.least = set, .most = set, .threads = set};
    uint64_t most = nt_min(nt_machine_cores(), nt_machine_descriptors() / DESCRIPTORS_A_THREAD);
    return (nt_scaling){.least = 1, .most = (unsigned)nt_clamp(most, 1, MAX_THREADS), .threads = 1};
}

nt_status nt_net_start(nt_net **net)
{
    nt_net *self = calloc(1, sizeof *self);
    if (!self)
        return nt_fail_heap();
    nt_lock_init(&self->gate, NT_RANK_NET);
    nt_lock_init(&self->state, NT_RANK_NET + 1);
    nt_lock_init(&self->inbox, RANK_INBOX);
    pthread_cond_init(&self->has_served, NULL);
    nt_list_init(&self->renewals);
    nt_list_init(&self->origins);
    self->scaling = plan_threads();

    nt_lock_take(&self->state);
    nt_status status = scale(self);
    nt_lock_drop(&self->state);
    if (status == NT_OK)
        *net = self;
    else
        free(self);
    return status;
}

void nt_net_stop(nt_net *net)
{
    /* With the state lock, so that no thread is about to start another. */
    nt_lock_take(&net->state);
    nt_lock_take(&net->inbox);
    net->is_stopping = true;
    nt_lock_drop(&net->inbox);
    nt_lock_drop(&net->state);
    nt_net_wake(net);
    for (unsigned i = 0; i < net->started; i++)
        pthread_join(net->threads[i]->id, NULL);
    for (unsigned i = 0; i < net->started; i++)
        free_thread(net->threads[i]);
    nt_stats_set(NT_STAT_FETCH_THREADS, 0);
    free(net);
}

unsigned nt_net_threads(const nt_net *net)
{
    return net->active;
}

void nt_net_pause(nt_net *net)
{
    nt_lock_take(&net->gate);
    nt_lock_take(&net->state);
    net->is_paused = true;
    while (net->serving > 0)
        nt_lock_wait(&net->state, &net->has_served, NT_NEVER);
}

void nt_net_resume(nt_net *net)
{
    net->is_paused = false;
    nt_lock_drop(&net->state);
    nt_lock_drop(&net->gate);
}

void nt_net_enrol(nt_net *net, nt_origin *origin)
{
    nt_lock_take(&net->inbox);
    nt_list_append(&net->origins, &origin->node);
    nt_lock_drop(&net->inbox);
}

void nt_net_retire(nt_net *net, nt_origin *origin)
{
    nt_lock_take(&net->inbox);
    nt_net_thread *thread = origin->streamer ? origin->streamer : net->threads[0];
    nt_list_remove(&origin->node);
    nt_list_append(&thread->retired, &origin->node);
    ring(thread);
    nt_lock_drop(&net->inbox);
}

void nt_net_wake(nt_net *net)
{
    nt_lock_take(&net->inbox);
    for (unsigned i = 0; i < net->started; i++)
        ring(net->threads[i]);
    nt_lock_drop(&net->inbox);
}

void nt_net_lock(nt_net *net)
{
    nt_lock_take(&net->state);
}

void nt_net_unlock(nt_net *net)
{
    nt_lock_drop(&net->state);
}

nt_http_client *nt_net_client(nt_net_thread *thread)
{
    if (!thread->client)
        thread->client = nt_http()->client_new(thread->epoll);
    if (!thread->client)
        (void)nt_fail_heap();
    return thread->client;
}

void nt_net_note_delivery(nt_net_thread *thread, size_t bytes)
{
    thread->delivered_bytes += bytes;
}

nt_list *nt_net_renewals(nt_net *net)
{
    return &net->renewals;
}

bool nt_net_is_new_wait(nt_net *net, uint64_t now_ms, uint64_t wait_ms)
{
    if (now_ms < net->announced_until_ms && wait_ms < net->announced_wait_ms + SAME_WAIT_MS)
        return false;
    net->announced_wait_ms = wait_ms;
    net->announced_until_ms = now_ms + wait_ms + SAME_WAIT_MS;
    return true;
}

bool nt_net_find_commit(nt_net *net, const char *family, char commit[NT_HASH_BYTES])
{
    bool found = false;
    nt_lock_take(&net->inbox);
    NT_LIST_FOR_EACH (nt_origin, origin, &net->origins, node) {
        const char *its_family = origin->locator->family;
        found = origin->version.commit[0] && its_family && strcmp(its_family, family) == 0;
        if (found) {
            memcpy(commit, origin->version.commit, NT_HASH_BYTES);
            break;
        }
    }
    nt_lock_drop(&net->inbox);
    return found;
}

/* The first of the least loaded: it is the likeliest to have a connection open. */
static nt_net_thread *choose_thread(const nt_net *net, const nt_origin *origin)
{
    if (origin->streamer)
        return origin->streamer;
    nt_net_thread *best = net->threads[0];
    for (unsigned i = 1; i < net->active; i++)
        best = net->threads[i]->jobs < best->jobs ? net->threads[i] : best;
    return best;
}

nt_status nt_job_start(nt_job *job)
{
    nt_net *net = job->origin->net;
    nt_transfer *transfer = NULL;
    nt_status status = nt_transfer_new(job, &transfer);
    if (status != NT_OK)
        return status;
    nt_lock_take(&net->inbox);
    nt_net_thread *thread = choose_thread(net, job->origin);
    job->transfer = transfer;
    transfer->thread = thread;
    thread->jobs++;
    nt_list_append(&thread->arrivals, &transfer->node);
    ring(thread);
    nt_lock_drop(&net->inbox);
    return NT_OK;
}

void nt_job_cancel(nt_job *job)
{
    nt_net *net = job->origin->net;
    nt_lock_take(&net->inbox);
    nt_transfer *transfer = job->transfer;
    if (transfer) {
        transfer->is_cancelled = true;
        ring(transfer->thread);
    }
    nt_lock_drop(&net->inbox);
}
