#include "cache/mapping/unmap_policy.h"

#include <stdlib.h>

#include "cache/fetch/placement.h"
#include "cache/mapping/hold.h"
#include "common/os.h"

enum {
    USUAL_MAP_COUNT = 65530,
    MAX_MAPPED_RUNS = 4096, /* each is also a lease, and the kernel searches those one by one */
    FIRST_CLUSTER_BLOCKS = 32,
    LARGEST_CLUSTER_BLOCKS = 2048
};

static uint64_t cluster_blocks = FIRST_CLUSTER_BLOCKS;
static uint64_t unhideable_runs; /* as last seen */

static uint64_t max_map_count(void)
{
    static uint64_t count;
    char text[32];
    if (count == 0 && nt_read_small_file("/proc/sys/vm/max_map_count", text, sizeof text))
        count = strtoull(text, NULL, 10);
    if (count == 0)
        count = USUAL_MAP_COUNT;
    return count;
}

static void let_go(nt_viewer *viewer, nt_span span, bool all)
{
    nt_mapping *mapping = NT_CONTAINER_OF(viewer, nt_mapping, viewer);
    span = nt_spans_hull(&viewer->mapped, span);
    if (nt_span_is_empty(span))
        return;
    if (all) {
        nt_mapping_unmap_blocks(mapping, span);
        nt_holds_restore(mapping);
        return;
    }
    nt_spans kept = {0};
    if (nt_holds_add_blocks(mapping, span, &kept) &&
        nt_readahead_add_hot(&mapping->file->readahead, nt_now_ms(), &kept)) {
        NT_EACH_GAP (spare, &kept, span)
            nt_mapping_unmap_blocks(mapping, spare);
    }
    nt_spans_clear(&kept);
}

void nt_unmap_policy_let_go(nt_mapping *mapping, nt_span span)
{
    let_go(&mapping->viewer, span, false);
}

static bool add_held(nt_viewer *viewer, nt_spans *held)
{
    return nt_holds_add_blocks(NT_CONTAINER_OF(viewer, nt_mapping, viewer), NT_ALL_BLOCKS, held);
}

const nt_viewer_ops nt_unmap_policy_ops = {let_go, add_held};

void nt_unmap_policy_enforce_budget(void)
{
    uint64_t runs = nt_mapped_runs;
    unhideable_runs = nt_min(unhideable_runs, runs);
    if (runs - unhideable_runs <= nt_min(max_map_count() / 16, MAX_MAPPED_RUNS))
        return;
    NT_EACH_MAPPING (mapping) {
        if (mapping->viewer.mapped.count > 1)
            nt_unmap_policy_let_go(mapping, NT_ALL_BLOCKS);
    }
    unhideable_runs = nt_mapped_runs;
    cluster_blocks = nt_min(cluster_blocks * 2, LARGEST_CLUSTER_BLOCKS);
}

uint64_t nt_unmap_policy_cluster_blocks(const nt_remote_file *file)
{
    return nt_clamp(nt_placement_capacity_blocks(file) / 64, 1, cluster_blocks);
}

nt_span nt_unmap_policy_blocks_to_dirty(const nt_mapping *mapping, uint64_t block)
{
    uint64_t runs = 0;
    NT_EACH_MAPPING (each)
        runs += each->dirty.count;
    if (runs < max_map_count() / 4 || mapping->dirty.count == 0 ||
        nt_spans_has(&mapping->dirty, block))
        return nt_span_of(block, 1);

    nt_span clean = nt_spans_around(&mapping->dirty, block, mapping->blocks);
    nt_span back = {clean.first, block + 1};
    nt_span forward = {block, clean.end};
    if (clean.first == mapping->blocks.first)
        return forward;
    if (clean.end == mapping->blocks.end)
        return back;
    return nt_span_count(back) <= nt_span_count(forward) ? back : forward;
}
