/* The throughput monitor: what it reports, and the life of its thread. */
#include <glob.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/os.h"
#include "tests/cache/fixture.h"

#define HOUR_MS 3600000

/* The sum of a monitor's reports, with the last one's `held`. */
typedef struct ledger {
    _Atomic uint64_t steps;
    nt_flow chunks;
    nt_flow disk;
} ledger;

static void add_flow(nt_flow *sum, const nt_flow *more)
{
    sum->pushed =
        (nt_amount){sum->pushed.bytes + more->pushed.bytes, sum->pushed.items + more->pushed.items};
    sum->read = (nt_amount){sum->read.bytes + more->read.bytes, sum->read.items + more->read.items};
    sum->removed = (nt_amount){sum->removed.bytes + more->removed.bytes,
                               sum->removed.items + more->removed.items};
    sum->held = more->held;
}

static void add_report(const nt_throughput *report, void *context)
{
    ledger *self = context;
    add_flow(&self->chunks, &report->chunks);
    add_flow(&self->disk, &report->disk);
    require(report->step == ++self->steps);
    require(report->elapsed_ns > 0);
}

static nt_monitor *start(uint64_t period_ms, ledger *into)
{
    nt_monitor *monitor = nt_monitor_start(period_ms, 0, NULL, add_report, into);
    require(monitor);
    return monitor;
}

static void await_another_report(const ledger *self)
{
    for (uint64_t steps = self->steps; self->steps == steps;)
        nt_sleep_ms(1);
}

static size_t count_tickers(void)
{
    glob_t names;
    size_t count = 0;
    require(glob("/proc/self/task/*/comm", 0, NULL, &names) == 0);
    for (size_t i = 0; i < names.gl_pathc; i++) {
        char name[32];
        count += nt_read_small_file(names.gl_pathv[i], name, sizeof name) &&
                 !strcmp(name, "nt-ticker\n");
    }
    globfree(&names);
    return count;
}

/* A thread names itself once it runs, and stays in /proc for a moment after it is joined. */
static void await_tickers(size_t count)
{
    for (uint64_t deadline_ms = nt_now_ms() + 120000; count_tickers() != count; nt_sleep_ms(1))
        require(nt_now_ms() < deadline_ms);
}

static void reports_add_up_to_what_went_through_the_disk_cache(void **state)
{
    (void)state;
    new_run("NT_CACHE_LIMIT=8M NT_HOST_LIMIT=16M");
    scan(NT_MIB, 9); /* before the monitor, so not in its reports */
    ledger sum = {0};
    nt_monitor *monitor = start(2, &sum);
    scan(3 * NT_MIB + 1, 1);
    await_another_report(&sum);
    scan(3 * NT_MIB + 1, 1);
    assert_ok(nt_monitor_stop(monitor));
    assert_true(sum.disk.pushed.bytes == 3 * NT_MIB + 1 && sum.disk.pushed.items == 49);
    assert_true(sum.disk.read.bytes == 6 * NT_MIB + 2 && sum.disk.read.items == 98);
    assert_int_equal(sum.disk.removed.bytes, 0);

    sum = (ledger){0};
    monitor = start(2, &sum);
    scan(16 * NT_MIB, 2);
    assert_ok(nt_monitor_stop(monitor));
    assert_true(sum.disk.removed.bytes >= 8 * NT_MIB && sum.disk.held.bytes <= 8 * NT_MIB);
    assert_int_equal(sum.disk.removed.items * BLOCK, sum.disk.removed.bytes);
}

static void the_last_report_has_what_went_through_the_chunk_cache(void **state)
{
    (void)state;
    new_run("NT_GC_THREADS=0 NT_CHUNK_LARGEST=5M");
    ledger sum = {0};
    nt_monitor *monitor = start(HOUR_MS, &sum);
    nt_free(nt_alloc(8 * NT_MIB)); /* too large to keep */
    for (int i = 0; i < 3; i++)
        nt_free(nt_alloc(4 * NT_MIB));
    assert_ok(nt_monitor_stop(monitor));
    assert_int_equal(sum.steps, 1);
    nt_flow expected = {.pushed = {20 * NT_MIB, 4},
                        .read = {8 * NT_MIB, 2},
                        .removed = {8 * NT_MIB, 1},
                        .held = {4 * NT_MIB, 1}};
    assert_memory_equal(&sum.chunks, &expected, sizeof expected);
}

static void there_is_a_thread_only_while_there_is_a_monitor(void **state)
{
    (void)state;
    ledger sums[2] = {0};
    nt_free(nt_alloc(NT_MIB));
    scan(NT_MIB, 1);
    assert_int_equal(count_tickers(), 0);
    nt_monitor *first = start(1, &sums[0]);
    nt_monitor *second = start(1, &sums[1]);
    await_another_report(&sums[0]);
    await_tickers(1); /* a thread that it starts has its name for a moment */
    assert_ok(nt_monitor_stop(first));
    uint64_t steps = sums[0].steps;
    await_another_report(&sums[1]);
    assert_ok(nt_monitor_stop(second));
    assert_int_equal(sums[0].steps, steps);
    await_tickers(0);
}

static void the_options_monitor_starts_at_the_first_large_block_or_url(void **state)
{
    (void)state;
    for (int run = 0; run < 2; run++) {
        nt_test_text directory = nt_test_format("%s/%d", scratch.text, run);
        new_run(NT_TEXT("NT_MONITOR_DIR=%s", directory.text));
        nt_free(nt_alloc(100));
        nt_shutdown();
        assert_int_equal(access(directory.text, F_OK), -1);

        nt_free(run ? map_remote(NT_MIB, 1).bytes : nt_alloc(NT_MIB));
        await_tickers(1);
        nt_shutdown();
        await_tickers(0);
        assert_true(nt_test_directory_holds(directory.text, "disk/held_bytes"));
    }
}

static void shutdown_ends_a_monitor_with_its_last_report(void **state)
{
    (void)state;
    ledger sum = {0};
    nt_monitor *monitor = start(HOUR_MS, &sum);
    nt_shutdown();
    assert_int_equal(sum.steps, 1);
    await_tickers(0);
    assert_ok(nt_monitor_stop(monitor));
    assert_int_equal(sum.steps, 1);
}

typedef struct inherited {
    nt_monitor *monitor;
    ledger sum;
} inherited;

static void use_monitors_in_child(void *argument)
{
    inherited *parents = argument;
    uint64_t steps = parents->sum.steps;
    ledger own = {0};
    require(count_tickers() == 0);
    nt_monitor *monitor = start(1, &own);
    await_another_report(&own);
    require(nt_monitor_stop(monitor) == NT_OK && nt_monitor_stop(parents->monitor) == NT_OK);
    require(parents->sum.steps == steps);
}

static void a_child_has_none_of_its_parents_monitors(void **state)
{
    (void)state;
    inherited parents = {0};
    parents.monitor = start(1, &parents.sum);
    await_another_report(&parents.sum);
    for (int i = 0; i < 20; i++)
        assert_child_passes(start_child(use_monitors_in_child, &parents));
    await_another_report(&parents.sum);
    assert_ok(nt_monitor_stop(parents.monitor));
}

static void *start_and_stop(void *unused)
{
    for (int i = 0; i < 200; i++) {
        ledger sum = {0};
        nt_monitor *monitor = start(1, &sum);
        if (i % 20 == 0)
            await_another_report(&sum);
        require(nt_monitor_stop(monitor) == NT_OK && sum.steps > 0);
    }
    return unused;
}

static void threads_may_start_and_stop_monitors_at_once(void **state)
{
    (void)state;
    pthread_t threads[3];
    for (size_t i = 0; i < NT_COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, start_and_stop, NULL), 0);
    for (size_t i = 0; i < NT_COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    await_tickers(0);
}

static _Atomic unsigned slow_reports;

static void report_slowly(const nt_throughput *report, void *context)
{
    (void)report;
    (void)context;
    slow_reports++;
    nt_sleep_ms(4);
}

static void *shut_down(void *unused)
{
    nt_shutdown();
    return unused;
}

static void a_monitor_may_be_stopped_while_shutdown_waits_for_its_callback(void **state)
{
    (void)state;
    for (int round = 0; round < 50; round++) {
        slow_reports = 0;
        nt_monitor *monitor = nt_monitor_start(1, 0, NULL, report_slowly, NULL);
        while (slow_reports == 0)
            nt_sleep_ms(1);
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, NULL, shut_down, NULL), 0);
        nt_sleep_ms(1);
        assert_ok(nt_monitor_stop(monitor));
        unsigned at_stop = slow_reports;
        pthread_join(thread, NULL);
        assert_int_equal(slow_reports, at_stop);
    }
}

static nt_monitor *_Atomic own_monitor;
static _Atomic nt_status own_stop;

static void stop_own_monitor(const nt_throughput *report, void *context)
{
    (void)report;
    (void)context;
    nt_free(nt_alloc(NT_MIB));
    own_stop = nt_monitor_stop(own_monitor);
}

static void a_callback_may_allocate_but_not_stop_a_monitor(void **state)
{
    (void)state;
    own_monitor = nt_monitor_start(1, 0, NULL, stop_own_monitor, NULL);
    while (own_stop == NT_OK)
        nt_sleep_ms(1);
    assert_int_equal(own_stop, NT_ERR_BUSY);
    assert_ok(nt_monitor_stop(own_monitor));
}

static nt_status status_of_start(uint64_t period_ms, unsigned flags, const char *directory)
{
    return nt_monitor_start(period_ms, flags, directory, NULL, NULL) ? NT_OK : nt_last_status();
}

static void bad_requests_name_their_cause(void **state)
{
    (void)state;
    nt_test_write_text(NT_TEXT("%s/file", scratch.text), "");
    assert_fails(status_of_start(0, 0, NULL), NT_ERR_INVALID, "period");
    assert_fails(status_of_start(1, 6, NULL), NT_ERR_INVALID, "flags");
    assert_fails(status_of_start(1, 0, ""), NT_ERR_INVALID, "directory");
    assert_int_not_equal(status_of_start(1, 0, NT_TEXT("%s/file/run", scratch.text)), NT_OK);
    assert_non_null(strstr(nt_last_error(), "/file/run"));
    assert_ok(nt_monitor_stop(NULL));
    assert_int_equal(count_tickers(), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CACHE_TEST(there_is_a_thread_only_while_there_is_a_monitor),
        CACHE_TEST(bad_requests_name_their_cause),
        CACHE_TEST(reports_add_up_to_what_went_through_the_disk_cache),
        CACHE_TEST(the_last_report_has_what_went_through_the_chunk_cache),
        CACHE_TEST(the_options_monitor_starts_at_the_first_large_block_or_url),
        CACHE_TEST(shutdown_ends_a_monitor_with_its_last_report),
        CACHE_TEST(a_child_has_none_of_its_parents_monitors),
        CACHE_TEST(threads_may_start_and_stop_monitors_at_once),
        CACHE_TEST(a_monitor_may_be_stopped_while_shutdown_waits_for_its_callback),
        CACHE_TEST(a_callback_may_allocate_but_not_stop_a_monitor),
    };
    return RUN_CACHE_TESTS(tests);
}
