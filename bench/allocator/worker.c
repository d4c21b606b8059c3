/* One job on one allocator, in a process of its own. main.c starts it, and reads the line that it
 * prints: nanoseconds for each pair of calls, the peak of live bytes, the peak RSS, and the live
 * bytes and RSS after a rest.
 *
 * usage: bench_allocator_worker nt|malloc JOB ARGUMENT [REST_SECONDS] */
#include <math.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include <nettensors.h>

#include "bench/allocator/trace.h"

enum {
    CHURN_LIVE = 32,
    SMALL_LIVE = 64,
    SMALL_PAIRS = 5000000,
    DRAWS = 1 << 16, /* sizes are drawn before the clock starts, and used in a circle */
    MEASURED_CALLS = 10000
};

static void *(*take)(size_t bytes) = malloc;
static void (*give)(void *ptr) = free;
static size_t sizes[DRAWS];
static uint8_t slots[DRAWS];
static size_t live_bytes;
static size_t peak_live_bytes;

static double now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static double draw(void)
{
    static unsigned short seed[3] = {1, 2, 3};
    return erand48(seed);
}

static size_t status_bytes(const char *field)
{
    char line[256];
    size_t bytes = 0;
    FILE *status = fopen("/proc/self/status", "re");
    while (status && fgets(line, sizeof line, status)) {
        if (!strncmp(line, field, strlen(field)))
            bytes = strtoull(line + strlen(field), NULL, 10) * 1024;
    }
    if (status)
        fclose(status);
    return bytes;
}

static char *must_take(size_t bytes)
{
    char *ptr = take(bytes);
    if (ptr)
        return ptr;
    fprintf(stderr, "cannot allocate %zu bytes: %s\n", bytes, nt_last_error());
    exit(1);
}

static char *take_counted(size_t bytes, bool touches)
{
    char *ptr = must_take(bytes);
    for (size_t at = 0; touches && at < bytes; at += 4096)
        ((volatile char *)ptr)[at] = 1;
    live_bytes += bytes;
    peak_live_bytes = live_bytes > peak_live_bytes ? live_bytes : peak_live_bytes;
    return ptr;
}

/* Each step replaces a random one of the live blocks. */
static double churn(const char *spread, bool touches)
{
    const double least = 64 << 10;
    const double most = 64 << 20;
    for (size_t i = 0; i < DRAWS; i++) {
        sizes[i] = (size_t)(!strcmp(spread, "log") ? least * pow(most / least, draw())
                                                   : least + (most - least) * draw());
        slots[i] = (uint8_t)(draw() * CHURN_LIVE);
    }
    static char *ptrs[CHURN_LIVE];
    size_t live[CHURN_LIVE];
    for (size_t i = 0; i < CHURN_LIVE; i++)
        ptrs[i] = take_counted(live[i] = sizes[DRAWS - 1 - i], touches);

    /* A slow allocator is cut short, which can only lower its peak. */
    size_t pairs = 0;
    double start_ns = now_ns();
    do {
        for (size_t i = 0; i < (touches ? 20 : 2000); i++, pairs++) {
            size_t slot = slots[pairs % DRAWS];
            give(ptrs[slot]);
            live_bytes -= live[slot];
            ptrs[slot] = take_counted(live[slot] = sizes[pairs % DRAWS], touches);
        }
    } while (pairs < (touches ? 4000 : 1000000) && now_ns() - start_ns < (touches ? 2e9 : 0.5e9));
    return (now_ns() - start_ns) / (double)pairs;
}

static double replay(const char *path, int passes)
{
    trace self = trace_read(path);
    char **ptrs = calloc(self.buffer_count, sizeof *ptrs);
    double start_ns = now_ns();
    for (size_t i = 0; ptrs && i < (size_t)passes * 2 * self.buffer_count; i++) {
        const trace_event *event = &self.events[i % (2 * self.buffer_count)];
        if (event->is_birth) {
            ptrs[event->buffer] = take_counted(event->bytes, true);
        } else {
            give(ptrs[event->buffer]);
            live_bytes -= event->bytes;
        }
    }
    double ns = (now_ns() - start_ns) / passes / (double)self.buffer_count;
    free(ptrs);
    free(self.events);
    return ns;
}

static void *churn_small(void *unused)
{
    void *ptrs[SMALL_LIVE] = {NULL};
    for (size_t i = 0; i < SMALL_PAIRS; i++) {
        give(ptrs[slots[i % DRAWS]]);
        ptrs[slots[i % DRAWS]] = must_take(sizes[i % DRAWS]);
    }
    return unused;
}

static double small(size_t thread_count)
{
    pthread_t threads[2];
    for (size_t i = 0; i < DRAWS; i++) {
        sizes[i] = 1 + (size_t)(draw() * 4095);
        slots[i] = (uint8_t)(draw() * SMALL_LIVE);
    }
    double start_ns = now_ns();
    size_t started = 0;
    while (started < thread_count && started < 2 &&
           pthread_create(&threads[started], NULL, churn_small, NULL) == 0)
        started++;
    for (size_t i = 0; i < started; i++)
        pthread_join(threads[i], NULL);
    return started == thread_count ? (now_ns() - start_ns) / SMALL_PAIRS : NAN;
}

/* Callgrind counts the instructions inside one of these two. */
__attribute__((noinline)) static void measured_find(char *const *ptrs, size_t count)
{
    nt_info info;
    for (size_t i = 0; i < MEASURED_CALLS; i++) {
        if (nt_query(ptrs[i * 7919 % count] + 40, &info, sizeof info) != NT_OK)
            exit(1);
    }
}

__attribute__((noinline)) static void measured_pair(void)
{
    for (size_t i = 0; i < MEASURED_CALLS; i++)
        give(must_take(sizes[i]));
}

/* One point in 100 is a chunk, and the rest are small. */
static double among_points(size_t count)
{
    static char **ptrs;
    ptrs = calloc(count, sizeof *ptrs);
    if (!ptrs)
        return NAN;
    for (size_t i = 0; i < DRAWS; i++)
        sizes[i] = i % 100 ? 41 + (size_t)(draw() * 200) : 32768 + (size_t)(draw() * 65536);
    for (size_t i = 0; i < count; i++)
        ptrs[i] = must_take(sizes[i % DRAWS]);
    measured_find(ptrs, count);
    measured_pair();
    return MEASURED_CALLS;
}

static double run(const char *job, const char *argument)
{
    if (!strcmp(job, "untouched") || !strcmp(job, "touched"))
        return churn(argument, job[0] == 't');
    if (!strcmp(job, "once") || !strcmp(job, "looped"))
        return replay(argument, job[0] == 'o' ? 1 : 5);
    if (!strcmp(job, "small"))
        return small(strtoul(argument, NULL, 10));
    return !strcmp(job, "points") ? among_points(strtoul(argument, NULL, 10)) : NAN;
}

int main(int argc, char **argv)
{
    if (argc < 4)
        return 2;
    if (!strcmp(argv[1], "nt")) {
        take = nt_alloc;
        give = nt_free;
    }
    double ns = run(argv[2], argv[3]);
    if (argc > 4)
        sleep((unsigned)strtoul(argv[4], NULL, 10));
    printf("%f %zu %zu %zu %zu\n", ns, peak_live_bytes, status_bytes("VmHWM:"), live_bytes,
           status_bytes("VmRSS:"));
    return isnan(ns);
}
