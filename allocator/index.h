/* From an address to its point, with no lock, in a time that does not depend on how many there are.
 *
 * Lay grids over the address space, with lines 64 B apart, 1 KiB apart, 16 KiB apart, and so on. A
 * point belongs to the coarsest grid whose step is no larger than itself, so it covers between 1
 * and 16 lines of that grid, which no other point can cover. It is stored in the cell of the first.
 * Adding or removing a point of any size is thus one store, its start finds it with one load for
 * each grid, and an address inside it with at most 18. */
#ifndef NT_ALLOCATOR_INDEX_H
#define NT_ALLOCATOR_INDEX_H

#include "allocator/point.h"

typedef nt_point *_Atomic nt_index_cell;

/* Where the point of this range is stored. NULL with the error set, but only the first time. */
nt_index_cell *nt_index_cell_for(const void *base, size_t bytes);

/* The point that starts at `base`, or NULL. */
nt_point *nt_index_find_start(const void *base);

/* The point that holds `address`, or starts there if it is empty; or NULL. */
nt_point *nt_index_find(const void *address);

#endif
