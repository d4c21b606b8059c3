#include "cache/admin/coverage.h"

#include <stdlib.h>
#include <string.h>

#include "cache/fetch/remote_file.h"
#include "cache/fetch/request.h"
#include "cache/pager/lifecycle.h"
#include "cache/store/blocks.h"
#include "cache/store/filelock.h"
#include "common/fork.h"
#include "common/options.h"
#include "common/stats/throttle.h"
#include "common/text.h"

enum {
    MAX_PAGES = 1024,
    MIN_BLOCK_RUNS = 48 /* of one file, however small it is beside the others */
};

/* One file. */
typedef struct page {
    nt_key key;
    char *name;
    uint64_t size;
    bool is_open;
    nt_spans used;
    nt_spans fetched;
    nt_spans cached;
    uint64_t merged_blocks; /* how large the open file's own two sets were when last merged */
} page;

static nt_lock lock = NT_LOCK_INIT(NT_RANK_COVERAGE);
static page *pages[MAX_PAGES]; /* under the lock, in no order */
static size_t page_count;
static nt_throttle walk_throttle; /* the pager's */
static _Atomic uint64_t flying_count;

static int compare_worth(const void *left, const void *right)
{
    const page *a = *(page *const *)left;
    const page *b = *(page *const *)right;
    if (a->is_open != b->is_open)
        return a->is_open ? -1 : 1;
    return a->size != b->size ? (a->size < b->size) - (a->size > b->size)
                              : strcmp(a->name, b->name);
}

static void drop_last_page(void)
{
    page *p = pages[--page_count];
    nt_spans_clear(&p->used);
    nt_spans_clear(&p->fetched);
    nt_spans_clear(&p->cached);
    free(p->name);
    free(p);
}

/* ---- On the pager */

/* NULL if there is no room for another. */
static page *page_of(const nt_remote_file *file)
{
    for (size_t i = 0; i < page_count; i++) {
        if (pages[i]->size == file->size && !strcmp(pages[i]->key.hex, file->key.hex))
            return pages[i];
    }
    if (page_count == MAX_PAGES) {
        qsort(pages, page_count, sizeof(page *), compare_worth);
        if (pages[page_count - 1]->is_open)
            return NULL;
        drop_last_page();
    }
    page *p = malloc(sizeof *p);
    char *name = strdup(nt_remote_file_name(file));
    if (!p || !name) {
        free(p);
        free(name);
        return NULL;
    }
    *p = (page){.key = file->key, .name = name, .size = file->size};
    pages[page_count++] = p;
    return p;
}

static nt_status add_marked(const nt_map_page *marks, nt_span span, void *cached)
{
    for (uint64_t block = span.first; block < span.end; block++) {
        nt_span run = {block, block};
        while (run.end < span.end && marks->marks[run.end - span.first].epoch != 0)
            run.end++;
        if (!nt_spans_add(cached, run))
            return nt_fail_heap();
        block = run.end;
    }
    return NT_OK;
}

static void find_cached(page *p, const nt_remote_file *file)
{
    nt_spans_clear(&p->cached);
    if (file->entry && !file->entry->damaged)
        (void)nt_blocks_walk(file->entry, add_marked, &p->cached);
    nt_spans_add_all(&p->cached, &file->memory.copied, NT_ALL_BLOCKS);
}

/* A full heap leaves a page short of some blocks, which harms only the picture. */
static void note(const nt_remote_file *file, bool stays_open, bool may_walk)
{
    if (file->whole)
        return;
    nt_lock_take(&lock);
    page *p = page_of(file);
    uint64_t blocks = file->usage.used.blocks + file->usage.fetched.blocks;
    if (p && p->merged_blocks != blocks) {
        nt_spans_add_all(&p->used, &file->usage.used, NT_ALL_BLOCKS);
        nt_spans_add_all(&p->fetched, &file->usage.fetched, NT_ALL_BLOCKS);
    }
    if (p && may_walk)
        find_cached(p, file);
    if (p) {
        p->is_open = stays_open;
        p->merged_blocks = stays_open ? blocks : 0;
    }
    nt_lock_drop(&lock);
}

static void note_closing(const nt_remote_file *file)
{
    if (nt_option(NT_OPT_LIVE)->number || nt_option(NT_OPT_RECORD)->text)
        note(file, false, true);
}

static void on_refresh(nt_message *message)
{
    bool may_walk = nt_throttle_is_due(&walk_throttle);
    nt_throttle_begin(&walk_throttle);
    NT_EACH_FILE (file)
        note(file, true, may_walk);
    if (may_walk)
        nt_throttle_end(&walk_throttle);
    flying_count = nt_requests_count();
    nt_call_answer(NT_CONTAINER_OF(message, nt_call, message), NT_OK);
}

typedef struct copy_call {
    nt_call call;
    nt_key key;
    uint64_t block;
    void *into;
    bool found;
} copy_call;

static void on_read_copy(nt_message *message)
{
    copy_call *copy = NT_CONTAINER_OF(message, copy_call, call.message);
    NT_EACH_FILE (file) {
        if (!strcmp(file->key.hex, copy->key.hex) &&
            nt_spans_has(&file->memory.copied, copy->block))
            copy->found = nt_remote_file_read(file, copy->block, copy->into);
    }
    nt_call_answer(&copy->call, NT_OK);
}

/* ---- On other threads */

bool nt_coverage_refresh(void)
{
    if (!nt_lifecycle_try_call(&(nt_call){0}, on_refresh))
        flying_count = 0;
    nt_lock_take(&lock);
    bool has_pages = page_count > 0;
    nt_lock_drop(&lock);
    return has_pages;
}

uint64_t nt_coverage_flying_count(void)
{
    return flying_count;
}

/* The longest run from `first` whose blocks are all of one kind. */
static nt_block_run block_run_at(const page *p, uint64_t first)
{
    nt_span span = {first, nt_div_up(p->size, NT_BLOCK_BYTES)};
    span = nt_spans_around(&p->used, first, span);
    span = nt_spans_around(&p->fetched, first, span);
    span = nt_spans_around(&p->cached, first, span);
    nt_block_run block_run = {.blocks = nt_span_count(span)};
    block_run.cached = nt_spans_has(&p->cached, first) ? block_run.blocks : 0;
    if (nt_spans_has(&p->used, first))
        block_run.touched = block_run.blocks;
    else if (nt_spans_has(&p->fetched, first))
        block_run.ahead = block_run.blocks;
    else
        block_run.earlier = block_run.cached;
    return block_run;
}

static void extend(nt_block_run *sum, nt_block_run more)
{
    sum->blocks += more.blocks;
    sum->touched += more.touched;
    sum->ahead += more.ahead;
    sum->earlier += more.earlier;
    sum->cached += more.cached;
}

/* Where there would be more than `most`, the short ones are joined up to a grain. Of two neighbours
 * one is then at least that long. */
static nt_status draw(const page *p, size_t most, nt_coverage *coverage)
{
    uint64_t blocks = nt_div_up(p->size, NT_BLOCK_BYTES);
    size_t exact_count = 2 * (p->used.count + p->fetched.count + p->cached.count) + 1;
    uint64_t grain = exact_count <= most ? 1 : nt_div_up(2 * blocks, most);
    *coverage =
        (nt_coverage){.key = p->key,
                      .name = strdup(p->name),
                      .size = p->size,
                      .is_open = p->is_open,
                      .block_runs = calloc(nt_min(exact_count, most + 2), sizeof(nt_block_run))};
    if (!coverage->name || !coverage->block_runs)
        return nt_fail_heap();
    while (coverage->whole.blocks < blocks) {
        nt_block_run next = block_run_at(p, coverage->whole.blocks);
        size_t count = coverage->block_run_count;
        if (count == 0 || next.blocks >= grain || coverage->block_runs[count - 1].blocks >= grain)
            coverage->block_run_count++;
        extend(&coverage->block_runs[coverage->block_run_count - 1], next);
        extend(&coverage->whole, next);
    }
    return NT_OK;
}

nt_status nt_coverage_collect(size_t max_files, size_t max_block_runs, nt_coverage_list *coverages)
{
    nt_lock_take(&lock);
    qsort(pages, page_count, sizeof(page *), compare_worth);
    size_t count = nt_min(page_count, max_files);
    double all_bytes = 1;
    for (size_t i = 0; i < count; i++)
        all_bytes += (double)pages[i]->size;

    *coverages = (nt_coverage_list){calloc(count + 1, sizeof(nt_coverage)), 0, page_count - count};
    nt_status status = coverages->all ? NT_OK : nt_fail_heap();
    for (size_t i = 0; status == NT_OK && i < count; i++) {
        double share = (double)pages[i]->size / all_bytes;
        size_t most = nt_max((size_t)(share * (double)max_block_runs), MIN_BLOCK_RUNS);
        status = draw(pages[i], most, &coverages->all[coverages->count++]);
    }
    nt_lock_drop(&lock);
    return status;
}

void nt_coverage_list_free(nt_coverage_list *coverages)
{
    for (size_t i = 0; i < coverages->count; i++) {
        free(coverages->all[i].name);
        free(coverages->all[i].block_runs);
    }
    free(coverages->all);
    *coverages = (nt_coverage_list){0};
}

/* Under a lease, or a block that is being evicted would pass for a bad one. */
static bool read_stored(const nt_entry *entry, uint64_t block, void *into)
{
    nt_span one = nt_span_of(block, 1);
    if (!entry || !nt_filelock_try(entry->map_fd, NT_ZONE_LEASE, one, NT_SHARED))
        return false;
    bool found = nt_blocks_read(entry, block, into) > 0;
    nt_blocks_unlease(entry, one);
    return found;
}

size_t nt_coverage_read_start(const nt_coverage *coverage, uint8_t *into, size_t blocks)
{
    nt_entry *entry = NULL;
    if (nt_store_is_wanted() && nt_store_check(&nt_open_files.store) == NT_OK)
        (void)nt_entry_inspect(&nt_open_files.store, coverage->key, &entry);
    nt_span read = NT_NO_BLOCKS;
    for (; read.end < nt_min(blocks, coverage->whole.blocks); read.end++) {
        copy_call copy = {
            .key = coverage->key, .block = read.end, .into = into + read.end * NT_BLOCK_BYTES};
        if (!read_stored(entry, copy.block, copy.into) &&
            !(nt_lifecycle_try_call(&copy.call, on_read_copy) && copy.found))
            break;
    }
    nt_entry_close(entry);
    return nt_span_bytes_in(read, coverage->size);
}

static void in_child(void)
{
    while (page_count > 0)
        drop_last_page();
}

__attribute__((constructor)) static void hook(void)
{
    nt_fork_register(NT_RANK_COVERAGE, (nt_fork_hooks){.child = in_child, .lock = &lock});
    nt_remote_file_on_close = note_closing;
}

char *nt_coverage_short_name(const nt_coverage *coverage)
{
    const char *name = coverage->name;
    const char *endpoint = nt_text_starts_with(name, "hf://") ? strstr(name, " at http") : NULL;
    const char *end = endpoint ? endpoint : name + strcspn(name, "?");
    const char *slash = memrchr(name, '/', (size_t)(end - name));
    const char *start = slash && slash + 1 < end ? slash + 1 : name;
    return nt_text_format("%.*s", (int)(end - start), start);
}
