/* Calls that fail, and file systems that fall short. */
#include <stdlib.h>
#include <unistd.h>

#include "private/cli.h"
#include "tests/cache/failing.h"
#include "tests/cache/fixture.h"

#define SIZE (8 * BLOCK + 5)

/* Makes an entry, evicts from it, reads it again and prunes it. It reads by a call, which can fail
 * where a touch could only crash. */
static nt_status work(const char *url)
{
    static char copy[SIZE];
    char *bytes = nt_alloc_remote(url, 0, NT_TO_END);
    if (!bytes)
        return nt_last_status();
    nt_status status = NT_OK;
    for (int pass = 0; status == NT_OK && pass < 2; pass++) {
        memset(copy, 0, sizeof copy);
        status = nt_read_ranges(&(nt_range){bytes, SIZE, copy}, 1, NULL, NULL);
        require(status != NT_OK || nt_pattern_matches(copy, 1, 0, SIZE));
    }
    nt_free(bytes);
    uint64_t freed_bytes;
    return status == NT_OK ? ntx_cache_prune(3 * BLOCK, UINT64_MAX, &freed_bytes) : status;
}

static void fail_each_call_in_turn(uint64_t count, uint64_t stride)
{
    nt_test_text url = url_of(SIZE, 1);
    uint64_t survived = 0;
    uint64_t nth = 1;
    for (bool failed = true; failed; nth += stride) {
        new_run("NT_CACHE_LIMIT=448KiB NT_HOST_LIMIT=896KiB NT_LOG=off NT_TIMEOUT=2");
        nt_test_directory_remove(cache_dir.text);
        assert_ok(nt_init(NULL));
        fail_calls(nth, count);
        nt_status status = work(url.text);
        nt_shutdown();
        failed = a_call_failed();
        fail_calls(0, 0);
        if (status != NT_OK)
            assert_true(failed && strlen(nt_last_error()) > 20);
        survived += status == NT_OK;

        /* Whatever it left behind is sound. */
        new_run("NT_CACHE_LIMIT=1GiB NT_HOST_LIMIT=1GiB NT_TIMEOUT=60");
        scan(SIZE, 1);
    }
    assert_true(nth > 300 && survived > 0);
}

static void any_one_call_may_fail(void **state)
{
    (void)state;
    fail_each_call_in_turn(1, SANITIZED ? 3 : 1);
}

static void a_run_of_calls_may_fail(void **state)
{
    (void)state;
    fail_each_call_in_turn(12, 7);
}

static void scan_several_files(void *kind)
{
    act_as(*(file_system *)kind);
    for (uint64_t seed = 1; seed <= 4; seed++) {
        scan(3 * NT_MIB, seed);
        nt_shutdown();
    }
    require(scan(3 * NT_MIB, 4) == 0);
    scan(20 * NT_MIB, 5);
    require(cache_disk_bytes() <= 8 * NT_MIB);
}

static void without_holes_whole_files_are_evicted_and_the_limit_holds(void **state)
{
    (void)state;
    new_run("NT_CACHE_LIMIT=8MiB NT_HOST_LIMIT=16MiB");
    for (file_system kind = CANNOT_PUNCH; kind <= PUNCHES_WITH_ZEROS; kind++) {
        nt_test_directory_remove(cache_dir.text);
        new_run(NT_TEXT("NT_CACHE_DIR=%s/%d", cache_dir.text, kind));
        assert_child_passes(start_child(scan_several_files, &kind));
        assert_children_said(NT_TEXT("%s/%d cannot punch holes", cache_dir.text, kind),
                             AT_LEAST_ONCE);
    }
}

static void scan_twice(void *kind)
{
    act_as(*(file_system *)kind);
    require(scan(SIZE, 1) == SIZE);
    nt_shutdown();
    require(scan(SIZE, 1) == SIZE);
}

static void where_locks_cannot_be_trusted_nothing_is_shared(void **state)
{
    (void)state;
    assert_child_passes(start_child(scan_twice, &(file_system){IGNORES_LOCKS}));
    assert_children_said("have no effect", 2);
    assert_child_passes(start_child(scan_twice, &(file_system){IS_NFS}));
    assert_children_said("is on NFS, whose locks cannot be trusted", 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CACHE_TEST(without_holes_whole_files_are_evicted_and_the_limit_holds),
        CACHE_TEST(where_locks_cannot_be_trusted_nothing_is_shared),
        CACHE_TEST(any_one_call_may_fail),
        CACHE_TEST(a_run_of_calls_may_fail),
    };
    return RUN_CACHE_TESTS(tests);
}
