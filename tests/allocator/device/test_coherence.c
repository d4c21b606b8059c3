/* Pairs: which side is current, and what is copied when. */
#include "tests/allocator/device/suite.h"

#include <pthread.h>
#include <signal.h>

#include "tests/support/process.h"

static void pointers_are_equal_until_promotion(void **state)
{
    (void)state;
    uint32_t *words = new_counting(NT_MIB, 0);
    assert_true(counts_from(words, NT_MIB, 0));
    assert_ptr_equal(info_of(words).device_ptr, words);
    assert_int_equal(info_of(words).state, NT_ON_HOST);
    assert_int_equal(stat_now("device.bytes") + stat_now("pinned.bytes"), 0);

    char *address = NULL;
    assert_ok(nt_acquire(words, NT_TO_END, 0, NT_READ, NULL, (void **)&address));
    nt_info info = info_of(words + 10);
    assert_ptr_not_equal(address, words);
    assert_ptr_equal(info.device_ptr, address + 40);
    assert_true(info.state == NT_ON_BOTH && info.holds == 1 && info.device_bytes == NT_MIB);
    assert_ok(nt_release(words, NT_MIB, 0, NULL));

    assert_ok(add_on_device(0, NULL, words, NT_MIB, 5));
    assert_int_equal(info_of(words).state, NT_DEVICE_NEWER);
    assert_true(counts_from(words, NT_MIB, 5));
    assert_int_equal(info_of(words).state, NT_ON_BOTH);
    assert_ok(nt_acquire(words, 4, NT_HOST, NT_WRITE, NULL, NULL));
    assert_ok(nt_release(words, 4, NT_HOST, NULL));
    assert_int_equal(info_of(words).state, NT_HOST_NEWER);
    assert_ok(nt_demote(words, NT_TO_END));
    assert_int_equal(info_of(words).state, NT_ON_HOST);
    nt_free(words);
}

static void only_stale_ranges_are_copied(void **state)
{
    (void)state;
    uint32_t *words = new_counting(NT_MIB, 0);
    assert_ok(visit(words + 1000, 4000, 0, NULL));
    assert_int_equal(stat_grown("device.upload_bytes"), 4000);
    assert_ok(visit(words, NT_MIB, 0, NULL));
    assert_ok(add_on_device(0, NULL, words + 100, 400, 1));
    assert_int_equal(stat_grown("device.upload_bytes"), NT_MIB);
    assert_true(counts_from(words, 400, 0));
    assert_int_equal(stat_grown("device.download_bytes"), 0);
    assert_ok(visit(words, NT_MIB, NT_HOST, NULL));
    assert_int_equal(stat_grown("device.download_bytes"), 400);

    assert_ok(nt_acquire(words + 7, 8, NT_HOST, NT_OVERWRITE, NULL, NULL));
    assert_ok(nt_release(words + 7, 8, NT_HOST, NULL));
    assert_ok(run_on_device(0, NULL, (rig_kernel){.into = words + 8, .count = 1}));
    assert_ok(visit(words, NT_MIB, 0, NULL));
    assert_int_equal(stat_grown("device.upload_bytes"), NT_MIB + 4);
    assert_int_equal(stat_grown("device.promotions"), 1);
    nt_free(words);
}

static void promotion_is_immediate_for_one_call_or_for_all(void **state)
{
    (void)state;
    uint32_t *one = nt_alloc_with(NT_MIB, 0, NULL, NT_ALLOC_PROMOTED);
    assert_int_equal(info_of(one).device_bytes, NT_MIB);
    restart("NT_PROMOTION=immediate");
    uint32_t *all = new_counting(400, 7); /* written with no acquire */
    assert_ptr_not_equal(info_of(all).device_ptr, all);
    assert_ok(add_on_device(0, NULL, all, 400, 1));
    assert_true(counts_from(all, 400, 8));
    nt_free(one);
    nt_free(all);
}

static void streams_are_ordered_by_what_they_share(void **state)
{
    (void)state;
    enum {
        STREAMS = 9
    }; /* more than a replica has fences */
    void *streams[STREAMS];
    uint32_t *copies[STREAMS];
    uint32_t *words = new_counting(NT_MIB, 0);
    for (size_t i = 0; i < STREAMS; i++) {
        streams[i] = rig_stream_new(0);
        copies[i] = nt_alloc_with(NT_MIB, 0, NULL, NT_ALLOC_PROMOTED);
    }
    assert_ok(visit(words, NT_MIB, 0, NULL));
    rig_stall(0, streams[0]);
    assert_ok(add_on_device(0, streams[0], words, NT_MIB, 1));
    for (size_t i = 0; i < STREAMS; i++)
        assert_ok(run_on_device(0, streams[i], (rig_kernel){copies[i], words, NT_MIB / 4, 0, 0}));
    assert_ok(add_on_device(0, NULL, words, NT_MIB, 1));
    rig_resume();
    assert_true(counts_from(words, NT_MIB, 2));
    for (size_t i = 0; i < STREAMS; i++) {
        assert_true(counts_from(copies[i], NT_MIB, 1));
        nt_free(copies[i]);
        rig_stream_free(0, streams[i]);
    }
    nt_free(words);
}

static void misuse_is_an_error_and_changes_nothing(void **state)
{
    (void)state;
    uint32_t *words = new_counting(4000, 0);
    assert_fails(nt_release(words, 4000, 0, NULL), NT_ERR_INVALID, "not acquired on that device");
    assert_fails(visit(words, 4000, 99, NULL), NT_ERR_NOT_FOUND, "there is no device 99");
    assert_ok(visit(words, 0, 0, NULL));
    assert_ok(nt_acquire(words, 2000, 0, NT_WRITE, NULL, NULL));
    assert_fails(status_of_free(words), NT_ERR_BUSY, "acquired for writing on device 0");
    assert_fails(visit(words + 499, 8, NT_HOST, NULL), NT_ERR_BUSY, "for writing on device 0");
    assert_true(counts_from(words + 500, 2000, 500));
    assert_ok(nt_demote(words, 4000));
    assert_ok(add_on_device(0, NULL, words, 4000, 1));
    assert_ok(nt_release(words, 2000, 0, NULL));
    assert_true(counts_from(words, 4000, 1));
    assert_ok(status_of_free(words));
}

static void *use_second_device(void *words)
{
    nt_device_info info = {0};
    bool ok = nt_get_device() == 0 && nt_set_device(1) == NT_OK &&
              visit(words, NT_MIB, NT_THREAD_DEVICE, NULL) == NT_OK &&
              nt_device_query(NT_THREAD_DEVICE, &info, sizeof info) == NT_OK &&
              add_on_device(1, NULL, words, NT_MIB, 10) == NT_OK;
    return ok && info.thread_bytes == NT_MIB ? words : NULL;
}

static void each_thread_has_its_device_and_its_count(void **state)
{
    (void)state;
    if (nt_device_count() < 2)
        skip();
    uint32_t *words = new_counting(NT_MIB, 0);
    pthread_t thread;
    void *result = NULL;
    assert_ok(add_on_device(0, NULL, words, NT_MIB, 1));
    assert_int_equal(pthread_create(&thread, NULL, use_second_device, words), 0);
    pthread_join(thread, &result);
    assert_non_null(result);
    assert_int_equal(nt_get_device(), 0);
    assert_int_equal(device_info(0).thread_bytes, NT_MIB);
    assert_int_equal(device_info(1).thread_bytes, 0);
    assert_true(device_info(1).used_bytes >= NT_MIB);
    assert_ok(add_on_device(0, NULL, words, NT_MIB, 100));
    assert_true(counts_from(words, NT_MIB, 111));
    nt_free(words);
}

static void newest_bytes_are_saved_and_resized(void **state)
{
    (void)state;
    static const uint64_t shape[] = {NT_MIB / 4};
    uint32_t *words = new_counting(NT_MIB, 0);
    assert_ok(add_on_device(0, NULL, words, NT_MIB, 3));
    assert_ok(nt_save(words, IN_DIRECTORY("a.npy"), "u4", shape, 1, 0));
    assert_ok(add_on_device(0, NULL, words, NT_MIB, 3));
    assert_non_null(words = nt_realloc(words, 2 * NT_MIB));
    assert_true(counts_from(words, NT_MIB, 6));
    restart("NT_PROMOTION=immediate");
    uint32_t *loaded = nt_load(IN_DIRECTORY("a.npy"));
    assert_int_equal(info_of(loaded).state, NT_ON_HOST);
    assert_true(counts_from(loaded, NT_MIB, 3));
    nt_free(words);
    nt_free(loaded);
}

static void named_file_gets_what_the_device_wrote(void **state)
{
    (void)state;
    static const uint64_t shape[] = {5 * NT_MIB / 2 + 1};
    const size_t bytes = shape[0] * 4;
    uint32_t *counting = new_counting(bytes, 0);
    uint32_t *file = nt_alloc_file(IN_DIRECTORY("a.npy"), "u4", shape, 1, 0);
    uint32_t *view = nt_open_file(IN_DIRECTORY("a.npy"), NT_FILE_READ_ONLY);
    assert_ok(run_on_device(0, NULL, (rig_kernel){file, counting, shape[0], 1, 1}));
    assert_ok(nt_flush(file));
    assert_true(counts_from(view, bytes, 1));
    assert_ok(add_on_device(0, NULL, file, bytes, 1));
    nt_free(file);
    assert_true(counts_from(view, bytes, 2));
    nt_free(view);
    nt_free(counting);
}

enum {
    EXIT_WORDS = 3 * NT_MIB + 1
};

/* Neither flushes nor frees, and the kernel may not yet have run. */
int exit_with_a_file_on_the_device(const char *path)
{
    static void *volatile kept[2];
    kept[0] = new_counting(EXIT_WORDS * sizeof(uint32_t), 0);
    kept[1] = nt_alloc_file(path, "u4", (const uint64_t[]){EXIT_WORDS}, 1, 0);
    return (int)run_on_device(0, NULL, (rig_kernel){kept[1], kept[0], EXIT_WORDS, 1, 7});
}

static void exit_writes_a_named_file_back(void **state)
{
    (void)state;
    nt_test_text path = nt_test_format("%s", IN_DIRECTORY("left.npy"));
    const char *argv[] = {"/proc/self/exe", path.text, NULL};
    assert_int_equal(nt_test_wait(nt_test_spawn(argv, IN_DIRECTORY("log"))), 0);
    uint32_t *words = nt_open_file(path.text, NT_FILE_READ_ONLY);
    assert_true(counts_from(words, EXIT_WORDS * sizeof *words, 7));
    nt_free(words);
}

static void constants_go_up_once_and_never_come_back(void **state)
{
    (void)state;
    static const uint32_t values[] = {4, 5, 6, 7};
    const uint32_t *constants[] = {nt_alloc_constant(values, sizeof values, NULL),
                                   nt_alloc_constant(values, sizeof values, NULL)};
    uint32_t *sum = nt_alloc(sizeof values);
    for (size_t i = 0; i < 4; i++)
        assert_ok(run_on_device(0, NULL, (rig_kernel){sum, constants[i % 2], 4, 0, 1}));
    assert_int_equal(stat_grown("device.upload_bytes"), sizeof values);
    assert_ok(nt_demote(constants[0], NT_TO_END));
    assert_int_equal(stat_grown("device.download_bytes"), 0);
    assert_true(counts_from(sum, sizeof values, 5));
    nt_free((void *)constants[0]);
    nt_free((void *)constants[1]);
    nt_free(sum);
}

static bool read_first(void *words)
{
    return *(volatile uint32_t *)words == 1;
}

static bool write_first(void *words)
{
    *(volatile uint32_t *)words = 0;
    return true;
}

static void check_access_catches_a_touch_with_no_acquire(void **state)
{
    (void)state;
    restart("NT_CHECK_ACCESS=on");
    uint32_t *words = new_counting(400, 0);
    assert_ok(add_on_device(0, NULL, words, 400, 1));
    assert_int_equal(run_in_child(read_first, words), 128 + SIGSEGV);
    assert_ok(nt_acquire(words, 4, NT_HOST, NT_READ, NULL, NULL));
    assert_int_equal(run_in_child(read_first, words), 0);
    assert_int_equal(run_in_child(write_first, words), 128 + SIGSEGV);
    assert_ok(nt_release(words, 4, NT_HOST, NULL));
    assert_int_equal(run_in_child(read_first, words), 128 + SIGSEGV);
    nt_free(words);
    nt_free(new_counting(400, 0)); /* the same pages, usable again */
}

static bool use_what_was_inherited(void *argument)
{
    uint32_t **tensors = argument;
    bool ok = counts_from(tensors[0], NT_MIB, 0) &&
              visit(tensors[0], 4, 0, NULL) == NT_ERR_UNSUPPORTED &&
              visit(tensors[1], 4, NT_HOST, NULL) == NT_ERR_UNSUPPORTED &&
              strstr(nt_last_error(), "before the fork") && status_of_free(tensors[0]) == NT_OK &&
              status_of_free(tensors[1]) == NT_OK && status_of_free(nt_alloc(NT_MIB)) == NT_OK;
    nt_shutdown();
    return ok;
}

/* A sanitizer's malloc may be locked at the fork, so there no GC thread may be in it. */
static void forked_child_keeps_the_host_side_and_calls_no_device(void **state)
{
    (void)state;
    restart(SANITIZED ? "NT_GC_THREADS=0" : "");
    void *stream = rig_stream_new(0);
    uint32_t *tensors[] = {new_counting(NT_MIB, 0), new_counting(NT_MIB, 0), nt_alloc(NT_MIB)};
    for (size_t i = 0; i < 3; i++)
        assert_ok(visit(tensors[i], NT_MIB, 0, stream));
    rig_stream_free(0, stream);
    stream = rig_stream_new(0);
    rig_stall(0, stream);
    assert_ok(add_on_device(0, stream, tensors[1], NT_MIB, 1));
    assert_ok(add_on_device(0, stream, tensors[2], NT_MIB, 1));
    nt_free(tensors[2]);
    int result = run_in_child(use_what_was_inherited, tensors);
    rig_resume();
    assert_int_equal(result, 0);
    assert_true(counts_from(tensors[1], NT_MIB, 1));
    nt_free(tensors[0]);
    nt_free(tensors[1]);
    rig_stream_free(0, stream);
}

int run_coherence_tests(void)
{
    const struct CMUnitTest coherence[] = {
        TEST(pointers_are_equal_until_promotion),
        TEST(only_stale_ranges_are_copied),
        TEST(promotion_is_immediate_for_one_call_or_for_all),
        TEST(streams_are_ordered_by_what_they_share),
        TEST(misuse_is_an_error_and_changes_nothing),
        TEST(each_thread_has_its_device_and_its_count),
        TEST(newest_bytes_are_saved_and_resized),
        TEST(named_file_gets_what_the_device_wrote),
        TEST(exit_writes_a_named_file_back),
        TEST(constants_go_up_once_and_never_come_back),
        TEST(check_access_catches_a_touch_with_no_acquire),
        TEST(forked_child_keeps_the_host_side_and_calls_no_device),
    };
    return cmocka_run_group_tests(coherence, NULL, NULL);
}
