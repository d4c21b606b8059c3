/* Whether the soak did all that it set out to, and whether those who lived through it stayed flat.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/project/soak/soak.h"
#include "tests/support/process.h"

/* A sanitizer keeps freed memory, and shadows it by mappings that split. */
#define MEMORY_IS_OURS (!SANITIZED)

enum {
    LONG_ROUNDS = 512
};

/* What is held differs from round to round, with the caches. So the medians of the second and the
 * last quarter are compared, and the first is left for warming up. */
static const struct measure {
    const char *name;
    uint64_t slack;
    uint64_t long_slack; /* from LONG_ROUNDS on, when the medians are steady */
    bool judged;
} measures[SOAK_MEASURES] = {
    [SOAK_HEAP_KIB] = {"KiB allocated", 24 * 1024, 1024, MEMORY_IS_OURS},
    [SOAK_MEMORY_KIB] = {"KiB of memory", 24 * 1024, 6 * 1024, MEMORY_IS_OURS},
    [SOAK_DESCRIPTORS] = {"descriptors", 24, 24, true},
    [SOAK_MAPPINGS] = {"mappings", 100, 100, MEMORY_IS_OURS},
    [SOAK_THREADS] = {"threads", 2, 2, true},
};

static int compare(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a;
    uint64_t right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

static uint64_t median_of_quarter(const soak_member *member, size_t measure, size_t quarter)
{
    static uint64_t values[SOAK_MAX_ROUNDS];
    size_t count = member->rounds / 4;
    for (size_t i = 0; i < count; i++)
        values[i] = member->held[quarter * count + i][measure];
    qsort(values, count, sizeof values[0], compare);
    return values[count / 2];
}

static bool stayed_flat(const soak_member *member)
{
    bool flat = true;
    for (size_t i = 0; i < SOAK_MEASURES; i++) {
        printf("  %-28s", measures[i].name);
        for (size_t quarter = 0; quarter < 4; quarter++)
            printf("%8" PRIu64, median_of_quarter(member, i, quarter));
        uint64_t growth = nt_less(median_of_quarter(member, i, 3), median_of_quarter(member, i, 1));
        uint64_t slack = member->rounds < LONG_ROUNDS ? measures[i].slack : measures[i].long_slack;
        bool grew = measures[i].judged && growth > slack;
        puts(grew ? "  IT GREW" : "");
        flat &= !grew;
    }
    return flat;
}

static bool happened(const char *what, uint64_t count)
{
    printf("  %-28s%8" PRIu64 "%s\n", what, count, count ? "" : "  NEVER");
    return count > 0;
}

/* Of the statistics that the member wrote as it ended. */
static bool counted(const soak *run, size_t member, const char *name)
{
    char *json = nt_test_read_file(NT_TEXT("%s/stats.%zu", run->directory.text, member), NULL);
    const char *found = strstr(json, NT_TEXT("\"%s\":", name));
    uint64_t count = found ? strtoull(found + strlen(name) + 3, NULL, 10) : 0;
    free(json);
    return happened(name, count);
}

static bool judge_member(const soak *run, size_t number)
{
    const soak_member *member = &run->board->members[number];
    printf("%s\n", run->roles[number].name);
    bool good = happened("MiB checked", member->checked_bytes / NT_MIB);
    for (size_t i = 0; i < SOAK_MAX_JOBS && member->jobs[i].name[0]; i++)
        good &= happened(member->jobs[i].name, member->jobs[i].done);
    if (run->roles[number].is_mortal)
        return good;
    good &= counted(run, number, "cache.evicted_bytes");
    if (number == 0)
        good &= counted(run, number, "device.demotions");
    return stayed_flat(member) && good;
}

bool soak_judge(const soak *run)
{
    bool good = true;
    for (size_t i = 0; i < run->members; i++)
        good &= judge_member(run, i);

    nt_test_counters origin = nt_test_server_counters(&run->origin);
    puts("in all");
    good &= happened("requests", origin.requests);
    good &= happened("spoilt replies", origin.faults);
    good &= happened("expired keys refused", origin.expired_keys);
    good &= happened("expired tokens refused", origin.expired_tokens);
    good &= happened("outages", run->outages);
    good &= happened("new versions", run->board->version);
    good &= happened("kills", run->kills);
    good &= happened("stops", run->stops);
    printf("  %-28s%8" PRIu64 "\n", "entries removed", run->removals);
    printf("  %-28s%8" PRIu64 "\n", "most disk, % of the limit",
           100 * run->max_disk_bytes / SOAK_CACHE_BYTES);
    return good;
}
