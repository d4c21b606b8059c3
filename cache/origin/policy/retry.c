#include "cache/origin/policy/retry.h"

#include "common/os.h"

enum {
    FIRST_DELAY_MS = 50,
    LONGEST_DELAY_MS = 4000,
    SHORTEST_STALL_MS = 250
};

nt_status nt_retry_meaning(unsigned http_status)
{
    switch (http_status) {
    case 401:
    case 402:
    case 403:
    case 407:
    case 451:
    case 511:
        return NT_ERR_DENIED;
    case 404:
    case 410:
        return NT_ERR_NOT_FOUND;
    case 408:
    case 425:
    case 429:
        return NT_ERR_NETWORK;
    case 501:
    case 505:
        return NT_ERR_PROTOCOL;
    default:
        return http_status / 100 == 5 ? NT_ERR_NETWORK : NT_ERR_PROTOCOL;
    }
}

uint64_t nt_retry_delay_ms(unsigned failures, uint64_t asked_ms, uint64_t random)
{
    uint64_t doublings = nt_min(nt_less(failures, 1), 16);
    uint64_t half_ms = nt_min((uint64_t)FIRST_DELAY_MS << doublings, LONGEST_DELAY_MS) / 2;
    return nt_max(asked_ms, half_ms) + random % (half_ms + 1);
}

uint64_t nt_retry_stall_ms(uint64_t patience_ms, uint64_t latency_ms, unsigned stalls)
{
    uint64_t first_ms = latency_ms ? nt_max(patience_ms / 30, 4 * latency_ms) : patience_ms / 12;
    uint64_t limit_ms = nt_max(first_ms, SHORTEST_STALL_MS);
    return stalls < 3 && limit_ms <= patience_ms / 4 >> stalls ? limit_ms << stalls : NT_NEVER;
}
