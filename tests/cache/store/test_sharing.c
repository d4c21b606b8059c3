/* Processes on one cache: fetching once, evicting under each other, stopping and dying. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/os.h"
#include "private/cli.h"
#include "tests/cache/fixture.h"

static void scan_32_mib(void *unused)
{
    (void)unused;
    scan(32 * NT_MIB, 1);
}

static void eight_processes_fetch_one_file_once(void **state)
{
    (void)state;
    nt_test_server_set(&origin, "delay_ms=5");
    pid_t children[8];
    for (size_t i = 0; i < NT_COUNT_OF(children); i++)
        children[i] = start_child(scan_32_mib, NULL);
    for (size_t i = 0; i < NT_COUNT_OF(children); i++)
        assert_child_passes(children[i]);
    assert_in_range(nt_test_server_counters(&origin).bytes, 32 * NT_MIB, 35 * NT_MIB);
}

static void claim_and_wait(void *unused)
{
    (void)unused;
    remote file = map_remote(8 * NT_MIB, 1);
    nt_test_server_set(&origin, "hold=1");
    require(nt_fetch(file.bytes, file.size) == NT_OK && is_all_right(file));
}

static pid_t start_a_claimer(void)
{
    pid_t child = start_child(claim_and_wait, NULL);
    nt_test_server_await_held(&origin, 8);
    return child;
}

static void a_killed_fetcher_holds_nobody_up(void **state)
{
    (void)state;
    nt_test_kill(start_a_claimer());
    nt_test_server_set(&origin, "hold=0");
    assert_int_equal(scan(8 * NT_MIB, 1), 8 * NT_MIB);
}

static void a_stopped_fetcher_is_taken_over_from_and_does_no_harm_later(void **state)
{
    (void)state;
    pid_t child = start_a_claimer();
    kill(child, SIGSTOP);
    waitpid(child, NULL, WUNTRACED);
    nt_test_server_set(&origin, "hold=0");
    remote file = map_remote(8 * NT_MIB, 1);
    assert_true(is_all_right(file));
    assert_true(counted("cache.takeovers") > 0);
    kill(child, SIGCONT);
    assert_child_passes(child);
    assert_true(is_all_right(file));
    nt_free(file.bytes);
}

static void read_wait_and_read_again(void *pipes)
{
    const int *fds = pipes;
    char token = 0;
    remote file = map_remote(6 * NT_MIB, 1);
    require(is_all_right(file) && write(fds[1], &token, 1) == 1);
    require(read(fds[2], &token, 1) == 1 && is_all_right(file));
}

/* Returns what the third scan of another file fetched, while a reader had the cache mapped. */
static uint64_t compete_with_a_reader(bool stopped)
{
    new_run("NT_CACHE_LIMIT=8MiB NT_LOG=off");
    int fds[4];
    char token = 0;
    assert_true(pipe(fds) == 0 && pipe(fds + 2) == 0);
    pid_t child = start_child(read_wait_and_read_again, fds);
    assert_int_equal(read(fds[0], &token, 1), 1);
    if (stopped) {
        kill(child, SIGSTOP);
        waitpid(child, NULL, WUNTRACED);
    }
    uint64_t fetched_bytes = 1;
    for (int pass = 0; pass < (stopped ? 2 : 100) && fetched_bytes > 0; pass++)
        fetched_bytes = scan(5 * NT_MIB, 2);
    assert_in_range(cache_disk_bytes(), 1, 8 * NT_MIB);
    kill(child, SIGCONT);
    assert_int_equal(write(fds[3], &token, 1), 1);
    assert_child_passes(child);
    for (int i = 0; i < 4; i++)
        close(fds[i]);
    return fetched_bytes;
}

static void an_idle_reader_lets_go_when_asked(void **state)
{
    (void)state;
    assert_int_equal(compete_with_a_reader(false), 0);
}

static void a_stopped_reader_keeps_its_blocks_and_the_newcomer_goes_round_it(void **state)
{
    (void)state;
    assert_true(compete_with_a_reader(true) >= 3 * NT_MIB);
}

enum {
    STRESS_BYTES = 24 << 20,
    STRESS_THREADS = 3,
    WRITTEN_STRIDE = 37 * 65536
};

/* The first byte of every stride has been inverted. */
static bool is_right_with_writes(remote file, uint64_t offset, uint64_t length)
{
    for (uint64_t end = offset + length; offset < end;) {
        if (offset % WRITTEN_STRIDE == 0) {
            if ((file.bytes[offset] & 0xff) != (nt_pattern_byte(file.seed, offset) ^ 0xff))
                return false;
            offset++;
        }
        uint64_t clean = nt_min(end, nt_round_up(offset, WRITTEN_STRIDE)) - offset;
        if (!is_right(file, offset, clean))
            return false;
        offset += clean;
    }
    return true;
}

typedef struct stressor {
    remote file;
    uint64_t dice;
} stressor;

static void *stress_in_thread(void *argument)
{
    stressor *s = argument;
    require(is_right_with_writes(s->file, 0, STRESS_BYTES));
    for (int round = 0; round < 25; round++) {
        uint64_t offset = roll(&s->dice, STRESS_BYTES - NT_MIB);
        uint64_t length = 1 + roll(&s->dice, NT_MIB);
        const char *at = s->file.bytes + offset;
        uint64_t way = roll(&s->dice, 5);
        require(way != 0 || nt_prefetch(at, length) == NT_OK);
        require(way != 1 || nt_fetch(at, length) == NT_OK);
        require(way != 2 || nt_pin(at, length) == NT_OK);
        require(is_right_with_writes(s->file, offset, length));
        require(way != 2 || nt_unpin(at, length) == NT_OK);
    }
    return NULL;
}

static void stress_with_threads(void *argument)
{
    const stressor *shared = argument;
    pthread_t threads[STRESS_THREADS];
    stressor stressors[STRESS_THREADS];
    for (uint64_t i = 0; i < STRESS_THREADS; i++) {
        stressors[i] = (stressor){shared->file, shared->dice * STRESS_THREADS + i};
        require(pthread_create(&threads[i], NULL, stress_in_thread, &stressors[i]) == 0);
    }
    for (size_t i = 0; i < STRESS_THREADS; i++)
        pthread_join(threads[i], NULL);
}

static void every_byte_is_right_while_threads_and_children_evict_under_each_other(void **state)
{
    (void)state;
    new_run("NT_CACHE_LIMIT=10MiB NT_HOST_LIMIT=20MiB NT_LOG=off");
    stressor shared = {map_remote_cow(STRESS_BYTES, 1), 0};
    for (uint64_t offset = 0; offset < STRESS_BYTES; offset += WRITTEN_STRIDE)
        shared.file.bytes[offset] = (char)~shared.file.bytes[offset];
    assert_true(
        is_right_with_writes(shared.file, 0, 4 * NT_MIB)); /* leased as the children start */
    pid_t children[2];
    for (size_t i = 0; i < NT_COUNT_OF(children); i++, shared.dice++)
        children[i] = start_child(stress_with_threads, &shared);
    stress_with_threads(&shared);
    for (size_t i = 0; i < NT_COUNT_OF(children); i++)
        assert_child_passes(children[i]);
    assert_true(counted("cache.evicted_bytes") > 0);
    assert_in_range(cache_disk_bytes(), 1, 10 * NT_MIB);
    nt_free(shared.file.bytes);
}

/* Tells its parent when it is under way. A wrong byte ends it before it is killed. */
static void read_for_ever(void *argument)
{
    const int *told = argument;
    uint64_t dice = (uint64_t)told[2];
    remote file = map_remote(12 * NT_MIB, 1 + roll(&dice, 2));
    require(write(told[1], "", 1) == 1);
    for (;;)
        require(is_right(file, roll(&dice, 8 * NT_MIB), 4 * NT_MIB));
}

static void kills_under_eviction_leave_right_bytes_and_a_right_total(void **state)
{
    (void)state;
    new_run("NT_CACHE_LIMIT=8MiB NT_HOST_LIMIT=16MiB NT_LOG=off");
    uint64_t dice = 3;
    pid_t running[2] = {0};
    int told[3];
    assert_int_equal(pipe(told), 0);
    for (int kills = 0; kills < 200 + 2; kills++) {
        pid_t *child = &running[kills % 2];
        if (*child) {
            kill(*child, SIGKILL);
            assert_int_equal(nt_test_wait(*child), 128 + SIGKILL);
        }
        if (kills >= 200)
            continue;
        char token;
        told[2] = kills;
        *child = start_child(read_for_ever, told);
        assert_int_equal(read(told[0], &token, 1), 1);
        usleep((useconds_t)roll(&dice, 20000));
    }
    close(told[0]);
    close(told[1]);

    ntx_cache_usage usage;
    assert_ok(nt_init(NULL));
    assert_ok(ntx_cache_measure(&usage));
    assert_int_equal(usage.reserved_bytes, 0);
    assert_in_range(usage.disk_bytes, cache_disk_bytes(), cache_disk_bytes() + 8192);
    assert_in_range(usage.disk_bytes, 1, 8 * NT_MIB);
    scan(12 * NT_MIB, 1);
    scan(12 * NT_MIB, 2);

    /* Nothing that a kill left is beyond eviction's reach. */
    uint64_t freed_bytes;
    new_run("");
    assert_ok(nt_init(NULL));
    assert_ok(ntx_cache_prune(0, UINT64_MAX, &freed_bytes));
    assert_in_range(cache_disk_bytes(), 1, BLOCK - 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CACHE_TEST(eight_processes_fetch_one_file_once),
        CACHE_TEST(a_killed_fetcher_holds_nobody_up),
        CACHE_TEST(a_stopped_fetcher_is_taken_over_from_and_does_no_harm_later),
        CACHE_TEST(an_idle_reader_lets_go_when_asked),
        CACHE_TEST(a_stopped_reader_keeps_its_blocks_and_the_newcomer_goes_round_it),
        CACHE_TEST(every_byte_is_right_while_threads_and_children_evict_under_each_other),
        CACHE_TEST(kills_under_eviction_leave_right_bytes_and_a_right_total),
    };
    return RUN_CACHE_TESTS(tests);
}
