/* Several network threads: what they do side by side, and what they must agree on. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "cache/origin/policy/scaling.h"
#include "common/os.h"
#include "tests/cache/origin/client.h"
#include "tests/support/process.h"

#define SIZE (16 * NT_MIB)
#define SEED 5
#define URL nt_test_server_synthetic(&the.server, SIZE, SEED).text
#define MS_NS ((uint64_t)1000000)

enum {
    THREADS = 4,
    PARTS = 4 * THREADS
};

static int set_up_threads(void **state)
{
    set_up(state);
    restart_net(NT_TEXT("%d", THREADS));
    return 0;
}

#define threads_test(function) cmocka_unit_test_setup_teardown(function, set_up_threads, tear_down)

static pthread_barrier_t all_delivering;

static nt_status meet_the_others(nt_job *job, const void *bytes, size_t length)
{
    (void)job;
    (void)bytes;
    (void)length;
    pthread_barrier_wait(&all_delivering);
    return NT_OK;
}

TEST(threads_deliver_at_the_same_time)
{
    nt_origin *origin = must_open(URL);
    net_job reads[THREADS] = {0};
    pthread_barrier_init(&all_delivering, NULL, THREADS);
    nt_net_pause(the.net);
    for (size_t i = 0; i < THREADS; i++) {
        net_job_start(&reads[i], NT_JOB_READ, origin, i, 1);
        reads[i].job.data = meet_the_others;
    }
    nt_net_resume(the.net);
    for (size_t i = 0; i < THREADS; i++)
        assert_ok(net_job_wait(&reads[i]));
    pthread_barrier_destroy(&all_delivering);
    assert_int_equal(nt_net_threads(the.net), THREADS);
}

TEST(each_thread_keeps_its_connections)
{
    nt_origin *origin = must_open(URL);
    for (int round = 0; round < 3; round++)
        assert_int_equal(read_parts(origin, SEED, PARTS, SIZE / PARTS), 0);
    assert_in_range(nt_test_server_counters(&the.server).connections, THREADS, PARTS);
}

TEST(passing_faults_end_in_right_bytes)
{
    static const char *const faults[] = {"cut", "drop", "short", "early", "status"};
    nt_origin *origin = must_open(URL);
    for (size_t i = 0; i < NT_COUNT_OF(faults); i++) {
        nt_test_server_set(&the.server, NT_TEXT("fault=%s&every=3&times=4", faults[i]));
        assert_int_equal(read_parts(origin, SEED, PARTS, 100000), 0);
    }
}

TEST(one_thread_finds_the_target_for_all)
{
    nt_test_server_set(&the.other, "signature=old");
    nt_test_server_set(&the.server, NT_TEXT("redirect=%s&signature=old", the.other.url));
    const char *token = nt_origin_facts(must_open(URL))->version_token;
    nt_test_server_reset(&the.server);
    assert_int_equal(read_parts(recall_origin(URL, token), SEED, PARTS, 1000), 0);
    assert_int_equal(nt_test_server_counters(&the.server).requests, 1);
}

TEST(refusal_of_the_finder_ends_the_waiters_on_every_thread)
{
    nt_test_server_set(&the.server, NT_TEXT("redirect=%s", the.other.url));
    const char *token = nt_origin_facts(must_open(URL))->version_token;
    nt_test_server_set(&the.server, "fault=status&status=403");
    assert_int_equal(read_parts(recall_origin(URL, token), SEED, PARTS, 1000), PARTS);
    assert_int_equal(nt_last_status(), NT_ERR_DENIED);
}

TEST(origin_that_ignores_range_is_streamed_by_one_thread)
{
    nt_test_server_set(&the.server, "ranges=0");
    nt_origin *origin = must_open(URL);
    assert_int_equal(read_parts(origin, SEED, PARTS, 1000), PARTS);
    assert_int_equal(nt_last_status(), NT_ERR_BUSY);
    assert_int_equal(occurrences(logged(), "the origin ignores Range, so"), 1);

    /* Other work would send each read to another thread. */
    net_job held[THREADS] = {0};
    nt_origin *busy = must_open(nt_test_server_synthetic(&the.other, SIZE, SEED).text);
    nt_test_server_set(&the.other, "hold=1");
    uint64_t requests = counted("fetch.requests");
    for (size_t i = 0; i < THREADS; i++) {
        assert_ok(read_pattern(origin, SEED, i * NT_MIB, NT_MIB));
        net_job_start(&held[i], NT_JOB_READ, busy, 0, 10);
    }
    nt_test_server_set(&the.other, "hold=0");
    for (size_t i = 0; i < THREADS; i++)
        assert_ok(net_job_check(&held[i], SEED));
    assert_int_equal(counted("fetch.requests") - requests, THREADS);
}

TEST(fork_waits_for_every_thread)
{
    nt_origin *origin = must_open(URL);
    net_job reads[THREADS] = {0};
    for (size_t i = 0; i < THREADS; i++)
        net_job_start(&reads[i], NT_JOB_READ, origin, 0, SIZE);
    nt_test_server_await_requests(&the.server, 1 + THREADS);
    nt_net_pause(the.net);
    uint64_t bytes = counted("fetch.bytes");
    pid_t child = nt_test_fork();
    if (child == 0) {
        nt_net_resume(the.net);
        _exit(0);
    }
    int status = nt_test_wait(child);
    bytes = counted("fetch.bytes") - bytes;
    nt_net_resume(the.net);
    assert_int_equal(status, 0);
    assert_int_equal(bytes, 0);
    for (size_t i = 0; i < THREADS; i++)
        assert_ok(net_job_check(&reads[i], SEED));
}

/* The policy, on a link of `link_rate` where a thread can take `thread_rate`. */
static unsigned threads_after(nt_scaling *scaling, uint64_t ms, double link_rate,
                              double thread_rate)
{
    static uint64_t now_ns = 1000000 * MS_NS;
    for (; ms > 0; ms--) {
        unsigned threads = scaling->threads;
        double rate = link_rate / threads < thread_rate ? link_rate / threads : thread_rate;
        now_ns += MS_NS;
        for (unsigned i = 0; i < threads; i++)
            nt_scaling_note(scaling, now_ns - (uint64_t)(rate / thread_rate * 1e6), now_ns,
                            (uint64_t)(rate / 1000));
    }
    return scaling->threads;
}

TEST(number_of_threads_follows_the_load)
{
    nt_scaling scaling = {.least = 1, .most = 16, .threads = 1};
    assert_int_equal(threads_after(&scaling, 3000, 400e6, 1e9), 1);
    assert_int_equal(threads_after(&scaling, 150, 50e9, 1e9), 16);
    assert_int_equal(threads_after(&scaling, 500, 0, 1e9), 16);
    assert_int_equal(threads_after(&scaling, 3000, 3e9, 1e9), 5);
    assert_int_equal(threads_after(&scaling, 3000, 10e6, 1e9), 1);
}

TEST(thread_that_is_busy_with_few_bytes_gets_no_help)
{
    nt_scaling scaling = {.least = 1, .most = 16, .threads = 1};
    assert_int_equal(threads_after(&scaling, 3000, 10e6, 10e6), 1);
}

TEST(number_that_is_set_stays)
{
    nt_scaling scaling = {.least = 8, .most = 8, .threads = 8};
    assert_int_equal(threads_after(&scaling, 3000, 50e9, 1e9), 8);
    assert_int_equal(threads_after(&scaling, 3000, 0, 1e9), 8);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        threads_test(threads_deliver_at_the_same_time),
        threads_test(each_thread_keeps_its_connections),
        threads_test(passing_faults_end_in_right_bytes),
        threads_test(one_thread_finds_the_target_for_all),
        threads_test(refusal_of_the_finder_ends_the_waiters_on_every_thread),
        threads_test(origin_that_ignores_range_is_streamed_by_one_thread),
        threads_test(fork_waits_for_every_thread),
        cmocka_unit_test(number_of_threads_follows_the_load),
        cmocka_unit_test(thread_that_is_busy_with_few_bytes_gets_no_help),
        cmocka_unit_test(number_that_is_set_stays),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
