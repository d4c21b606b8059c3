/* The host pool's lock guards all that is here. */
#include "allocator/host/huge_pages.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include "allocator/core/gc.h"

enum {
    PAGES_PER_GRANULE = 512, /* the pool has huge pages only where small ones are 4 KiB */
    FULL_PAGES = PAGES_PER_GRANULE / 8 * 7,

    /* In granules. */
    BASE_CREDIT = 20,
    MIN_GROUP = 4,
    MAX_GROUP = 64,
    SURVEY_STEP = 256, /* looked at before others may have the lock */

    SURVEY_PERIOD_MS = 4,
    MAX_FRUITLESS_SURVEYS = 8 /* each waits twice as long as the last */
};

typedef enum granule_state {
    UNASSIGNED,
    SETTLED, /* as its user expects, whatever happens */
    WATCHED, /* on small pages, and not yet seen to be full */
    IN_USE   /* seen to be full, or else vouched for by its group's probe */
} granule_state;

typedef struct granule {
    uint8_t state;
    uint8_t debt; /* of a probe: the size of its group */
} granule;

static size_t counts[IN_USE + 1]; /* by state, but for the first */
static size_t debt;
static struct {
    size_t size;
    size_t left;
    size_t probe; /* the value of `left` at which it comes */
} group;
static uint64_t faults_at_survey;

static nt_pool *_Atomic watched_pool;
static _Atomic unsigned fruitless_surveys;

static size_t granule_count(const nt_extent *extent)
{
    return extent->bytes / NT_HUGE_PAGE_BYTES;
}

static granule *granule_at(const nt_extent *extent, size_t index)
{
    return (granule *)extent->cookie + index;
}

static void set_state(granule *self, granule_state state)
{
    counts[self->state]--;
    counts[state]++;
    debt -= self->debt;
    *self = (granule){.state = (uint8_t)state};
}

/* ---- Advice, in one call for each run of granules */

typedef struct advice_run {
    const nt_extent *extent;
    size_t from;
    size_t to;
    bool is_huge;
} advice_run;

static void flush(advice_run *run)
{
    if (run->from < run->to)
        (void)madvise(run->extent->base + run->from * NT_HUGE_PAGE_BYTES,
                      (run->to - run->from) * NT_HUGE_PAGE_BYTES,
                      run->is_huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    run->from = run->to;
}

static void advise(advice_run *run, size_t index, bool is_huge)
{
    if (index != run->to || is_huge != run->is_huge) {
        flush(run);
        run->from = index;
        run->is_huge = is_huge;
    }
    run->to = index + 1;
}

/* ---- Credit */

static bool open_group(void)
{
    static uint64_t random;
    size_t credit = BASE_CREDIT + counts[IN_USE] / 8;
    size_t size = nt_min(nt_min(credit / 3, MAX_GROUP), nt_less(credit, debt));
    if (size < MIN_GROUP)
        return false;
    random = random * 6364136223846793005U + 1442695040888963407U;
    group.size = group.left = size;
    group.probe = (random >> 33) % size;
    return true;
}

/* Puts a watched granule into a group, if there is credit. True if it is to have a huge page. */
static bool lend(granule *self)
{
    if (group.left == 0 && !open_group())
        return false;
    if (--group.left != group.probe) {
        set_state(self, IN_USE);
        return true;
    }
    self->debt = (uint8_t)group.size;
    debt += group.size;
    return false;
}

/* ---- Surveys of what the program has filled */

static size_t resident_pages(const nt_extent *extent, size_t index)
{
    unsigned char pages[PAGES_PER_GRANULE];
    size_t count = 0;
    if (mincore(extent->base + index * NT_HUGE_PAGE_BYTES, NT_HUGE_PAGE_BYTES, pages) < 0)
        return 0;
    for (size_t i = 0; i < PAGES_PER_GRANULE; i++)
        count += pages[i] & 1;
    return count;
}

typedef struct survey {
    uintptr_t next;  /* the address that it has come to */
    bool found_full; /* so what lies untouched further on is likely to be filled next */
} survey;

static void inspect(survey *self, advice_run *run, size_t index)
{
    granule *watched = granule_at(run->extent, index);
    size_t pages = resident_pages(run->extent, index);
    if (pages >= FULL_PAGES) {
        if (watched->debt > 0) /* or each probe would leave two more mappings for good */
            advise(run, index, true);
        set_state(watched, IN_USE);
        self->found_full = true;
    } else if (pages == 0 && self->found_full && watched->debt == 0 && lend(watched)) {
        advise(run, index, true);
    }
}

static const nt_extent *first_extent_from(const nt_pool *pool, uintptr_t address)
{
    const nt_extent *first = NULL;
    NT_LIST_FOR_EACH (nt_segment, segment, &pool->segments, link) {
        const nt_extent *extent = &segment->extent;
        if (extent->cookie && (uintptr_t)extent->base + extent->bytes > address &&
            (!first || (uintptr_t)extent->base < (uintptr_t)first->base))
            first = extent;
    }
    return first;
}

/* False at the end. */
static bool survey_step(survey *self, const nt_pool *pool)
{
    advice_run run = {.extent = first_extent_from(pool, self->next)};
    if (!run.extent)
        return false;
    size_t index = nt_less(self->next, (uintptr_t)run.extent->base) / NT_HUGE_PAGE_BYTES;
    for (size_t seen = 0; index < granule_count(run.extent) && seen < SURVEY_STEP; index++) {
        if (granule_at(run.extent, index)->state == WATCHED) {
            inspect(self, &run, index);
            seen++;
        }
    }
    flush(&run);
    self->next = (uintptr_t)run.extent->base + index * NT_HUGE_PAGE_BYTES;
    return true;
}

/* Small pages fill by page faults. With one for each granule to look at, a survey also costs no
 * more than they did. */
static bool is_survey_due(void)
{
    struct rusage usage = {0};
    if (counts[WATCHED] == 0 || getrusage(RUSAGE_SELF, &usage) < 0 ||
        (uint64_t)usage.ru_minflt - faults_at_survey < counts[WATCHED])
        return false;
    faults_at_survey = (uint64_t)usage.ru_minflt;
    return true;
}

/* Called without the lock. True if any granule has filled up. */
static bool survey_if_due(nt_pool *pool)
{
    survey self = {0};
    nt_lock_take(pool->lock);
    for (bool is_due = is_survey_due(); is_due && survey_step(&self, pool);) {
        nt_lock_drop(pool->lock);
        nt_lock_take(pool->lock);
    }
    nt_lock_drop(pool->lock);
    return self.found_full;
}

static void keep_watch(void);
static nt_gc_task watch_task = {.run = keep_watch};

static void keep_watch(void)
{
    unsigned fruitless = survey_if_due(watched_pool) ? 0 : fruitless_surveys + 1;
    fruitless_surveys = fruitless;
    if (fruitless <= MAX_FRUITLESS_SURVEYS)
        nt_gc_schedule(&watch_task, (uint64_t)SURVEY_PERIOD_MS << fruitless);
}

/* ---- Segments and chunks */

nt_status nt_huge_pages_open(nt_extent *extent)
{
    extent->cookie = nt_map_zeroed(granule_count(extent) * sizeof(granule));
    if (!extent->cookie)
        return nt_failure();
    /* Advice splits a mapping, and the kernel joins the parts again only if it was written before.
     */
    *(volatile char *)extent->base = 0;
    (void)madvise(extent->base, NT_HUGE_PAGE_BYTES, MADV_DONTNEED);
    return NT_OK;
}

void nt_huge_pages_close(const nt_extent *extent)
{
    if (extent->cookie)
        munmap(extent->cookie, granule_count(extent) * sizeof(granule));
}

/* Returns how many granules are left to watch. */
static size_t assign(const nt_chunk *chunk, size_t from_bytes, nt_expected_use use, bool overrides)
{
    advice_run run = {.extent = &chunk->segment->extent};
    size_t start = (size_t)(chunk->base - run.extent->base);
    size_t watched = 0;
    nt_lock_take(chunk->segment->pool->lock);
    for (size_t index = (start + from_bytes) / NT_HUGE_PAGE_BYTES;
         index * NT_HUGE_PAGE_BYTES < start + chunk->bytes; index++) {
        granule *self = granule_at(run.extent, index);
        if (self->state != UNASSIGNED && !overrides)
            continue;
        set_state(self, use == NT_USE_UNKNOWN ? WATCHED : SETTLED);
        advise(&run, index, use == NT_USE_UNKNOWN ? lend(self) : use == NT_USE_DENSE);
        watched += self->state == WATCHED;
    }
    flush(&run);
    nt_lock_drop(chunk->segment->pool->lock);
    return watched;
}

void nt_huge_pages_assign(const nt_chunk *chunk, size_t from_bytes, nt_expected_use use)
{
    nt_pool *pool = chunk->segment->pool;
    if (!chunk->segment->extent.cookie)
        return;
    if (use == NT_USE_UNKNOWN)
        (void)survey_if_due(pool);
    if (assign(chunk, from_bytes, use, false) == 0)
        return;
    watched_pool = pool;
    fruitless_surveys = 0;
    nt_gc_hasten(&watch_task, SURVEY_PERIOD_MS);
}

void nt_huge_pages_refuse(const nt_chunk *chunk)
{
    if (chunk->segment->extent.cookie)
        (void)assign(chunk, 0, NT_USE_SPARSE, true);
}

void nt_huge_pages_forget(const nt_extent *extent, size_t start, size_t end)
{
    advice_run run = {.extent = extent};
    for (size_t index = start / NT_HUGE_PAGE_BYTES;
         extent->cookie && index * NT_HUGE_PAGE_BYTES < end; index++) {
        set_state(granule_at(extent, index), UNASSIGNED);
        if (end - start < NT_HUGE_PAGE_BYTES) /* or khugepaged would fill the hole again */
            advise(&run, index, false);
    }
    flush(&run);
}
