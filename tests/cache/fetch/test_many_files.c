/* More files open than there are descriptors for. */
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/cache/fixture.h"

enum {
    DESCRIPTORS = 256, /* enough for 32 entries */
    FILES = 100,
    FILE_BYTES = 5000
};

static remote files[FILES];

static void assert_passes(void (*body)(void *))
{
    if (SANITIZED) /* the pager's descriptors then start above the limit */
        skip();
    assert_child_passes(start_child(body, NULL));
}

static void open_all(void)
{
    require(setrlimit(RLIMIT_NOFILE, &(struct rlimit){DESCRIPTORS, DESCRIPTORS}) == 0);
    for (uint64_t i = 0; i < FILES; i++)
        files[i] = map_remote_cow(FILE_BYTES, i + 1);
}

static void read_twice(void *unused)
{
    (void)unused;
    open_all();
    nt_range ranges[FILES];
    for (size_t i = 0; i < FILES; i++)
        ranges[i] = (nt_range){files[i].bytes, FILE_BYTES, NULL};
    require(nt_read_ranges(ranges, FILES, NULL, NULL) == NT_OK);
    files[0].bytes[0] ^= 1;
    for (size_t i = 1; i < 2 * FILES; i++)
        require(is_right(files[i % FILES], i == FILES, FILE_BYTES - 1));
    require((unsigned char)files[0].bytes[0] == (nt_pattern_byte(1, 0) ^ 1U));
    require(counted("fetch.bytes") == FILES * FILE_BYTES);
}

static void each_is_fetched_once_and_kept(void **state)
{
    (void)state;
    assert_passes(read_twice);
    assert_children_said("nettensors: ", 0);
    for (uint64_t i = 0; i < FILES; i++)
        assert_int_equal(scan(FILE_BYTES, i + 1), 0);
}

static void each_is_fetched_once_with_no_disk_cache(void **state)
{
    (void)state;
    new_run("NT_CACHE_LIMIT=0");
    assert_passes(read_twice);
}

static void pin_all(void *unused)
{
    (void)unused;
    open_all();
    for (size_t i = 0; i < FILES; i++)
        require(nt_pin(files[i].bytes, FILE_BYTES) == NT_OK);
    for (size_t i = 0; i < FILES; i++)
        require(system_call_reads(files[i], 0, FILE_BYTES));
    require(counted("map.faults") == 0);
}

static void pinned_files_stay_mapped_and_the_rest_bypass_the_disk(void **state)
{
    (void)state;
    assert_passes(pin_all);
    assert_children_said("raise ulimit -n", 1);
}

static void read_with_a_shared_table(void *unused)
{
    (void)unused;
    refuse_system_call(SYS_close_range);
    new_run("NT_FAULTS=signal");
    require(setrlimit(RLIMIT_NOFILE, &(struct rlimit){512, 512}) == 0);
    for (uint64_t i = 0; i < FILES; i++) {
        files[i] = map_remote(FILE_BYTES, i + 1);
        require(is_all_right(files[i]));
    }
    int programs[512 / 8 * 5];
    for (size_t i = 0; i < NT_COUNT_OF(programs); i++) {
        programs[i] = dup(STDERR_FILENO);
        require(programs[i] >= 0);
    }
    for (size_t i = 0; i < NT_COUNT_OF(programs); i++)
        close(programs[i]);

    /* Pins may take more. */
    for (size_t i = 0; i < FILES; i++)
        require(nt_pin(files[i].bytes, FILE_BYTES) == NT_OK);
    require(counted("fetch.bytes") == FILES * FILE_BYTES);
}

static void most_of_a_shared_table_is_left_to_the_program(void **state)
{
    (void)state;
    assert_passes(read_with_a_shared_table);
    assert_children_said("nettensors: ", 0);
}

static void open_with_too_few(void *unused)
{
    (void)unused;
    require(setrlimit(RLIMIT_NOFILE, &(struct rlimit){100, 100}) == 0);
    require(!nt_alloc_remote(url_of(BLOCK, 1).text, 0, BLOCK));
    require(strstr(nt_last_error(), "raise ulimit -n"));
}

static void too_few_descriptors_for_one_file_are_an_error_from_the_call(void **state)
{
    (void)state;
    assert_passes(open_with_too_few);
}

static void prefetch_after_a_refused_open(void *unused)
{
    remote file = map_remote(64 * BLOCK, 2);
    open_with_too_few(unused);
    require(nt_prefetch(file.bytes, 64 * BLOCK) == NT_OK);
    await_counted("fetch.bytes", 64 * BLOCK);
    require(is_all_right(file));
}

static void open_files_still_prefetch_when_the_limit_falls_too_low(void **state)
{
    (void)state;
    assert_passes(prefetch_after_a_refused_open);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CACHE_TEST(each_is_fetched_once_and_kept),
        CACHE_TEST(each_is_fetched_once_with_no_disk_cache),
        CACHE_TEST(pinned_files_stay_mapped_and_the_rest_bypass_the_disk),
        CACHE_TEST(most_of_a_shared_table_is_left_to_the_program),
        CACHE_TEST(too_few_descriptors_for_one_file_are_an_error_from_the_call),
        CACHE_TEST(open_files_still_prefetch_when_the_limit_falls_too_low),
    };
    return RUN_CACHE_TESTS(tests);
}
