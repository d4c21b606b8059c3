#include "allocator/pool/residency.h"

#include <sys/mman.h>

#include "allocator/core/slab.h"

struct nt_residency {
    unsigned shift;
    size_t word_count;
    size_t warm_bytes;
    uint32_t *hole_bytes; /* of each granule; it follows `words` */
    struct {
        uint64_t warm;
        uint64_t recent;
        uint64_t has_holes;
    } words[];
};

/* A run of granules, to be taken a word at a time. */
typedef struct granule_span {
    size_t from;
    size_t to;
} granule_span;

static size_t own_bytes(size_t word_count)
{
    return sizeof(nt_residency) + word_count * (3 * sizeof(uint64_t) + 64 * sizeof(uint32_t));
}

nt_residency *nt_residency_new(size_t bytes, size_t granule_bytes)
{
    size_t word_count = nt_div_up(bytes / granule_bytes, 64);
    nt_residency *residency = nt_map_zeroed(own_bytes(word_count));
    if (residency) {
        residency->shift = (unsigned)__builtin_ctzll(granule_bytes);
        residency->word_count = word_count;
        residency->hole_bytes = (uint32_t *)&residency->words[word_count];
    }
    return residency;
}

void nt_residency_free(nt_residency *residency)
{
    munmap(residency, own_bytes(residency->word_count));
}

size_t nt_residency_total_bytes(const nt_residency *residency)
{
    return residency->warm_bytes;
}

size_t nt_residency_granule_bytes(const nt_residency *residency)
{
    return (size_t)1 << residency->shift;
}

static granule_span touched(const nt_residency *residency, size_t start, size_t end)
{
    return (granule_span){start >> residency->shift, ((end - 1) >> residency->shift) + 1};
}

/* Takes the last word off `rest`, and gives its index and the bits of it that were in `rest`. */
static inline bool pop_word(granule_span *rest, size_t *word, uint64_t *mask)
{
    if (rest->from >= rest->to)
        return false;
    *word = (rest->to - 1) / 64;
    size_t from = nt_max(rest->from, *word * 64);
    *mask = UINT64_MAX >> (64 - (rest->to - from)) << from % 64;
    rest->to = from;
    return true;
}

static size_t bytes_of(const nt_residency *residency, uint64_t bits)
{
    return bits ? (size_t)__builtin_popcountll(bits) << residency->shift : 0;
}

static inline size_t cold_bytes_in(const nt_residency *residency, size_t word, uint64_t mask)
{
    size_t bytes = bytes_of(residency, ~residency->words[word].warm & mask);
    for (uint64_t bits = residency->words[word].has_holes & mask; bits; bits &= bits - 1)
        bytes += residency->hole_bytes[word * 64 + (size_t)__builtin_ctzll(bits)];
    return bytes;
}

size_t nt_residency_cold_bytes(const nt_residency *residency, size_t start, size_t end)
{
    size_t bytes = 0;
    size_t word = 0;
    uint64_t mask = 0;
    for (granule_span rest = touched(residency, start, end); pop_word(&rest, &word, &mask);)
        bytes += cold_bytes_in(residency, word, mask);
    return bytes;
}

void nt_residency_set_warm(nt_residency *residency, size_t start, size_t end)
{
    size_t word = 0;
    uint64_t mask = 0;
    for (granule_span rest = touched(residency, start, end); pop_word(&rest, &word, &mask);) {
        residency->warm_bytes += cold_bytes_in(residency, word, mask);
        residency->words[word].has_holes &= ~mask;
        residency->words[word].warm |= mask;
    }
}

void nt_residency_set_cold(nt_residency *residency, size_t start, size_t end)
{
    size_t word = 0;
    uint64_t mask = 0;
    for (granule_span rest = touched(residency, start, end); pop_word(&rest, &word, &mask);) {
        residency->warm_bytes -= bytes_of(residency, mask) - cold_bytes_in(residency, word, mask);
        residency->words[word].has_holes &= ~mask;
        residency->words[word].warm &= ~mask;
    }
}

void nt_residency_set_recent(nt_residency *residency, size_t start, size_t end)
{
    size_t word = 0;
    uint64_t mask = 0;
    for (granule_span rest = touched(residency, start, end); pop_word(&rest, &word, &mask);)
        residency->words[word].recent |= mask;
}

bool nt_residency_is_recent(const nt_residency *residency, size_t offset)
{
    size_t granule = offset >> residency->shift;
    return residency->words[granule / 64].recent >> granule % 64 & 1;
}

void nt_residency_add_hole(nt_residency *residency, size_t offset, size_t bytes)
{
    size_t granule = offset >> residency->shift;
    uint64_t bit = (uint64_t)1 << granule % 64;
    residency->hole_bytes[granule] =
        (uint32_t)(cold_bytes_in(residency, granule / 64, bit) + bytes);
    residency->words[granule / 64].has_holes |= bit;
    residency->warm_bytes -= bytes;
}

void nt_residency_age(nt_residency *residency)
{
    for (size_t word = 0; word < residency->word_count; word++)
        residency->words[word].recent = 0;
}

/* The end of the last granule in `rest` that counts as warm, or else as cold; or rest.from. */
static size_t end_of_last(const nt_residency *residency, granule_span rest, bool spare_recent,
                          bool warm)
{
    size_t word = 0;
    uint64_t mask = 0;
    while (pop_word(&rest, &word, &mask)) {
        uint64_t bits = residency->words[word].warm;
        if (spare_recent)
            bits &= ~residency->words[word].recent;
        bits = (warm ? bits : ~bits) & mask;
        if (bits)
            return word * 64 + 64 - (size_t)__builtin_clzll(bits);
    }
    return rest.from;
}

size_t nt_residency_zeros_from(const nt_residency *residency, size_t start, size_t end)
{
    size_t granule = end_of_last(residency, touched(residency, start, end), false, true);
    return nt_clamp(granule << residency->shift, start, end);
}

bool nt_residency_last_run(const nt_residency *residency, bool spare_recent, size_t wanted_bytes,
                           size_t *start, size_t *end)
{
    size_t granule_bytes = nt_residency_granule_bytes(residency);
    granule_span run = {nt_div_up(*start, granule_bytes), *end >> residency->shift};
    run.to = end_of_last(residency, run, spare_recent, true);
    run.from = nt_max(run.from, nt_less(run.to, nt_div_up(wanted_bytes, granule_bytes)));
    run.from = end_of_last(residency, run, spare_recent, false);
    *start = run.from << residency->shift;
    *end = run.to << residency->shift;
    return run.from < run.to;
}
