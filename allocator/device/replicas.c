#include "allocator/device/replicas.h"

#include <stdlib.h>

#include "allocator/device/eviction.h"
#include "allocator/device/memory.h"
#include "allocator/device/pending.h"
#include "allocator/device/transfer.h"
#include "allocator/pool/pool.h"
#include "common/options.h"
#include "common/os.h"
#include "common/stats/read_window.h"

static uint64_t key_of(const nt_pair *pair, nt_span span)
{
    return nt_policy_key(pair->point->id, span.first);
}

static uint64_t device_bytes_of(const nt_replica *replica)
{
    return replica->is_in_host_memory ? 0 : replica->chunk->bytes;
}

/* Moves a replica to the recent end of the order, and drops nt_pairs_lock. */
static void touch_and_unlock(nt_replica *replica)
{
    nt_list_remove(&replica->link);
    nt_list_append(&replica->device->replicas_by_use, &replica->link);
    replica->last_use_ms = nt_now_ms();
    bool crowded = nt_device_is_crowded(replica->device);
    nt_lock_drop(&nt_pairs_lock);
    if (crowded)
        nt_evict_idle_later();
}

/* How an acquire finds the replica. Under nt_pairs_lock. */
static nt_sighting sight(const nt_replica *replica)
{
    uint64_t rank = nt_policy_rank(&replica->device->history, &replica->usage);
    nt_sighting found = {replica->usage.count + 1, NT_NEVER_USED, NT_TENURE_ABSENT};
    if (replica->has_been_held)
        found.staleness_ms = nt_staleness_ms(nt_less(nt_now_ms(), replica->last_use_ms));
    if (replica->has_been_held || replica->usage.promoted)
        found.tenure = rank == 0 ? NT_TENURE_AWAITED : NT_TENURE_IN_USE;
    if (found.tenure == NT_TENURE_IN_USE && nt_policy_is_overdue(rank))
        found.tenure = NT_TENURE_STALE;
    return found;
}

void nt_replica_hold(nt_replica *replica)
{
    nt_lock_take(&nt_pairs_lock);
    if (replica->hold_count++ == 0)
        replica->device->held_bytes += device_bytes_of(replica);
    nt_read_note_copy(sight(replica));
    replica->has_been_held = true;
    nt_policy_use(&replica->device->history, &replica->usage);
    touch_and_unlock(replica);
}

void nt_replica_unhold(nt_replica *replica)
{
    nt_lock_take(&nt_pairs_lock);
    if (--replica->hold_count == 0)
        replica->device->held_bytes -= device_bytes_of(replica);
    touch_and_unlock(replica);
}

/* ---- Leaving */

void nt_replica_drop(nt_replica *replica)
{
    nt_in_transit++;
    nt_lock_take(&nt_pairs_lock);
    nt_list_remove(&replica->link);
    NT_STORE(replica->chunk->holder, NULL);
    replica->device->resident_bytes -= device_bytes_of(replica);
    nt_stats_add_on(replica->device->number, NT_STAT_DEVICE_COPY_BYTES, -device_bytes_of(replica));
    nt_lock_drop(&nt_pairs_lock);
    nt_pair_remove_replica(replica->pair, replica);
    nt_pending_add(replica->is_in_host_memory ? NULL : replica->device,
                   (nt_memory){.chunk = replica->chunk}, &replica->fences);
    nt_in_transit--;
    nt_spans_clear(&replica->valid);
    nt_spans_clear(&replica->dirty);
    free(replica);
}

nt_status nt_replica_demote(nt_replica *replica)
{
    nt_status status = nt_transfer_write_back(replica, replica->span);
    if (status != NT_OK)
        return status;
    nt_lock_take(&nt_pairs_lock);
    nt_policy_evict(&replica->device->history, key_of(replica->pair, replica->span),
                    &replica->usage);
    nt_lock_drop(&nt_pairs_lock);
    nt_stats_add_on(replica->device->number, NT_STAT_DEMOTIONS, 1);
    nt_replica_drop(replica);
    return NT_OK;
}

/* ---- Arriving */

bool nt_may_use_host_memory(const nt_point *point, const nt_device *device, size_t bytes)
{
    return nt_option(NT_OPT_ZERO_COPY)->number && device->facts.reaches_host &&
           nt_source_is_heap(point->source) &&
           (bytes <= nt_device_limit_bytes(device) || point->flags & NT_POINT_WORKSPACE);
}

/* A heap point moves as a whole, so that its ranges keep their distances; unless it is large, and
 * only a part is wanted. A file is many tensors, which come and go one by one. */
static nt_span span_to_place(const nt_pair *pair, const nt_device *device, nt_span wanted)
{
    size_t bytes = pair->point->bytes;
    bool is_whole = nt_source_is_heap(pair->source) && bytes <= nt_device_limit_bytes(device) / 2;
    return is_whole ? (nt_span){0, bytes} : wanted;
}

static nt_status take_reachable_memory(nt_replica *replica)
{
    nt_chunk *chunk =
        nt_host_take_chunk(nt_this_thread, nt_span_count(replica->span), 0, &(size_t){0});
    if (!chunk)
        return nt_failure();
    nt_status status = nt_pinned_adopt(replica->device, &chunk);
    if (status == NT_OK)
        status =
            nt_device_address_of_host(replica->device, chunk->base, (void **)&replica->address);
    if (status == NT_OK)
        replica->chunk = chunk;
    else
        nt_host_give_chunk(NULL, chunk);
    return status;
}

/* Runs with no fair lock. */
static nt_status take_memory(nt_replica *replica, nt_purpose purpose, bool needs_staging)
{
    nt_device *device = replica->device;
    nt_status status = needs_staging ? nt_staging_open(device) : NT_OK;
    if (status != NT_OK)
        return status;
    if (replica->is_in_host_memory)
        return take_reachable_memory(replica);
    nt_lock_take(&nt_pairs_lock);
    uint64_t key = key_of(replica->pair, replica->span);
    replica->usage = nt_policy_miss(&device->history, key);
    nt_urgency urgency = nt_policy_is_new(&device->history, key) ? NT_PROMOTED : NT_PROMOTED_AGAIN;
    nt_lock_drop(&nt_pairs_lock);
    status = nt_device_take(device, nt_span_count(replica->span),
                            purpose == NT_FOR_PROMOTION ? urgency : NT_NEEDED, &replica->chunk);
    if (status == NT_OK)
        replica->address = replica->chunk->base;
    return status;
}

static nt_status admit(const nt_replica *new_file, nt_replica **replica)
{
    nt_replica *made = malloc(sizeof *made);
    if (!made)
        return nt_fail_heap();
    *made = *new_file;
    if (nt_pair_insert_replica(made->pair, made) != NT_OK) {
        free(made);
        return nt_failure();
    }
    nt_list_init(&made->link);
    nt_lock_take(&nt_pairs_lock);
    NT_STORE(made->chunk->holder, made);
    made->device->resident_bytes += device_bytes_of(made);
    touch_and_unlock(made);
    nt_stats_add_on(made->device->number, NT_STAT_DEVICE_COPY_BYTES, device_bytes_of(made));
    nt_stats_add_on(made->device->number, NT_STAT_PROMOTIONS, !made->is_in_host_memory);
    *replica = made;
    return NT_OK;
}

static nt_status make(nt_pair *pair, nt_device *device, nt_span span, nt_purpose purpose,
                      nt_replica **replica)
{
    const nt_thread *self = nt_thread_self();
    if (!self)
        return nt_failure();
    nt_replica new_file = {.pair = pair,
                           .device = device,
                           .span = span_to_place(pair, device, span),
                           .is_in_host_memory = purpose == NT_FOR_FALLBACK,
                           .owner = self->serial};
    bool needs_staging = nt_transfer_needs_staging(pair, device);
    nt_pair_end(pair);
    nt_status status = take_memory(&new_file, purpose, needs_staging);
    nt_pair_begin(pair);

    *replica = nt_pair_find_replica(pair, device, span); /* another thread may have been quicker */
    if (!*replica && status == NT_OK && (status = admit(&new_file, replica)) == NT_OK)
        return NT_OK;
    if (new_file.chunk)
        nt_host_give_chunk(NULL, new_file.chunk);
    return *replica ? NT_OK : status;
}

nt_status nt_replica_place(nt_pair *pair, nt_device *device, nt_span span, nt_purpose purpose,
                           nt_replica **replica)
{
    *replica = nt_pair_find_replica(pair, device, span);
    if (*replica && purpose == NT_FOR_USE && nt_replica_would_strand(*replica) &&
        !nt_transfer_write_back_would_wait(*replica, (*replica)->span) &&
        nt_replica_demote(*replica) == NT_OK)
        *replica = NULL;
    nt_status status = *replica ? NT_OK : make(pair, device, span, purpose, replica);
    if (status == NT_OK && purpose == NT_FOR_PROMOTION) {
        nt_lock_take(&nt_pairs_lock);
        nt_policy_promote(&device->history, &(*replica)->usage);
        touch_and_unlock(*replica);
    }
    return status;
}

/* ---- Counting */

void nt_replicas_count(nt_device *device, nt_census *census)
{
    uint64_t serial = nt_this_thread ? nt_this_thread->serial : 0;
    *census = (nt_census){0};
    nt_lock_take(&nt_pairs_lock);
    census->held_bytes = device->held_bytes + device->granted_bytes;
    nt_tally_add(&census->tally, "(PyTorch)", device->granted_bytes);
    NT_LIST_FOR_EACH (nt_replica, replica, &device->replicas_by_use, link) {
        census->count++;
        census->thread_bytes += replica->owner == serial ? device_bytes_of(replica) : 0;
        nt_tally_add(&census->tally, replica->pair->point->tag, device_bytes_of(replica));
    }
    nt_lock_drop(&nt_pairs_lock);
}

uint64_t nt_replicas_held_bytes(nt_device *device)
{
    nt_lock_take(&nt_pairs_lock);
    uint64_t bytes = device->held_bytes + device->granted_bytes;
    nt_lock_drop(&nt_pairs_lock);
    return bytes;
}
