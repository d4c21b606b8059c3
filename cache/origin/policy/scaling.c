#include "cache/origin/policy/scaling.h"

#define SAMPLE_NS 25000000
#define REVIEW_NS 1000000000
#define SATURATED 0.85 /* of a thread's time */
#define COMFORTABLE 0.7

/* Bytes a second. A thread that is busy with fewer is reading certificates, or waiting for a core
 * or a disk, and another would not help. */
#define MIN_THREAD_RATE 64e6

void nt_scaling_note(nt_scaling *scaling, uint64_t woke_ns, uint64_t now_ns, uint64_t bytes)
{
    scaling->busy_ns += now_ns - woke_ns;
    scaling->bytes += bytes;
    uint64_t elapsed_ns = nt_less(now_ns, scaling->began_ns);
    if (elapsed_ns < SAMPLE_NS)
        return;
    double load = (double)scaling->busy_ns / (double)elapsed_ns;
    double rate = (double)scaling->bytes / (double)elapsed_ns * 1e9;
    scaling->began_ns = now_ns;
    scaling->busy_ns = 0;
    scaling->bytes = 0;
    if (load > scaling->peak_load || elapsed_ns >= REVIEW_NS)
        scaling->peak_load = load;

    uint64_t threads = scaling->threads;
    if (load > SATURATED * scaling->threads && rate > MIN_THREAD_RATE * scaling->threads) {
        threads *= 2;
    } else if (now_ns >= scaling->reviewed_ns + REVIEW_NS) {
        threads = nt_min(threads, (uint64_t)(scaling->peak_load / COMFORTABLE) + 1);
        scaling->reviewed_ns = now_ns;
        scaling->peak_load = load;
    }
    scaling->threads = (unsigned)nt_clamp(threads, scaling->least, scaling->most);
}
