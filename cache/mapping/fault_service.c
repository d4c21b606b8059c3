#include "cache/mapping/fault_service.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "cache/fetch/block_wait.h"
#include "cache/fetch/fetcher.h"
#include "cache/fetch/inbox.h"
#include "cache/fetch/placement.h"
#include "cache/fetch/usage_stats.h"
#include "cache/mapping/dirty.h"
#include "cache/mapping/hold.h"
#include "cache/mapping/unmap_policy.h"
#include "common/log.h"
#include "common/options.h"
#include "common/os.h"
#include "common/stats/stats.h"

enum {
    POPULATE_BLOCKS = 64,
    POISON_MS = 1000 /* long enough for the faulting thread to run into it */
};

typedef struct page_fault {
    nt_list link;
    nt_fault fault;
    nt_mapping *mapping;
    uint64_t block;
    nt_span needed; /* the block; for a write, perhaps more: see nt_unmap_policy_blocks_to_dirty */
    nt_advice advice;
    nt_span mapped;
    nt_block_wait block_wait;
    uint64_t began_ns;
    nt_read read;
    uint64_t refused_ms; /* since when a write has had no memory; 0 if it has */
} page_fault;

static nt_list waiting = {&waiting, &waiting};
static bool is_any_poisoned;

/* Also sets the read-ahead going. */
static nt_advice advise(nt_mapping *mapping, uint64_t offset, bool is_fault)
{
    static const nt_stat_id held_back[] = {[NT_AT_BOUNDARY] = NT_STAT_AHEAD_HELD_BOUNDARY,
                                           [NT_AT_RATIO] = NT_STAT_AHEAD_HELD_RATIO,
                                           [NT_AT_WINDOW] = NT_STAT_AHEAD_HELD_WINDOW};
    nt_remote_file *file = mapping->file;
    nt_ahead_limits limits = {.reach = mapping->blocks,
                              .window_blocks = nt_fetcher_window_blocks(file),
                              .cluster_blocks = nt_unmap_policy_cluster_blocks(file),
                              .least = nt_option(NT_OPT_AHEAD_LEAST)->ratio,
                              .most = nt_option(NT_OPT_AHEAD_MOST)->ratio,
                              .is_fault = is_fault,
                              .capacity_blocks = nt_placement_capacity_blocks(file),
                              .stays_in_tensor = nt_model_load_is_evident(&mapping->model_load)};
    nt_advice advice = nt_readahead_touch(&file->readahead, offset, nt_now_ms(), &limits);
    if (advice.restraint != NT_UNRESTRAINED)
        nt_stats_add(held_back[advice.restraint], 1);
    NT_EACH_SPAN_BY (nt_mapping_first_absent, absent, mapping, advice.fresh)
        nt_fetcher_want(file, absent, NT_AHEAD);
    return advice;
}

void nt_fault_service_ahead(nt_mapping *mapping, nt_span blocks)
{
    NT_EACH_SPAN_BY (nt_mapping_first_absent, absent, mapping, blocks)
        nt_fetcher_prefetch(mapping->file, absent);
}

/* The shards of a model are mapped together. */
static uint64_t count_model_blocks(const nt_mapping *mapping)
{
    uint64_t blocks = mapping->file->blocks;
    NT_EACH_MAPPING (other) {
        if (other->model_load.count > 0 && other->file != mapping->file)
            blocks += other->file->blocks;
    }
    return blocks;
}

static void follow_model_load(nt_mapping *mapping, const void *address, bool is_scanning)
{
    /* userfaultfd tells only the page. */
    uint64_t offset = nt_round_down(nt_mapping_offset(mapping, address), nt_page_bytes());
    nt_model_load_limits limits = {.model_blocks = count_model_blocks(mapping),
                                   .capacity_blocks = nt_placement_capacity_blocks(mapping->file),
                                   .window_blocks = nt_fetcher_window_blocks(mapping->file),
                                   .ratio = nt_option(NT_OPT_AHEAD_MOST)->ratio,
                                   .is_scanning = is_scanning};
    nt_model_load_advice advice = {0};
    nt_model_load_touch(&mapping->model_load, nt_span_of(offset, nt_page_bytes()), limits, &advice);
    NT_EACH_RUN (run, &advice.heads, mapping->blocks)
        nt_fetcher_want(mapping->file, run, NT_AWAITED);
    NT_EACH_RUN (run, &advice.ahead, mapping->blocks)
        nt_fault_service_ahead(mapping, run);
    nt_spans_clear(&advice.heads);
    nt_spans_clear(&advice.ahead);
}

void nt_fault_service_by_call(nt_mapping *mapping, uint64_t offset, nt_span blocks)
{
    nt_span absent = nt_mapping_first_absent(mapping, blocks);
    if (nt_span_is_empty(absent))
        return;
    nt_advice advice = advise(mapping, nt_max(offset, absent.first * NT_BLOCK_BYTES), false);
    nt_readahead_mapped(&mapping->file->readahead, &advice, blocks, nt_now_ms());
}

/* Leaves `block` mapped, or on its way. */
static nt_status map_block(page_fault *t, uint64_t block)
{
    nt_remote_file *file = t->mapping->file;
    bool own = block == t->block;
    nt_span span = own ? t->advice.to_map : t->needed;
    nt_status status = nt_mapping_map_blocks(t->mapping, block, &span);
    if (status != NT_OK)
        return status;
    if (!nt_span_is_empty(span)) {
        nt_readahead_mapped(&file->readahead, &t->advice, span, nt_now_ms());
        nt_fetcher_observe(file, span);
        t->mapped = span;
        return NT_OK;
    }
    t->read.missed = true;
    if (nt_block_wait_is_desperate(&t->block_wait))
        nt_holds_drop_fetched();
    return nt_block_wait_poll(&t->block_wait, file, own ? t->advice.demand : t->needed, NT_TOUCHED,
                              t->advice.window);
}

static nt_status wait_for_memory(page_fault *t)
{
    if (!nt_dirty_may_retry(&t->refused_ms))
        return nt_failure();
    nt_inbox_alarm(nt_now_ms() + NT_DIRTY_RETRY_MS);
    return NT_OK;
}

/* Does what can be done now, and leaves in `needed` what cannot. */
static nt_status serve(page_fault *t)
{
    nt_mapping *mapping = t->mapping;
    const nt_spans *mapped = &mapping->viewer.mapped;
    for (; !nt_span_is_empty(t->needed); t->needed.first++) {
        uint64_t block = t->needed.first;
        if (nt_spans_has(&mapping->dirty, block) || nt_spans_has(&mapping->poisoned, block))
            continue;
        nt_status status = nt_spans_has(mapped, block) ? NT_OK : map_block(t, block);
        if (status != NT_OK || !nt_spans_has(mapped, block))
            return status;
        if (t->fault.write && nt_dirty_make(mapping, block) != NT_OK)
            return wait_for_memory(t);
        t->refused_ms = 0;
    }
    return NT_OK;
}

static void fail(const page_fault *t)
{
    nt_mapping *mapping = t->mapping;
    nt_log(NT_LOG_ALWAYS, "cannot %s %s at offset %" PRIu64 ": %s",
           t->fault.write ? "write to" : "read", nt_remote_file_name(mapping->file),
           nt_mapping_offset(mapping, t->fault.address), nt_last_error());
    if (nt_spans_has(&mapping->dirty, t->block))
        return;
    if (!nt_mapping_poison(mapping, t->block)) {
        signal(SIGBUS, SIG_DFL);
        raise(SIGBUS);
    }
    mapping->poisoned_until_ms = nt_now_ms() + POISON_MS;
    is_any_poisoned = true;
}

/* True if the faulting thread has been resumed. */
static bool try_to_finish(page_fault *t)
{
    if (serve(t) != NT_OK)
        fail(t);
    else if (!nt_span_is_empty(t->needed))
        return false;
    nt_stats_add(NT_STAT_MAP_STALLED_NS, nt_now_ns() - t->began_ns);
    nt_read_record(&t->read);
    nt_faults_resume(t->fault, true);
    nt_usage_count(t->mapping->file, nt_span_hull(t->mapped, nt_span_of(t->block, 1)));

    /* A scan of what is cached: stay ahead of it, now that it is running again. */
    if (t->mapped.first == t->block && nt_span_count(t->mapped) > POPULATE_BLOCKS)
        nt_mapping_populate(t->mapping, t->mapped);
    return true;
}

/* Under userfaultfd, a thread that a signal interrupts faults anew. */
static bool is_repeat(nt_fault fault)
{
    NT_LIST_FOR_EACH (page_fault, t, &waiting, link) {
        if (!fault.slot && !t->fault.slot && t->fault.address == fault.address)
            return true;
    }
    return false;
}

static bool is_allowed(const nt_mapping *mapping, nt_fault fault)
{
    const nt_layout *layout = &mapping->layout;
    return nt_spans_has(fault.write ? &layout->writable : &layout->readable,
                        (uintptr_t)fault.address);
}

void nt_fault_service_begin(nt_fault fault)
{
    nt_mapping *mapping = nt_mapping_find(fault.address);
    if (!mapping || !is_allowed(mapping, fault)) {
        nt_faults_resume(fault, false);
        return;
    }
    if (is_repeat(fault))
        return;
    nt_stats_add(NT_STAT_MAP_FAULTS, 1);
    page_fault t = {.fault = fault, .mapping = mapping, .began_ns = nt_now_ns()};
    t.block = nt_mapping_offset(mapping, fault.address) / NT_BLOCK_BYTES;
    t.read = nt_read_new(NT_READS_FAULTS);
    nt_usage_sight(mapping->file, t.block, &t.read);
    t.needed =
        fault.write ? nt_unmap_policy_blocks_to_dirty(mapping, t.block) : nt_span_of(t.block, 1);
    t.advice = (nt_advice){.demand = nt_span_of(t.block, 1), .to_map = nt_span_of(t.block, 1)};
    if (!nt_span_is_empty(nt_mapping_first_absent(mapping, t.advice.demand)))
        t.advice = advise(mapping, nt_mapping_offset(mapping, fault.address), true);
    if (mapping->model_load.count > 0)
        follow_model_load(mapping, fault.address, t.advice.is_scanning);
    if (try_to_finish(&t))
        return;

    page_fault *kept = malloc(sizeof *kept);
    if (!kept) {
        nt_faults_resume(fault, true); /* it comes again */
        return;
    }
    *kept = t;
    nt_list_append(&waiting, &kept->link);
}

static void drop(page_fault *t)
{
    nt_list_remove(&t->link);
    free(t);
}

void nt_fault_service_poll(void)
{
    NT_LIST_FOR_EACH (page_fault, t, &waiting, link) {
        if (try_to_finish(t))
            drop(t);
    }
    if (!is_any_poisoned)
        return;
    is_any_poisoned = false;
    NT_EACH_MAPPING (mapping) {
        if (mapping->poisoned.count == 0)
            continue;
        is_any_poisoned = true;
        if (nt_now_ms() >= mapping->poisoned_until_ms) {
            nt_mapping_unpoison(mapping);
            nt_holds_restore(mapping);
            mapping->poisoned_until_ms = nt_now_ms() + POISON_MS;
        }
        nt_inbox_alarm(mapping->poisoned_until_ms);
    }
}

void nt_fault_service_abandon(const nt_mapping *mapping)
{
    NT_LIST_FOR_EACH (page_fault, t, &waiting, link) {
        if (t->mapping == mapping && !is_allowed(mapping, t->fault)) {
            nt_faults_resume(t->fault, false);
            drop(t);
        }
    }
}

void nt_fault_service_forget(void)
{
    NT_LIST_FOR_EACH (page_fault, t, &waiting, link)
        drop(t);
}
