#include "allocator/device/eviction.h"

#include "allocator/core/gc.h"
#include "allocator/device/memory.h"
#include "allocator/device/replicas.h"
#include "allocator/device/transfer.h"
#include "common/log.h"
#include "common/options.h"
#include "common/os.h"

#define PASSED_OVER_NS 100000000

enum {
    CANDIDATES = 32, /* of each kind, in a quick search */
    MAX_BUSY = 64    /* idle replicas that one chore finds to be still written */
};

char nt_unevictable;

/* ---- Demoting */

static bool may_leave(const nt_replica *replica)
{
    return replica->hold_count == 0 && !replica->is_in_host_memory;
}

static bool is_passed_over(const nt_replica *replica, uint64_t now_ns)
{
    return replica->passed_over_ns > 0 && now_ns < replica->passed_over_ns + PASSED_OVER_NS;
}

static bool is_still_there(const nt_pair *pair, const nt_replica *wanted, nt_span span)
{
    size_t cursor = SIZE_MAX;
    nt_replica *replica = NULL;
    while ((replica = nt_pair_next_replica(pair, span, &cursor)) && replica != wanted)
        continue;
    return replica != NULL;
}

static nt_status demote_unless_written(nt_replica *replica)
{
    if (!nt_transfer_write_back_would_wait(replica, replica->span)) {
        int device = replica->device->number;
        nt_status status = nt_replica_demote(replica);
        nt_stats_add_on(device, NT_STAT_DEVICE_EVICTIONS, status == NT_OK);
        return status;
    }
    nt_lock_take(&nt_pairs_lock);
    replica->passed_over_ns = nt_now_ns();
    nt_lock_drop(&nt_pairs_lock);
    return NT_ERR_BUSY;
}

/* Called with nt_pairs_lock, which it drops. False if `victim` is NULL. While we wait for its fair
 * lock it may be used, or go. Then the caller simply tries again. */
static bool demote_and_unlock(nt_device *device, nt_replica *victim, nt_status *status)
{
    *status = NT_OK;
    if (!victim) {
        nt_lock_drop(&nt_pairs_lock);
        return false;
    }
    nt_pair *pair = victim->pair;
    nt_span span = victim->span;
    nt_pair_begin_locked(pair);
    if (is_still_there(pair, victim, span) && victim->device == device && may_leave(victim))
        *status = demote_unless_written(victim);
    nt_pair_end(pair);
    return true;
}

/* ---- Stranding, under nt_pairs_lock and the pool's lock */

static bool is_close_fit(const nt_segment *segment, size_t bytes)
{
    return segment->extent.bytes - bytes <= segment->pool->limits.stranded_bytes;
}

/* Of the chunks that cannot be evicted now. */
static uint64_t held_bytes_in(const nt_segment *segment)
{
    uint64_t bytes = 0;
    for (const nt_chunk *chunk = segment->first; chunk; chunk = chunk->after) {
        void *holder = chunk->is_free ? NULL : NT_LOAD(chunk->holder);
        if (holder && (holder == &nt_unevictable || !may_leave(holder)))
            bytes += chunk->bytes;
    }
    return bytes;
}

/* What the limit has left beside all that held chunks keep, and one more request: as large as the
 * largest segment, or as half of what copies can have. */
static uint64_t spare_bytes(const nt_device *device, const nt_pool *pool)
{
    uint64_t usable_bytes = nt_less(nt_device_limit_bytes(device), device->granted_bytes);
    uint64_t kept_bytes = device->held_bytes;
    uint64_t next_bytes = usable_bytes / 2;
    NT_LIST_FOR_EACH (nt_segment, segment, &pool->segments, link) {
        uint64_t held_bytes = is_close_fit(segment, 0) ? 0 : held_bytes_in(segment);
        kept_bytes += held_bytes > 0 ? segment->extent.bytes - held_bytes : 0;
        next_bytes = nt_max(next_bytes, segment->extent.bytes);
    }
    return nt_less(usable_bytes, kept_bytes + next_bytes);
}

static bool may_hold_in(const nt_device *device, const nt_segment *segment, size_t bytes,
                        nt_fit fit)
{
    if (fit == NT_FIT_ANY || is_close_fit(segment, bytes))
        return true;
    return fit == NT_FIT_SPARE && (held_bytes_in(segment) > 0 ||
                                   segment->extent.bytes <= spare_bytes(device, segment->pool));
}

bool nt_replica_would_strand(const nt_replica *replica)
{
    if (!may_leave(replica))
        return false;
    const nt_segment *segment = replica->chunk->segment;
    nt_lock_take(&nt_pairs_lock);
    nt_lock_take(segment->pool->lock);
    bool may_stay = may_hold_in(replica->device, segment, replica->chunk->bytes, NT_FIT_SPARE);
    nt_lock_drop(segment->pool->lock);
    nt_lock_drop(&nt_pairs_lock);
    return !may_stay;
}

/* ---- Choosing a run, under nt_pairs_lock and the pool's lock */

/* A chunk's score says how gladly we would take it, and a run's is that of its lowest. */
#define MUST_STAY 0
#define OVERDUE_FREE 1 /* its stream has taken too long */
#define PASSED_OVER 2  /* plus the time since then, so that these take turns to be polled */
#define RANKED (PASSED_OVER + PASSED_OVER_NS) /* plus its rank */
#define PENDING_FREE (UINT64_MAX - 1)
#define FREE UINT64_MAX

typedef struct chunk_run {
    uint64_t score;
    nt_chunk *last;
    nt_replica *victim; /* the last in it, which it cannot do without; or NULL */
} chunk_run;

typedef struct run_search {
    nt_device *device;
    nt_run_request request;
    uint64_t now_ns;
    size_t chunk_count; /* that it has looked at */
    chunk_run best;
} run_search;

static uint64_t score_of(const run_search *self, const nt_chunk *chunk, nt_replica **victim)
{
    if (chunk->is_free)
        return FREE;
    void *holder = NT_LOAD(chunk->holder);
    if (!holder)
        return self->request.is_patient ? PENDING_FREE : OVERDUE_FREE;
    if (holder == &nt_unevictable || !may_leave(holder))
        return MUST_STAY;
    nt_replica *replica = *victim = holder;
    uint64_t rank = nt_policy_rank(&self->device->history, &replica->usage);
    if (rank == 0 && self->request.spare_awaited)
        return MUST_STAY;
    return is_passed_over(replica, self->now_ns)
               ? PASSED_OVER + nt_less(self->now_ns, replica->passed_over_ns)
               : RANKED + rank;
}

static bool is_unwanted(uint64_t score)
{
    return score >= RANKED && nt_policy_is_overdue(score - RANKED);
}

/* The shortest run of `bytes` from `first` on. It is cut short, with a score of MUST_STAY, at the
 * end of the segment or at a chunk that scores no more than `floor`. */
static chunk_run measure(run_search *self, nt_chunk *first, size_t bytes, uint64_t floor)
{
    chunk_run found = {.score = FREE};
    size_t length = 0;
    for (nt_chunk *chunk = first; chunk && found.score > floor; chunk = chunk->after) {
        self->chunk_count++;
        found.last = chunk;
        found.score = nt_min(found.score, score_of(self, chunk, &found.victim));
        length += chunk->bytes;
        if (length >= bytes && found.score > floor)
            return found;
    }
    return (chunk_run){.score = MUST_STAY, .last = found.last};
}

static bool suits(const run_search *self, const nt_segment *segment)
{
    return segment->extent.bytes >= self->request.bytes &&
           may_hold_in(self->device, segment, self->request.bytes, self->request.fit);
}

static void search_segment(run_search *self, const nt_segment *segment)
{
    for (nt_chunk *first = segment->first; first;) {
        chunk_run found = measure(self, first, self->request.bytes, self->best.score);
        if (found.score > self->best.score)
            self->best = found;
        first = found.score == MUST_STAY && found.last ? found.last->after : first->after;
    }
}

static void search_once(run_search *self, const nt_segment *segment, const nt_segment **seen,
                        size_t *seen_count)
{
    size_t at = 0;
    while (at < *seen_count && seen[at] != segment)
        at++;
    if (at == *seen_count && suits(self, segment)) {
        seen[(*seen_count)++] = segment;
        search_segment(self, segment);
    }
}

/* Looks only where the best run usually is: in the segments that were evicted from last, and in
 * those of the replicas at both ends of the order of use, the overdue and those due last. */
static bool search_quickly(run_search *self, const nt_pool *pool)
{
    const nt_segment *seen[3 * CANDIDATES];
    size_t seen_count = 0;
    const nt_list *link = pool->segments.prev;
    for (size_t i = 0; i < CANDIDATES && link != &pool->segments; i++, link = link->prev)
        search_once(self, NT_CONTAINER_OF(link, nt_segment, link), seen, &seen_count);
    const nt_list *order = &self->device->replicas_by_use;
    for (int from_oldest = 0; from_oldest < 2; from_oldest++) {
        link = order;
        for (size_t i = 0;
             i < CANDIDATES && (link = from_oldest ? link->next : link->prev) != order; i++) {
            const nt_segment *segment = NT_CONTAINER_OF(link, nt_replica, link)->chunk->segment;
            if (segment->pool == pool)
                search_once(self, segment, seen, &seen_count);
        }
    }
    return self->best.score > RANKED;
}

/* Reusing what is there comes before replacing it, unless that would leave an eighth of the limit
 * unused, as it may once a model with tensors of other sizes has come. False if segments are to be
 * replaced. */
static bool search_fully(run_search *self, nt_pool *pool)
{
    size_t bytes = self->request.bytes;
    uint64_t unused_bytes = self->request.room_bytes;
    bool has_suitable = false;
    NT_LIST_FOR_EACH (nt_segment, segment, &pool->segments, link) {
        size_t whole = segment->extent.bytes;
        if (suits(self, segment)) {
            has_suitable = true;
            search_segment(self, segment);
        } else {
            uint64_t score = measure(self, segment->first, whole, MUST_STAY).score;
            unused_bytes += score != PENDING_FREE && is_unwanted(score) ? whole : 0;
        }
    }
    bool is_wasteful = unused_bytes > self->request.room_bytes &&
                       unused_bytes >= nt_max(bytes, nt_device_limit_bytes(self->device) / 8);
    return has_suitable && (!is_wasteful || is_unwanted(self->best.score));
}

/* A full search of thousands of chunks takes as long as an upload, so the more there are, the more
 * quick ones come between. */
static nt_run_outcome choose_run(run_search *self, nt_pool *pool)
{
    size_t *quick_count = &self->device->quick_searches_left;
    if (*quick_count > 0 && search_quickly(self, pool)) {
        --*quick_count;
    } else {
        *quick_count = self->chunk_count = 0;
        if (!search_fully(self, pool))
            return NT_RUN_NONE;
        *quick_count = self->chunk_count / (3 * (size_t)CANDIDATES);
    }
    if (self->best.score == MUST_STAY)
        return NT_RUN_BLOCKED;
    nt_segment *segment = self->best.last->segment;
    nt_list_remove(&segment->link);
    nt_list_append(&pool->segments, &segment->link);
    return self->best.victim ? NT_RUN_DEMOTED : NT_RUN_COMING;
}

nt_run_outcome nt_evict_for_run(nt_device *device, nt_pool *pool, nt_run_request request,
                                nt_chunk **chunk, nt_status *status)
{
    nt_lock_take(&nt_pairs_lock);
    run_search self = {.device = device, .request = request, .now_ns = nt_now_ns()};
    nt_lock_take(pool->lock);
    nt_run_outcome outcome = choose_run(&self, pool);
    if (outcome == NT_RUN_COMING && self.best.score == FREE)
        *chunk = nt_pool_carve(self.best.last, request.bytes);
    nt_lock_drop(pool->lock);
    (void)demote_and_unlock(device, outcome == NT_RUN_DEMOTED ? self.best.victim : NULL, status);
    return outcome;
}

/* A copy that is due and takes most of the device goes last: to get it back, all else must go. */
static void choose_segment(run_search *self, nt_pool *pool)
{
    uint64_t half_bytes = nt_device_limit_bytes(self->device) / 2;
    nt_lock_take(pool->lock);
    NT_LIST_FOR_EACH (nt_segment, segment, &pool->segments, link) {
        chunk_run found = measure(self, segment->first, segment->extent.bytes, self->best.score);
        if (segment->extent.bytes > half_bytes && found.score > RANKED && !is_unwanted(found.score))
            found.score = self->request.spare_awaited ? MUST_STAY : RANKED;
        if (found.victim && found.score > self->best.score)
            self->best = found;
    }
    nt_lock_drop(pool->lock);
}

bool nt_evict_for_segment(nt_device *device, bool spare_awaited, nt_status *status)
{
    nt_lock_take(&nt_pairs_lock);
    run_search self = {.device = device,
                       .request = {.spare_awaited = spare_awaited, .is_patient = true},
                       .now_ns = nt_now_ns()};
    choose_segment(&self, &device->large_pool);
    choose_segment(&self, &device->small_pool);
    return demote_and_unlock(device, self.best.victim, status);
}

/* ---- Idle replicas */

bool nt_device_is_crowded(const nt_device *device)
{
    return device->resident_bytes > nt_device_limit_bytes(device) / 4 * 3 &&
           device->resident_bytes > device->held_bytes;
}

/* Under nt_pairs_lock. */
static nt_replica *choose_idle(nt_device *device)
{
    uint64_t idle_ms = nt_option(NT_OPT_DEMOTE_IDLE)->number;
    if (!nt_device_is_crowded(device))
        return NULL;
    NT_LIST_FOR_EACH (nt_replica, replica, &device->replicas_by_use, link) {
        if (may_leave(replica) && !is_passed_over(replica, nt_now_ns()))
            return replica->last_use_ms + idle_ms <= nt_now_ms() ? replica : NULL;
    }
    return NULL;
}

/* True if the device is still crowded. */
static bool demote_idle_on(nt_device *device)
{
    nt_status status = NT_OK;
    for (size_t busy_count = 0; busy_count < MAX_BUSY && !nt_gc_is_stopping();) {
        nt_lock_take(&nt_pairs_lock);
        if (!demote_and_unlock(device, choose_idle(device), &status))
            break;
        busy_count += status == NT_ERR_BUSY;
        if (status != NT_OK && status != NT_ERR_BUSY) {
            nt_info("cannot demote an idle copy: %s", nt_last_error());
            break;
        }
    }
    nt_lock_take(&nt_pairs_lock);
    bool is_crowded = nt_device_is_crowded(device);
    nt_lock_drop(&nt_pairs_lock);
    return is_crowded;
}

static void demote_idle(void);
static nt_gc_task idle_chore = {.run = demote_idle};

static void demote_idle(void)
{
    bool is_crowded = false;
    for (nt_device *device = nt_device_newest(); device; device = device->older)
        is_crowded |= demote_idle_on(device);
    if (is_crowded)
        nt_gc_schedule(&idle_chore, nt_option(NT_OPT_DEMOTE_IDLE)->number / 2 + 1);
}

void nt_evict_idle_later(void)
{
    nt_gc_schedule(&idle_chore, nt_option(NT_OPT_DEMOTE_IDLE)->number);
}
