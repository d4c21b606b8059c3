#include "bench/origin/link.h"

#include <time.h>

#define NS_PER_SECOND ((uint64_t)1000000000)

/* How far a clock may lag and catch up, so that a late wake-up costs no throughput. */
#define SLACK_NS (NS_PER_SECOND / 100)

static _Atomic uint64_t shared_clock_ns;

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;
}

static void sleep_until(uint64_t ns)
{
    struct timespec until = {(time_t)(ns / NS_PER_SECOND), (long)(ns % NS_PER_SECOND)};
    if (ns > now_ns())
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL);
}

static uint64_t advance(uint64_t clock_ns, uint64_t bytes, uint64_t rate)
{
    return nt_max(clock_ns, now_ns() - SLACK_NS) + bytes * NS_PER_SECOND / rate;
}

uint64_t link_begin_reply(const settings *rules)
{
    uint64_t start_ns = now_ns() + rules->delay_ms * 1000000;
    sleep_until(start_ns);
    return start_ns;
}

uint64_t link_step_bytes(const settings *rules, uint64_t most_bytes)
{
    uint64_t rate = nt_min(rules->connection_rate ? rules->connection_rate : UINT64_MAX,
                           rules->total_rate ? rules->total_rate : UINT64_MAX);
    return nt_clamp(rate / 100, 1, most_bytes);
}

void link_pace(const settings *rules, uint64_t *clock_ns, uint64_t bytes)
{
    if (rules->connection_rate) {
        *clock_ns = advance(*clock_ns, bytes, rules->connection_rate);
        sleep_until(*clock_ns);
    }
    if (rules->total_rate) {
        uint64_t seen = shared_clock_ns;
        uint64_t due = 0;
        do
            due = advance(seen, bytes, rules->total_rate);
        while (!atomic_compare_exchange_weak(&shared_clock_ns, &seen, due));
        sleep_until(due);
    }
}
