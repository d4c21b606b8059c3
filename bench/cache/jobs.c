#include "bench/cache/jobs.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <nettensors.h>

#include "common/os.h"
#include "tests/cache/dice.h"
#include "tests/support/pattern.h"
#include "tests/support/process.h"

enum {
    ROW_BYTES = 4096,
    THREADS = 64
};

static const char *map(task t)
{
    const char *bytes =
        nt_alloc_remote(nt_test_server_synthetic(&origin, t.size, t.seed).text, 0, NT_TO_END);
    nt_test_require(bytes, "go on:", nt_last_error());
    return bytes;
}

static void check(task t, const char *bytes, uint64_t offset, uint64_t length)
{
    nt_test_require(nt_pattern_matches(bytes + offset, t.seed, offset, length),
                    "go on:", "a wrong byte");
}

void open_only(task t, outcome *out)
{
    (void)out;
    map(t);
}

void check_passes(task t, outcome *out)
{
    (void)out;
    const char *bytes = map(t);
    for (uint64_t pass = 0; pass < t.count; pass++)
        check(t, bytes, 0, t.size);
}

void check_files(task t, outcome *out)
{
    check(t, map(t), 0, t.size);
    uint64_t began_ns = nt_now_ns();
    for (uint64_t i = 1; i < t.count; i++) {
        t.seed++;
        check(t, map(t), 0, t.size);
    }
    out->sum = nt_now_ns() - began_ns;
}

void check_and_stop(task t, outcome *out)
{
    (void)out;
    check(t, map(t), 0, t.count);
    nt_sleep_ms(2000);
}

static uint64_t add_up(const void *bytes, uint64_t size)
{
    uint64_t sum = 0;
    for (uint64_t i = 0; i < size / sizeof sum; i++)
        sum += ((const uint64_t *)bytes)[i];
    return sum;
}

void sum_remote(task t, outcome *out)
{
    out->sum = add_up(map(t), t.size);
}

void write_local(task t, outcome *out)
{
    (void)out;
    nt_test_write_pattern(NT_TEXT("%s/local", scratch.text), t.seed, t.size);
}

void sum_local(task t, outcome *out)
{
    int fd = open(NT_TEXT("%s/local", scratch.text), O_RDONLY);
    const void *bytes = mmap(NULL, t.size, PROT_READ, MAP_SHARED, fd, 0);
    nt_test_require(bytes != MAP_FAILED, "map", "the local file");
    out->sum = add_up(bytes, t.size);
}

/* At any offset, so that some rows lie across two blocks. */
static uint64_t next_row(task t, uint64_t *dice)
{
    return roll(dice, (t.size - ROW_BYTES) / 4) * 4;
}

static void read_rows(task t, const char *bytes)
{
    uint64_t dice = t.seed;
    for (uint64_t row = 0; row < t.count; row++)
        check(t, bytes, next_row(t, &dice), ROW_BYTES);
}

void check_rows(task t, outcome *out)
{
    read_rows(t, map(t));
    char *maps = nt_test_read_file("/proc/self/maps", NULL);
    for (const char *at = maps; (at = strchr(at, '\n')); at++)
        out->kernel_mappings++;
    free(maps);
}

void check_prefetched_rows(task t, outcome *out)
{
    (void)out;
    const char *bytes = map(t);
    uint64_t dice = t.seed;
    for (uint64_t row = 0; row < t.count; row++)
        nt_test_require(nt_prefetch(bytes + next_row(t, &dice), ROW_BYTES) == NT_OK,
                        "go on:", nt_last_error());
    read_rows(t, bytes);
}

typedef struct reader {
    pthread_t thread;
    task t;
    const char *bytes;
    uint64_t dice;
    uint64_t longest_ns;
} reader;

static void time_rows(void *argument)
{
    reader *r = argument;
    for (uint64_t row = 0; row < r->t.count; row++) {
        uint64_t began_ns = nt_now_ns();
        check(r->t, r->bytes, next_row(r->t, &r->dice), ROW_BYTES);
        r->longest_ns = nt_max(r->longest_ns, nt_now_ns() - began_ns);
    }
}

void check_rows_in_threads(task t, outcome *out)
{
    reader readers[THREADS];
    const char *bytes = map(t);
    for (size_t i = 0; i < THREADS; i++) {
        readers[i] = (reader){.t = t, .bytes = bytes, .dice = t.seed + i};
        nt_test_require(nt_thread_start(&readers[i].thread, "reader", time_rows, &readers[i]) ==
                            NT_OK,
                        "go on:", nt_last_error());
    }
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(readers[i].thread, NULL);
        out->sum = nt_max(out->sum, readers[i].longest_ns);
    }
}

void write_model(task t, outcome *out)
{
    (void)out;
    FILE *index = fopen(NT_TEXT("%s/%" PRIu64 ".index.json", scratch.text, t.count), "w");
    nt_test_require(index, "write", "an index");
    for (uint64_t i = 0; i < t.count; i++) {
        fprintf(index, "%s\"t%" PRIu64 "\":\"%" PRIu64 ".safetensors\"",
                i ? "," : "{\"weight_map\":{", i, i);
        nt_test_text header = nt_test_format(
            "{\"t%" PRIu64 "\":{\"dtype\":\"U8\",\"shape\":[1],\"data_offsets\":[0,1]}}", i);
        uint64_t length = strlen(header.text);
        FILE *shard = fopen(NT_TEXT("%s/%" PRIu64 ".safetensors", scratch.text, i), "w");
        nt_test_require(shard && fwrite(&length, sizeof length, 1, shard) == 1 &&
                            fprintf(shard, "%sW", header.text) > 0 && fclose(shard) == 0,
                        "write", "a shard");
    }
    nt_test_require(fputs("}}", index) >= 0 && fclose(index) == 0, "write", "an index");
}

void open_model(task t, outcome *out)
{
    (void)out;
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){1024, 1024});
    nt_model *model = NULL;
    nt_test_text url = nt_test_format("%s/%" PRIu64 ".index.json", origin.url, t.count);
    nt_test_require(nt_model_open(url.text, &model) == NT_OK, "go on:", nt_last_error());
}
