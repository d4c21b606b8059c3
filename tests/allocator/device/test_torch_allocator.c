/* The entry points of PyTorch's pluggable allocator, called as PyTorch calls them. */
#include "tests/allocator/device/suite.h"

#include <pthread.h>

#include "private/python.h"

#define WORDS (NT_MIB / 4)

static uint32_t *take(size_t bytes, void *stream)
{
    uint32_t *address = ntx_torch_alloc(bytes, 0, stream);
    assert_ok(status_of(address));
    return address;
}

static void give(void *address, void *stream)
{
    ntx_torch_free(address, 0, 0, stream);
}

/* A stream must outlast what is cached for it. */
static void retire(void *stream)
{
    ntx_torch_empty_cache();
    rig_stream_free(0, stream);
}

/* Queues a copy from a grant to `into`, which is on the host. */
static nt_status copy_out(uint32_t *into, const uint32_t *grant, size_t count, void *stream)
{
    void *on_device = NULL;
    nt_status status = nt_acquire(into, count * 4, 0, NT_OVERWRITE, stream, &on_device);
    if (status != NT_OK)
        return status;
    rig_launch(0, stream, (rig_kernel){on_device, grant, count, 0, 0});
    return nt_release(into, count * 4, 0, stream);
}

static void fill(uint32_t *grant, size_t count, uint32_t value, void *stream)
{
    rig_launch(0, stream, (rig_kernel){grant, NULL, count, 0, value});
}

static bool all_are(const uint32_t *words, size_t count, uint32_t value)
{
    if (nt_acquire(words, count * 4, NT_HOST, NT_READ, NULL, NULL) != NT_OK)
        return false;
    size_t i = 0;
    while (i < count && words[i] == value)
        i++;
    return nt_release(words, count * 4, NT_HOST, NULL) == NT_OK && i == count;
}

static void same_stream_gets_its_memory_back_at_once(void **state)
{
    (void)state;
    restart("NT_DEVICE_LIMIT=4M NT_GC_THREADS=0");
    uint32_t *results[] = {nt_alloc(NT_MIB), nt_alloc(NT_MIB)};
    void *stream = rig_stream_new(0);
    give(take(NT_MIB, stream), stream); /* the runtime may wait for streams when it allocates */
    assert_ok(visit(results[0], NT_MIB, 0, stream));
    assert_ok(visit(results[1], NT_MIB, 0, stream));
    uint32_t *first = take(NT_MIB, stream);
    uint64_t hits = stat_now("device.stream_hits");
    rig_stall(0, stream);
    fill(first, WORDS, 1, stream);
    assert_ok(copy_out(results[0], first, WORDS, stream));
    give(first, stream);
    uint32_t *second = take(NT_MIB - 1000, stream);
    assert_ptr_equal(second, first);
    assert_int_equal(stat_now("device.stream_hits"), hits + 1);
    fill(second, WORDS / 2, 2, stream);
    assert_ok(copy_out(results[1], second, WORDS / 2, stream));
    give(second, stream);
    rig_resume();
    assert_true(all_are(results[0], WORDS, 1));
    assert_true(all_are(results[1], WORDS / 2, 2));
    nt_free(results[0]);
    nt_free(results[1]);
    retire(stream);
}

/* The one megabyte of the device has been freed, but a stalled stream uses it. */
static void assert_held_back(void *stream)
{
    assert_fails(status_of(ntx_torch_alloc(NT_MIB, 0, stream)), NT_ERR_NO_MEMORY,
                 "1 MiB is freed, but its streams have not finished");
    rig_resume();
    void *again = NULL;
    for (int tries = 0; !again && tries < 600; tries++)
        again = ntx_torch_alloc(NT_MIB, 0, stream);
    assert_non_null(again);
    give(again, stream);
}

static void other_stream_waits_for_the_fence(void **state)
{
    (void)state;
    restart("NT_DEVICE_LIMIT=1M NT_TIMEOUT=100ms");
    void *stream = rig_stream_new(0);
    uint32_t *address = take(NT_MIB, stream);
    rig_stall(0, stream);
    fill(address, WORDS, 1, stream);
    give(address, stream);
    assert_held_back(NULL);
    retire(stream);
}

static void recorded_streams_hold_memory_back_from_its_own(void **state)
{
    (void)state;
    restart("NT_DEVICE_LIMIT=1M NT_TIMEOUT=100ms");
    void *streams[9]; /* more than a set of fences holds */
    for (size_t i = 0; i < NT_COUNT_OF(streams); i++)
        streams[i] = rig_stream_new(0);
    for (size_t stalled = 0; stalled < NT_COUNT_OF(streams); stalled += 8) {
        uint32_t *address = take(NT_MIB, NULL);
        rig_stall(0, streams[stalled]);
        fill(address, WORDS, 1, streams[stalled]);
        for (size_t i = 0; i < 2 * NT_COUNT_OF(streams); i++)
            ntx_torch_record_stream(address, streams[i % NT_COUNT_OF(streams)]);
        give(address, NULL);
        assert_held_back(NULL);
    }
    for (size_t i = 0; i < NT_COUNT_OF(streams); i++)
        rig_stream_free(0, streams[i]);
}

static void grant_displaces_copies_and_is_never_displaced(void **state)
{
    (void)state;
    restart("NT_DEVICE_LIMIT=8M NT_ZERO_COPY=off NT_DEMOTE_IDLE=1ms");
    uint32_t *words = new_counting(3 * NT_MIB, 0);
    assert_ok(add_on_device(0, NULL, words, 3 * NT_MIB, 1));
    uint32_t *address = take(6 * NT_MIB, NULL);
    fill(address, WORDS, 7, NULL);
    assert_int_equal(info_of(words).state, NT_ON_HOST);
    assert_true(counts_from(words, 3 * NT_MIB, 1));
    assert_int_equal(stat_now("device.granted_bytes"), 6 * NT_MIB);
    assert_fails(visit(words, NT_TO_END, 0, NULL), NT_ERR_NO_MEMORY, "(PyTorch) 6 MiB");
    assert_fails(status_of(ntx_torch_alloc(3 * NT_MIB, 0, NULL)), NT_ERR_NO_MEMORY,
                 "NT_DEVICE_LIMIT is 8 MiB");
    uint32_t *result = nt_alloc(NT_MIB);
    assert_ok(copy_out(result, address, WORDS, NULL));
    assert_true(all_are(result, WORDS, 7));
    give(address, NULL);
    assert_int_equal(stat_now("device.granted_bytes"), 0);
    assert_ok(visit(words, NT_TO_END, 0, NULL));
    nt_free(words);
    nt_free(result);
}

static void copies_give_way_to_what_a_stream_has_cached_until_there_are_none(void **state)
{
    (void)state;
    restart("NT_DEVICE_LIMIT=8M NT_ZERO_COPY=off");
    uint32_t *weights[] = {nt_alloc(3 * NT_MIB), nt_alloc(3 * NT_MIB), nt_alloc(7 * NT_MIB)};
    give(take(4 * NT_MIB, NULL), NULL);
    for (size_t step = 0; step < 4; step++) {
        assert_ok(visit(weights[step % 2], NT_TO_END, 0, NULL));
        give(take(4 * NT_MIB, NULL), NULL);
    }
    assert_int_equal(stat_grown("device.stream_hits"), 4);
    assert_ok(visit(weights[2], NT_TO_END, 0, NULL));
    for (size_t i = 0; i < NT_COUNT_OF(weights); i++)
        nt_free(weights[i]);
}

static ntx_torch_stat usage_of(int kind, bool resets)
{
    ntx_torch_usage usage;
    ntx_torch_read_usage(0, resets, resets, &usage);
    return usage.stats[kind];
}

/* As the keys and values of a model that generates. */
static void tensor_that_grows_leaves_no_trail(void **state)
{
    (void)state;
    restart("NT_DEVICE_LIMIT=256M");
    void *old = take(NT_MIB, NULL);
    (void)usage_of(0, true);
    for (size_t bytes = NT_MIB; bytes <= 8 * NT_MIB; bytes += 64 * NT_KIB) {
        void *longer = take(bytes, NULL);
        give(old, NULL);
        old = longer;
    }
    give(old, NULL);
    assert_in_range(usage_of(NTX_TORCH_RESERVED_BYTES, false).peak, 15 * NT_MIB, 24 * NT_MIB);
}

static void statistics_follow_tensors_and_emptying_the_cache_frees_the_rest(void **state)
{
    (void)state;
    void *kept = take(4 * NT_MIB, NULL);
    (void)usage_of(0, true);
    void *freed = take(8 * NT_MIB, NULL);
    fill(freed, WORDS, 1, NULL);
    give(freed, NULL);
    ntx_torch_stat expected = {4 * NT_MIB, 12 * NT_MIB, 8 * NT_MIB, 8 * NT_MIB};
    ntx_torch_stat found = usage_of(NTX_TORCH_ALLOCATED_BYTES, false);
    assert_memory_equal(&found, &expected, sizeof found);
    assert_int_equal(usage_of(NTX_TORCH_TENSORS, false).current, 1);
    assert_int_equal(usage_of(NTX_TORCH_RESERVED_BYTES, false).current, 12 * NT_MIB);
    ntx_torch_empty_cache();
    assert_int_equal(usage_of(NTX_TORCH_RESERVED_BYTES, false).current, 4 * NT_MIB);
    give(kept, NULL);
    ntx_torch_empty_cache();
    assert_int_equal(device_info(0).used_bytes, 0);
}

static void freed_segment_goes_back_to_the_runtime_behind_its_stream(void **state)
{
    (void)state;
    uint32_t *segment = ntx_segment_alloc(4 * NT_MIB, 0, NULL);
    assert_int_equal(stat_now("device.granted_bytes"), 4 * NT_MIB);
    fill(segment, WORDS, 1, NULL);
    ntx_segment_free(segment, 0, 0, NULL);
    assert_int_equal(device_info(0).used_bytes, 0);
    assert_fails(status_of(ntx_segment_alloc(SIZE_MAX, 0, NULL)), NT_ERR_NO_MEMORY, "cannot put");
}

static void upload_comes_behind_the_work_that_had_the_memory_before(void **state)
{
    (void)state;
    void *stream = rig_stream_new(0);
    uint32_t *words = new_counting(6 * NT_MIB, 5);
    uint32_t *result = nt_alloc(6 * NT_MIB);
    uint32_t *grant = take(6 * NT_MIB, stream);
    fill(grant, 6 * WORDS, 1, stream);
    nt_range ranges[] = {
        {words, 12, grant}, {words, 0, NULL}, {words + 3, 6 * NT_MIB - 12, grant + 3}};
    assert_ok(ntx_upload(ranges, NT_COUNT_OF(ranges), 0, stream, NULL, NULL));
    assert_ok(copy_out(result, grant, 6 * WORDS, stream));
    assert_true(counts_from(result, 6 * NT_MIB, 5));
    give(grant, stream);
    nt_free(words);
    nt_free(result);
    retire(stream);
}

static void bad_arguments_change_nothing(void **state)
{
    (void)state;
    assert_null(ntx_torch_alloc(0, 0, NULL));
    assert_fails(status_of(ntx_torch_alloc(SIZE_MAX, 0, NULL)), NT_ERR_NO_MEMORY, "cannot put");
    assert_fails(status_of(ntx_torch_alloc(1, 99, NULL)), NT_ERR_NOT_FOUND, "no device 99");
    uint32_t *address = take(1, NULL);
    give(NULL, NULL);
    ntx_torch_record_stream(NULL, NULL);
    give(address + 1, NULL);
    assert_fails(nt_last_status(), NT_ERR_INVALID, "not from this allocator");
    assert_int_equal(stat_now("device.granted_bytes"), 256);
    give(address, NULL);
    give(address, NULL);
    assert_int_equal(stat_now("device.granted_bytes"), 0);
}

static bool free_in_child(void *address)
{
    give(address, NULL);
    return !ntx_torch_alloc(1, 0, NULL) && nt_last_status() == NT_ERR_UNSUPPORTED;
}

static void forked_child_may_free_but_not_allocate(void **state)
{
    (void)state;
    uint32_t *address = take(1, NULL);
    assert_int_equal(run_in_child(free_in_child, address), 0);
    give(address, NULL);
}

enum {
    THREADS = 3,
    STEPS = 60,
    MAX_WORDS = 16384
};

/* Frees each grant with its work still queued, and checks only at the end what that work saw. */
static void *churn(void *seed)
{
    void *stream = rig_stream_new(0);
    uint32_t base = (uint32_t)draw(seed, 1 << 30);
    uint32_t *results[STEPS];
    size_t counts[STEPS];
    bool is_right = true;
    for (uint32_t step = 0; step < STEPS; step++) {
        counts[step] = MAX_WORDS / 2 + draw(seed, MAX_WORDS / 2);
        results[step] = nt_alloc(counts[step] * 4);
        uint32_t *address = ntx_torch_alloc(counts[step] * 4, 0, stream);
        if (!address)
            return NULL;
        fill(address, counts[step], base + step, stream);
        is_right &= copy_out(results[step], address, counts[step], stream) == NT_OK;
        give(address, stream);
    }
    for (uint32_t step = 0; step < STEPS; step++) {
        is_right &= all_are(results[step], counts[step], base + step);
        nt_free(results[step]);
    }
    return is_right ? stream : NULL;
}

static void threads_on_a_small_device_never_share_live_memory(void **state)
{
    (void)state;
    restart("NT_DEVICE_LIMIT=1M NT_ZERO_COPY=off");
    pthread_t threads[THREADS];
    uint64_t seeds[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        seeds[i] = i + 1;
        assert_int_equal(pthread_create(&threads[i], NULL, churn, &seeds[i]), 0);
    }
    void *streams[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], &streams[i]);
    for (size_t i = 0; i < THREADS; i++) {
        assert_non_null(streams[i]);
        retire(streams[i]);
    }
    assert_int_equal(stat_now("device.granted_bytes"), 0);
}

int run_torch_allocator_tests(void)
{
    const struct CMUnitTest grants[] = {
        TEST(same_stream_gets_its_memory_back_at_once),
        TEST(other_stream_waits_for_the_fence),
        TEST(recorded_streams_hold_memory_back_from_its_own),
        TEST(grant_displaces_copies_and_is_never_displaced),
        TEST(copies_give_way_to_what_a_stream_has_cached_until_there_are_none),
        TEST(tensor_that_grows_leaves_no_trail),
        TEST(statistics_follow_tensors_and_emptying_the_cache_frees_the_rest),
        TEST(freed_segment_goes_back_to_the_runtime_behind_its_stream),
        TEST(upload_comes_behind_the_work_that_had_the_memory_before),
        TEST(bad_arguments_change_nothing),
        TEST(forked_child_may_free_but_not_allocate),
        TEST(threads_on_a_small_device_never_share_live_memory),
    };
    return cmocka_run_group_tests(grants, NULL, NULL);
}
