/* The rig of the cache's benchmark: an origin, a cache directory, and fresh processes to measure.
 */
#ifndef NT_BENCH_CACHE_RIG_H
#define NT_BENCH_CACHE_RIG_H

#include "bench/origin/shape.h"
#include "tests/support/server.h"

#define ROUND_TRIP_S (SHAPED_DELAY_MS / 1e3)

extern nt_test_server origin;
extern nt_test_text scratch;
extern bool rig_watches_disk; /* for an outcome's `disk_bytes`; with many files that takes a core */

typedef struct task {
    uint64_t size;
    uint64_t seed;
    uint64_t count; /* passes, rows or bytes: each job says */
} task;

typedef struct outcome {
    double seconds; /* for the slowest process, from before it opens the file */
    uint64_t requests;
    uint64_t fetched_bytes;
    uint64_t anonymous_bytes; /* the most at once, beyond what the process began with */
    uint64_t peak_bytes;      /* resident, and page tables, when the job ended */
    uint64_t disk_bytes;      /* the most at once */
    uint64_t kernel_mappings;
    uint64_t sum;
} outcome;

/* Runs in a new process. A wrong byte ends the benchmark. */
typedef void job(task t, outcome *out);

void rig_start(void);
void rig_stop(void);

/* Empties the cache, puts the options back to their defaults, and gives the origin `settings`. */
void rig_reset(const char *settings);

uint64_t rig_disk_bytes(void);

/* For the next run: see bench/support/ballast.h. */
void rig_ready_memory(uint64_t bytes);

outcome rig_run(job *run, task t, unsigned processes);

double rig_seconds(void);

#endif
