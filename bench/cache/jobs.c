#include "bench/cache/jobs.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include <nettensors.h>

#include "common/os.h"
#include "tests/cache/dice.h"
#include "tests/support/pattern.h"
#include "tests/support/process.h"

enum {
    ROW_BYTES = 4096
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
