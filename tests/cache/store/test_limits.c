/* A model larger than the cache: the limit, eviction, pins, and reading through memory. */
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cache/api/cache.h"
#include "common/stats/budget.h"
#include "private/cli.h"
#include "private/python.h"
#include "tests/cache/fixture.h"

/* A walk is not an instant, but this cache has one data file, and that is one stat. */
typedef struct watch {
    pthread_t thread;
    atomic_bool stop;
    uint64_t max_bytes;
} watch;

static void *watch_disk(void *argument)
{
    watch *w = argument;
    while (!w->stop) {
        w->max_bytes = nt_max(w->max_bytes, cache_disk_bytes());
        usleep(500);
    }
    return NULL;
}

static void a_loop_keeps_part_of_itself_within_the_limit_and_then_gives_way(void **state)
{
    (void)state;
    new_run("NT_CACHE_LIMIT=32MiB NT_HOST_LIMIT=32MiB");
    watch w = {0};
    assert_int_equal(pthread_create(&w.thread, NULL, watch_disk, &w), 0);
    remote file = map_remote(64 * NT_MIB, 1);
    for (int pass = 0; pass < 3; pass++)
        assert_true(is_all_right(file));
    w.stop = true;
    pthread_join(w.thread, NULL);
    assert_in_range(w.max_bytes, 24 * NT_MIB, 32 * NT_MIB);
    assert_in_range(counted("fetch.bytes"), 128 * NT_MIB, 170 * NT_MIB); /* LRU: 192 */

    /* Two passes are usually enough, but the race with read-ahead can cost another. */
    for (int pass = 0; pass < 5; pass++)
        scan(20 * NT_MIB, 2);
    assert_in_range(scan(20 * NT_MIB, 2), 0, NT_MIB);
    assert_true(is_all_right(file));
    nt_free(file.bytes);
}

static void bypassed_blocks_take_no_disk_and_leave_memory_when_done(void **state)
{
    (void)state;
    new_run("NT_CACHE_LIMIT=32MiB NT_READ_AHEAD=0");
    remote file = map_remote(16 * NT_MIB, 1);
    const char *half = file.bytes + 8 * NT_MIB;
    assert_int_equal(ntx_bypass_begin(half, 8 * NT_MIB, NT_MIB), NT_OK);
    assert_int_equal(nt_read_ranges(&(nt_range){file.bytes, file.size, NULL}, 1, NULL, NULL),
                     NT_OK);
    assert_int_equal(counted("cache.written_bytes"), 8 * NT_MIB);
    assert_int_equal(gauge("map.copied_bytes"), 8 * NT_MIB);

    /* The fetch comes after the hint, and so waits for it. */
    assert_int_equal(ntx_bypass_end(half + 1, 8 * NT_MIB - 1), NT_OK);
    assert_int_equal(nt_fetch(file.bytes, 1), NT_OK);
    assert_int_equal(gauge("map.copied_bytes"), BLOCK);
    assert_true(is_all_right(file));
    assert_int_equal(counted("cache.written_bytes"), 16 * NT_MIB - BLOCK);
    nt_free(file.bytes);
}

static void blocks_that_were_given_up_are_evicted_first(void **state)
{
    (void)state;
    new_run("NT_CACHE_LIMIT=32MiB NT_HOST_LIMIT=32MiB NT_READ_AHEAD=0");
    remote file = map_remote(64 * NT_MIB, 1);
    nt_range unwanted = {file.bytes, 16 * NT_MIB, NULL};
    nt_range wanted = {file.bytes + 16 * NT_MIB, 12 * NT_MIB, NULL};
    nt_range newcomer = {file.bytes + 32 * NT_MIB, 8 * NT_MIB, NULL};
    assert_int_equal(nt_read_ranges(&unwanted, 1, NULL, NULL), NT_OK);
    assert_int_equal(nt_read_ranges(&wanted, 1, NULL, NULL), NT_OK);
    assert_int_equal(ntx_bypass_end(unwanted.ptr, unwanted.length), NT_OK);
    assert_int_equal(nt_read_ranges(&newcomer, 1, NULL, NULL), NT_OK);
    assert_true(counted("cache.evicted_bytes") > 0);
    assert_true(is_right(file, 16 * NT_MIB, 12 * NT_MIB));
    assert_int_equal(counted("fetch.bytes"), 36 * NT_MIB);
    nt_free(file.bytes);
}

static void a_file_of_ten_times_the_limit_is_read_right(void **state)
{
    (void)state;
    new_run("NT_CACHE_LIMIT=4MiB NT_HOST_LIMIT=8MiB");
    assert_in_range(scan(40 * NT_MIB, 1), 40 * NT_MIB, 48 * NT_MIB);
    assert_in_range(cache_disk_bytes(), 1, 4 * NT_MIB);
    assert_true(counted("cache.evicted_bytes") > 0);
}

static void *read_a_share(void *file)
{
    static _Atomic uint64_t next;
    return is_right(*(remote *)file, next++ % 64 * NT_MIB / 2, NT_MIB / 2) ? file : NULL;
}

static void read_twice_with_64_threads(void *unused)
{
    (void)unused;
    remote file = map_remote(32 * NT_MIB, 1);
    for (int pass = 0; pass < 2; pass++) {
        pthread_t threads[64];
        for (size_t i = 0; i < NT_COUNT_OF(threads); i++)
            require(pthread_create(&threads[i], NULL, read_a_share, &file) == 0);
        for (size_t i = 0; i < NT_COUNT_OF(threads); i++) {
            void *right = NULL;
            require(pthread_join(threads[i], &right) == 0 && right);
        }
    }
    require(counted("fetch.bytes") == file.size && counted("cache.evicted_bytes") == 0);
}

static void a_cache_smaller_than_memory_keeps_what_fits_and_fetches_no_more_than_none(void **state)
{
    (void)state;
    new_run("NT_CACHE_LIMIT=4MiB NT_HOST_LIMIT=256MiB");
    assert_child_passes(start_child(read_twice_with_64_threads, NULL));
    assert_children_said("nettensors: ", 0);
    assert_in_range(cache_disk_bytes(), 2 * NT_MIB, 4 * NT_MIB);

    /* Another file replaces it on its second pass. */
    for (int pass = 0; pass < 3; pass++) {
        scan(2 * NT_MIB, 2);
        new_run("");
    }
    assert_int_equal(scan(2 * NT_MIB, 2), 0);

    new_run("NT_CACHE_LIMIT=1MiB");
    scan(2 * NT_MIB, 3);
    assert_in_range(cache_disk_bytes(), 1, NT_MIB);
}

static void scattered_touches_cannot_fill_the_cache_with_metadata(void **state)
{
    (void)state;
    new_run("NT_CACHE_LIMIT=1MiB NT_HOST_LIMIT=2MiB NT_PROFILE=off");
    remote file = map_remote(8 * NT_GIB, 1);
    for (uint64_t offset = 0; offset < file.size; offset += 16 * NT_MIB)
        assert_true(is_right(file, offset, 10));
    assert_in_range(cache_disk_bytes(), 1, NT_MIB);
    nt_free(file.bytes);
}

static void private_writes_and_pins_outlast_eviction(void **state)
{
    (void)state;
    new_run("NT_CACHE_LIMIT=4MiB NT_HOST_LIMIT=8MiB");
    remote file = map_remote_cow(20 * NT_MIB, 1);
    assert_ok(nt_pin(file.bytes + NT_MIB, NT_MIB));
    assert_ok(nt_pin(file.bytes + NT_MIB, NT_MIB));
    assert_ok(nt_unpin(file.bytes + NT_MIB, NT_MIB));
    assert_ok(nt_fetch(file.bytes + 3 * NT_MIB, 1000));
    file.bytes[0] ^= 1;
    assert_true(is_right(file, 1, file.size - 1));
    scan(20 * NT_MIB, 2);
    scan(20 * NT_MIB, 2);
    assert_int_equal((unsigned char)file.bytes[0], nt_pattern_byte(1, 0) ^ 1U);
    nt_test_server_set(&origin, "down=1");
    assert_true(system_call_reads(file, NT_MIB, NT_MIB) &&
                system_call_reads(file, 3 * NT_MIB, 1000));
    nt_free(file.bytes);
}

static nt_status fill(uint64_t size, uint64_t seed, bool keep)
{
    remote file = map_remote(size, seed);
    nt_status status = ntx_fill(&(nt_range){file.bytes, size, NULL}, 1, keep, NULL, NULL);
    nt_free(file.bytes);
    return status;
}

static void a_fill_displaces_what_was_there_but_not_what_is_pinned(void **state)
{
    (void)state;
    new_run("NT_CACHE_LIMIT=16MiB NT_LOG=off");
    assert_ok(fill(4 * NT_MIB, 1, true));
    scan(30 * NT_MIB, 2);
    scan(30 * NT_MIB, 2);
    assert_ok(fill(8 * NT_MIB, 3, false));
    new_run("");
    assert_int_equal(scan(4 * NT_MIB, 1), 0);
    assert_int_equal(scan(8 * NT_MIB, 3), 0);
    assert_fails(fill(17 * NT_MIB, 4, false), NT_ERR_NO_SPACE, "NT_CACHE_LIMIT allows 16 MiB");
    assert_fails(fill(14 * NT_MIB, 5, false), NT_ERR_NO_SPACE, "could not be kept");
}

static void scan_through_memory(void *unused)
{
    (void)unused;
    remote file = map_remote(40 * NT_MIB, 1);
    for (uint64_t offset = 0; offset < file.size; offset += NT_MIB)
        require(is_right(file, offset, NT_MIB) && gauge("map.copied_bytes") <= 8 * NT_MIB);
    require(counted("cache.read_through_bytes") >= 30 * NT_MIB);
}

static void a_cache_with_nothing_to_evict_reads_through_and_warns_once(void **state)
{
    (void)state;
    assert_ok(fill(4 * NT_MIB, 2, true));
    new_run("NT_CACHE_LIMIT=4MiB NT_HOST_LIMIT=8MiB");
    assert_child_passes(start_child(scan_through_memory, NULL));
    assert_children_said("nettensors: ", 1);
    assert_children_said(NT_TEXT("the cache in %s is full", cache_dir.text), 1);
    assert_children_said("(raise NT_CACHE_LIMIT); the run goes on", 1);
    assert_children_said("of the 4 MiB that NT_CACHE_LIMIT allows, and its disk has ", 1);
    assert_int_equal(scan(4 * NT_MIB, 2), 0);
}

static void an_unusable_directory_reads_through_and_a_limit_of_zero_does_so_quietly(void **state)
{
    (void)state;
    new_run("NT_CACHE_LIMIT=0 NT_HOST_LIMIT=8MiB");
    assert_child_passes(start_child(scan_through_memory, NULL));
    assert_children_said("nettensors: ", 0);
    assert_int_equal(access(cache_dir.text, F_OK), -1);

    new_run("NT_CACHE_LIMIT=1GiB");
    nt_test_write_text(cache_dir.text, "a file, not a directory");
    assert_child_passes(start_child(scan_through_memory, NULL));
    assert_children_said(cache_dir.text, 1);
}

static void a_directory_that_others_can_write_to_is_not_believed(void **state)
{
    (void)state;
    scan(NT_MIB, 1);
    new_run("NT_HOST_LIMIT=8MiB");
    assert_int_equal(chmod(NT_TEXT("%s/entries", cache_dir.text), 0777), 0);
    assert_child_passes(start_child(scan_through_memory, NULL));
    assert_children_said("another user can write to", 1);
}

static void mount_privately(const char *type, unsigned long flags, const char *options)
{
    require(unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
    require(mount(cache_dir.text, cache_dir.text, type, flags, options) == 0);
}

static void try_to_mount(void *unused)
{
    (void)unused;
    mount_privately("tmpfs", 0, NULL);
}

static void assert_passes_where_we_may_mount(void (*body)(void *))
{
    if (run_child(try_to_mount, NULL) != 0)
        skip();
    assert_child_passes(start_child(body, NULL));
}

static void read_a_read_only_cache(void *unused)
{
    mount_privately(NULL, MS_BIND, NULL);
    require(mount(NULL, cache_dir.text, NULL, MS_REMOUNT | MS_BIND | MS_RDONLY, NULL) == 0);
    require(scan(NT_MIB, 2) == 0);
    scan_through_memory(unused);
}

static void a_read_only_cache_serves_what_it_has_and_reads_the_rest_through(void **state)
{
    (void)state;
    scan(NT_MIB, 2);
    new_run("NT_HOST_LIMIT=8MiB");
    assert_passes_where_we_may_mount(read_a_read_only_cache);
    assert_children_said("Read-only file system", 1);
}

static void fill_the_disk_behind_its_back(void *unused)
{
    (void)unused;
    mount_privately("tmpfs", 0, "size=16m,mode=0700");
    remote file = map_remote(40 * NT_MIB, 1);
    require(is_all_right(file));
    int hog = open(NT_TEXT("%s/hog", cache_dir.text), O_WRONLY | O_CREAT, 0600);
    for (uint64_t offset = 0; offset < file.size; offset += NT_MIB) {
        while (write(hog, cache_dir.text, sizeof cache_dir.text) > 0)
            continue;
        require(is_right(file, offset, NT_MIB));
    }
    scan(5 * NT_MIB, 2);
    require(counted("cache.read_through_bytes") > 0);
}

static void a_disk_that_fills_up_is_slow_and_not_fatal(void **state)
{
    (void)state;
    new_run("NT_CACHE_LIMIT=1GiB");
    assert_int_equal(mkdir(cache_dir.text, 0700), 0);
    assert_passes_where_we_may_mount(fill_the_disk_behind_its_back);
}

static void a_range_that_fits_nowhere_is_an_error_from_the_call(void **state)
{
    (void)state;
    new_run("NT_CACHE_LIMIT=1MiB NT_HOST_LIMIT=2MiB NT_LOG=off");
    remote file = map_remote(8 * NT_MIB, 1);
    assert_fails(nt_pin(file.bytes, file.size), NT_ERR_NO_MEMORY, "NT_HOST_LIMIT");
    assert_ok(nt_fetch(file.bytes, 2 * NT_MIB));
    assert_true(is_all_right(file));
    nt_free(file.bytes);
}

static void copies_give_way_to_an_allocation(void **state)
{
    (void)state;
    new_run("NT_CACHE_LIMIT=0 NT_HOST_LIMIT=32MiB");
    remote file = map_remote(14 * NT_MIB, 1);
    assert_ok(nt_read_ranges(&(nt_range){file.bytes, file.size, NULL}, 1, NULL, NULL));
    assert_int_equal(gauge("map.copied_bytes"), file.size);
    void *block = nt_alloc(26 * NT_MIB);
    assert_non_null(block);
    assert_true(is_all_right(file));
    nt_free(block);
    nt_free(file.bytes);
}

static void copies_that_a_scan_has_just_mapped_give_way_too(void **state)
{
    (void)state;
    new_run("NT_CACHE_LIMIT=0 NT_HOST_LIMIT=32MiB");
    remote file = map_remote(14 * NT_MIB, 1);
    assert_ok(nt_prefetch(file.bytes, file.size));
    await_counted("cache.read_through_bytes", 12 * NT_MIB);
    assert_true(is_right(file, 0, 4 * NT_MIB));
    void *block = nt_alloc(31 * NT_MIB);
    assert_non_null(block);
    assert_true(is_all_right(file));
    nt_free(block);
    nt_free(file.bytes);
}

static void copies_give_way_to_a_download_of_unknown_size(void **state)
{
    (void)state;
    new_run("NT_CACHE_LIMIT=0 NT_HOST_LIMIT=32MiB NT_LOG=off");
    remote file = map_remote(14 * NT_MIB, 1);
    assert_ok(nt_read_ranges(&(nt_range){file.bytes, file.size, NULL}, 1, NULL, NULL));
    nt_test_server_set(&origin, "validator=none&ranges=0&chunked=1&head=0");
    remote whole = map_remote(30 * NT_MIB, 2);
    assert_in_range(counted("fetch.bytes") - file.size, whole.size, 2 * whole.size);
    assert_true(is_all_right(whole));
    assert_in_range(gauge("host.bytes"), whole.size,
                    whole.size + gauge("map.copied_bytes") + NT_MIB);
    assert_null(nt_alloc_remote(url_of(7 * NT_MIB, 3).text, 0, NT_TO_END));
    assert_fails(nt_last_status(), NT_ERR_NO_MEMORY, "must be held whole");
    nt_free(whole.bytes);
    nt_free(file.bytes);
}

/* Nearly half of a host limit of 32 MiB goes to requests that the origin does not answer. */
static remote hold_up_read_ahead(uint64_t seed)
{
    remote file = map_remote(14 * NT_MIB, seed);
    nt_test_server_set(&origin, "hold=1");
    assert_ok(ntx_bypass_begin(file.bytes, file.size, file.size));
    while (gauge("map.copied_bytes") < file.size)
        usleep(1000);
    return file;
}

static void finish_read_ahead(remote file)
{
    nt_test_server_set(&origin, "hold=0");
    assert_true(is_all_right(file));
    nt_free(file.bytes);
}

static void read_ahead_on_its_way_gives_way_to_an_allocation(void **state)
{
    (void)state;
    new_run("NT_HOST_LIMIT=32MiB");
    remote file = hold_up_read_ahead(1);
    void *block = nt_alloc(26 * NT_MIB);
    finish_read_ahead(file);
    assert_non_null(block);
    nt_free(block);
}

static void read_ahead_on_its_way_gives_way_to_private_writes(void **state)
{
    (void)state;
    new_run("NT_HOST_LIMIT=32MiB");
    scan(26 * NT_MIB, 0);
    for (uint64_t is_announced = 0; is_announced < 2; is_announced++) {
        remote written = map_remote_cow(26 * NT_MIB, 0);
        remote file = hold_up_read_ahead(1 + is_announced);
        nt_status status =
            is_announced ? nt_cache_make_private(written.bytes, written.size) : NT_OK;
        nt_pattern_fill(written.bytes, 9, 0, written.size);
        finish_read_ahead(file);
        assert_ok(status);
        assert_true(nt_pattern_matches(written.bytes, 9, 0, written.size));
        nt_free(written.bytes);
    }
}

static void allocations_cannot_take_the_last_place_for_a_touched_block(void **state)
{
    (void)state;
    new_run("NT_CACHE_LIMIT=0 NT_HOST_LIMIT=8MiB");
    remote file = map_remote(4 * BLOCK, 1);
    uint64_t rest = nt_host_limit_bytes() - nt_host_used_bytes();
    assert_true(nt_host_take(rest));
    assert_true(is_right(file, 0, 1));
    uint64_t fetched = counted("fetch.bytes");
    assert_false(nt_host_take(4096));
    assert_true(is_right(file, 0, 1));
    assert_int_equal(counted("fetch.bytes"), fetched);
    assert_true(is_all_right(file));
    nt_host_give(rest);
    nt_free(file.bytes);

    new_run("NT_HOST_LIMIT=100K");
    assert_null(nt_alloc_remote(url_of(BLOCK, 1).text, 0, NT_TO_END));
    assert_fails(nt_last_status(), NT_ERR_NO_MEMORY, "needs 128 KiB to fall back on");
}

static void a_large_fetch_through_memory_keeps_what_it_waits_for(void **state)
{
    (void)state;
    new_run("NT_CACHE_LIMIT=0 NT_HOST_LIMIT=64MiB NT_CONNECTIONS=4");
    remote file = map_remote(56 * NT_MIB, 1);
    nt_test_server_set(&origin, "fault=status&times=1"); /* so that the first part lands last */
    assert_ok(nt_fetch(file.bytes, file.size));
    assert_int_equal(counted("fetch.bytes"), file.size);
    nt_free(file.bytes);
}

static void making_a_range_private_fails_where_a_write_would_crash(void **state)
{
    (void)state;
    new_run("NT_CACHE_LIMIT=2MiB NT_HOST_LIMIT=8MiB NT_LOG=off");
    remote file = map_remote_cow(16 * NT_MIB, 1);
    assert_ok(nt_cache_make_private(file.bytes + 5, 3 * NT_MIB));
    assert_int_equal(gauge("map.dirty_bytes"), 3 * NT_MIB + BLOCK);
    uint64_t faults = counted("map.faults");
    nt_pattern_fill(file.bytes + 5, 1, 5, 3 * NT_MIB);
    assert_int_equal(counted("map.faults"), faults);
    assert_fails(nt_cache_make_private(file.bytes, file.size), NT_ERR_NO_MEMORY, "NT_HOST_LIMIT");
    assert_true(is_right(file, 0, 4 * NT_MIB));
    nt_free(file.bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CACHE_TEST(a_loop_keeps_part_of_itself_within_the_limit_and_then_gives_way),
        CACHE_TEST(bypassed_blocks_take_no_disk_and_leave_memory_when_done),
        CACHE_TEST(blocks_that_were_given_up_are_evicted_first),
        CACHE_TEST(a_file_of_ten_times_the_limit_is_read_right),
        CACHE_TEST(a_cache_smaller_than_memory_keeps_what_fits_and_fetches_no_more_than_none),
        CACHE_TEST(scattered_touches_cannot_fill_the_cache_with_metadata),
        CACHE_TEST(private_writes_and_pins_outlast_eviction),
        CACHE_TEST(a_fill_displaces_what_was_there_but_not_what_is_pinned),
        CACHE_TEST(a_cache_with_nothing_to_evict_reads_through_and_warns_once),
        CACHE_TEST(an_unusable_directory_reads_through_and_a_limit_of_zero_does_so_quietly),
        CACHE_TEST(a_directory_that_others_can_write_to_is_not_believed),
        CACHE_TEST(a_read_only_cache_serves_what_it_has_and_reads_the_rest_through),
        CACHE_TEST(a_disk_that_fills_up_is_slow_and_not_fatal),
        CACHE_TEST(a_range_that_fits_nowhere_is_an_error_from_the_call),
        CACHE_TEST(copies_give_way_to_an_allocation),
        CACHE_TEST(copies_that_a_scan_has_just_mapped_give_way_too),
        CACHE_TEST(copies_give_way_to_a_download_of_unknown_size),
        CACHE_TEST(read_ahead_on_its_way_gives_way_to_an_allocation),
        CACHE_TEST(read_ahead_on_its_way_gives_way_to_private_writes),
        CACHE_TEST(allocations_cannot_take_the_last_place_for_a_touched_block),
        CACHE_TEST(a_large_fetch_through_memory_keeps_what_it_waits_for),
        CACHE_TEST(making_a_range_private_fails_where_a_write_would_crash),
    };
    return RUN_CACHE_TESTS(tests);
}
