/* The shaped link: bytes leave no sooner than they would have arrived at the rates that are set. */
#ifndef NT_BENCH_ORIGIN_LINK_H
#define NT_BENCH_ORIGIN_LINK_H

#include "bench/origin/state.h"

/* Waits out the delay before a reply, and returns that reply's clock. */
uint64_t link_begin_reply(const settings *rules);

/* How many bytes to send in one go: few enough that a slow link still shows steady progress. */
uint64_t link_step_bytes(const settings *rules, uint64_t most_bytes);

/* Waits until `bytes` more may be sent. */
void link_pace(const settings *rules, uint64_t *clock_ns, uint64_t bytes);

#endif
