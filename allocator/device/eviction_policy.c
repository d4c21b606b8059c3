#include "allocator/device/eviction_policy.h"

#include <xxhash.h>

#define OVERDUE ((uint64_t)1 << 63)

/* With no loop to go by, a promoted copy is awaited for this many uses. */
#define MIN_GRACE 1024

uint64_t nt_policy_key(uint64_t point_id, size_t offset)
{
    return XXH3_64bits_withSeed(&offset, sizeof offset, point_id);
}

nt_usage nt_policy_miss(nt_history *history, uint64_t key)
{
    if (history->ghosts[key % NT_GHOSTS].key != key)
        return (nt_usage){0};
    uint64_t last = history->ghosts[key % NT_GHOSTS].last;
    history->loop = nt_max(history->now + 1 - last, history->loop - history->loop / 8);
    return (nt_usage){.last = last, .count = history->ghosts[key % NT_GHOSTS].count};
}

bool nt_policy_is_new(const nt_history *history, uint64_t key)
{
    return history->ghosts[key % NT_GHOSTS].last == 0;
}

void nt_policy_use(nt_history *history, nt_usage *usage)
{
    history->now++;
    *usage = (nt_usage){history->now, usage->last ? history->now - usage->last : 0, 0,
                        usage->count + (usage->count < UINT32_MAX)};
}

void nt_policy_promote(nt_history *history, nt_usage *usage)
{
    usage->promoted = ++history->now;
}

void nt_policy_evict(nt_history *history, uint64_t key, const nt_usage *usage)
{
    if (usage->last) {
        history->ghosts[key % NT_GHOSTS].key = key;
        history->ghosts[key % NT_GHOSTS].last = usage->last;
        history->ghosts[key % NT_GHOSTS].count = usage->count;
    }
}

uint64_t nt_policy_rank(const nt_history *history, const nt_usage *usage)
{
    uint64_t age = history->now - nt_max(usage->last, usage->promoted);
    uint64_t grace = nt_max(usage->interval, history->loop);
    if (usage->promoted)
        return age > nt_max(grace, MIN_GRACE) ? OVERDUE + age : 0;
    if (age >= grace + grace / 2)
        return OVERDUE + age;
    return 1 + usage->last + (usage->interval ? usage->interval : history->loop);
}

bool nt_policy_is_overdue(uint64_t rank)
{
    return rank >= OVERDUE;
}
