/* The host budget and the statistics. */
#include <stdlib.h>
#include <unistd.h>

#include "common/options.h"
#include "common/stats/budget.h"
#include "common/stats/stats.h"
#include "common/stats/stats_file.h"
#include "tests/cmocka_all.h"
#include "tests/support/directory.h"

static uint64_t asked_bytes;

static bool give_back(uint64_t bytes)
{
    asked_bytes = nt_host_missing_bytes(bytes);
    nt_host_give(asked_bytes);
    return nt_host_try_take(bytes);
}

static void the_budget_holds_and_asks_for_just_what_is_missing(void **state)
{
    (void)state;
    setenv("NT_HOST_LIMIT", "1000", 1);
    assert_ok(nt_options_load(NULL));
    assert_true(nt_host_try_take(900));
    assert_false(nt_host_try_take(101));
    assert_false(nt_host_try_take(UINT64_MAX));
    nt_host_set_reclaimer(NT_RECLAIM_MEMORY_BLOCKS, give_back);
    assert_false(nt_host_take(1001));
    assert_int_equal(asked_bytes, 0);
    assert_true(nt_host_take(150));
    assert_int_equal(asked_bytes, 50);
    nt_host_give(1000);

    uint64_t value = 1;
    assert_ok(nt_stat("host.bytes", &value));
    assert_int_equal(value, 0);
    assert_ok(nt_stat("host.bytes.peak", &value));
    assert_int_equal(value, 1000);
}

static void an_unknown_statistic_is_an_error(void **state)
{
    (void)state;
    uint64_t value;
    assert_fails(nt_stat("host.byte", &value), NT_ERR_NOT_FOUND, "\"host.byte\"");
    assert_fails(nt_stat("fetch.bytes.peak", &value), NT_ERR_NOT_FOUND, "fetch.bytes.peak");
    assert_fails(nt_stat(NULL, &value), NT_ERR_INVALID, "needs a name");
}

static void statistics_are_saved_under_the_process_id(void **state)
{
    (void)state;
    nt_test_text directory = nt_test_directory_new();
    setenv("NT_STATS", NT_TEXT("%s/%%s-%%p.json", directory.text), 1);
    assert_ok(nt_options_load(NULL));
    nt_stats_add(NT_STAT_FETCH_BYTES, 42);
    nt_stats_file_claim();
    nt_stats_file_save();
    char *json = nt_test_read_file(NT_TEXT("%s/%%s-%d.json", directory.text, getpid()), NULL);
    assert_non_null(strstr(json, "\"fetch.bytes\": 42,"));
    free(json);
    nt_test_directory_remove(directory.text);
    unsetenv("NT_STATS");
    assert_ok(nt_options_load(NULL));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_budget_holds_and_asks_for_just_what_is_missing),
        cmocka_unit_test(an_unknown_statistic_is_an_error),
        cmocka_unit_test(statistics_are_saved_under_the_process_id),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
