/* nt_acquire, nt_release and nt_demote. */
#include "nettensors/device.h"

#include "allocator/device/guard.h"
#include "allocator/device/replicas.h"
#include "allocator/device/transfer.h"
#include "allocator/host/init.h"
#include "cache/api/cache.h"
#include "common/array.h"
#include "common/error_history.h"
#include "common/log.h"
#include "common/stats/read_window.h"

/* Checks what every call here is given. `hold` gets the span and the device. */
static nt_status look_up(const char *call, const void *ptr, size_t length, int device,
                         nt_point **point, nt_hold *hold)
{
    size_t offset = 0;
    nt_status status = nt_ensure_init();
    if (status == NT_OK)
        status = nt_point_of_range(call, ptr, &length, point, &offset);
    *hold = (nt_hold){.span = {offset, offset + length}};
    return status == NT_OK && device != NT_HOST ? nt_device_get(device, &hold->device) : status;
}

static void *stream_of(const nt_hold *hold, void *stream)
{
    return stream || !hold->device ? stream : hold->device->handles.default_stream;
}

static nt_fences *fences_of(nt_pair *pair, const nt_hold *hold)
{
    return hold->replica ? &hold->replica->fences : &pair->host_fences;
}

static bool is_same_request(const nt_hold *a, const nt_hold *b)
{
    return a->device == b->device && a->span.first == b->span.first && a->span.end == b->span.end;
}

/* ---- Choosing a side */

/* Holds of one range on one device share a side, so that a release need not say which it means.
 * Holds that merely overlap do too if they can, so that they do not conflict. */
static bool join_other_hold(const nt_pair *pair, nt_hold *wanted)
{
    bool found = false;
    for (size_t i = 0; i < pair->hold_count; i++) {
        const nt_hold *hold = &pair->holds[i];
        if (hold->device != wanted->device || !nt_span_overlaps(hold->span, wanted->span) ||
            (hold->replica && !nt_span_covers(hold->replica->span, wanted->span)))
            continue;
        wanted->replica = hold->replica;
        found = true;
        if (is_same_request(hold, wanted))
            break;
    }
    return found;
}

/* Called with the error that says why the device has no room. */
static nt_status fall_back(nt_pair *pair, nt_hold *wanted)
{
    nt_error no_room;
    nt_error_save(&no_room, NT_ERR_NO_MEMORY);
    bool shares_pages = pair->source == NT_FROM_MALLOC && wanted->device->backend->pin;
    nt_status status = shares_pages ? nt_replica_place(pair, wanted->device, wanted->span,
                                                       NT_FOR_FALLBACK, &wanted->replica)
                                    : nt_transfer_pin(pair, wanted->device);
    if (status != NT_OK)
        return nt_fail(status, "%s; nor can it use host memory: %s", no_room.message,
                       nt_last_error());
    nt_warn_once("%s; using host memory instead, which is slower", no_room.message);
    nt_stats_add_on(wanted->device->number, NT_STAT_ZERO_COPIES, 1);
    return NT_OK;
}

/* May let go of the fair lock. */
static nt_status choose_side(nt_pair *pair, nt_hold *wanted)
{
    if (!wanted->device || nt_span_count(wanted->span) == 0 || join_other_hold(pair, wanted))
        return NT_OK;
    nt_status status =
        nt_replica_place(pair, wanted->device, wanted->span, NT_FOR_USE, &wanted->replica);
    if (status == NT_ERR_NO_MEMORY &&
        nt_may_use_host_memory(pair->point, wanted->device, nt_span_count(wanted->span)))
        status = fall_back(pair, wanted);
    return join_other_hold(pair, wanted) ? NT_OK : status;
}

/* ---- Holds */

static nt_status add_hold(nt_pair *pair, const nt_hold *wanted)
{
    const nt_hold *conflict = nt_pair_find_conflict(pair, wanted);
    if (conflict)
        return nt_pair_fail_held(pair, wanted->span.first, conflict, "acquire");
    if (nt_array_reserve(&pair->holds, sizeof *wanted, pair->hold_count) != NT_OK)
        return nt_failure();
    pair->holds[pair->hold_count++] = *wanted;
    if (wanted->replica)
        nt_replica_hold(wanted->replica);
    return NT_OK;
}

/* One hold of this range and device, or NULL. We cannot tell which its holder means, so a reader
 * goes first, and `any_writes` says whether it might have been a writer. */
static nt_hold *find_hold(const nt_pair *pair, const nt_hold *wanted, bool *any_writes)
{
    nt_hold *found = NULL;
    *any_writes = false;
    for (size_t i = 0; i < pair->hold_count; i++) {
        nt_hold *hold = &pair->holds[i];
        if (!is_same_request(hold, wanted))
            continue;
        *any_writes |= hold->writes;
        if (!found || !hold->writes)
            found = hold;
    }
    return found;
}

static void remove_hold(nt_pair *pair, nt_hold *hold)
{
    if (hold->replica)
        nt_replica_unhold(hold->replica);
    *hold = pair->holds[--pair->hold_count];
}

/* ---- Acquiring */

static nt_status make_current(nt_pair *pair, const nt_hold *hold, nt_access access, void *stream)
{
    bool reads = access != NT_OVERWRITE;
    nt_status status = hold->device ? NT_OK : nt_transfer_await_host(pair, hold, reads);
    if (status == NT_OK && reads)
        status = hold->replica ? nt_transfer_to_device(hold->replica, hold->span, stream)
                               : nt_transfer_to_host(pair, hold->span);
    if (status == NT_OK)
        status = nt_fences_order(fences_of(pair, hold), hold->writes, hold->device, stream);
    if (status == NT_OK && hold->writes)
        status = nt_transfer_note_write(pair, hold->replica, hold->span);
    return status;
}

static nt_status address_of(const nt_pair *pair, const nt_hold *hold, void **address)
{
    *address = pair->host + hold->span.first;
    if (hold->replica)
        *address = hold->replica->address + (hold->span.first - hold->replica->span.first);
    else if (hold->device && nt_span_count(hold->span) > 0)
        return nt_device_address_of_host(hold->device, *address, address);
    return NT_OK;
}

static nt_status acquire(nt_pair *pair, nt_hold *hold, nt_access access, void *stream,
                         void **address)
{
    if (pair->is_lost && access != NT_OVERWRITE)
        return nt_fail(NT_ERR_UNSUPPORTED,
                       "cannot acquire %p: its newest bytes were on a device when this process was "
                       "forked; acquire it on the host before the fork",
                       (void *)(pair->host + hold->span.first));
    nt_status status = choose_side(pair, hold);
    if (status == NT_OK)
        status = address_of(pair, hold, address);
    if (status == NT_OK)
        status = add_hold(pair, hold);
    if (status != NT_OK || nt_span_count(hold->span) == 0)
        return status;
    status = make_current(pair, hold, access, stream);
    if (status != NT_OK) {
        nt_hold *own = find_hold(pair, hold, &(bool){false});
        if (own)
            remove_hold(pair, own);
        return status;
    }
    pair->device_has_written |= hold->device && hold->writes;
    pair->is_lost &= nt_span_count(hold->span) < pair->point->bytes;
    if (hold->replica)
        nt_guard_add(pair, hold->span);
    else if (hold->device)
        pair->is_checked = false; /* a kernel may use these very pages */
    return NT_OK;
}

static nt_status check_and_acquire(const void *ptr, size_t length, int device, nt_access access,
                                   void *stream, void **address)
{
    nt_point *point = NULL;
    nt_hold hold;
    void *found = NULL;
    if (address)
        *address = NULL;
    if (access != NT_READ && access != NT_WRITE && access != NT_OVERWRITE)
        return nt_fail(NT_ERR_INVALID, "nt_acquire: %d is not NT_READ, NT_WRITE or NT_OVERWRITE",
                       (int)access);
    nt_status status = look_up("nt_acquire", ptr, length, device, &point, &hold);
    if (status == NT_OK && hold.device)
        status = nt_device_refuse_capture(hold.device, stream_of(&hold, stream));
    if (status != NT_OK)
        return status;
    hold.writes = access != NT_READ;
    if (hold.writes && point->flags & NT_POINT_READ_ONLY)
        return nt_fail(NT_ERR_DENIED, "cannot acquire %p for writing: it is read-only", ptr);

    /* The write-back needs private pages, and by then nobody may be there to hear of a failure. */
    if (hold.writes && hold.device && point->source == NT_FROM_CACHE)
        status = nt_cache_make_private((void *)ptr, nt_span_count(hold.span));
    nt_pair *pair = status == NT_OK ? nt_pair_of(point) : NULL;
    if (!pair)
        return nt_failure();
    nt_point_mark_used(point);
    (void)nt_read_begin(NT_READS_ACQUIRES);
    nt_pair_begin(pair);
    status = acquire(pair, &hold, access, stream_of(&hold, stream), &found);
    nt_pair_end(pair);
    nt_read_end();
    if (address && status == NT_OK)
        *address = found;
    return status;
}

nt_status nt_acquire(const void *ptr, size_t length, int device, nt_access access, void *stream,
                     void **address)
{
    return nt_error_history_note(check_and_acquire(ptr, length, device, access, stream, address));
}

nt_status nt_release(const void *ptr, size_t length, int device, void *stream)
{
    nt_point *point = NULL;
    nt_hold wanted;
    nt_status status = look_up("nt_release", ptr, length, device, &point, &wanted);
    nt_pair *pair = status == NT_OK ? nt_pair_of(point) : NULL;
    if (!pair)
        return nt_failure();
    nt_point_mark_used(point);
    nt_pair_begin(pair);
    bool writes = false;
    nt_hold *hold = find_hold(pair, &wanted, &writes);
    if (!hold)
        status = nt_fail(
            NT_ERR_INVALID, "cannot release %zu bytes at %p: that range is not acquired on %s",
            nt_span_count(wanted.span), ptr, wanted.device ? "that device" : "the host");
    else if (hold->device && nt_span_count(hold->span) > 0)
        status =
            nt_fences_add(fences_of(pair, hold), hold->device, stream_of(hold, stream), writes);
    if (hold && status == NT_OK)
        remove_hold(pair, hold);
    pair->release_count += wanted.device != NULL;
    nt_pair_end(pair);
    return status;
}

nt_status nt_demote(const void *ptr, size_t length)
{
    nt_point *point = NULL;
    nt_hold range;
    nt_status status = look_up("nt_demote", ptr, length, NT_HOST, &point, &range);
    nt_pair *pair = status == NT_OK ? NT_LOAD(point->pair) : NULL;
    if (!pair)
        return status;
    size_t cursor = SIZE_MAX;
    nt_pair_begin(pair);
    for (nt_replica *replica;
         status == NT_OK && (replica = nt_pair_next_replica(pair, range.span, &cursor));) {
        if (replica->hold_count == 0)
            status = nt_replica_demote(replica);
    }
    nt_pair_end(pair);
    return status;
}
