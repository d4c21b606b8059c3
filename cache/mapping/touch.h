/* Touches: from a fault to the block being there, or to a bus error that says why not. */
#ifndef NT_CACHE_MAPPING_TOUCH_H
#define NT_CACHE_MAPPING_TOUCH_H

#include "cache/mapping/faults.h"
#include "cache/mapping/mapping.h"

void nt_touch_begin(nt_fault fault);

/* A call is about to wait for `blocks`, from `offset` on. Read-ahead takes that for a touch. */
void nt_touch_by_call(nt_mapping *mapping, uint64_t offset, nt_span blocks);

/* Call it each turn. */
void nt_touches_poll(void);

/* The mapping is going: those who wait for it crash, as they would on any freed memory. */
void nt_touches_abandon(const nt_mapping *mapping);

/* In a forked child. */
void nt_touches_forget(void);

#endif
