/* What PyTorch's allocator and uploads ask of CUDA, as the stand-in counts it. */
#include "tests/allocator/device/suite.h"

#include <pthread.h>

#include "private/python.h"
#include "tests/allocator/device/standin.h"

/* Tensors of several sizes, whose lives overlap as a layer's do. */
static void run_layer(void *stream)
{
    static const size_t sizes[] = {4096, 3 * NT_MIB, 100, 7 * NT_MIB, 2 * NT_MIB, 512 * NT_KIB};
    void *input = NULL;
    for (size_t i = 0; i < NT_COUNT_OF(sizes); i++) {
        void *output = ntx_torch_alloc(sizes[i], 0, stream);
        assert_non_null(output);
        ntx_torch_free(input, 0, 0, stream);
        input = output;
    }
    ntx_torch_free(input, 0, 0, stream);
}

static void reuse_on_a_busy_stream_makes_no_call(void **state)
{
    (void)state;
    void *stream = rig_stream_new(0);
    ntx_torch_free(ntx_torch_alloc(16 * NT_MIB, 0, stream), 0, 0, stream);
    run_layer(stream);
    rig_stall(0, stream);
    size_t calls = standin_count().calls;
    for (int layer = 0; layer < 100; layer++)
        run_layer(stream);
    assert_int_equal(standin_count().calls, calls);
    rig_resume();
    ntx_torch_empty_cache();
    rig_stream_free(0, stream);
}

static void capturing_stream_gets_nothing_even_from_its_cache(void **state)
{
    (void)state;
    void *stream = rig_stream_new(0);
    void *other = rig_stream_new(0);
    run_layer(stream);
    ntx_torch_capture_begin();
    assert_int_equal(cudaStreamBeginCapture(stream, CUDA_GLOBAL_CAPTURE), 0);
    assert_fails(status_of(ntx_torch_alloc(4096, 0, stream)), NT_ERR_UNSUPPORTED, "mem_pool");
    run_layer(other);
    assert_int_equal(cudaStreamEndCapture(stream, &(struct CUgraph_st *){NULL}), 0);
    ntx_torch_capture_end();
    run_layer(stream);
    ntx_torch_empty_cache();
    rig_stream_free(0, stream);
    rig_stream_free(0, other);
}

/* Another thread would pass the same handle, and mean another stream. */
static void per_thread_stream_has_no_cache(void **state)
{
    (void)state;
    void *first = ntx_torch_alloc(NT_MIB, 0, CUDA_THREAD_STREAM);
    rig_stall(0, CUDA_THREAD_STREAM);
    ntx_torch_free(first, 0, 0, CUDA_THREAD_STREAM);
    void *second = ntx_torch_alloc(NT_MIB, 0, CUDA_THREAD_STREAM);
    assert_ptr_not_equal(second, first);
    rig_resume();
    ntx_torch_free(second, 0, 0, CUDA_THREAD_STREAM);
}

static void *free_on_own_stream(void *address)
{
    ntx_torch_free(address, 0, 0, CUDA_THREAD_STREAM);
    return NULL;
}

/* As autograd's threads, and the collector, free what others allocated. */
static void per_thread_stream_holds_back_what_another_thread_frees(void **state)
{
    (void)state;
    restart("NT_DEVICE_LIMIT=1M NT_TIMEOUT=100ms");
    void *stream = rig_stream_new(0);
    void *address = ntx_torch_alloc(NT_MIB, 0, CUDA_THREAD_STREAM);
    rig_stall(0, CUDA_THREAD_STREAM);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, free_on_own_stream, address), 0);
    pthread_join(thread, NULL);
    void *again = ntx_torch_alloc(NT_MIB, 0, stream);
    rig_resume();
    assert_null(again);
    rig_stream_free(0, stream);
}

/* The stand-in aborts if memory is freed under queued work. */
static void freed_segment_waits_for_a_stream_that_was_never_named(void **state)
{
    (void)state;
    void *replaying = rig_stream_new(0);
    uint32_t *segment = ntx_segment_alloc(2 * NT_MIB, 0, NULL);
    rig_launch(0, replaying, (rig_kernel){segment, NULL, 1024, 0, 1});
    ntx_segment_free(segment, 0, 0, NULL);
    assert_int_equal(device_info(0).used_bytes, 0);
    rig_stream_free(0, replaying);
}

static void upload_copies_from_pinned_memory_only(void **state)
{
    (void)state;
    void *file = nt_alloc_temporary(9 * NT_MIB);
    void *segment = ntx_segment_alloc(9 * NT_MIB, 1, NULL);
    size_t pageable_copies = standin_count().pageable_copies;
    assert_ok(ntx_upload(&(nt_range){file, 9 * NT_MIB, segment}, 1, 1, NULL, NULL, NULL));
    assert_int_equal(standin_count().pageable_copies, pageable_copies);
    assert_int_equal(stat_grown("device.upload_bytes"), 9 * NT_MIB);
    ntx_segment_free(segment, 0, 1, NULL);
    nt_free(file);
}

int run_torch_on_cuda_tests(void)
{
    const struct CMUnitTest on_cuda[] = {
        TEST(reuse_on_a_busy_stream_makes_no_call),
        TEST(capturing_stream_gets_nothing_even_from_its_cache),
        TEST(per_thread_stream_has_no_cache),
        TEST(per_thread_stream_holds_back_what_another_thread_frees),
        TEST(freed_segment_waits_for_a_stream_that_was_never_named),
        TEST(upload_copies_from_pinned_memory_only),
    };
    return cmocka_run_group_tests(on_cuda, NULL, NULL);
}
