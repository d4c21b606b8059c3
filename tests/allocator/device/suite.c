#include "tests/allocator/device/suite.h"

#include <stdlib.h>

#include "allocator/device/pending.h"

nt_device_info device_info(int device)
{
    nt_device_info info;
    assert_ok(nt_device_query(device, &info, sizeof info));
    return info;
}

uint32_t *new_counting(size_t bytes, uint32_t first)
{
    uint32_t *words = nt_alloc(bytes);
    assert_ok(status_of(words));
    for (size_t i = 0; i < bytes / 4; i++)
        words[i] = first + (uint32_t)i;
    return words;
}

uint32_t *new_pinned(size_t bytes, uint32_t first)
{
    uint32_t *words = new_counting(bytes, first);
    assert_ok(visit(words, bytes, 0, NULL));
    assert_ok(nt_demote(words, bytes));
    while (stat_now("pending.bytes") > 0)
        assert_ok(nt_pending_retire(&(size_t){0}));
    return words;
}

nt_status run_on_device(int device, void *stream, rig_kernel kernel)
{
    size_t bytes = kernel.count * 4;
    void *into = NULL;
    void *from = NULL;
    nt_status status = nt_acquire(kernel.into, bytes, device, kernel.keep ? NT_WRITE : NT_OVERWRITE,
                                  stream, &into);
    if (status != NT_OK)
        return status;
    if (kernel.from)
        status = nt_acquire(kernel.from, bytes, device, NT_READ, stream, &from);
    if (status == NT_OK)
        rig_launch(device, stream, (rig_kernel){into, from, kernel.count, kernel.keep, kernel.add});
    if (from)
        status = nt_release(kernel.from, bytes, device, stream);
    nt_status released = nt_release(kernel.into, bytes, device, stream);
    return status != NT_OK ? status : released;
}

nt_status add_on_device(int device, void *stream, uint32_t *words, size_t bytes, uint32_t amount)
{
    return run_on_device(device, stream, (rig_kernel){words, NULL, bytes / 4, 1, amount});
}

bool counts_from(const uint32_t *words, size_t bytes, uint32_t first)
{
    if (nt_acquire(words, bytes, NT_HOST, NT_READ, NULL, NULL) != NT_OK)
        return false;
    size_t i = 0;
    while (i < bytes / 4 && words[i] == first + (uint32_t)i)
        i++;
    return nt_release(words, bytes, NT_HOST, NULL) == NT_OK && i == bytes / 4;
}

nt_status visit(const void *ptr, size_t bytes, int device, void *stream)
{
    nt_status status = nt_acquire(ptr, bytes, device, NT_READ, stream, NULL);
    return status == NT_OK ? nt_release(ptr, bytes, device, stream) : status;
}

int main(int argc, char **argv)
{
#ifdef NT_ON_STANDIN
    play_cuda_part(argv[argc - 1]);
#endif
    rig_start();
    if (argc > 1)
        return argv[1][0] == '/' ? exit_with_a_file_on_the_device(argv[1])
                                 : exit_with_work_in_flight();
    cmocka_set_test_filter(getenv("NT_TEST_ONLY"));
    int failures = run_coherence_tests() + run_limit_tests() + run_promotion_tests();
    failures += run_stall_tests() + run_torch_allocator_tests() + run_random_tests();
    failures += run_staging_tests() + run_steady_state_tests() + run_stranding_tests();
#ifdef NT_ON_STANDIN
    failures += run_standin_tests() + run_cuda_rule_tests() + run_torch_on_cuda_tests();
#endif
    return failures > 0;
}
