#include "cache/prefetch/model_load.h"

#include <stdlib.h>
#include <string.h>

#include "cache/prefetch/boundaries.h"

enum {
    MIN_TAKINGS = 3,
    MAX_HEADS_AHEAD = 256,
    HIT_EARNING = 2,  /* times the blocks of a tensor that was foretold, when it is used */
    MISS_SHARE = 4,   /* one that was not earns one part in so many, so that guessing can resume */
    USES_AT_ONCE = 4, /* a tensor that is used again after more others begins a new pass */
};

struct nt_loaded_tensor {
    uint64_t start;
    nt_span blocks;
    nt_loaded_tensor *next; /* by name */
    bool ends_group;
    bool is_taken;
    bool has_head;
    bool is_asked;    /* in this pass */
    uint64_t used_as; /* its place among the uses, if it has been used in this pass; else 0 */
};

typedef struct named {
    const char *name;
    nt_loaded_tensor *tensor;
} named;

static int by_name(const void *left, const void *right)
{
    return strverscmp(((const named *)left)->name, ((const named *)right)->name);
}

bool nt_model_load_init(nt_model_load *load, const nt_tensor *tensors, size_t count)
{
    *load = (nt_model_load){.tensors = calloc(count + 1, sizeof *load->tensors)};
    named *order = load->tensors ? calloc(count + 1, sizeof *order) : NULL;
    if (!order) {
        nt_model_load_clear(load);
        return false;
    }
    for (const nt_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        if (tensor->bytes == 0)
            continue;
        nt_loaded_tensor *kept = &load->tensors[load->count];
        kept->start = tensor->offset;
        kept->blocks = nt_span_covering(tensor->offset, tensor->bytes);
        order[load->count++] = (named){tensor->name, kept};
    }
    qsort(order, load->count, sizeof *order, by_name);
    for (const named *each = order; each < order + load->count; each++) {
        each->tensor->next = each[1].tensor;
        each->tensor->ends_group = !each[1].name || !nt_is_same_group(each->name, each[1].name);
    }
    free(order);
    return true;
}

void nt_model_load_clear(nt_model_load *load)
{
    free(load->tensors);
    *load = (nt_model_load){0};
}

bool nt_model_load_is_evident(const nt_model_load *load)
{
    return load->takings >= MIN_TAKINGS;
}

/* The index of the first tensor that starts at or after `offset`. */
static size_t first_from(const nt_model_load *load, uint64_t offset)
{
    size_t low = 0;
    for (size_t high = load->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (load->tensors[middle].start < offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool fits(const nt_model_load_limits *limits)
{
    return limits->model_blocks <= limits->capacity_blocks - limits->capacity_blocks / 8;
}

static void earn(nt_model_load *load, double blocks, const nt_model_load_limits *limits)
{
    double credit = (double)load->credit_blocks + blocks;
    load->credit_blocks =
        credit < (double)limits->window_blocks ? (uint64_t)credit : limits->window_blocks;
}

static void ask(nt_loaded_tensor *tensor, nt_span blocks, nt_model_load_advice *advice)
{
    if (!tensor->is_asked)
        nt_spans_add(&advice->ahead, blocks);
    tensor->is_asked = true;
}

/* The program has `lead_blocks` of `from` still to read. Of a tensor that is longer than the window
 * only the start is asked for: it is then scanned like any other range. */
static void ask_for_next(nt_model_load *load, const nt_loaded_tensor *from, uint64_t lead_blocks,
                         const nt_model_load_limits *limits, nt_model_load_advice *advice)
{
    for (; !from->ends_group; from = from->next) {
        nt_span blocks = nt_span_head(from->next->blocks, limits->window_blocks / 2);
        uint64_t cost = from->next->is_asked ? 0 : nt_span_count(blocks);
        if (lead_blocks + nt_span_count(blocks) > limits->window_blocks ||
            cost > load->credit_blocks)
            return;
        load->credit_blocks -= cost;
        lead_blocks += from->next->used_as ? 1 : nt_span_count(from->next->blocks);
        ask(from->next, blocks, advice);
    }
}

static void ask_for_heads(const nt_model_load *load, nt_loaded_tensor *from,
                          const nt_model_load_limits *limits, nt_model_load_advice *advice)
{
    uint64_t most = nt_min(MAX_HEADS_AHEAD, limits->capacity_blocks / 8);
    double earned = (limits->ratio - 1) * (double)load->takings;
    for (uint64_t i = 0; from && i < most && (double)i < earned; i++, from = from->next) {
        if (!from->has_head && !from->is_taken)
            nt_spans_add(&advice->heads, nt_span_head(from->blocks, 1));
        from->has_head = true;
    }
}

static void take(nt_model_load *load, nt_loaded_tensor *tensor, const nt_model_load_limits *limits,
                 nt_model_load_advice *advice)
{
    /* Others that start in this block will be taken without a fault. */
    uint64_t block = tensor->blocks.first;
    size_t first = first_from(load, block * NT_BLOCK_BYTES);
    size_t end = first_from(load, (block + 1) * NT_BLOCK_BYTES);
    for (size_t i = first; i < end; i++)
        load->tensors[i].is_taken = true;
    tensor = &load->tensors[end - 1];
    earn(load, (limits->ratio - 1) * (double)nt_span_count(tensor->blocks), limits);
    if (++load->takings < MIN_TAKINGS)
        return;

    if (!fits(limits)) {
        ask_for_heads(load, tensor->next, limits, advice);
        return;
    }
    if (load->takings == MIN_TAKINGS) {
        first = 0;
        end = load->count;
    }
    for (nt_loaded_tensor *each = load->tensors + first; each < load->tensors + end; each++) {
        if (each->is_taken)
            nt_spans_add(&advice->ahead, each->blocks);
        each->is_asked |= each->is_taken;
    }
    ask_for_next(load, tensor, 0, limits, advice);
}

static void begin_pass(nt_model_load *load)
{
    for (nt_loaded_tensor *each = load->tensors; each < load->tensors + load->count; each++) {
        each->is_asked = false;
        each->used_as = 0;
    }
}

static void use(nt_model_load *load, nt_loaded_tensor *tensor, uint64_t block,
                const nt_model_load_limits *limits, nt_model_load_advice *advice)
{
    bool is_again = tensor->used_as && load->uses - tensor->used_as >= USES_AT_ONCE;
    if (!limits->is_scanning && (is_again || !tensor->is_asked))
        return; /* rows of an embedding table, perhaps */
    if (is_again)
        begin_pass(load);
    if (!tensor->used_as) {
        double blocks = (double)nt_span_count(tensor->blocks);
        earn(load, tensor->is_asked ? blocks * HIT_EARNING : blocks / MISS_SHARE, limits);
        tensor->used_as = ++load->uses;
    }
    nt_span rest = {block, tensor->blocks.end};
    bool is_short = nt_span_count(tensor->blocks) <= limits->window_blocks;
    ask(tensor, is_short ? tensor->blocks : nt_span_head(rest, limits->window_blocks / 2), advice);
    ask_for_next(load, tensor, nt_span_count(rest), limits, advice);
}

void nt_model_load_touch(nt_model_load *load, nt_span offsets, nt_model_load_limits limits,
                         nt_model_load_advice *advice)
{
    /* What the window takes of the cache is fetched again in each pass. */
    if (!fits(&limits))
        limits.window_blocks = nt_min(limits.window_blocks, limits.capacity_blocks / 4);
    size_t after = first_from(load, offsets.end);
    if (after == 0)
        return;
    nt_loaded_tensor *tensor = &load->tensors[after - 1];
    uint64_t block = offsets.first / NT_BLOCK_BYTES;

    /* Its first and last blocks may be read for the sake of its neighbours. */
    bool is_inside = block > tensor->blocks.first && block + 1 < tensor->blocks.end;
    if (tensor->start >= offsets.first && !tensor->is_taken)
        take(load, tensor, &limits, advice);
    else if (is_inside && nt_model_load_is_evident(load))
        use(load, tensor, block, &limits, advice);
}
