/* What only the stand-in can show: pinning, and a runtime that fails. */
#include "tests/allocator/device/suite.h"

#include <signal.h>

#include "private/python.h"
#include "tests/allocator/device/standin.h"

static bool touch(void *address)
{
    return *(volatile char *)address != 0;
}

static void device_memory_faults_on_a_host_touch(void **state)
{
    (void)state;
    char *ptr = nt_alloc_with(8, 0, NULL, NT_ALLOC_PROMOTED);
    assert_int_equal(run_in_child(touch, info_of(ptr).device_ptr), 128 + SIGSEGV);
    nt_free(ptr);
}

static void chunk_is_pinned_at_first_need_and_stays_so_in_the_cache(void **state)
{
    (void)state;
    restart("NT_GC_THREADS=0");
    uint32_t *small = new_counting(400, 0);
    assert_ok(visit(small, 400, 0, NULL)); /* the ring */
    standin_counts before = standin_count();
    uint32_t *words = new_counting(4 * NT_MIB, 0);
    assert_int_equal(standin_count().pins, before.pins);
    for (size_t bytes = 4 * NT_MIB; bytes >= 2 * NT_MIB; bytes -= NT_MIB) {
        assert_ok(add_on_device(0, NULL, words, bytes, 1));
        assert_true(counts_from(words, bytes, 1));
        nt_free(words);
        assert_int_equal(stat_now("pinned.cached_bytes"), 4 * NT_MIB);
        words = new_counting(bytes - NT_MIB, 0);
    }
    assert_int_equal(standin_count().pins, before.pins + 1);
    assert_int_equal(standin_count().pageable_copies, before.pageable_copies);
    nt_free(words);
    nt_free(small);
}

static void files_and_what_passes_the_pinned_limit_go_through_the_ring(void **state)
{
    (void)state;
    restart("NT_PINNED_LIMIT=2M");
    standin_counts before = standin_count();
    uint32_t *heap = new_counting(3 * NT_MIB, 0);
    uint32_t *file = nt_alloc_temporary(3 * NT_MIB);
    assert_ok(run_on_device(0, NULL, (rig_kernel){file, heap, 3 * NT_MIB / 4, 1, 2}));
    assert_true(counts_from(file, 3 * NT_MIB, 2));
    assert_int_equal(stat_now("pinned.bytes"), NT_MIB);
    assert_int_equal(standin_count().pins, before.pins + 1);
    assert_int_equal(standin_count().pageable_copies, before.pageable_copies);
    nt_free(heap);
    nt_free(file);
}

static void device_that_others_have_filled_is_pressure_too(void **state)
{
    (void)state;
    restart("NT_ZERO_COPY=off NT_DEVICE_LIMIT=1G");
    standin_set_room(10 * NT_MIB);
    uint32_t *first = new_counting(6 * NT_MIB, 0);
    uint32_t *second = new_counting(6 * NT_MIB, 0);
    assert_ok(add_on_device(0, NULL, first, 6 * NT_MIB, 1));
    assert_ok(nt_acquire(second, NT_TO_END, 0, NT_READ, NULL, NULL));
    assert_fails(visit(first, NT_TO_END, 0, NULL), NT_ERR_NO_MEMORY, "the device is out of memory");
    assert_ok(nt_release(second, NT_TO_END, 0, NULL));
    assert_true(counts_from(first, 6 * NT_MIB, 1));
    standin_set_room(NT_GIB);
    nt_free(first);
    nt_free(second);
}

static void default_limit_follows_what_others_leave_free(void **state)
{
    (void)state;
    char *model = nt_alloc_temporary(40 * NT_MIB);
    for (uint64_t room = 30 * NT_MIB; room > 0; room -= 10 * NT_MIB) {
        standin_set_room(room);
        for (size_t at = 0; at < 40 * NT_MIB; at += 2 * NT_MIB)
            assert_ok(visit(model + at, 2 * NT_MIB, 0, NULL));
        nt_device_info info = device_info(0);
        assert_in_range(info.used_bytes, room / 100 * 70, room / 100 * 93);
        assert_int_equal(info.free_bytes, room - info.used_bytes);
    }
    assert_fails(visit(model, 20 * NT_MIB, 0, NULL), NT_ERR_NO_MEMORY,
                 "other allocators and processes have 1014 MiB");
    standin_set_room(NT_GIB);
    assert_ok(visit(model, 20 * NT_MIB, 0, NULL));
    nt_free(model);
}

static void streaming_past_what_is_free_makes_no_cuda_malloc_or_free(void **state)
{
    (void)state;
    static const char *const limits[] = {"", "NT_DEVICE_LIMIT=1G"};
    for (size_t i = 0; i < NT_COUNT_OF(limits); i++) {
        restart(limits[i]);
        standin_set_room(9 * NT_MIB);
        char *model = nt_alloc_temporary(36 * NT_MIB);
        standin_counts first = {0};
        for (int pass = 0; pass < 3; pass++) {
            for (size_t at = 0; at < 36 * NT_MIB; at += 3 * NT_MIB) {
                assert_ok(visit(model + at, NT_MIB, 0, NULL));
                assert_ok(visit(model + at + NT_MIB, 2 * NT_MIB, 0, NULL));
            }
            first = pass == 0 ? standin_count() : first;
        }
        assert_int_equal(standin_count().allocations, first.allocations);
        assert_int_equal(standin_count().frees, first.frees);
        assert_int_equal(standin_count().pins + standin_count().unpins, first.pins + first.unpins);
        standin_set_room(NT_GIB);
        nt_free(model);
    }
}

static void zero_copy_uses_the_devices_own_address_for_host_memory(void **state)
{
    (void)state;
    restart("NT_DEVICE_LIMIT=1M");
    char *hog = nt_alloc(NT_MIB);
    uint32_t *words = new_counting(NT_MIB, 0);
    assert_ok(nt_acquire(hog, NT_TO_END, 1, NT_OVERWRITE, NULL, NULL));
    assert_ok(add_on_device(1, NULL, words, NT_MIB, 1));
    assert_ok(add_on_device(0, NULL, words, NT_MIB, 1));
    assert_ok(add_on_device(1, NULL, words, NT_MIB, 1));
    assert_true(counts_from(words, NT_MIB, 3));
    assert_int_equal(stat_grown("device.zero_copies"), 2);
    assert_ok(nt_release(hog, NT_TO_END, 1, NULL));
    nt_free(hog);
    nt_free(words);
}

/* A failed call names the device and changes nothing, so that trying again works. */
#define RETRY(call)                                                                                \
    for (nt_status status; (status = (call)) != NT_OK;)                                            \
    assert_fails(status, NT_ERR_DEVICE, "the stand-in failed")

static void add_despite_failures(int device, uint32_t *words, size_t bytes)
{
    uint32_t *address = NULL;
    RETRY(nt_acquire(words, bytes, device, NT_WRITE, NULL, (void **)&address));
    rig_launch(device, NULL, (rig_kernel){address, NULL, bytes / 4, 1, 1});
    RETRY(nt_release(words, bytes, device, NULL));
}

static void run_failing_at(unsigned nth)
{
    const size_t bytes = 300 * NT_KIB;
    restart("NT_DEVICE_LIMIT=700K NT_PINNED_LIMIT=600K NT_GC_THREADS=0 NT_ZERO_COPY=off");
    uint32_t *tensors[3];
    for (size_t i = 0; i < 3; i++)
        tensors[i] = new_counting(bytes, 0);
    standin_fail(nth);
    for (size_t i = 0; i < 6; i++)
        add_despite_failures(i == 4, tensors[i % 3], bytes);
    for (size_t i = 0; i < 3; i++) {
        RETRY(visit(tensors[i], bytes, NT_HOST, NULL));
        assert_true(counts_from(tensors[i], bytes, 2));
        nt_free(tensors[i]);
    }
}

static void any_one_failed_call_is_an_error_that_loses_nothing(void **state)
{
    (void)state;
    unsigned nth = 0;
    do
        run_failing_at(++nth);
    while (standin_has_failed());
    standin_fail(0);
    assert_true(nth > 100);
}

static void grant_failing_at(unsigned nth, void *stream)
{
    restart("NT_DEVICE_LIMIT=1M NT_GC_THREADS=0");
    standin_fail(nth);
    for (size_t i = 0; i < 4; i++) {
        void *address = NULL;
        RETRY(status_of(address = ntx_torch_alloc(NT_MIB, 0, NULL)));
        rig_launch(0, NULL, (rig_kernel){address, NULL, 16, 0, 1});
        ntx_torch_record_stream(address, i == 2 ? stream : NULL);
        ntx_torch_free(address, NT_MIB, 0, NULL);
    }
    assert_int_equal(stat_now("device.granted_bytes"), 0);
}

static void any_one_failed_call_loses_no_grant(void **state)
{
    (void)state;
    void *stream = rig_stream_new(0);
    unsigned nth = 0;
    do
        grant_failing_at(++nth, stream);
    while (standin_has_failed());
    standin_fail(0);
    assert_true(nth > 20);
    rig_stream_free(0, stream);
}

int run_standin_tests(void)
{
    const struct CMUnitTest standin[] = {
        TEST(device_memory_faults_on_a_host_touch),
        TEST(chunk_is_pinned_at_first_need_and_stays_so_in_the_cache),
        TEST(files_and_what_passes_the_pinned_limit_go_through_the_ring),
        TEST(device_that_others_have_filled_is_pressure_too),
        TEST(default_limit_follows_what_others_leave_free),
        TEST(streaming_past_what_is_free_makes_no_cuda_malloc_or_free),
        TEST(zero_copy_uses_the_devices_own_address_for_host_memory),
        TEST(any_one_failed_call_is_an_error_that_loses_nothing),
        TEST(any_one_failed_call_loses_no_grant),
    };
    return cmocka_run_group_tests(standin, NULL, NULL);
}
