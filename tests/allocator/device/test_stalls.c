/* A stalled stream holds up only those who need its work, and freed memory is never stuck. */
#include "tests/allocator/device/suite.h"

#include <pthread.h>

#include "common/os.h"
#include "common/stats/budget.h"

static void *stall_new_stream(void)
{
    void *stream = rig_stream_new(0);
    rig_stall(0, stream);
    return stream;
}

static void *visit_on_device(void *ptr)
{
    return visit(ptr, NT_MIB, 0, NULL) == NT_OK ? ptr : NULL;
}

static void upload_that_must_wait_keeps_the_ring_free(void **state)
{
    (void)state;
    uint32_t *waiting = nt_alloc_temporary(NT_MIB);
    uint32_t *other = nt_alloc_temporary(32 * NT_MIB);
    pthread_t thread;
    void *result = NULL;
    assert_ok(visit(waiting, NT_MIB, 0, NULL));
    void *stream = stall_new_stream();
    assert_ok(visit(waiting, NT_MIB, 0, stream));
    assert_ok(nt_acquire(waiting, NT_MIB, NT_HOST, NT_OVERWRITE, NULL, NULL));
    assert_ok(nt_release(waiting, NT_MIB, NT_HOST, NULL));
    assert_ok(nt_promote(waiting, NT_MIB, 0));
    assert_int_equal(pthread_create(&thread, NULL, visit_on_device, waiting), 0);
    while (info_of(waiting).holds == 0)
        nt_sleep_ms(1);
    assert_ok(visit(other, NT_TO_END, 0, NULL));
    rig_resume();
    pthread_join(thread, &result);
    assert_non_null(result);
    nt_free(waiting);
    nt_free(other);
    rig_stream_free(0, stream);
}

static void eviction_passes_over_what_a_stream_still_writes(void **state)
{
    (void)state;
    restart("NT_DEVICE_LIMIT=7M NT_ZERO_COPY=off NT_DEMOTE_IDLE=1ms");
    uint32_t *tensors[3];
    for (size_t i = 0; i < 3; i++)
        tensors[i] = new_pinned(3 * NT_MIB, 0);
    void *stream = stall_new_stream();
    assert_ok(add_on_device(0, stream, tensors[0], 3 * NT_MIB, 1));
    assert_ok(visit(tensors[1], NT_TO_END, 0, NULL));
    assert_ok(visit(tensors[2], NT_TO_END, 0, NULL));
    assert_int_equal(info_of(tensors[0]).state, NT_DEVICE_NEWER);
    assert_int_equal(info_of(tensors[1]).state, NT_ON_HOST);
    for (size_t i = 0; i < 3; i++)
        nt_free(tensors[i]);
    rig_resume();
    rig_stream_free(0, stream);
}

static void *read_first_half(void *words)
{
    return counts_from(words, NT_MIB, 1) ? words : NULL;
}

static void release_does_not_wait_behind_a_host_acquire(void **state)
{
    (void)state;
    uint32_t *words = new_counting(2 * NT_MIB, 0);
    pthread_t thread;
    void *result = NULL;
    assert_ok(nt_acquire(words + NT_MIB / 4, NT_MIB, 0, NT_READ, NULL, NULL));
    void *stream = stall_new_stream();
    assert_ok(add_on_device(0, stream, words, NT_MIB, 1));
    assert_int_equal(pthread_create(&thread, NULL, read_first_half, words), 0);
    while (info_of(words).holds < 2)
        nt_sleep_ms(1);
    assert_ok(nt_release(words + NT_MIB / 4, NT_MIB, 0, NULL));
    rig_resume();
    pthread_join(thread, &result);
    assert_non_null(result);
    nt_free(words);
    rig_stream_free(0, stream);
}

static void use_on_device_and_free(size_t bytes)
{
    char *ptr = nt_alloc(bytes);
    assert_ok(visit(ptr, NT_TO_END, 0, NULL));
    assert_ok(nt_acquire(ptr, 1, NT_HOST, NT_WRITE, NULL, NULL));
    assert_ok(nt_release(ptr, 1, NT_HOST, NULL));
    nt_free(ptr);
}

static void budget_gets_back_what_a_device_has_cached(void **state)
{
    (void)state;
    restart("NT_HOST_LIMIT=64M NT_CHUNK_IDLE=1h");
    use_on_device_and_free(14 * NT_MIB);
    for (int tries = 0; !nt_host_take(58 * NT_MIB); tries++) {
        assert_true(tries < 60000);
        nt_sleep_ms(1);
    }
    nt_host_give(58 * NT_MIB);
}

static void small_allocation_does_not_strand_a_large_pinned_chunk(void **state)
{
    (void)state;
    restart("NT_HOST_LIMIT=64M NT_CHUNK_LARGEST=100% NT_CHUNK_CACHE_LIMIT=100% NT_GC_THREADS=0");
    use_on_device_and_free(26 * NT_MIB);
    char *small = nt_alloc(64 * NT_KIB);
    char *large = nt_alloc(56 * NT_MIB);
    assert_ok(status_of(large));
    nt_free(small);
    nt_free(large);
}

static bool free_and_allocate(void *pinned)
{
    nt_free(pinned);
    char *ptr = nt_alloc(40 * NT_MIB);
    return ptr && memset(ptr, 1, 40 * NT_MIB);
}

static void forked_child_gets_back_what_its_parent_pinned(void **state)
{
    (void)state;
    restart("NT_HOST_LIMIT=64M NT_GC_THREADS=0");
    if (device_info(0).is_host_ram)
        skip();
    char *pinned = nt_alloc(40 * NT_MIB);
    assert_ok(visit(pinned, NT_TO_END, 0, NULL));
    assert_int_equal(run_in_child(free_and_allocate, pinned), 0);
    nt_free(pinned);
}

int run_stall_tests(void)
{
    const struct CMUnitTest stalls[] = {
        TEST(upload_that_must_wait_keeps_the_ring_free),
        TEST(eviction_passes_over_what_a_stream_still_writes),
        TEST(release_does_not_wait_behind_a_host_acquire),
        TEST(budget_gets_back_what_a_device_has_cached),
        TEST(small_allocation_does_not_strand_a_large_pinned_chunk),
        TEST(forked_child_gets_back_what_its_parent_pinned),
    };
    return cmocka_run_group_tests(stalls, NULL, NULL);
}
