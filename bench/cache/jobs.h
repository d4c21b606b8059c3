/* What the measured processes do, each through the plain pointer. */
#ifndef NT_BENCH_CACHE_JOBS_H
#define NT_BENCH_CACHE_JOBS_H

#include "bench/cache/rig.h"

job open_only;
job check_passes;   /* checks every byte, `count` times over */
job check_files;    /* `count` files, from `seed` on; `sum` is the ns for all but the first */
job check_and_stop; /* checks the first `count` bytes, and stays a while */
job sum_remote;     /* adds up the file, as fast as memory allows */
job write_local;    /* makes the file "local" in the scratch directory */
job sum_local;      /* the same for a local mmap of that file */
job check_rows;     /* `count` random rows of 4 KiB, one by one */
job check_prefetched_rows;
job check_rows_in_threads; /* 64 threads each read `count` rows; `sum` is the longest wait, in ns */
job open_model; /* of `count` shards, which write_model has made, with 1,024 descriptors */
job write_model;

#endif
