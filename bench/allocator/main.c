/* nt_alloc beside glibc, jemalloc, mimalloc and tcmalloc. docs/benchmarks.md has the method. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bench/support/ballast.h"
#include "common/units.h"
#include "tests/support/process.h"

static const char usage[] =
    "usage: bench_allocator [--cold] [JOB...]\n"
    "A JOB is untouched, touched, small, points, or a trace: a CSV file of id,lower,upper,size.\n"
    "With none, it runs the first four. The exit status is 1 if a goal is missed.\n"
    "--cold takes the machine's free pages as they are, instead of warming them before each run.\n";

enum {
    MAX_ALLOCATORS = 17,
    MAX_SETTINGS = 4,
    RUNS = 5,
    OUTCLASSED = 4 /* a peer that takes this many times our time is not run again */
};

typedef struct allocator {
    nt_test_text name;
    const char *calls;
    nt_test_text library;               /* to preload, or "" */
    const char *settings[MAX_SETTINGS]; /* as env(1) takes them */
} allocator;

/* Ours, and then each peer as it comes and tuned. */
static allocator allocators[MAX_ALLOCATORS] = {{.name = {"nettensors"}, .calls = "nt"}};
static size_t allocator_count = 1;

/* The worker's line. */
typedef struct result {
    double ns;
    double peak_live_bytes;
    double peak_rss_bytes;
    double rest_live_bytes;
    double rest_rss_bytes;
} result;

static nt_test_text directory;
static bool is_cold;
static int missed_count;

static void add_peer(char *line)
{
    const char *name = strtok_r(line, " ", &line);
    const char *library = strtok_r(NULL, " ", &line);
    nt_test_require(library && allocator_count + 2 <= MAX_ALLOCATORS, "read", "peers.txt");
    allocator peer = {.name = nt_test_format("%s", name), .calls = "malloc"};
    if (strcmp(library, "-") != 0) {
        nt_test_text path = nt_test_format("%s/.tools/allocators/lib/%s", NT_SOURCE_DIR, library);
        nt_test_require(access(path.text, R_OK) == 0, "find (try scripts/setup allocators)",
                        path.text);
        bool is_mimalloc = !strcmp(name, "mimalloc");
        peer.library = nt_test_format("%s %s", path.text, is_mimalloc ? NT_MIMALLOC_OVERRIDE : "");
    }
    allocators[allocator_count++] = peer;
    peer.name = nt_test_format("%s, tuned", name);
    for (size_t i = 0; i < MAX_SETTINGS; i++)
        peer.settings[i] = strtok_r(NULL, " ", &line);
    allocators[allocator_count++] = peer;
}

/* Returns the text that the settings point into, for free(). */
static char *read_peers(void)
{
    char *table = nt_test_read_file(NT_SOURCE_DIR "/bench/allocator/peers.txt", NULL);
    char *rest = table;
    for (char *line; (line = strtok_r(rest, "\n", &rest));) {
        if (line[0] != '#')
            add_peer(line);
    }
    return table;
}

/* What a program prints, for free(). */
static char *output_of(const char *const *argv)
{
    nt_test_text log = nt_test_format("%s/log", directory.text);
    unlink(log.text);
    int status = nt_test_wait(nt_test_spawn(argv, log.text));
    char *output = nt_test_read_file(log.text, NULL);
    if (status != 0) {
        fputs(output, stderr);
        nt_test_directory_remove(directory.text);
        exit(2);
    }
    return output;
}

static result run_worker(const allocator *who, const char *job, const char *argument,
                         const char *rest)
{
    if (!is_cold && strcmp(job, "untouched") != 0 && strcmp(job, "small") != 0)
        nt_ballast_drop(2 * NT_GIB);
    nt_test_text preload = nt_test_format("LD_PRELOAD=%s", who->library.text);
    const char *command[] = {NT_WORKER, who->calls, job, argument, rest, NULL};
    const char *argv[2 + MAX_SETTINGS + NT_COUNT_OF(command)] = {"/usr/bin/env", preload.text};
    size_t count = 2;
    for (size_t i = 0; i < MAX_SETTINGS && who->settings[i]; i++)
        argv[count++] = who->settings[i];
    memcpy(argv + count, command, sizeof command);
    char *output = output_of(argv);
    double numbers[5];
    char *at = output;
    for (size_t i = 0; i < NT_COUNT_OF(numbers); i++)
        numbers[i] = strtod(at, &at);
    free(output);
    return (result){numbers[0], numbers[1], numbers[2], numbers[3], numbers[4]};
}

typedef struct series {
    result runs[RUNS]; /* the fastest first */
    size_t count;
} series;

static result median(const series *self)
{
    return self->runs[self->count / 2];
}

static double slowest_ns(const series *self)
{
    return self->runs[self->count - 1].ns;
}

static void add_run(series *self, result run)
{
    size_t at = self->count++;
    for (; at > 0 && self->runs[at - 1].ns > run.ns; at--)
        self->runs[at] = self->runs[at - 1];
    self->runs[at] = run;
}

/* Ours is the first. They take turns, so that a change in the machine falls on all. */
static void measure(const allocator *who, size_t count, const char *job, const char *argument,
                    series *all)
{
    for (size_t run = 0; run < RUNS; run++) {
        for (size_t i = 0; i < count; i++) {
            if (run == 0 || all[i].runs[0].ns < OUTCLASSED * slowest_ns(&all[0]))
                add_run(&all[i], run_worker(&who[i], job, argument, NULL));
        }
    }
}

static const char *verdict(bool is_met)
{
    missed_count += !is_met;
    return is_met ? "ok" : "MISSED";
}

static void print_row(const allocator *who, const series *runs)
{
    result row = median(runs);
    printf("  %-16s %10.3f us a pair (%.3f to %.3f in %zu)   peak RSS %s, %.2f x live\n",
           who->name.text, row.ns / 1000, runs->runs[0].ns / 1000, slowest_ns(runs) / 1000,
           runs->count, NT_SIZE((uint64_t)row.peak_rss_bytes),
           row.peak_rss_bytes / row.peak_live_bytes);
}

/* Our median may be anywhere within the best peer's runs. */
static void compare_with_peers(const char *title, const char *job, const char *argument, bool rests)
{
    const double slack_bytes = 32 * NT_MIB;
    series all[MAX_ALLOCATORS] = {0};
    size_t best_index = 1;
    printf("%s\n", title);
    measure(allocators, allocator_count, job, argument, all);
    for (size_t i = 0; i < allocator_count; i++) {
        print_row(&allocators[i], &all[i]);
        best_index = i > 0 && median(&all[i]).ns < median(&all[best_index]).ns ? i : best_index;
    }
    result row = median(&all[0]);
    result best = median(&all[best_index]);
    double peer_ratio = best.peak_rss_bytes / best.peak_live_bytes;
    double allowed_bytes =
        (peer_ratio > 1.3 ? peer_ratio : 1.3) * row.peak_live_bytes + slack_bytes;
    printf("  time: %.2f x the best peer's: %s\n", row.ns / best.ns,
           verdict(row.ns <= slowest_ns(&all[best_index])));
    printf("  peak RSS: %s allowed: %s\n", NT_SIZE((uint64_t)allowed_bytes),
           verdict(row.peak_rss_bytes <= allowed_bytes));
    if (!rests)
        return;
    row = run_worker(&allocators[0], job, argument, "5");
    printf("  after 5 idle seconds: RSS %s with %s live: %s\n",
           NT_SIZE((uint64_t)row.rest_rss_bytes), NT_SIZE((uint64_t)row.rest_live_bytes),
           verdict(row.rest_rss_bytes <= 1.1 * row.rest_live_bytes + slack_bytes));
}

static void compare_churn(const char *job)
{
    static const char *const spreads[][2] = {{"uniform", "uniform"}, {"log", "log-uniform"}};
    for (size_t i = 0; i < NT_COUNT_OF(spreads); i++)
        compare_with_peers(NT_TEXT("Churn, 64 KiB to 64 MiB (%s), 32 live, %s", spreads[i][1], job),
                           job, spreads[i][0], !strcmp(job, "touched"));
}

static void compare_small(void)
{
    printf("Blocks under 4 KiB, 64 live in each thread\n");
    for (size_t i = 1; i < allocator_count; i++) {
        const char *name = allocators[i].name.text;
        if (strcmp(name, "glibc") != 0 && strcmp(name, "jemalloc") != 0)
            continue;
        allocator pair[] = {allocators[i], allocators[i]};
        pair[0].calls = "nt";
        for (int threads = 1; threads <= 2; threads++) {
            series all[2] = {0};
            measure(pair, 2, "small", NT_TEXT("%d", threads), all);
            double under_ns = median(&all[0]).ns;
            double alone_ns = median(&all[1]).ns;
            printf("  %d thread%s %-9s %6.1f ns a pair, nettensors on it %6.1f, %+.1f: %s\n",
                   threads, threads == 1 ? ": " : "s:", name, alone_ns, under_ns,
                   under_ns - alone_ns, verdict(under_ns - alone_ns <= 50));
        }
    }
}

static double count_instructions(const char *valgrind, const char *function, const char *points)
{
    nt_test_text out = nt_test_format("--callgrind-out-file=%s/callgrind", directory.text);
    nt_test_text toggle = nt_test_format("--toggle-collect=%s*", function);
    const char *argv[] = {valgrind, "--tool=callgrind", out.text, toggle.text, NT_WORKER,
                          "nt",     "points",           points,   NULL};
    char *output = output_of(argv);
    const char *total = strstr(output, "Collected :");
    double instructions = total ? strtod(total + strlen("Collected :"), NULL) : 0;
    free(output);
    return instructions / 10000; /* the worker's MEASURED_CALLS */
}

static void compare_points(void)
{
    static const char *const calls[][2] = {{"measured_find", "nt_query of an interior pointer"},
                                           {"measured_pair", "nt_alloc and nt_free"}};
    nt_test_text valgrind = nt_test_find_program("valgrind");
    printf("Instructions with 1,000 and with 1,000,000 live points%s\n",
           valgrind.text[0] ? "" : ": valgrind is not installed");
    for (size_t i = 0; valgrind.text[0] && i < NT_COUNT_OF(calls); i++) {
        double few = count_instructions(valgrind.text, calls[i][0], "1000");
        double many = count_instructions(valgrind.text, calls[i][0], "1000000");
        printf("  %-32s %5.0f and %5.0f, %.2f x: %s\n", calls[i][1], few, many, many / few,
               verdict(many > 0 && many <= 3 * few));
    }
}

static void run_job(const char *job)
{
    if (!strcmp(job, "untouched") || !strcmp(job, "touched")) {
        compare_churn(job);
    } else if (!strcmp(job, "small")) {
        compare_small();
    } else if (!strcmp(job, "points")) {
        compare_points();
    } else {
        compare_with_peers(NT_TEXT("%s, touched, once", job), "once", job, false);
        compare_with_peers(NT_TEXT("%s, touched, five times over", job), "looped", job, true);
    }
}

int main(int argc, char **argv)
{
    static const char *const all[] = {"untouched", "touched", "small", "points"};
    is_cold = argc > 1 && !strcmp(argv[1], "--cold");
    argc -= is_cold;
    argv += is_cold;
    if (argc > 1 && argv[1][0] == '-') {
        fputs(usage, stdout);
        return strcmp(argv[1], "--help") ? 2 : 0;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    char *peers = read_peers();
    directory = nt_test_directory_new();
    for (size_t i = 0; argc == 1 && i < NT_COUNT_OF(all); i++)
        run_job(all[i]);
    for (int i = 1; i < argc; i++)
        run_job(argv[i]);
    nt_test_directory_remove(directory.text);
    free(peers);
    return missed_count > 0;
}
