/* What gets requested: batches, read-ahead, flow control, profiles, and origins that fall short. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "cache/api/cache.h"
#include "cache/api/hints.h"
#include "common/os.h"
#include "private/cli.h"
#include "tests/cache/fixture.h"
#include "tests/support/nginx.h"

typedef struct progress_log {
    uint64_t calls;
    uint64_t done_bytes;
    uint64_t total_bytes;
    uint64_t stop_at_call;
} progress_log;

static int note_progress(uint64_t done_bytes, uint64_t total_bytes, void *context)
{
    progress_log *log = context;
    require(done_bytes >= log->done_bytes && done_bytes <= total_bytes);
    *log = (progress_log){log->calls + 1, done_bytes, total_bytes, log->stop_at_call};
    return log->calls == log->stop_at_call;
}

static void a_batch_requests_only_its_holes(void **state)
{
    (void)state;
    remote file = map_remote(1000 * BLOCK, 1);
    assert_true(is_right(file, 13 * BLOCK, 1) && is_right(file, 16 * BLOCK, 1));
    nt_test_server_reset(&origin);
    nt_range ranges[] = {{file.bytes + 500 * BLOCK, 10, NULL},
                         {file.bytes + 14 * BLOCK, 6 * BLOCK, NULL},
                         {file.bytes + 502 * BLOCK, 10, NULL},
                         {file.bytes + 10 * BLOCK + 9, 5 * BLOCK, NULL},
                         {file.bytes, 0, NULL}};
    assert_ok(nt_read_ranges(ranges, NT_COUNT_OF(ranges), NULL, NULL));
    assert_int_equal(nt_test_server_counters(&origin).requests, 4); /* 10-12 14-15 17-19 500-502 */
    assert_int_equal(nt_test_server_counters(&origin).bytes, 11 * BLOCK);
    nt_free(file.bytes);
}

static void a_batch_larger_than_the_cache_copies_every_range(void **state)
{
    (void)state;
    new_run("NT_CACHE_LIMIT=4MiB NT_HOST_LIMIT=8MiB");
    remote files[] = {
        map_remote(300 * BLOCK + 1, 1), map_remote(200 * BLOCK, 2), {malloc(99999), 99999, 3}};
    nt_pattern_fill(files[2].bytes, 3, 0, files[2].size);
    static nt_range ranges[120];
    uint64_t dice = 5;
    uint64_t total_bytes = 0;
    for (size_t i = 0; i < NT_COUNT_OF(ranges); i++) {
        remote file = files[i % 3];
        uint64_t offset = roll(&dice, file.size);
        size_t length = roll(&dice, nt_min(i < 6 ? file.size : 200000, file.size - offset) + 1);
        ranges[i] = (nt_range){file.bytes + offset, length, malloc(length + 1)};
        total_bytes += length;
    }
    progress_log log = {0};
    assert_ok(nt_read_ranges(ranges, NT_COUNT_OF(ranges), note_progress, &log));
    assert_true(log.done_bytes == total_bytes && log.total_bytes == total_bytes);
    for (size_t i = 0; i < NT_COUNT_OF(ranges); i++) {
        uint64_t offset = (uint64_t)((const char *)ranges[i].ptr - files[i % 3].bytes);
        assert_true(
            nt_pattern_matches(ranges[i].into, files[i % 3].seed, offset, ranges[i].length));
        free(ranges[i].into);
    }
    nt_free(files[0].bytes);
    nt_free(files[1].bytes);
    free(files[2].bytes);
}

static void a_callback_can_end_a_batch_that_is_waiting(void **state)
{
    (void)state;
    remote file = map_remote(100 * BLOCK, 1);
    nt_test_server_set(&origin, "hold=1");
    progress_log log = {.stop_at_call = 3};
    assert_fails(nt_read_ranges(&(nt_range){file.bytes, file.size, NULL}, 1, note_progress, &log),
                 NT_ERR_CANCELLED, "asked to stop");
    nt_test_server_set(&origin, "hold=0");
    assert_true(is_all_right(file));
    nt_free(file.bytes);
}

static void prefetched_rows_travel_together_and_are_requested_once(void **state)
{
    (void)state;
    new_run("NT_TIMEOUT=1h");
    nt_test_server_set(&origin, "delay_ms=30");
    remote file = map_remote(NT_GIB, 1);
    nt_test_server_set(&origin, "hold=1");
    for (uint64_t row = 0; row < 200; row++)
        assert_ok(nt_prefetch(file.bytes + row * 50 * BLOCK + BLOCK / 2, 4096));
    nt_test_server_await_held(&origin, 200);
    nt_test_server_set(&origin, "hold=0");
    for (uint64_t row = 200; row-- > 0;)
        assert_true(is_right(file, row * 50 * BLOCK + BLOCK / 2, 4096));
    assert_int_equal(nt_test_server_counters(&origin).requests, 1 + 200);
    assert_int_equal(nt_test_server_counters(&origin).bytes, 200 * BLOCK);
    nt_free(file.bytes);
}

static void read_rows_together(remote file, uint64_t first, size_t count)
{
    nt_range rows[64];
    for (size_t i = 0; i < count; i++)
        rows[i] = (nt_range){file.bytes + (first + i) * 50 * BLOCK, 4096, NULL};
    assert_ok(nt_read_ranges(rows, count, NULL, NULL));
}

static void an_origin_that_says_too_many_gets_fewer_at_once(void **state)
{
    (void)state;
    remote file = map_remote(NT_GIB, 1);
    nt_test_server_set(&origin, "delay_ms=10&fault=status&status=429&times=16");
    read_rows_together(file, 0, 16);
    nt_test_server_reset(&origin);
    read_rows_together(file, 16, 64);
    assert_int_equal(nt_test_server_counters(&origin).requests, 64);
    assert_in_range(nt_test_server_counters(&origin).most_at_once, 1, 20);
    nt_free(file.bytes);
}

static void a_scan_is_fetched_in_large_parallel_parts(void **state)
{
    (void)state;
    nt_test_server_set(&origin, "delay_ms=10");
    assert_int_equal(scan(128 * NT_MIB, 1), 128 * NT_MIB);
    assert_in_range(nt_test_server_counters(&origin).requests, 32, 200);
    assert_in_range(nt_test_server_counters(&origin).most_at_once, 4, 80);
    assert_int_equal(nt_test_server_counters(&origin).bytes, 128 * NT_MIB);
}

static void fetches_that_follow_on_are_read_ahead_of(void **state)
{
    (void)state;
    remote file = map_remote(NT_GIB, 1);
    assert_ok(nt_fetch(file.bytes + 1000, 300000));
    assert_ok(nt_fetch(file.bytes + 500 * NT_MIB, 300000));
    assert_int_equal(counted("ahead.bytes"), 0);
    for (uint64_t offset = 301000; offset < 3000000; offset += 300000) {
        assert_ok(nt_fetch(file.bytes + offset, 300000));
        assert_true(system_call_reads(file, offset, 300000));
    }
    assert_true(counted("ahead.bytes") > 3000000);
    nt_free(file.bytes);
}

static void read_ahead_stops_when_the_reader_does(void **state)
{
    (void)state;
    new_run("NT_READ_AHEAD=8MiB");
    remote file = map_remote(NT_GIB, 1);
    assert_true(is_right(file, 0, 20 * NT_MIB));
    assert_true(is_right(file, 900 * NT_MIB, 1)); /* by now the pager has had its turn */
    nt_free(file.bytes);
    nt_shutdown();
    assert_in_range(nt_test_server_counters(&origin).bytes, 20 * NT_MIB, 28 * NT_MIB + 2 * BLOCK);
    assert_true(counted("ahead.held.window") > 0);
}

static void read_ahead_stops_at_the_end_of_a_tensor(void **state)
{
    (void)state;
    remote file = map_remote(NT_GIB, 1);
    nt_tensor tensors[3];
    for (size_t i = 0; i < NT_COUNT_OF(tensors); i++)
        tensors[i] =
            (nt_tensor){.name = "a", .offset = i * 10 * NT_MIB + 1000, .bytes = 10 * NT_MIB};
    assert_ok(nt_hint_tensors(file.bytes, tensors, NT_COUNT_OF(tensors), NT_TENSORS_BY_NAME));
    assert_true(is_right(file, tensors[1].offset, 10 * NT_MIB));
    assert_int_equal(nt_test_server_counters(&origin).bytes, 10 * NT_MIB + BLOCK);
    assert_true(counted("ahead.held.boundary") > 0);
    nt_free(file.bytes);
}

static void a_max_ratio_of_one_fetches_nothing_ahead(void **state)
{
    (void)state;
    new_run("NT_AHEAD_MOST=1");
    remote file = map_remote(NT_GIB, 1);
    assert_true(is_right(file, 0, 30 * BLOCK));
    assert_int_equal(nt_test_server_counters(&origin).bytes, 30 * BLOCK);
    assert_true(counted("ahead.held.ratio") > 0);
    nt_free(file.bytes);
}

static void the_bandwidth_cap_is_never_beaten(void **state)
{
    (void)state;
    new_run("NT_BANDWIDTH=8MiB");
    uint64_t began_ms = nt_now_ms();
    scan(3 * NT_MIB, 1);
    assert_true(nt_now_ms() - began_ms >= 290); /* the last request, of 512 KiB, does not wait */
    assert_true(counted("ahead.held.bandwidth") > 0);
}

/* Returns the bytes that a profile asked for. */
static uint64_t read_rows(uint64_t dice)
{
    uint64_t before = counted("ahead.profile_bytes");
    remote file = map_remote(4 * NT_GIB, 1);
    for (int row = 0; row < 100; row++)
        assert_true(is_right(file, roll(&dice, file.size / BLOCK) * BLOCK, 4096));
    nt_free(file.bytes);
    return counted("ahead.profile_bytes") - before;
}

static void a_profile_carried_to_an_empty_cache_fetches_ahead(void **state)
{
    (void)state;
    assert_int_equal(read_rows(1), 0);
    nt_test_text profile = cache_file(".profile");
    size_t length = 0;
    char *bytes = nt_test_read_file(profile.text, &length);
    nt_test_text carried = nt_test_format("%s/carried%s", scratch.text, strrchr(profile.text, '/'));
    nt_test_write_bytes(carried.text, bytes, length);

    new_run(NT_TEXT("NT_PROFILE=replay NT_PROFILE_DIR=%s/carried", scratch.text));
    nt_test_directory_remove(cache_dir.text);
    assert_int_equal(read_rows(1), 99 * BLOCK);
    assert_int_equal(counted("fetch.bytes"), 200 * BLOCK);

    new_run("");
    assert_in_range(read_rows(2), 0, 40 * BLOCK); /* a program that goes another way */

    new_run("");
    nt_test_directory_remove(cache_dir.text);
    bytes[length - 9] ^= 1;
    nt_test_write_bytes(carried.text, bytes, length);
    assert_int_equal(read_rows(1), 0);
    free(bytes);
}

static void read_from_the_middle_out(void *unused)
{
    (void)unused;
    remote file = map_remote(40 * NT_MIB, 1);
    require(is_right(file, 25 * NT_MIB, 100) && is_all_right(file));
}

static void an_origin_that_ignores_range_is_streamed_once(void **state)
{
    (void)state;
    nt_test_server_set(&origin, "ranges=0");
    assert_child_passes(start_child(read_from_the_middle_out, NULL));
    assert_children_said("Range", 1);
    assert_int_equal(nt_test_server_counters(&origin).requests, 2); /* the open hangs up */
    assert_int_equal(scan(40 * NT_MIB, 1), 0);
}

static void such_an_origin_also_serves_a_file_larger_than_the_cache(void **state)
{
    (void)state;
    new_run("NT_CACHE_LIMIT=8MiB NT_HOST_LIMIT=16MiB NT_LOG=off");
    nt_test_server_set(&origin, "ranges=0");
    assert_child_passes(start_child(read_from_the_middle_out, NULL));
}

static void check_in_child(void *file)
{
    require(is_all_right(*(remote *)file));
}

static void a_file_with_no_validator_comes_from_one_reply_for_one_run(void **state)
{
    (void)state;
    static const char *const ways[] = {"validator=none", "chunked=1&ranges=0"};
    static const uint64_t sizes[] = {100001, 20 * NT_MIB};
    new_run("NT_LOG=off");
    for (size_t i = 0; i < 4; i++) {
        nt_test_server_set(&origin, NT_TEXT("version=0&%s", ways[i / 2]));
        remote file = map_remote(sizes[i % 2], 1);
        nt_test_server_set(&origin, "version=1");
        remote cow = map_remote_cow(file.size, 1);
        cow.bytes[0] ^= 1;
        assert_true(is_all_right(file) && is_right(cow, 1, cow.size - 1));
        assert_child_passes(start_child(check_in_child, &file));
        assert_fails(ntx_fill(&(nt_range){file.bytes, 1, NULL}, 1, false, NULL, NULL),
                     NT_ERR_UNSUPPORTED, "cannot be kept");
        nt_free(file.bytes);
        nt_free(cow.bytes);

        file = map_remote(file.size, 1);
        file.seed = 2;
        assert_true(is_all_right(file));
        nt_free(file.bytes);
    }
}

static void *replace_by_a_short_file(void *path)
{
    await_counted("fetch.bytes", NT_MIB / 2);
    nt_test_write_pattern(path, 2, 100);
    nt_test_server_set(&origin, "fault=none&down=1");
    nt_test_server_set(&origin, "down=0");
    return NULL;
}

static void a_download_that_begins_again_keeps_nothing_of_its_first_reply(void **state)
{
    (void)state;
    new_run("NT_LOG=off");
    nt_test_text path = nt_test_format("%s/file", scratch.text);
    nt_test_write_pattern(path.text, 1, 2 * NT_MIB);
    nt_test_server_set(&origin, "validator=none&ranges=0&chunked=1&fault=stall");
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, replace_by_a_short_file, path.text), 0);
    remote file = {nt_alloc_remote(NT_TEXT("%s/file", origin.url), 0, NT_TO_END), 100, 2};
    pthread_join(thread, NULL);
    assert_non_null(file.bytes);
    assert_true(is_all_right(file));
    assert_memory_equal(file.bytes + file.size, (char[1000]){0}, 1000);
    nt_free(file.bytes);
}

static void two_versions_never_mix(void **state)
{
    (void)state;
    remote old = map_remote(10 * BLOCK, 1);
    assert_true(is_right(old, 0, 100));
    nt_test_server_set(&origin, "version=1");
    assert_fails(nt_fetch(old.bytes, old.size), NT_ERR_CHANGED, "changed");
    remote new = map_remote(10 * BLOCK, 1);
    new.seed = 2;
    assert_true(is_all_right(new) && is_right(old, 0, BLOCK));
    nt_free(old.bytes);
    nt_free(new.bytes);
}

static void a_reader_who_joins_read_ahead_gets_a_whole_timeout(void **state)
{
    (void)state;
    remote file = map_remote(BLOCK, 1);
    nt_test_server_set(&origin, "fault=silent");
    new_run("NT_TIMEOUT=1");
    assert_ok(nt_init(NULL));
    assert_ok(nt_prefetch(file.bytes, file.size));
    nt_test_server_await_requests(&origin, 2);
    nt_sleep_ms(200);
    uint64_t began_ms = nt_now_ms();
    assert_fails(nt_fetch(file.bytes, file.size), NT_ERR_TIMEOUT, "NT_TIMEOUT");
    assert_true(nt_now_ms() - began_ms >= 1000);
    nt_free(file.bytes);
}

static void a_silent_origin_fails_at_the_timeout_and_spoils_nothing(void **state)
{
    (void)state;
    remote file = map_remote(100 * BLOCK, 1);
    nt_test_server_set(&origin, "fault=silent");
    new_run("NT_TIMEOUT=0.3");
    assert_ok(nt_init(NULL));
    assert_fails(nt_fetch(file.bytes, file.size), NT_ERR_TIMEOUT, "NT_TIMEOUT");
    nt_test_server_set(&origin, "fault=none");
    nt_free(file.bytes);
    new_run("NT_TIMEOUT=60");
    scan(100 * BLOCK, 1);
}

static void offline_what_is_cached_works_and_the_rest_is_named(void **state)
{
    (void)state;
    remote file = map_remote(100 * BLOCK, 1);
    assert_ok(nt_fetch(file.bytes, 2 * BLOCK));
    nt_free(file.bytes);
    scan(0, 1);
    nt_test_server_reset(&origin);

    new_run("NT_OFFLINE=1");
    scan(0, 1);
    file = map_remote(100 * BLOCK, 1);
    assert_true(is_right(file, 0, 2 * BLOCK));
    assert_fails(nt_fetch(file.bytes, 4 * BLOCK), NT_ERR_OFFLINE,
                 NT_TEXT("bytes 131072 to 262143 of %s", url_of(100 * BLOCK, 1).text));
    nt_free(file.bytes);
    assert_null(nt_alloc_remote(url_of(5, 5).text, 0, NT_TO_END));
    assert_fails(nt_last_status(), NT_ERR_OFFLINE, "/synthetic/5/5");
    assert_int_equal(nt_test_server_counters(&origin).connections, 0);
}

static void scan_with_nothing_fetched(void *unused)
{
    (void)unused;
    require(scan(10 * BLOCK, 1) == 0);
}

static void with_the_origin_down_a_cached_file_opens_with_a_warning(void **state)
{
    (void)state;
    scan(10 * BLOCK, 1);
    new_run("NT_TIMEOUT=0.3");
    nt_test_server_set(&origin, "down=1");
    assert_child_passes(start_child(scan_with_nothing_fetched, NULL));
    assert_children_said("as it was when last seen", 1);
}

static void read_and_exit(void *file)
{
    check_in_child(file);
    exit(0);
}

static void nginx_serves_a_mapping_over_tls_and_across_a_fork(void **state)
{
    (void)state;
    if (!nt_test_nginx_is_installed())
        nt_test_skip("nginx");
    nt_test_write_pattern(NT_TEXT("%s/www/model", scratch.text), 9, 30 * NT_MIB + 3);
    nt_test_nginx nginx = nt_test_nginx_start(NT_TEXT("%s/www", scratch.text),
                                              "location = /moved { return 302 /model; }");
    setenv("SSL_CERT_FILE", nginx.certificate.text, 1);
    setenv("CURL_CA_BUNDLE", nginx.certificate.text, 1);
    remote file = {nt_alloc_remote(NT_TEXT("%s/moved", nginx.tls_url), 0, NT_TO_END),
                   30 * NT_MIB + 3, 9};
    require(file.bytes != NULL);
    assert_true(is_right(file, 0, NT_MIB));
    assert_child_passes(start_child(SANITIZED ? check_in_child : read_and_exit, &file));
    assert_true(is_all_right(file));
    nt_free(file.bytes);
    nt_test_nginx_stop(&nginx);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CACHE_TEST(a_batch_requests_only_its_holes),
        CACHE_TEST(a_batch_larger_than_the_cache_copies_every_range),
        CACHE_TEST(a_callback_can_end_a_batch_that_is_waiting),
        CACHE_TEST(prefetched_rows_travel_together_and_are_requested_once),
        CACHE_TEST(an_origin_that_says_too_many_gets_fewer_at_once),
        CACHE_TEST(a_scan_is_fetched_in_large_parallel_parts),
        CACHE_TEST(fetches_that_follow_on_are_read_ahead_of),
        CACHE_TEST(read_ahead_stops_when_the_reader_does),
        CACHE_TEST(read_ahead_stops_at_the_end_of_a_tensor),
        CACHE_TEST(a_max_ratio_of_one_fetches_nothing_ahead),
        CACHE_TEST(the_bandwidth_cap_is_never_beaten),
        CACHE_TEST(a_profile_carried_to_an_empty_cache_fetches_ahead),
        CACHE_TEST(an_origin_that_ignores_range_is_streamed_once),
        CACHE_TEST(such_an_origin_also_serves_a_file_larger_than_the_cache),
        CACHE_TEST(a_file_with_no_validator_comes_from_one_reply_for_one_run),
        CACHE_TEST(a_download_that_begins_again_keeps_nothing_of_its_first_reply),
        CACHE_TEST(two_versions_never_mix),
        CACHE_TEST(a_reader_who_joins_read_ahead_gets_a_whole_timeout),
        CACHE_TEST(a_silent_origin_fails_at_the_timeout_and_spoils_nothing),
        CACHE_TEST(offline_what_is_cached_works_and_the_rest_is_named),
        CACHE_TEST(with_the_origin_down_a_cached_file_opens_with_a_warning),
        CACHE_TEST(nginx_serves_a_mapping_over_tls_and_across_a_fork),
    };
    return RUN_CACHE_TESTS(tests);
}
