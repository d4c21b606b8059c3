/* The cache's statistics, held to what the origin, the file system and the caller count. */
#include <pthread.h>
#include <stdlib.h>

#include "common/os.h"
#include "tests/cache/fixture.h"

enum {
    THREADS = 4,
    CALLS_EACH = 200
};

static nt_reads recent(unsigned kinds)
{
    nt_reads reads;
    require(nt_recent_reads(kinds, &reads, sizeof reads) == NT_OK);
    return reads;
}

static void fetch_block(remote file, uint64_t block)
{
    require(nt_fetch(file.bytes + block * BLOCK, BLOCK) == NT_OK);
}

static void assert_origin_agrees(void)
{
    nt_shutdown(); /* so that nothing is in flight */
    nt_test_counters served = nt_test_server_counters(&origin);
    assert_true(served.bytes > 0);
    assert_int_equal(counted("fetch.bytes"), served.bytes);
    assert_int_equal(counted("fetch.requests"), served.requests);
}

static void bytes_and_requests_equal_the_origins_own_count(void **state)
{
    (void)state;
    uint64_t size = 20 * NT_MIB + 123;
    scan(size, 1);
    assert_origin_agrees();
    assert_int_equal(counted("cache.written_bytes"), size);
    assert_int_equal(counted("cache.written_blocks"), nt_div_up(size, BLOCK));
    assert_int_equal(counted("cache.read_bytes"), size);
    assert_int_equal(counted("fetch.retries"), 0);
    assert_int_equal(counted("fetch.unused_bytes"), 0);
}

static void retries_equal_the_origins_faults(void **state)
{
    (void)state;
    nt_test_server_set(&origin, "fault=status&every=2&times=3");
    scan(20 * NT_MIB, 1);
    assert_origin_agrees();
    assert_int_equal(nt_test_server_counters(&origin).faults, 3);
    assert_int_equal(counted("fetch.retries"), 3);
}

static void disk_use_agrees_with_du_through_eviction(void **state)
{
    (void)state;
    new_run("NT_CACHE_LIMIT=8M NT_HOST_LIMIT=16M");
    scan(3 * NT_MIB, 1);
    nt_shutdown();
    assert_int_equal(gauge("cache.disk_bytes"), cache_disk_bytes());
    assert_in_range(gauge("cache.disk_blocks"), 48, 49);
    assert_int_equal(gauge("cache.limit_bytes"), 8 * NT_MIB);

    scan(24 * NT_MIB, 2);
    nt_shutdown();
    assert_int_equal(gauge("cache.disk_bytes"), cache_disk_bytes());
    uint64_t kept_bytes = counted("cache.written_bytes") - counted("cache.evicted_bytes");
    assert_in_range(gauge("cache.disk_blocks") * BLOCK, kept_bytes, kept_bytes + 2 * BLOCK);
    assert_true(counted("cache.evicted_bytes") > 0);
}

static void scan_another(void *unused)
{
    (void)unused;
    scan(4 * NT_MIB, 2);
    nt_shutdown();
}

static void disk_use_includes_what_other_processes_fetch(void **state)
{
    (void)state;
    scan(NT_MIB, 1);
    nt_shutdown();
    assert_child_passes(start_child(scan_another, NULL));
    assert_true(gauge("cache.disk_bytes") >= 5 * NT_MIB);
    assert_int_equal(gauge("cache.disk_bytes"), cache_disk_bytes());
}

static void a_first_read_misses_and_later_ones_hit(void **state)
{
    (void)state;
    new_run("NT_READ_AHEAD=0 NT_PROFILE=off");
    for (int run = 0; run < 2; run++) {
        remote file = map_remote(64 * NT_MIB, 1);
        for (uint64_t block = 0; block < 1000; block += 100) {
            fetch_block(file, block);
            assert_true(is_right(file, (block + 50) * BLOCK, 8));
        }
        nt_free(file.bytes);
        assert_int_equal(counted("cache.misses"), 20);
        assert_int_equal(counted("cache.hits"), 20 * run);
    }
}

typedef struct reader {
    pthread_t thread;
    remote file;
    uint64_t seed;
} reader;

static void *read_at_random(void *argument)
{
    reader *self = argument;
    for (int i = 0; i < CALLS_EACH; i++) {
        self->seed = self->seed * 6364136223846793005 + 1;
        uint64_t block = (self->seed >> 33) % (self->file.size / BLOCK - 1);
        char row[100];
        nt_range range = {self->file.bytes + block * BLOCK, sizeof row, row};
        if (i % 2)
            fetch_block(self->file, block);
        else
            require(nt_read_ranges(&range, 1, NULL, NULL) == NT_OK);
        require(is_right(self->file, (block + 1) * BLOCK, 8));
    }
    return NULL;
}

static void hits_and_misses_equal_the_calls_and_faults_under_threads(void **state)
{
    (void)state;
    new_run("NT_READ_AHEAD=0");
    reader readers[THREADS];
    remote file = map_remote(32 * NT_MIB, 1);
    for (size_t i = 0; i < THREADS; i++) {
        readers[i] = (reader){.file = file, .seed = i};
        assert_int_equal(pthread_create(&readers[i].thread, NULL, read_at_random, &readers[i]), 0);
    }
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(readers[i].thread, NULL);
    nt_free(file.bytes);
    assert_origin_agrees();
    assert_int_equal(counted("reads.calls"), THREADS * CALLS_EACH);
    assert_true(counted("cache.hits") > 0 && counted("cache.misses") > 0);
    assert_int_equal(counted("cache.hits") + counted("cache.misses"),
                     THREADS * CALLS_EACH + counted("map.faults"));
}

static void prefetched_bytes_are_unused_until_they_are_read(void **state)
{
    (void)state;
    new_run("NT_PROFILE=off");
    remote file = map_remote(4 * NT_MIB + 5, 1);
    assert_ok(nt_prefetch(file.bytes, file.size));
    await_counted("fetch.unused_bytes", file.size);
    assert_int_equal(counted("fetch.unused_bytes"), file.size);
    assert_ok(nt_fetch(file.bytes, NT_MIB));
    assert_int_equal(counted("fetch.unused_bytes"), file.size - NT_MIB);
    nt_free(file.bytes);
    assert_int_equal(counted("fetch.unused_bytes"), file.size - NT_MIB);
}

static void check_what_a_child_starts_from(void *argument)
{
    const remote *file = argument;
    require(gauge("fetch.bytes") == 0 && gauge("fetch.requests") == 0);
    require(gauge("alloc.calls") == 0 && gauge("chunk.misses") == 0 && gauge("cache.misses") == 0);
    require(gauge("alloc.remote_bytes") == file->size && gauge("alloc.bytes") == NT_MIB);
    require(gauge("alloc.bytes.peak") == NT_MIB && gauge("alloc.bytes.total") == NT_MIB);
    require(gauge("map.shown_bytes.peak") == 0 && recent(NT_READS_ALL).time_ns.count == 0);
    fetch_block(*file, 0);
    require(gauge("cache.hits") == 1 && recent(NT_READS_ALL).time_ns.count == 1);
    nt_free(nt_alloc(NT_MIB));
    require(gauge("alloc.bytes.peak") == 2 * NT_MIB && gauge("alloc.calls") == 1);
}

static void a_child_starts_with_no_counts_and_with_what_it_inherits(void **state)
{
    (void)state;
    remote file = map_remote(NT_MIB, 1);
    assert_true(is_all_right(file));
    nt_free(nt_alloc(8 * NT_MIB));
    void *kept = nt_alloc(NT_MIB);
    assert_child_passes(start_child(check_what_a_child_starts_from, &file));
    nt_free(kept);
    nt_free(file.bytes);
}

/* ---- Recent reads. Each runs in a child, whose window starts empty. */

static void slide_the_window(void *unused)
{
    (void)unused;
    new_run("NT_RECENT_READS=10 NT_READ_AHEAD=0");
    remote file = map_remote(64 * NT_MIB, 1);
    for (int i = 0; i < 3; i++)
        fetch_block(file, 0);
    nt_reads reads = recent(NT_READS_CALLS);
    require(reads.time_ns.count == 3 && reads.time_ns.least > 0);
    require(reads.uses.least == 1 && reads.uses.mean == 2 && reads.uses.most == 3);
    require(reads.priority.least == 0 && reads.priority.p50 == 2 && reads.priority.most == 2);
    require(reads.staleness_ms.count == 2);

    for (int i = 3; i < 25; i++)
        fetch_block(file, 0);
    nt_spread uses = recent(NT_READS_ALL).uses;
    require(uses.count == 10 && uses.least == 16 && uses.mean == 20.5 && uses.most == 25);
    require(uses.p50 == 20 && uses.p90 == 24 && uses.p99 == 25);

    require(is_right(file, 500 * BLOCK, 8));
    require(recent(NT_READS_FAULTS).uses.count == 1 && recent(NT_READS_FAULTS).priority.most == 0);
    require(recent(NT_READS_CALLS).time_ns.count == 9 && !recent(NT_READS_ACQUIRES).time_ns.count);
}

static void the_window_holds_the_last_reads_and_their_blocks(void **state)
{
    (void)state;
    assert_child_passes(start_child(slide_the_window, NULL));
}

static void *release_replies_later(void *unused)
{
    nt_test_server_await_held(&origin, 1);
    nt_sleep_ms(50);
    nt_test_server_set(&origin, "hold=0");
    return unused;
}

/* A sleep is a lower bound on any machine. */
static void wait_and_come_back(void *unused)
{
    (void)unused;
    new_run("NT_READ_AHEAD=0");
    remote file = map_remote(64 * NT_MIB, 1);
    pthread_t thread;
    nt_test_server_set(&origin, "hold=1");
    require(pthread_create(&thread, NULL, release_replies_later, NULL) == 0);
    uint64_t start_ns = nt_now_ns();
    require(is_right(file, 100 * BLOCK, 8));
    uint64_t took_ns = nt_now_ns() - start_ns;
    pthread_join(thread, NULL);
    nt_spread time_ns = recent(NT_READS_FAULTS).time_ns;
    require(time_ns.most >= 50000000 && time_ns.most <= took_ns);
    require(gauge("map.stalled_ns") >= 50000000 && gauge("map.stalled_ns") <= took_ns);

    nt_sleep_ms(30);
    fetch_block(file, 100);
    nt_spread staleness_ms = recent(NT_READS_CALLS).staleness_ms;
    require(staleness_ms.least >= 29 && staleness_ms.most <= (nt_now_ns() - start_ns) / 1000000);
}

static void times_and_staleness_lie_within_what_the_caller_saw(void **state)
{
    (void)state;
    assert_child_passes(start_child(wait_and_come_back, NULL));
}

static void read_what_was_prefetched(void *unused)
{
    (void)unused;
    remote file = map_remote(BLOCK, 1);
    require(nt_prefetch(file.bytes, BLOCK) == NT_OK);
    while (gauge("fetch.unused_bytes") == 0)
        nt_sleep_ms(1);
    fetch_block(file, 0);
    nt_reads reads = recent(NT_READS_ALL);
    require(reads.priority.least == 3 && reads.staleness_ms.count == 0);
}

static void a_block_that_was_read_ahead_is_awaited(void **state)
{
    (void)state;
    assert_child_passes(start_child(read_what_was_prefetched, NULL));
}

static void a_window_of_none_still_counts_hits(void **state)
{
    (void)state;
    new_run("NT_RECENT_READS=0");
    remote file = map_remote(BLOCK, 1);
    fetch_block(file, 0);
    fetch_block(file, 0);
    nt_free(file.bytes);
    assert_int_equal(recent(NT_READS_ALL).time_ns.count, 0);
    assert_int_equal(counted("cache.hits"), 1);
    assert_fails(nt_recent_reads(8, &(nt_reads){0}, sizeof(nt_reads)), NT_ERR_INVALID, "NT_READS");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CACHE_TEST(bytes_and_requests_equal_the_origins_own_count),
        CACHE_TEST(retries_equal_the_origins_faults),
        CACHE_TEST(disk_use_agrees_with_du_through_eviction),
        CACHE_TEST(disk_use_includes_what_other_processes_fetch),
        CACHE_TEST(a_first_read_misses_and_later_ones_hit),
        CACHE_TEST(hits_and_misses_equal_the_calls_and_faults_under_threads),
        CACHE_TEST(prefetched_bytes_are_unused_until_they_are_read),
        CACHE_TEST(a_child_starts_with_no_counts_and_with_what_it_inherits),
        CACHE_TEST(the_window_holds_the_last_reads_and_their_blocks),
        CACHE_TEST(times_and_staleness_lie_within_what_the_caller_saw),
        CACHE_TEST(a_block_that_was_read_ahead_is_awaited),
        CACHE_TEST(a_window_of_none_still_counts_hits),
    };
    return RUN_CACHE_TESTS(tests);
}
