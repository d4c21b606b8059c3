#include "cache/fetch/usage_stats.h"

#include <sys/mman.h>

#include "cache/fetch/disk_credit.h"
#include "cache/fetch/remote_file.h"
#include "cache/fetch/request.h"
#include "cache/store/blocks.h"
#include "cache/store/eviction_policy.h"
#include "common/os.h"
#include "common/stats/stats.h"

void nt_usage_note_fetched(nt_remote_file *file, nt_span span, bool is_on_disk)
{
    uint64_t bytes = nt_span_bytes_in(span, file->size);
    nt_spans_add(&file->usage.fetched, span);
    if (nt_spans_add(&file->usage.unused, span))
        nt_stats_add(NT_STAT_FETCH_UNUSED_BYTES, bytes);
    if (is_on_disk) {
        nt_stats_add(NT_STAT_CACHE_WRITTEN_BYTES, bytes);
        nt_stats_add(NT_STAT_CACHE_WRITTEN_BLOCKS, nt_span_count(span));
    }
}

void nt_usage_note_mapped(nt_remote_file *file, nt_span span, bool is_on_disk)
{
    nt_spans_add(&file->usage.used, span);
    NT_EACH_RUN (run, &file->usage.unused, span) {
        if (nt_spans_remove(&file->usage.unused, run))
            nt_stats_sub(NT_STAT_FETCH_UNUSED_BYTES, nt_span_bytes_in(run, file->size));
    }
    if (is_on_disk) {
        nt_stats_add(NT_STAT_CACHE_READ_BYTES, nt_span_bytes_in(span, file->size));
        nt_stats_add(NT_STAT_CACHE_READ_BLOCKS, nt_span_count(span));
    }
}

/* What the evictor would make of the block, by the horizon of our last need of room. */
static nt_tenure tenure_on_disk(uint64_t stamp, uint64_t now_us)
{
    static const nt_tenure tenures[] = {[NT_LITTER] = NT_TENURE_ABSENT,
                                        [NT_STALE] = NT_TENURE_STALE,
                                        [NT_RECENT] = NT_TENURE_IN_USE,
                                        [NT_EXPECTED] = NT_TENURE_AWAITED};
    nt_victim victim = {.stamp = stamp, .marked = stamp & NT_STAMP_ON_DISK, .entry_in_use = true};
    nt_victims_rank(&victim, 1, nt_disk_credit_horizon_us(), now_us);
    return tenures[victim.standing];
}

void nt_usage_sight(nt_remote_file *file, uint64_t block, nt_read *read)
{
    read->asked_cache = true;
    if (read->began_ns == 0 || read->block.uses > 0)
        return;
    nt_remote_file_attach(file);
    uint64_t now_us = nt_wall_us();
    uint64_t stamp = file->entry ? nt_blocks_read_stamp(file->entry, block) : 0;
    nt_sighting found = {.uses = 1U + (file->usage.use_counts ? file->usage.use_counts[block] : 0),
                         .staleness_ms = NT_NEVER_USED,
                         .tenure = tenure_on_disk(stamp, now_us)};
    if (stamp & NT_STAMP_TIME && !(stamp & NT_STAMP_EXPECTED))
        found.staleness_ms = nt_staleness_ms(nt_less(now_us, stamp & NT_STAMP_TIME) / 1000);
    if (nt_spans_has(&file->memory.copied, block))
        found.tenure = nt_spans_has(&file->memory.copied_and_read, block) ? NT_TENURE_IN_USE
                                                                          : NT_TENURE_AWAITED;
    else if (nt_requests_bring(file, block))
        found.tenure = NT_TENURE_ABSENT;
    read->block = found;
}

/* An array, since counts do not come in runs. Only its pages that are counted in take memory. */
void nt_usage_count(nt_remote_file *file, nt_span span)
{
    if (!file->usage.use_counts) {
        void *pages =
            mmap(NULL, file->blocks * sizeof *file->usage.use_counts, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (pages == MAP_FAILED)
            return;
        (void)madvise(pages, file->blocks * sizeof *file->usage.use_counts, MADV_NOHUGEPAGE);
        file->usage.use_counts = pages;
    }
    for (uint64_t block = span.first; block < span.end; block++)
        file->usage.use_counts[block] =
            (uint16_t)nt_min(file->usage.use_counts[block] + 1U, UINT16_MAX);
}

void nt_usage_clear(nt_remote_file *file)
{
    nt_spans_clear(&file->usage.fetched);
    nt_spans_clear(&file->usage.used);
    nt_spans_clear(&file->usage.unused);
    if (file->usage.use_counts)
        munmap(file->usage.use_counts, file->blocks * sizeof *file->usage.use_counts);
    file->usage.use_counts = NULL;
}
