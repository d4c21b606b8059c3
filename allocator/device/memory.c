#include "allocator/device/memory.h"

#include <assert.h>
#include <sys/mman.h>

#include "allocator/device/eviction.h"
#include "allocator/device/pending.h"
#include "allocator/device/stream_pool.h"
#include "allocator/host/reclaim.h"
#include "common/log.h"
#include "common/options.h"
#include "common/os.h"
#include "common/stats/budget.h"
#include "nettensors/device.h"

static_assert((int)NT_MAX_DEVICES <= NT_STAT_DEVICES, "each device has statistics of its own");

enum {
    UNIT_BYTES = 256 /* what cudaMalloc aligns to */
};

static nt_lock pools_lock = NT_LOCK_INIT(NT_RANK_DEVICE_POOLS);
static nt_pool pinned_pool;
static _Atomic uint64_t pinned_bytes;
static nt_device *_Atomic pinner; /* any device will do for unpinning */

NT_HOLD_ACROSS_FORK(pools_lock, NULL)

static bool try_charge(_Atomic uint64_t *used, uint64_t bytes, uint64_t limit)
{
    uint64_t before = *used;
    do {
        if (bytes > nt_less(limit, before))
            return false;
    } while (!atomic_compare_exchange_weak(used, &before, before + bytes));
    return true;
}

static bool charge_pinned(uint64_t bytes, uint64_t limit)
{
    bool fits = try_charge(&pinned_bytes, bytes, limit);
    nt_stats_add(NT_STAT_PINNED_BYTES, fits ? bytes : 0);
    return fits;
}

static void refund_pinned(uint64_t bytes)
{
    nt_stats_sub(NT_STAT_PINNED_BYTES, bytes);
    pinned_bytes -= bytes;
}

static void uncharge_device(nt_device *device, uint64_t bytes)
{
    nt_stats_add_on(device->number, NT_STAT_DEVICE_BYTES, -bytes);
    device->used_bytes -= bytes;
}

static bool was_released(nt_status status)
{
    if (status == NT_ERR_DEVICE || status == NT_ERR_NO_MEMORY)
        nt_warn_once("%s", nt_last_error());
    return status == NT_OK;
}

/* ---- Pinned memory */

/* A forked child cannot unpin, and may not even have the pages that its parent pinned. */
static bool replace_pages(const nt_extent *extent)
{
    return mmap(extent->base, extent->bytes, PROT_READ | PROT_WRITE,
                MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) != MAP_FAILED;
}

static bool release_pinned(const nt_extent *extent)
{
    if (nt_devices_are_lost() ? !replace_pages(extent)
                              : !was_released(nt_device_unpin(pinner, extent->base)))
        return false;
    refund_pinned(extent->bytes);
    nt_host_give_chunk(NULL, extent->cookie);
    return true;
}

static const nt_provider pinned_provider = {.release = release_pinned,
                                            .cached_stat = NT_STAT_PINNED_CACHED_BYTES};

static uint64_t read_cached_pinned_bytes(nt_stat_id unused)
{
    (void)unused;
    return NT_LOAD(pinned_pool.cached_bytes);
}

bool nt_chunk_is_pinned(const nt_chunk *chunk)
{
    return chunk->segment->pool == &pinned_pool;
}

nt_chunk *nt_pinned_take(nt_take *take)
{
    if (NT_LOAD(pinned_pool.cached_bytes) == 0 || nt_devices_are_lost())
        return NULL;

    /* It may never see a device, and must not keep much more than itself from the host limit. */
    take->max_segment_bytes = 2 * take->bytes;
    return nt_pool_take(&pinned_pool, take);
}

static uint64_t trim_pinned(uint64_t bytes)
{
    return NT_LOAD(pinned_pool.cached_bytes) > 0 ? nt_pool_trim(&pinned_pool, bytes) : 0;
}

void nt_pinned_shed(void)
{
    if (pinner)
        nt_pool_shed(&pinned_pool);
}

nt_status nt_pinned_adopt(nt_device *device, nt_chunk **chunk)
{
    if (!device->backend->pin || nt_chunk_is_pinned(*chunk))
        return NT_OK;
    nt_extent extent = {.base = (*chunk)->base, .bytes = (*chunk)->bytes, .cookie = *chunk};
    uint64_t limit = nt_pinned_limit_bytes();
    while (!charge_pinned(extent.bytes, limit)) {
        if (extent.bytes > limit || !trim_pinned(nt_less(pinned_bytes + extent.bytes, limit)))
            return nt_fail(NT_ERR_NO_MEMORY,
                           "cannot pin %s: NT_PINNED_LIMIT is %s and %s is in use",
                           NT_SIZE(extent.bytes), NT_SIZE(limit), NT_SIZE(pinned_bytes));
    }
    pinner = device;
    nt_status status = nt_device_pin(device, extent.base, extent.bytes);
    if (status == NT_OK) {
        status = nt_pool_add(&pinned_pool, &extent, extent.bytes, chunk);
        if (status != NT_OK)
            (void)nt_device_unpin(device, extent.base);
    }
    if (status != NT_OK)
        refund_pinned(extent.bytes);
    return status;
}

/* ---- Device memory */

uint64_t nt_device_limit_bytes(const nt_device *device)
{
    return nt_size_resolve(nt_option(NT_OPT_DEVICE_LIMIT)->size, device->available_bytes);
}

/* Other programs come and go, and we are not to follow their every move. */
nt_status nt_device_survey(nt_device *device, uint64_t *free_bytes)
{
    uint64_t used_bytes = device->used_bytes;
    nt_status status = nt_device_measure_free(device, free_bytes);
    if (status != NT_OK)
        return status;
    uint64_t now = nt_min(*free_bytes + used_bytes, device->facts.memory_bytes);
    uint64_t before = device->available_bytes;
    if (used_bytes == device->used_bytes &&
        nt_max(now, before) - nt_min(now, before) > before / 32) {
        nt_lock_take(&pools_lock);
        device->available_bytes = now;
        nt_stats_open_device(device->number, nt_device_limit_bytes(device));
        nt_lock_drop(&pools_lock);
    }
    return NT_OK;
}

static uint64_t room_bytes(const nt_device *device)
{
    return nt_round_down(nt_less(nt_device_limit_bytes(device), device->used_bytes), UNIT_BYTES);
}

static void refund_device(nt_device *device, uint64_t bytes)
{
    if (device->facts.is_host_ram)
        nt_host_give(bytes);
    uncharge_device(device, bytes);
}

static bool release_segment(const nt_extent *extent)
{
    if (!was_released(nt_device_free(extent->cookie, extent->base)))
        return false;
    refund_device(extent->cookie, extent->bytes);
    return true;
}

static const nt_provider device_provider = {.release = release_segment,
                                            .cached_stat = NT_STAT_DEVICE_CACHED_BYTES};

/* Segments are multiples of this, as the driver's own are, unless the limit is too small for it. */
static size_t step_bytes(const nt_device *device)
{
    return nt_clamp(nt_round_down(nt_device_limit_bytes(device) / 256, UNIT_BYTES), UNIT_BYTES,
                    2 * NT_MIB);
}

/* ---- Giving back */

static uint64_t trim_device(nt_device *device, uint64_t bytes)
{
    uint64_t given = nt_pool_trim(&device->large_pool, bytes);
    return given + nt_pool_trim(&device->small_pool, nt_less(bytes, given));
}

uint64_t nt_device_pools_trim(nt_device *device, uint64_t bytes)
{
    if (device)
        return trim_device(device, bytes);
    uint64_t given = trim_pinned(bytes);
    for (device = nt_device_newest(); device; device = device->older)
        given += device->facts.is_host_ram ? trim_device(device, nt_less(bytes, given)) : 0;
    return given;
}

/* Evicts, and waits for streams, until *given reaches `wanted` or there is no more to be had. */
static nt_status give_back(nt_device *device, uint64_t wanted, bool spare_awaited, uint64_t *given)
{
    uint64_t deadline_ms = nt_now_ms() + nt_option(NT_OPT_TIMEOUT)->number;
    for (unsigned round = 0; *given < wanted;) {
        bool was_coming = nt_in_transit > 0 || nt_pending_bytes(device) > 0;
        nt_status status = nt_pending_retire(&(size_t){0});
        *given += nt_device_tier.trim(device, wanted - *given);
        if (status != NT_OK || *given >= wanted)
            return status;
        if (nt_now_ms() >= deadline_ms)
            return nt_fail_stalled();
        bool has_victim = nt_pending_bytes(device) < wanted - *given &&
                          nt_device_tier.demote(device, spare_awaited, &status);
        if (status != NT_OK && status != NT_ERR_BUSY)
            return status;
        if (!has_victim && !was_coming && nt_pending_bytes(device) == 0)
            break;
        if (!has_victim || status == NT_ERR_BUSY)
            nt_pause_between_polls(&round);
    }
    return NT_OK;
}

nt_status nt_device_trim(int device, uint64_t wanted_bytes, uint64_t *given_bytes)
{
    nt_device *self = NULL;
    uint64_t given = 0;
    nt_status status = nt_device_get(device, &self);
    if (status == NT_OK) {
        (void)nt_stream_pools_flush(self);
        status = nt_pending_retire(&(size_t){0});
    }
    if (status == NT_OK) {
        (void)trim_pinned(UINT64_MAX);
        given = nt_device_tier.trim(self, UINT64_MAX);
        status = give_back(self, wanted_bytes, false, &given);
    }
    if (given_bytes)
        *given_bytes = given;
    return status;
}

/* ---- Taking */

typedef struct chunk_request {
    nt_device *device;
    nt_pool *pool; /* its own */
    size_t bytes;
    nt_urgency urgency;
    nt_fit fit;
    nt_reclaim_state reclaim;
    nt_shortage shortage; /* what ran out last */
    bool has_freed_segments;
    uint64_t free_bytes; /* on the device */
    nt_chunk *chunk;
} chunk_request;

/* Adds a segment, and if `chunk` is not NULL takes the request's bytes of it. On NT_ERR_NO_MEMORY,
 * `shortage` says what ran out. */
static nt_status add_segment(chunk_request *self, nt_pool *pool, size_t bytes, nt_chunk **chunk)
{
    nt_device *device = self->device;
    nt_extent extent = {.bytes = bytes, .cookie = device};
    self->shortage = (nt_shortage){.device = device, .bytes = bytes};
    self->shortage.is_runtimes = bytes <= room_bytes(device) && bytes > self->free_bytes;
    if (self->shortage.is_runtimes ||
        !try_charge(&device->used_bytes, bytes, nt_device_limit_bytes(device)))
        return NT_ERR_NO_MEMORY;
    nt_stats_add_on(device->number, NT_STAT_DEVICE_BYTES, bytes);
    if (device->facts.is_host_ram && !nt_host_try_take(bytes)) {
        uncharge_device(device, bytes);
        self->shortage.device = NULL;
        return NT_ERR_NO_MEMORY;
    }
    self->shortage.is_runtimes = true;
    nt_status status = nt_device_alloc(device, bytes, (void **)&extent.base);
    if (status != NT_OK)
        refund_device(device, bytes);
    else if ((status = nt_pool_add(pool, &extent, self->bytes, chunk)) != NT_OK)
        (void)release_segment(&extent);
    return status;
}

/* The limit falls as others take more of the device, and then we give way. */
static nt_status grow(chunk_request *self)
{
    nt_device *device = self->device;
    nt_status status = nt_device_survey(device, &self->free_bytes);
    uint64_t excess = nt_less(device->used_bytes, nt_device_limit_bytes(device));
    if (status == NT_OK && excess > 0 && !self->reclaim.deadline_ms)
        status = give_back(device, excess, self->reclaim.spare_awaited, &(uint64_t){0});
    if (status != NT_OK)
        return status;
    uint64_t room = room_bytes(device);
    size_t rounded = nt_round_up(self->bytes, step_bytes(device));
    return add_segment(self, self->pool, rounded <= room ? rounded : self->bytes, &self->chunk);
}

static bool is_at_limit(const chunk_request *self)
{
    return self->shortage.device && !self->shortage.is_runtimes;
}

/* What the limit has left would otherwise be allocated piecemeal, in the middle of the work. */
static void take_up_the_rest(const chunk_request *self)
{
    chunk_request rest = *self;
    nt_device *device = self->device;
    uint64_t most =
        nt_max(self->bytes, nt_round_down(nt_device_limit_bytes(device) / 8, UNIT_BYTES));
    for (uint64_t room; (room = room_bytes(device)) > 0;) {
        if (add_segment(&rest, &device->large_pool, nt_min(room, most), NULL) != NT_OK)
            return;
    }
}

/* Takes a chunk, or else works towards one. */
static nt_run_outcome reuse_in(chunk_request *self, nt_pool *pool, nt_status *status)
{
    nt_run_request wanted = {.bytes = self->bytes,
                             .room_bytes = is_at_limit(self) ? room_bytes(self->device) : 0,
                             .spare_awaited = self->reclaim.spare_awaited,
                             .fit = self->fit,
                             .is_patient = nt_now_ms() < self->reclaim.wait_until_ms};
    return nt_evict_for_run(self->device, pool, wanted, &self->chunk, status);
}

/* One step towards room, which may already set the chunk. */
static nt_status make_room(chunk_request *self)
{
    nt_device *device = self->device;
    nt_status status = nt_reclaim_check(&self->reclaim, self->shortage);
    if (status == NT_OK)
        status = nt_pending_retire(&(size_t){0});
    if (status != NT_OK)
        return status;
    nt_run_outcome outcome = reuse_in(self, self->pool, &status);
    if (outcome >= NT_RUN_BLOCKED && self->pool != &device->large_pool)
        outcome = reuse_in(self, &device->large_pool, &status);
    if (outcome == NT_RUN_BLOCKED && self->urgency == NT_PROMOTED_AGAIN)
        return nt_reclaim_fail(&self->reclaim, self->shortage);
    if (outcome >= NT_RUN_BLOCKED) {
        self->has_freed_segments = is_at_limit(self);
        status = nt_reclaim_step(&self->reclaim, self->shortage);
        if (status != NT_ERR_NO_MEMORY || self->reclaim.spare_awaited || self->fit == NT_FIT_ANY)
            return status;
        self->fit = NT_FIT_ANY; /* rather than fail */
        return NT_OK;
    }
    if (is_at_limit(self) && room_bytes(device) < self->bytes)
        take_up_the_rest(self);
    if (outcome == NT_RUN_DEMOTED && status == NT_OK)
        nt_reclaim_extend_wait(&self->reclaim);
    else if (!self->chunk && (status == NT_OK || status == NT_ERR_BUSY))
        nt_pause_between_polls(&self->reclaim.pauses);
    return status == NT_ERR_BUSY ? NT_OK : status;
}

/* Whether a much larger segment may be cut is for eviction.h to say. */
static nt_chunk *take_cached(const chunk_request *self)
{
    nt_pending_retire_oldest();
    size_t most = self->bytes + self->pool->limits.stranded_bytes;
    return nt_pool_take(self->pool, &(nt_take){.bytes = self->bytes, .max_segment_bytes = most});
}

nt_status nt_device_take(nt_device *device, size_t bytes, nt_urgency urgency, nt_chunk **chunk)
{
    /* Past this no device has room, and rounding up could overflow. */
    chunk_request self = {
        .device = device,
        .bytes = nt_round_up(nt_min(bytes, (uint64_t)1 << 47), UNIT_BYTES),
        .urgency = urgency,
        .fit = urgency == NT_GRANTED ? NT_FIT_CLOSE : NT_FIT_SPARE,
        .reclaim = {.asked_bytes = bytes, .spare_awaited = urgency >= NT_PROMOTED}};
    self.pool = self.bytes <= step_bytes(device) / 2 ? &device->small_pool : &device->large_pool;
    nt_status status = NT_OK;
    bool has_grown = false;
    while (status == NT_OK && !self.chunk && !(self.chunk = take_cached(&self))) {
        status = grow(&self);
        has_grown = status == NT_OK;
        if (status == NT_ERR_NO_MEMORY)
            status = make_room(&self);
    }
    if (has_grown && self.has_freed_segments)
        take_up_the_rest(&self);
    bool is_hit = self.chunk && !has_grown;
    nt_stats_add_on(device->number, is_hit ? NT_STAT_DEVICE_HITS : NT_STAT_DEVICE_MISSES, 1);
    if (self.chunk)
        NT_STORE(self.chunk->holder, &nt_unevictable);
    *chunk = self.chunk;
    return status;
}

void nt_device_memory_configure(nt_device *device)
{
    if (!pinned_pool.provider) {
        nt_pool_init(&pinned_pool, &pinned_provider, &pools_lock);
        nt_stats_set_reader(NT_STAT_PINNED_CACHED_BYTES, read_cached_pinned_bytes);
    }
    if (!device->large_pool.provider) {
        nt_pool_init(&device->small_pool, &device_provider, &pools_lock);
        nt_pool_init(&device->large_pool, &device_provider, &pools_lock);
        device->small_pool.device = device->large_pool.device = device->number;
    }
    nt_stats_open_device(device->number, nt_device_limit_bytes(device));
    nt_pool_set_limits(&pinned_pool,
                       nt_chunk_limits(nt_min(nt_pinned_limit_bytes(), nt_host_limit_bytes())));

    nt_pool_limits keep_all = nt_chunk_limits(nt_device_limit_bytes(device));
    keep_all.cached_bytes = keep_all.chunk_bytes = UINT64_MAX;
    nt_pool_set_limits(&device->small_pool, keep_all);
    nt_pool_set_limits(&device->large_pool, keep_all);
}
