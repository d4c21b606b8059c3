#include "allocator/index.h"

#include <sys/mman.h>

#include "allocator/slab.h"

enum {
    ADDRESS_BITS = 48, /* Linux gives out no higher address unasked */
    FINEST_SHIFT = 6,
    GRID_SHIFT = 4, /* from one grid to the next */
    LINES_COVERED = 1 << GRID_SHIFT,

    /* The cells of all grids form one sparse array, three levels deep, which only grows. */
    LEAF_BITS = 16,
    BRANCH_BITS = 14,
    ROOT_BITS = ADDRESS_BITS + 2 - FINEST_SHIFT - BRANCH_BITS - LEAF_BITS
};

typedef void *_Atomic node_link;

static node_link root[1 << ROOT_BITS];
static _Atomic uint64_t shifts_in_use; /* bit N: a point has been on the grid of step 2^N */

/* Without the top byte, in which aarch64 may keep a tag. */
static uint64_t untagged(const void *address)
{
    return (uintptr_t)address << 8 >> 8;
}

static uint64_t key_of(unsigned shift, uint64_t line)
{
    return (uint64_t)1 << (ADDRESS_BITS + 1 - shift) | line;
}

static uint64_t first_line(uint64_t address, unsigned shift)
{
    uint64_t start = nt_round_down(address, 1 << FINEST_SHIFT);
    return (start + ((uint64_t)1 << shift) - 1) >> shift;
}

static size_t low_bits(uint64_t value, unsigned count)
{
    return value & (((uint64_t)1 << count) - 1);
}

static inline nt_index_cell *find_cell(uint64_t key)
{
    node_link *branch = NT_LOAD(root[key >> (LEAF_BITS + BRANCH_BITS)]);
    nt_index_cell *leaf = branch ? NT_LOAD(branch[low_bits(key >> LEAF_BITS, BRANCH_BITS)]) : NULL;
    return leaf ? &leaf[low_bits(key, LEAF_BITS)] : NULL;
}

static void *make_node(node_link *link, unsigned bits)
{
    void *node = NT_LOAD(*link);
    if (node)
        return node;
    void *made = nt_map_zeroed(sizeof(void *) << bits);
    if (!made || atomic_compare_exchange_strong(link, &node, made))
        return made;
    munmap(made, sizeof(void *) << bits);
    return node;
}

static nt_index_cell *make_cell(unsigned shift, uint64_t key)
{
    shifts_in_use |= (uint64_t)1 << shift;
    node_link *branch = make_node(&root[key >> (LEAF_BITS + BRANCH_BITS)], BRANCH_BITS);
    if (!branch || !make_node(&branch[low_bits(key >> LEAF_BITS, BRANCH_BITS)], LEAF_BITS))
        return NULL;
    return find_cell(key);
}

nt_index_cell *nt_index_cell_for(const void *base, size_t bytes)
{
    uint64_t address = untagged(base);
    if ((address + bytes) >> ADDRESS_BITS) {
        nt_error_set(NT_ERR_UNSUPPORTED, "cannot track %p: it is above 48 bits", base);
        return NULL;
    }
    unsigned magnitude = 63 - (unsigned)__builtin_clzll(bytes | 1 << FINEST_SHIFT);
    unsigned shift = magnitude - (magnitude - FINEST_SHIFT) % GRID_SHIFT;
    uint64_t key = key_of(shift, first_line(address, shift));
    nt_index_cell *cell = find_cell(key);
    return cell && NT_LOAD(shifts_in_use) >> shift & 1 ? cell : make_cell(shift, key);
}

static uint64_t grids_to_search(uint64_t address)
{
    return address >> ADDRESS_BITS ? 0 : NT_LOAD(shifts_in_use);
}

nt_point *nt_index_find_start(const void *base)
{
    uint64_t address = untagged(base);
    for (uint64_t grids = grids_to_search(address); grids; grids &= grids - 1) {
        unsigned shift = (unsigned)__builtin_ctzll(grids);
        nt_index_cell *cell = find_cell(key_of(shift, first_line(address, shift)));
        nt_point *point = cell ? NT_LOAD(*cell) : NULL;
        if (point && NT_LOAD(point->base) == base)
            return point;
    }
    return NULL;
}

static bool holds(const nt_point *point, const void *address)
{
    nt_point_view view;
    return nt_point_read(point, &view) &&
           (uintptr_t)address - (uintptr_t)view.base < nt_max(view.bytes, 1);
}

/* The point is at the line just after the address, or else it is the nearest one before that. */
static nt_point *search_grid(const void *address, unsigned shift)
{
    uint64_t line = (untagged(address) >> shift) + 1;
    uint64_t key = key_of(shift, line);
    nt_index_cell *cell = find_cell(key);
    for (uint64_t back = 0; back <= nt_min(line, LINES_COVERED + 1); back++, key--) {
        nt_point *point = cell ? NT_LOAD(*cell) : NULL;
        if (point && holds(point, address))
            return point;
        if (point && back > 0)
            break;
        if (low_bits(key, LEAF_BITS) == 0)
            cell = find_cell(key - 1);
        else if (cell)
            cell--;
    }
    return NULL;
}

nt_point *nt_index_find(const void *address)
{
    nt_point *point = nt_index_find_start(address);
    for (uint64_t grids = grids_to_search(untagged(address)); grids && !point; grids &= grids - 1)
        point = search_grid(address, (unsigned)__builtin_ctzll(grids));
    return point;
}
