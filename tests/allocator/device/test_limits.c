/* Limits, pressure, and frees that wait for a stream. */
#include "tests/allocator/device/suite.h"

#include <pthread.h>
#include <stdlib.h>

#include "common/os.h"
#include "common/stats/budget.h"
#include "tests/support/process.h"

static void cold_copy_is_written_back_to_make_room(void **state)
{
    (void)state;
    restart("NT_DEVICE_LIMIT=8M");
    uint32_t *tensors[5];
    for (uint32_t i = 0; i < 5; i++) {
        tensors[i] = new_counting(3 * NT_MIB, 0);
        assert_ok(add_on_device(0, NULL, tensors[i], 3 * NT_MIB, i));
        assert_true(device_info(0).used_bytes <= 8 * NT_MIB);
    }
    assert_int_equal(stat_grown("device.demotions"), 3);
    assert_int_equal(stat_grown("device.hits") + stat_grown("device.misses"), 5);
    for (uint32_t i = 0; i < 5; i++) {
        assert_true(counts_from(tensors[i], 3 * NT_MIB, i));
        nt_free(tensors[i]);
    }
}

static void five_arrays_past_the_limit_get_an_error(void **state)
{
    (void)state;
    restart("NT_DEVICE_LIMIT=256M NT_ZERO_COPY=off");
    char *arrays[5];
    for (size_t i = 0; i < 5; i++) {
        arrays[i] = nt_alloc_with(60 * NT_MIB, 0, i < 3 ? "keys" : "values", 0);
        nt_status status = nt_acquire(arrays[i], NT_TO_END, 0, NT_OVERWRITE, NULL, NULL);
        if (i < 4)
            assert_ok(status);
        else
            assert_fails(
                status, NT_ERR_NO_MEMORY,
                "cannot put 60 MiB on device 0: NT_DEVICE_LIMIT is 256 MiB and 240 MiB is "
                "in use, 240 MiB of it acquired (largest tags: keys 180 MiB, values 60 MiB)");
    }
    for (size_t i = 0; i < 5; i++) {
        assert_int_equal(nt_release(arrays[i], NT_TO_END, 0, NULL), i < 4 ? NT_OK : NT_ERR_INVALID);
        nt_free(arrays[i]);
    }
}

static void request_above_the_limit_fails_at_once_but_its_parts_fit(void **state)
{
    (void)state;
    restart("NT_DEVICE_LIMIT=4M");
    uint32_t *resident = new_counting(NT_MIB, 0);
    uint32_t *large = new_counting(8 * NT_MIB, 0);
    assert_ok(visit(resident, NT_MIB, 0, NULL));
    assert_fails(visit(large, NT_TO_END, 0, NULL), NT_ERR_NO_MEMORY, "NT_DEVICE_LIMIT is 4 MiB");
    assert_int_equal(info_of(resident).state, NT_ON_BOTH);
    for (size_t at = 0; at < 8 * NT_MIB; at += 2 * NT_MIB)
        assert_ok(add_on_device(0, NULL, large + at / 4, 2 * NT_MIB, 9));
    assert_true(counts_from(large, 8 * NT_MIB, 9));
    nt_free(resident);
    nt_free(large);
}

static void full_device_falls_back_on_host_memory_if_it_can(void **state)
{
    (void)state;
    restart("NT_DEVICE_LIMIT=4M");
    char *hog = nt_alloc(4 * NT_MIB);
    assert_ok(nt_acquire(hog, NT_TO_END, 0, NT_OVERWRITE, NULL, NULL));
    static const size_t sizes[] = {NT_MIB, 400};
    for (size_t i = 0; i < NT_COUNT_OF(sizes); i++) {
        uint32_t *words = new_counting(sizes[i], 0);
        nt_status status = add_on_device(0, NULL, words, sizes[i], 4);
        assert_int_equal(status, device_info(0).reaches_host ? NT_OK : NT_ERR_NO_MEMORY);
        assert_true(counts_from(words, sizes[i], status == NT_OK ? 4 : 0));
        assert_int_equal(stat_grown("device.zero_copies"), status == NT_OK ? i + 1 : 0);
        nt_free(words);
    }
    char *eager = nt_alloc_with(NT_MIB, 0, NULL, NT_ALLOC_PROMOTED);
    assert_int_equal(eager != NULL, device_info(0).reaches_host);
    nt_free(eager);
    assert_int_equal(device_info(0).used_bytes, 4 * NT_MIB);
    assert_ok(nt_release(hog, NT_TO_END, 0, NULL));
    nt_free(hog);
}

static void device_that_uses_host_ram_counts_against_the_host_limit(void **state)
{
    (void)state;
    restart("NT_HOST_LIMIT=32M NT_ZERO_COPY=off");
    if (!device_info(0).is_host_ram)
        skip();
    uint32_t *words = new_counting(12 * NT_MIB, 0);
    assert_ok(add_on_device(0, NULL, words, 12 * NT_MIB, 1));
    assert_true(stat_now("host.bytes") >= 24 * NT_MIB);
    char *more = nt_alloc(16 * NT_MIB);
    assert_non_null(more);
    assert_int_equal(info_of(words).state, NT_ON_HOST);
    assert_fails(visit(more, NT_TO_END, 0, NULL), NT_ERR_NO_MEMORY, "NT_HOST_LIMIT is 32 MiB");
    assert_true(counts_from(words, 12 * NT_MIB, 1));
    nt_free(words);
    nt_free(more);
}

/* Queues a copy of a tensor into `result`, and frees that tensor. Returns where it was. */
static nt_info queue_copy_and_free(void *stream, uint32_t *result, uint32_t *words, size_t bytes)
{
    assert_ok(run_on_device(0, stream, (rig_kernel){result, words, bytes / 4, 0, 0}));
    nt_info info = info_of(words);
    assert_ok(status_of_free(words));
    return info;
}

static void freed_memory_is_not_reused_while_a_stream_may_use_it(void **state)
{
    (void)state;
    void *stream = rig_stream_new(0);
    uint32_t *result = nt_alloc(NT_MIB);
    uint32_t *words = new_pinned(NT_MIB, 42);
    rig_stall(0, stream);
    nt_info freed = queue_copy_and_free(stream, result, words, NT_MIB);
    assert_int_equal(stat_now("pending.bytes"), 2 * NT_MIB);
    uint32_t *next = nt_alloc_with(NT_MIB, 0, NULL, NT_ALLOC_PROMOTED);
    assert_ptr_not_equal(next, freed.base);
    assert_ptr_not_equal(info_of(next).device_ptr, freed.device_ptr);
    rig_resume();
    await_stat("pending.bytes", 0, 0); /* a GC thread does it */
    assert_true(counts_from(result, NT_MIB, 42));
    nt_free(result);
    nt_free(next);
    rig_stream_free(0, stream);
}

static void *resume_soon(void *unused)
{
    nt_sleep_ms(30); /* sooner or later makes no difference to the result */
    rig_resume();
    return unused;
}

static void allocation_at_the_limit_waits_for_pending_frees_until_its_deadline(void **state)
{
    (void)state;
    for (int will_resume = 0; will_resume < 2; will_resume++) {
        restart(NT_TEXT("NT_DEVICE_LIMIT=8M NT_ZERO_COPY=off NT_GC_THREADS=0 NT_TIMEOUT=%s",
                        will_resume ? "60" : "50ms"));
        void *stream = rig_stream_new(0);
        pthread_t thread;
        uint32_t *freed = new_pinned(6 * NT_MIB, 0);
        uint32_t *next = nt_alloc(6 * NT_MIB);
        rig_stall(0, stream);
        assert_ok(run_on_device(0, stream, (rig_kernel){.into = freed, .count = 6 * NT_MIB / 4}));
        nt_free(freed);
        if (will_resume) {
            assert_int_equal(pthread_create(&thread, NULL, resume_soon, NULL), 0);
            assert_ok(visit(next, NT_TO_END, 0, stream));
            pthread_join(thread, NULL);
        } else {
            assert_fails(visit(next, NT_TO_END, 0, NULL), NT_ERR_NO_MEMORY,
                         "6 MiB is freed, but its streams have not finished");
            rig_resume();
        }
        nt_free(next);
        rig_stream_free(0, stream);
    }
}

static void host_acquire_behind_a_stalled_stream_times_out(void **state)
{
    (void)state;
    void *stream = rig_stream_new(0);
    uint32_t *words = new_pinned(NT_MIB, 0);
    assert_ok(visit(words, NT_MIB, 0, stream));
    restart("NT_TIMEOUT=20ms");
    rig_stall(0, stream);
    assert_ok(add_on_device(0, stream, words, NT_MIB, 1));
    assert_fails(visit(words, NT_MIB, NT_HOST, NULL), NT_ERR_TIMEOUT, "NT_TIMEOUT (20ms)");
    rig_resume();
    restart("");
    assert_true(counts_from(words, NT_MIB, 1));
    nt_free(words);
    rig_stream_free(0, stream);
}

static void loop_that_never_waits_runs_in_flat_memory(void **state)
{
    (void)state;
    const int rounds = SANITIZED ? 200 : 10000;
    restart("NT_HOST_LIMIT=256M NT_DEVICE_LIMIT=256M");
    uint64_t before = resident_bytes();
    void *stream = rig_stream_new(0);
    for (int round = 0; round < rounds; round++) {
        char *tensor = nt_alloc(4000000);
        assert_ok(status_of(tensor));
        assert_ok(visit(tensor, NT_TO_END, 0, stream));
        nt_free(tensor);
        assert_true(nt_host_used_bytes() <= 256 * NT_MIB &&
                    stat_now("device.bytes") <= 256 * NT_MIB);
    }
    assert_int_equal(stat_grown("device.upload_bytes"), (uint64_t)rounds * 4000000);

    /* The stand-in's device memory is in this process too, but not under the host limit. */
    uint64_t max_bytes = (device_info(0).is_host_ram ? 256 + 128 : 512 + 128) * NT_MIB;
    assert_true(SANITIZED || resident_bytes() < before + max_bytes);
    rig_stream_free(0, stream);
}

static void idle_copies_leave_a_crowded_device_in_the_background(void **state)
{
    (void)state;
    restart("NT_DEVICE_LIMIT=8M NT_DEMOTE_IDLE=5ms");
    uint32_t *cold = new_counting(3 * NT_MIB, 0);
    uint32_t *held = new_counting(4 * NT_MIB, 0);
    assert_ok(add_on_device(0, NULL, cold, 3 * NT_MIB, 1));
    assert_ok(nt_acquire(held, NT_TO_END, 0, NT_READ, NULL, NULL));
    await_stat("device.copy_bytes", 4 * NT_MIB, 4 * NT_MIB);
    assert_int_equal(info_of(cold).state, NT_ON_HOST);
    assert_true(counts_from(cold, 3 * NT_MIB, 1));
    assert_ok(nt_release(held, NT_TO_END, 0, NULL));
    nt_free(cold);
    nt_free(held);
}

static void run_workspace_cycle(nt_workspace *workspace, uint32_t cycle)
{
    assert_ok(nt_workspace_enter(workspace));
    uint32_t *input = nt_workspace_alloc(workspace, 40000);
    uint32_t *scratch = nt_workspace_alloc(workspace, 40000);
    uint32_t *output = nt_workspace_alloc(workspace, 40000);
    for (uint32_t i = 0; i < 10000; i++)
        input[i] = cycle + i; /* it is new, so this needs no acquire */
    assert_ok(run_on_device(0, NULL, (rig_kernel){scratch, input, 10000, 0, 1}));
    assert_ok(run_on_device(0, NULL, (rig_kernel){output, scratch, 10000, 0, 1}));
    assert_true(counts_from(output, 40000, cycle + 2));
    assert_ok(nt_workspace_leave(workspace));
}

static void workspace_keeps_one_copy_and_writes_nothing_back(void **state)
{
    (void)state;
    restart("NT_CHECK_ACCESS=on");
    nt_workspace *workspace = nt_workspace_new(0, NULL);
    for (uint32_t cycle = 0; cycle < 5; cycle++)
        run_workspace_cycle(workspace, cycle);
    assert_int_equal(stat_grown("device.promotions"), 3 + 1);
    assert_int_equal(stat_grown("device.download_bytes"), 5 * 40000);
    assert_ok(nt_workspace_free(workspace));
}

static void workspace_with_no_room_is_used_from_the_host(void **state)
{
    (void)state;
    restart("NT_DEVICE_LIMIT=0");
    if (!device_info(0).reaches_host)
        skip();
    nt_workspace *workspace = nt_workspace_new(NT_MIB, NULL);
    for (uint32_t cycle = 0; cycle < 3; cycle++)
        run_workspace_cycle(workspace, cycle);
    assert_int_equal(stat_grown("device.upload_bytes") + stat_grown("device.promotions"), 0);
    assert_ok(nt_workspace_free(workspace));
}

int exit_with_work_in_flight(void)
{
    static void *volatile kept[2];
    kept[0] = nt_alloc_temporary(64 * NT_MIB);
    kept[1] = nt_alloc(NT_MIB);
    for (int round = 0; round < 20; round++)
        (void)queue_copy_and_free(NULL, kept[1], new_counting(NT_MIB, 0), NT_MIB);
    return (int)nt_promote(kept[0], NT_TO_END, 0);
}

static void exit_is_clean_with_work_in_flight(void **state)
{
    (void)state;
    const char *argv[] = {"/proc/self/exe", "exit", NULL};
    setenv("NT_SPILL_DIR", test_directory(), 1);
    for (int i = 0; i < 3; i++)
        assert_int_equal(nt_test_wait(nt_test_spawn(argv, IN_DIRECTORY("log"))), 0);
    unsetenv("NT_SPILL_DIR");
}

int run_limit_tests(void)
{
    const struct CMUnitTest limits[] = {
        TEST(cold_copy_is_written_back_to_make_room),
        TEST(five_arrays_past_the_limit_get_an_error),
        TEST(request_above_the_limit_fails_at_once_but_its_parts_fit),
        TEST(full_device_falls_back_on_host_memory_if_it_can),
        TEST(device_that_uses_host_ram_counts_against_the_host_limit),
        TEST(freed_memory_is_not_reused_while_a_stream_may_use_it),
        TEST(allocation_at_the_limit_waits_for_pending_frees_until_its_deadline),
        TEST(host_acquire_behind_a_stalled_stream_times_out),
        TEST(loop_that_never_waits_runs_in_flat_memory),
        TEST(idle_copies_leave_a_crowded_device_in_the_background),
        TEST(workspace_keeps_one_copy_and_writes_nothing_back),
        TEST(workspace_with_no_room_is_used_from_the_host),
        TEST(exit_is_clean_with_work_in_flight),
    };
    return cmocka_run_group_tests(limits, NULL, NULL);
}
