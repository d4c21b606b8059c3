/* Which parts of a reserved range have memory behind them, by granule.
 *
 * A granule is warm from the first allocation that touches it until it is purged, and counts
 * against the limit for that time. A cold one reads as zeros. Keeping this apart from the chunks
 * lets free neighbours always merge, warm or not. A granule is recent if a part of it was freed
 * since the last nt_residency_age.
 *
 * A warm granule may have holes: free pages that were purged while others stay in use. They do not
 * count, until the next allocation in that granule pays for them all.
 *
 * Offsets are from the range's start. The caller locks. */
#ifndef NT_ALLOCATOR_POOL_RESIDENCY_H
#define NT_ALLOCATOR_POOL_RESIDENCY_H

#include "common/util.h"

typedef struct nt_residency nt_residency;

/* `granule_bytes` is a power of two that divides `bytes`. NULL with the error set. */
nt_residency *nt_residency_new(size_t bytes, size_t granule_bytes);
void nt_residency_free(nt_residency *residency);

size_t nt_residency_total_bytes(const nt_residency *residency);

size_t nt_residency_granule_bytes(const nt_residency *residency);

/* The bytes that are cold, or in holes, of the granules that [start, end) touches. */
size_t nt_residency_cold_bytes(const nt_residency *residency, size_t start, size_t end);

/* Where the zeros begin that last until `end`. */
size_t nt_residency_zeros_from(const nt_residency *residency, size_t start, size_t end);

/* Each marks every granule that [start, end) touches. */
void nt_residency_set_warm(nt_residency *residency, size_t start, size_t end);
void nt_residency_set_cold(nt_residency *residency, size_t start, size_t end);
void nt_residency_set_recent(nt_residency *residency, size_t start, size_t end);

/* For the granule at `offset`. */
bool nt_residency_is_recent(const nt_residency *residency, size_t offset);
void nt_residency_add_hole(nt_residency *residency, size_t offset, size_t bytes);

void nt_residency_age(nt_residency *residency);

/* Narrows [*start, *end) to the last run of warm granules that lie wholly in it, of no more than
 * are needed to make `wanted_bytes`. With `spare_recent`, recent ones do not count. */
bool nt_residency_last_run(const nt_residency *residency, bool spare_recent, size_t wanted_bytes,
                           size_t *start, size_t *end);

#endif
