/* On a GPU: alloc and free beside cudaMallocAsync, and warm promotion beside a pinned copy. Exits
 * with 77 where there is no GPU, and with 1 if a goal is missed. */
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/os.h"
#include "common/units.h"
#include "nettensors.h"

enum {
    PAIRS = 20000,
    COPIES = 20,
    ROUNDS = 5 /* the best one counts, so the first also warms up */
};

static cudaStream_t stream;

static void cuda(cudaError_t code)
{
    if (code != cudaSuccess) {
        fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(code));
        exit(2);
    }
}

static void require(bool ok)
{
    if (!ok) {
        fprintf(stderr, "%s\n", nt_last_error());
        exit(2);
    }
}

/* The least time for one call of `step`, until the stream is idle. */
static double best_ns(void (*step)(void *, size_t), void *host, size_t bytes, int calls)
{
    uint64_t best = UINT64_MAX;
    for (int round = 0; round < ROUNDS; round++) {
        uint64_t start = nt_now_ns();
        for (int i = 0; i < calls; i++)
            step(host, bytes);
        cuda(cudaStreamSynchronize(stream));
        best = nt_min(best, nt_now_ns() - start);
    }
    return (double)best / calls;
}

static void use_on_stream(void *ptr, size_t bytes, nt_access access)
{
    require(nt_acquire(ptr, bytes, 0, access, stream, NULL) == NT_OK &&
            nt_release(ptr, bytes, 0, stream) == NT_OK);
}

static void their_pair(void *ptr, size_t bytes)
{
    cuda(cudaMallocAsync(&ptr, bytes, stream));
    cuda(cudaFreeAsync(ptr, stream));
}

static void our_pair(void *ptr, size_t bytes)
{
    require((ptr = nt_alloc_with(bytes, 0, NULL, NT_ALLOC_PROMOTED)));
    nt_free(ptr);
}

static void our_pair_on_stream(void *ptr, size_t bytes)
{
    require((ptr = nt_alloc(bytes)));
    use_on_stream(ptr, bytes, NT_OVERWRITE);
    nt_free(ptr);
}

static bool compare_pairs(size_t bytes)
{
    double theirs = best_ns(their_pair, NULL, bytes, PAIRS);
    double ours = best_ns(our_pair, NULL, bytes, PAIRS);
    double ordered = best_ns(our_pair_on_stream, NULL, bytes, PAIRS);
    printf("  %8s: cudaMallocAsync %.0f ns, nettensors %.0f ns: %s; with acquire and release %.0f "
           "ns\n",
           NT_SIZE(bytes), theirs, ours, ours < theirs ? "ok" : "MISSED", ordered);
    return ours < theirs;
}

static void *their_target;

static void their_copy(void *host, size_t bytes)
{
    cuda(cudaMemcpyAsync(their_target, host, bytes, cudaMemcpyHostToDevice, stream));
    cuda(cudaStreamSynchronize(stream));
}

static void our_copy(void *host, size_t bytes)
{
    use_on_stream(host, bytes, NT_READ);
    cuda(cudaStreamSynchronize(stream));
    require(nt_demote(host, bytes) == NT_OK);
}

static bool compare_copies(size_t bytes)
{
    void *pinned = NULL;
    void *heap = nt_alloc(bytes);
    void *file = nt_alloc_temporary(bytes);
    require(heap && file);
    cuda(cudaMallocHost(&pinned, bytes));
    cuda(cudaMalloc(&their_target, bytes));
    double theirs = best_ns(their_copy, memset(pinned, 1, bytes), bytes, COPIES);
    double ours = best_ns(our_copy, memset(heap, 1, bytes), bytes, COPIES);
    double ringed = best_ns(our_copy, memset(file, 1, bytes), bytes, COPIES);
    bool is_met = theirs / ours >= 0.9;
    printf("  %8s: pinned copy %.1f GB/s, from the heap %.0f%% of it: %s; from a file %.0f%%\n",
           NT_SIZE(bytes), (double)bytes / theirs, 100 * theirs / ours, is_met ? "ok" : "MISSED",
           100 * theirs / ringed);
    cuda(cudaFree(their_target));
    cuda(cudaFreeHost(pinned));
    nt_free(heap);
    nt_free(file);
    return is_met;
}

int main(void)
{
    nt_device_info device;
    setenv("NT_DEVICE", "cuda", 1);
    if (nt_device_query(0, &device, sizeof device) != NT_OK) {
        printf("skipped: %s\n", nt_last_error());
        return 77;
    }

    /* By default the runtime's pool gives everything back at each synchronisation. */
    cudaMemPool_t pool = NULL;
    cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    cuda(cudaDeviceGetDefaultMemPool(&pool, 0));
    cuda(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &(uint64_t){UINT64_MAX}));

    bool is_met = true;
    printf("%s\nAlloc and free\n", device.name);
    for (size_t bytes = 4 * NT_KIB; bytes <= 64 * NT_MIB; bytes *= 16)
        is_met &= compare_pairs(bytes);
    printf("Warm promotion\n");
    for (size_t bytes = 4 * NT_MIB; bytes <= 256 * NT_MIB; bytes *= 8)
        is_met &= compare_copies(bytes);
    return !is_met;
}
