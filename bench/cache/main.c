/* The cache's benchmark. docs/benchmarks.md has the method and the figures.
 *
 *     bench_cache [uffd|signal] [NAME...]
 *
 * Exits with 1 if a goal is missed. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bench/cache/jobs.h"
#include "common/spans.h"
#include "tests/cache/old_entries.h"
#include "tests/support/process.h"

#define TIB (1024 * NT_GIB)
#define SHAPED "shaped=1"
#define UNSHAPED "shaped=0"

enum {
    MAX_RUNS = 9
};

static const task one_gib = {NT_GIB, 1, 1};
static const task rows = {NT_GIB, 1, 200};
static bool missed;

static void report(const char *what, double value, const char *unit, char relation, double goal)
{
    bool met = relation == '<' ? value <= goal : value >= goal;
    printf("  %-58s %9.2f %-12s %c= %-7g %s\n", what, value, unit, relation, goal,
           met ? "ok" : "MISSED");
    missed |= !met;
}

static void note(const char *what, double value, const char *unit)
{
    printf("  %-58s %9.3f %s\n", what, value, unit);
}

static double mib(uint64_t bytes)
{
    return (double)bytes / (double)NT_MIB;
}

static double share_of_link(uint64_t bytes, outcome out)
{
    return 100 * (double)bytes / out.seconds / SHAPED_TOTAL_RATE;
}

static int compare_seconds(const void *left, const void *right)
{
    double a = ((const outcome *)left)->seconds;
    double b = ((const outcome *)right)->seconds;
    return (a > b) - (a < b);
}

static outcome median(outcome *runs, size_t count)
{
    qsort(runs, count, sizeof *runs, compare_seconds);
    return runs[count / 2];
}

/* The median of three runs on an empty cache. `name` may be NULL. */
static outcome cold(job *run, task t, const char *link, const char *name, const char *value)
{
    outcome runs[3];
    for (size_t i = 0; i < NT_COUNT_OF(runs); i++) {
        rig_reset(link);
        if (name)
            setenv(name, value, 1);
        runs[i] = rig_run(run, t, 1);
    }
    return median(runs, NT_COUNT_OF(runs));
}

static void cold_scan(void)
{
    outcome runs[3];
    for (size_t i = 0; i < NT_COUNT_OF(runs); i++) {
        rig_reset(SHAPED);
        rig_ready_memory(NT_GIB);
        runs[i] = rig_run(check_passes, one_gib, 1);
    }
    outcome out = median(runs, NT_COUNT_OF(runs));
    report("cold scan of 1 GiB, free memory kept ready", share_of_link(NT_GIB, out), "% of network",
           '>', 90);
    report("  anonymous memory", mib(out.anonymous_bytes), "MiB", '<', 64);
    out = cold(check_passes, one_gib, SHAPED, NULL, NULL);
    note("the same, free memory as the machine leaves it", share_of_link(NT_GIB, out),
         "% of network");
    note("the same, unshaped network", cold(check_passes, one_gib, UNSHAPED, NULL, NULL).seconds,
         "s");
}

static void warm_scan(void)
{
    rig_reset(SHAPED);
    rig_run(check_passes, one_gib, 1);
    rig_run(write_local, one_gib, 1);
    outcome remote[MAX_RUNS];
    outcome local[MAX_RUNS];
    uint64_t fetched_bytes = 0;
    for (size_t i = 0; i < MAX_RUNS; i++) {
        remote[i] = rig_run(sum_remote, one_gib, 1);
        local[i] = rig_run(sum_local, one_gib, 1);
        nt_test_require(remote[i].sum == local[i].sum, "go on:", "the sums differ");
        fetched_bytes += remote[i].fetched_bytes;
    }

    double local_s = median(local, MAX_RUNS).seconds;
    report("warm scan in a new process, less one round trip",
           (median(remote, MAX_RUNS).seconds - ROUND_TRIP_S) / local_s, "x local mmap", '<', 1.2);
    report("  fetched", (double)fetched_bytes, "B", '<', 0);
    note("  local mmap", local_s, "s");
}

static void sparse_rows(void)
{
    rig_reset(SHAPED);
    nt_test_text profiles = nt_test_format("%s/profiles", scratch.text);
    nt_test_directory_remove(profiles.text);
    setenv("NT_PROFILE_DIR", profiles.text, 1);
    outcome first = rig_run(check_rows, rows, 1);
    report("200 rows, one by one", (double)first.requests, "requests", '<', 210);
    report("  fetched", mib(first.fetched_bytes), "MiB", '<', 16);
    note("  time", first.seconds, "s");
    outcome out = cold(check_prefetched_rows, rows, SHAPED, NULL, NULL);
    report("the same after nt_prefetch of each", out.seconds / ROUND_TRIP_S, "round trips", '<',
           10);
    out = cold(check_rows, rows, SHAPED, "NT_PROFILE_DIR", profiles.text);
    report("the same, cold, with the profile of the first run", first.seconds / out.seconds,
           "x faster", '>', 10);
}

static void huge_file(void)
{
    outcome small = cold(open_only, one_gib, UNSHAPED, NULL, NULL);
    outcome large = cold(open_only, (task){TIB, 1, 0}, UNSHAPED, NULL, NULL);
    report("opening 1 TiB, beyond opening 1 GiB", (large.seconds - small.seconds) * 1000, "ms", '<',
           3);
    report("  peak memory, likewise", mib(large.peak_bytes) - mib(small.peak_bytes), "MiB", '<', 2);
    outcome out = rig_run(check_rows, (task){TIB, 1, 100000}, 1);
    report("100,000 scattered blocks of 1 TiB, unshaped network", out.seconds, "s", '<', 300);
    report("  kernel mappings at the end", (double)out.kernel_mappings, "", '<', 65530);
}

static void long_scan(void)
{
    rig_reset(SHAPED);
    rig_ready_memory(10 * NT_GIB);
    outcome out = rig_run(check_passes, (task){10 * NT_GIB, 1, 1}, 1);
    report("cold scan of 10 GiB: anonymous memory", mib(out.anonymous_bytes), "MiB", '<', 64);
    note("  speed", share_of_link(10 * NT_GIB, out), "% of network");
}

static void loop(void)
{
    rig_reset(SHAPED);
    setenv("NT_CACHE_LIMIT", "512MiB", 1);
    outcome out = rig_run(check_passes, (task){NT_GIB, 1, 3}, 1);
    report("three scans of 1 GiB, limit 512 MiB", mib(out.fetched_bytes) / 1024, "GiB fetched", '<',
           2.2);
    report("  most disk", mib(out.disk_bytes) / 5.12, "% of limit", '<', 105);
    for (int pass = 0; pass < 3; pass++)
        out = rig_run(check_passes, (task){400 * NT_MIB, 2, 1}, 1);
    report("then three scans of 400 MiB: the third fetches", mib(out.fetched_bytes) / 4, "%", '<',
           5);
}

static void small_cache(void)
{
    rig_reset(SHAPED);
    setenv("NT_CACHE_LIMIT", "102MiB", 1);
    setenv("NT_HOST_LIMIT", "128MiB", 1); /* so that the scan passes through the disk */
    outcome out = rig_run(check_passes, one_gib, 1);
    report("scan of ten times the cache limit", share_of_link(NT_GIB, out), "% of network", '>',
           80);
    report("  most disk", mib(out.disk_bytes) / 1.02, "% of limit", '<', 105);
    report("  anonymous memory", mib(out.anonymous_bytes), "MiB", '<', 256);

    rig_reset(SHAPED);
    nt_test_text usable = nt_test_format("%s", getenv("NT_CACHE_DIR"));
    setenv("NT_CACHE_DIR", "/dev/null/cache", 1);
    setenv("NT_HOST_LIMIT", "256MiB", 1);
    out = rig_run(check_passes, one_gib, 1);
    setenv("NT_CACHE_DIR", usable.text, 1);
    report("scan with no usable cache, NT_HOST_LIMIT=256MiB", share_of_link(NT_GIB, out),
           "% of network", '>', 80);
    report("  anonymous memory", mib(out.anonymous_bytes), "MiB", '<', 256);
}

static void tiny_cache(void)
{
    static const struct {
        const char *what;
        job *run;
        task t;
    } readers[] = {
        {"scan of 256 MiB, limit 4 MiB", check_passes, {256 * NT_MIB, 1, 1}},
        {"64 threads read 50 rows each, limit 4 MiB", check_rows_in_threads, {NT_GIB, 1, 50}}};
    for (size_t i = 0; i < NT_COUNT_OF(readers); i++) {
        outcome none = cold(readers[i].run, readers[i].t, SHAPED, "NT_CACHE_LIMIT", "0");
        outcome tiny = cold(readers[i].run, readers[i].t, SHAPED, "NT_CACHE_LIMIT", "4MiB");
        report(readers[i].what, tiny.seconds / none.seconds, "x no cache", '<', 1.1);
        note("  time", tiny.seconds, "s");
        if (tiny.sum > 0)
            note("  longest wait", (double)tiny.sum / 1e9, "s");
    }
}

static uint64_t unused_seed = 1;

/* These are means: a median would hide a walk now and then. */
static double small_file_ms(void)
{
    task t = {1000, unused_seed, 201};
    unused_seed += t.count;
    nt_test_server_set(&origin, UNSHAPED);
    return (double)rig_run(check_files, t, 1).sum / 1e6 / (double)(t.count - 1);
}

static double scan_seconds(void)
{
    nt_test_server_set(&origin, SHAPED);
    double seconds = 0;
    for (int i = 0; i < 3; i++)
        seconds += rig_run(check_passes, (task){128 * NT_MIB, unused_seed++, 1}, 1).seconds;
    return seconds / 3;
}

static void make_entries(task t, outcome *out)
{
    (void)out;
    make_old_entries(t.count, t.size, 3600);
    sync();
}

static void many_entries(void)
{
    rig_watches_disk = false;
    rig_reset(UNSHAPED);
    note("opening and reading a small file, empty cache", small_file_ms(), "ms");
    rig_run(make_entries, (task){NT_BLOCK_BYTES, 0, 20000}, 1);
    note("20,000 entries: the first fetch, which makes the index",
         rig_run(check_passes, (task){1000, unused_seed++, 1}, 1).seconds, "s");
    double file_ms = small_file_ms();
    double scan_s = scan_seconds();
    note("  a small file, with room to spare", file_ms, "ms");
    note("  a cold scan of 128 MiB, with room to spare", scan_s, "s");
    setenv("NT_CACHE_LIMIT", NT_TEXT("%" PRIu64, rig_disk_bytes()), 1);
    report("  a small file, at the limit", small_file_ms() / file_ms, "x with room", '<', 2);
    report("  the scan, at the limit", scan_seconds() / scan_s, "x with room", '<', 2);
    rig_watches_disk = true;
}

static void many_shards(void)
{
    rig_watches_disk = false;
    nt_test_text link = nt_test_format(UNSHAPED "&root=%s", scratch.text);
    task few = {.count = 400};
    task many = {.count = 4000};
    rig_run(write_model, few, 1);
    rig_run(write_model, many, 1);
    double few_s = cold(open_model, few, link.text, NULL, NULL).seconds;
    report("opening 4,000 shards, with 1,024 descriptors",
           cold(open_model, many, link.text, NULL, NULL).seconds / few_s, "x 400 shards", '<', 12);
    note("  400 shards", few_s, "s");
    rig_watches_disk = true;
}

static void sharing(void)
{
    rig_reset(SHAPED);
    outcome out = rig_run(check_passes, one_gib, 8);
    report("eight processes scan one cold file", mib(out.fetched_bytes) / 1024, "x its size", '<',
           1.1);
    note("  speed of the slowest", share_of_link(NT_GIB, out), "% of network");
}

static void early_stop(void)
{
    rig_reset(SHAPED);
    task t = {10 * NT_GIB, 1, 10 * NT_GIB / 100};
    outcome out = rig_run(check_and_stop, t, 1);
    report("a reader stops after 1% of 10 GiB: fetched beyond", mib(out.fetched_bytes - t.count),
           "MiB", '<', 256);
}

static const struct {
    const char *name;
    void (*run)(void);
} benchmarks[] = {{"cold", cold_scan},    {"warm", warm_scan},     {"rows", sparse_rows},
                  {"huge", huge_file},    {"long", long_scan},     {"loop", loop},
                  {"small", small_cache}, {"sharing", sharing},    {"stop", early_stop},
                  {"tiny", tiny_cache},   {"shards", many_shards}, {"entries", many_entries}};

static const char *const back_ends[] = {"uffd", "signal"};

static bool is_named(char **arguments, const char *name)
{
    while (*arguments && strcmp(*arguments, name) != 0)
        arguments++;
    return *arguments != NULL;
}

int main(int argc, char **argv)
{
    int named_benchmarks = 0;
    int named_back_ends = is_named(argv + 1, back_ends[0]) + is_named(argv + 1, back_ends[1]);
    for (size_t i = 0; i < NT_COUNT_OF(benchmarks); i++)
        named_benchmarks += is_named(argv + 1, benchmarks[i].name);
    if (named_benchmarks + named_back_ends != argc - 1) {
        fputs("usage: bench_cache [uffd] [signal]", stderr);
        for (size_t i = 0; i < NT_COUNT_OF(benchmarks); i++)
            fprintf(stderr, " [%s]", benchmarks[i].name);
        fputs("\n", stderr);
        return 2;
    }

    setvbuf(stdout, NULL, _IOLBF, 0);
    rig_start();
    for (size_t end = 0; end < NT_COUNT_OF(back_ends); end++) {
        if (named_back_ends > 0 && !is_named(argv + 1, back_ends[end]))
            continue;
        printf("NT_FAULTS=%s\n", back_ends[end]);
        setenv("NT_FAULTS", back_ends[end], 1);
        for (size_t i = 0; i < NT_COUNT_OF(benchmarks); i++) {
            if (named_benchmarks == 0 || is_named(argv + 1, benchmarks[i].name))
                benchmarks[i].run();
        }
    }
    rig_stop();
    return missed;
}
