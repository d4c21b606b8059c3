/* Sharing CUDA with a program: its contexts, errors, streams, graphs and exit. */
#include "tests/allocator/device/suite.h"

#include <pthread.h>
#include <stdlib.h>

#include "common/os.h"
#include "tests/allocator/device/standin.h"
#include "tests/support/process.h"

static void begin_capture(void *stream)
{
    assert_int_equal(cudaStreamBeginCapture(stream, CUDA_GLOBAL_CAPTURE), 0);
}

/* Fails if anything has spoilt it. */
static void end_capture(void *stream)
{
    assert_int_equal(cudaStreamEndCapture(stream, &(struct CUgraph_st *){NULL}), 0);
}

static void acquire_under_capture_is_refused_and_harms_nothing(void **state)
{
    (void)state;
    restart("NT_DEVICE_LIMIT=2M NT_ZERO_COPY=off");
    void *stream = rig_stream_new(0);
    uint32_t *tensors[4];
    for (size_t i = 0; i < 4; i++)
        tensors[i] = new_counting(NT_MIB, 0);
    assert_ok(visit(tensors[0], NT_MIB, 0, stream));
    size_t captured = standin_count().captured;
    begin_capture(stream);
    for (size_t i = 0; i < 2; i++)
        assert_fails(visit(tensors[i], NT_MIB, 0, stream), NT_ERR_UNSUPPORTED, "captures a graph");
    for (size_t i = 0; i < 4; i++)
        assert_ok(add_on_device(0, NULL, tensors[i], NT_MIB, 1));
    end_capture(stream);
    assert_int_equal(standin_count().captured, captured);
    for (size_t i = 0; i < 4; i++) {
        assert_ok(add_on_device(0, stream, tensors[i], NT_MIB, 1));
        assert_true(counts_from(tensors[i], NT_MIB, 2));
        nt_free(tensors[i]);
    }
    rig_stream_free(0, stream);
}

static void hold_from_before_a_capture_outlasts_it(void **state)
{
    (void)state;
    void *stream = rig_stream_new(0);
    uint32_t *words = new_counting(NT_MIB, 0);
    assert_ok(nt_acquire(words, NT_MIB, 0, NT_READ, stream, NULL));
    begin_capture(stream);
    assert_fails(nt_release(words, NT_MIB, 0, stream), NT_ERR_UNSUPPORTED, "captures a graph");
    end_capture(stream);
    assert_int_equal(info_of(words).holds, 1);
    assert_ok(nt_release(words, NT_MIB, 0, stream));
    nt_free(words);
    rig_stream_free(0, stream);
}

static void legacy_stream_is_refused_while_a_blocking_one_captures(void **state)
{
    (void)state;
    uint32_t *words = new_counting(NT_MIB, 0);
    assert_int_equal(cudaSetDevice(0), 0);
    begin_capture(CUDA_THREAD_STREAM);
    assert_fails(visit(words, NT_MIB, 0, NULL), NT_ERR_UNSUPPORTED, "captures a graph");
    end_capture(CUDA_THREAD_STREAM);
    assert_ok(visit(words, NT_MIB, 0, CUDA_LEGACY_STREAM));
    nt_free(words);
}

static void *double_on_own_stream(void *words)
{
    rig_kernel twice = {words, NULL, 1, 2, 0};
    return run_on_device(0, CUDA_THREAD_STREAM, twice) == NT_OK ? words : NULL;
}

static void per_thread_streams_are_ordered_though_their_handles_are_equal(void **state)
{
    (void)state;
    uint32_t *word = new_counting(4, 3);
    pthread_t thread;
    void *result = NULL;
    assert_ok(add_on_device(0, CUDA_THREAD_STREAM, word, 4, 1));
    assert_int_equal(pthread_create(&thread, NULL, double_on_own_stream, word), 0);
    pthread_join(thread, &result);
    assert_non_null(result);
    assert_ok(add_on_device(0, CUDA_THREAD_STREAM, word, 4, 1));
    assert_true(counts_from(word, 4, 9));
    nt_free(word);
}

static void *visit_and_tell_device(void *words)
{
    struct CUctx_st *context = NULL;
    int device = -1;
    bool is_untouched = visit(words, NT_MIB, 1, NULL) == NT_OK && cuCtxGetCurrent(&context) == 0 &&
                        !context && cudaGetDevice(&device) == 0 && device == 0;
    return is_untouched ? words : NULL;
}

static void callers_device_is_left_alone_even_if_it_has_none(void **state)
{
    (void)state;
    uint32_t *words = new_counting(NT_MIB, 0);
    pthread_t thread;
    void *result = NULL;
    int device = -1;
    assert_int_equal(pthread_create(&thread, NULL, visit_and_tell_device, words), 0);
    pthread_join(thread, &result);
    assert_non_null(result);
    assert_int_equal(cudaSetDevice(0), 0);
    assert_ok(visit(words, NT_MIB, 1, NULL));
    assert_int_equal(cudaGetDevice(&device), 0);
    assert_int_equal(device, 0);
    nt_free(words);
}

static void our_failure_is_not_the_programs_last_error(void **state)
{
    (void)state;
    restart("NT_GC_THREADS=0");
    uint32_t *words = new_counting(NT_MIB, 0);
    for (unsigned nth = 1; nth < 40; nth++) {
        standin_fail(nth);
        (void)nt_demote(words, NT_MIB);
        nt_status status = nt_acquire(words, NT_MIB, 0, NT_READ, NULL, NULL);
        standin_fail(0);
        assert_int_equal(cudaPeekAtLastError(), 0);
        assert_true(status != NT_OK || nt_release(words, NT_MIB, 0, NULL) == NT_OK);
    }
    nt_free(words);
}

static void sticky_error_fails_every_use_at_once_and_gives_no_stale_byte(void **state)
{
    (void)state;
    restart("NT_DEVICE_LIMIT=2M NT_TIMEOUT=1h");
    uint32_t *written = new_counting(2 * NT_MIB, 0);
    uint32_t *other = new_counting(NT_MIB, 0);
    assert_ok(add_on_device(0, NULL, written, 2 * NT_MIB, 1));
    standin_set_sticky_error(true);
    assert_fails(visit(written, NT_MIB, NT_HOST, NULL), NT_ERR_DEVICE, "illegal memory access");
    assert_fails(visit(other, NT_MIB, 0, NULL), NT_ERR_DEVICE, "illegal memory access");
    assert_fails(nt_promote(other, NT_MIB, 0), NT_ERR_DEVICE, "illegal memory access");
    assert_true(counts_from(other, NT_MIB, 0));
    nt_free(written);
    nt_free(other);
    nt_shutdown();
    standin_set_sticky_error(false);
}

/* ---- In a process of their own */

/* Frees at once more tensors than the module keeps events for. */
static bool work_on_device_1(void)
{
    uint32_t *tensors[300];
    assert_ok(nt_set_device(0));
    for (size_t i = 0; i < NT_COUNT_OF(tensors); i++) {
        tensors[i] = new_counting(64, 0);
        assert_ok(visit(tensors[i], 64, 1, NULL));
    }
    for (size_t i = 0; i < NT_COUNT_OF(tensors); i++)
        nt_free(tensors[i]);
    nt_shutdown();
    return standin_count().contexts[0] == 0 && standin_count().contexts[1] == 1;
}

static void *freed_at_exit;

static void free_late(void)
{
    nt_free(freed_at_exit);
    nt_shutdown();
}

/* As a static object's destructor would, which runs after the runtime's own exit handler. */
static bool free_after_the_runtime_has_unloaded(void)
{
    freed_at_exit = new_counting(NT_MIB, 0);
    return atexit(free_late) == 0 && add_on_device(0, NULL, freed_at_exit, NT_MIB, 1) == NT_OK;
}

void play_cuda_part(const char *name)
{
    if (strcmp(name, "device-1") == 0)
        exit(!work_on_device_1());
    if (strcmp(name, "late-free") == 0)
        exit(!free_after_the_runtime_has_unloaded());
}

static void assert_plays_quietly(const char *part)
{
    const char *argv[] = {"/proc/self/exe", part, NULL};
    char log[512] = "";
    int status = nt_test_wait(nt_test_spawn(argv, IN_DIRECTORY("log")));
    assert_true(nt_read_small_file(IN_DIRECTORY("log"), log, sizeof log));
    assert_string_equal(log, "");
    assert_int_equal(status, 0);
}

static void work_on_device_1_makes_no_context_on_device_0(void **state)
{
    (void)state;
    assert_plays_quietly("device-1");
}

static void free_after_the_runtime_has_unloaded_is_quiet(void **state)
{
    (void)state;
    assert_plays_quietly("late-free");
}

int run_cuda_rule_tests(void)
{
    const struct CMUnitTest rules[] = {
        TEST(work_on_device_1_makes_no_context_on_device_0),
        TEST(free_after_the_runtime_has_unloaded_is_quiet),
        TEST(callers_device_is_left_alone_even_if_it_has_none),
        TEST(per_thread_streams_are_ordered_though_their_handles_are_equal),
        TEST(our_failure_is_not_the_programs_last_error),
        TEST(sticky_error_fails_every_use_at_once_and_gives_no_stale_byte),
        TEST(acquire_under_capture_is_refused_and_harms_nothing),
        TEST(hold_from_before_a_capture_outlasts_it),
        TEST(legacy_stream_is_refused_while_a_blocking_one_captures),
    };
    return cmocka_run_group_tests(rules, NULL, NULL);
}
