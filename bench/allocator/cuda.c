/* On a GPU: alloc and free on a busy stream beside cudaMallocAsync, and warm promotion beside a
 * pinned copy. Exits with 77 where there is no GPU, and with 1 if a goal is missed. */
#include <cuda_runtime_api.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/os.h"
#include "common/units.h"
#include "nettensors.h"
#include "private/python.h"

#define BALLAST_BYTES NT_GIB

enum {
    PAIRS = 1000,
    BALLAST_FILLS = 128, /* about 50 ms of work for the fastest GPUs */
    COPIES = 20,
    ROUNDS = 5 /* the best one counts, so the first also warms up */
};

static cudaStream_t stream;
static void *ballast;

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

typedef void step_fn(void *host, size_t bytes);

static double mean_ns(step_fn *step, void *host, size_t bytes, int calls)
{
    uint64_t start = nt_now_ns();
    for (int i = 0; i < calls; i++)
        step(host, bytes);
    return (double)(nt_now_ns() - start) / calls;
}

/* With work queued before them, no free can find its memory idle. A `step` that waits for that work
 * pays for it. */
static double best_busy_ns(step_fn *step, size_t bytes)
{
    double best = INFINITY;
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < BALLAST_FILLS; i++)
            cuda(cudaMemsetAsync(ballast, i, BALLAST_BYTES, stream));
        double ns = mean_ns(step, NULL, bytes, PAIRS);
        best = ns < best ? ns : best;
        cuda(cudaStreamSynchronize(stream));
    }
    return best;
}

static double best_copy_ns(step_fn *step, void *host, size_t bytes)
{
    double best = INFINITY;
    memset(host, 1, bytes);
    for (int round = 0; round < ROUNDS; round++) {
        double ns = mean_ns(step, host, bytes, COPIES);
        best = ns < best ? ns : best;
    }
    return best;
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

static void our_pair_for_torch(void *ptr, size_t bytes)
{
    require((ptr = ntx_torch_alloc(bytes, 0, stream)));
    ntx_torch_free(ptr, bytes, 0, stream);
}

static void our_pair_on_stream(void *ptr, size_t bytes)
{
    require((ptr = nt_alloc(bytes)));
    use_on_stream(ptr, bytes, NT_OVERWRITE);
    nt_free(ptr);
}

static const char *verdict(bool is_met)
{
    return is_met ? "ok" : "MISSED";
}

static bool compare_pairs(size_t bytes)
{
    double theirs = best_busy_ns(their_pair, bytes);
    double ours = best_busy_ns(our_pair_for_torch, bytes);
    double in_c = best_busy_ns(our_pair_on_stream, bytes);
    printf("  %8s: cudaMallocAsync %.0f ns, as PyTorch calls us %.0f ns: %s; nt_alloc, acquire, "
           "release and free %.0f ns\n",
           NT_SIZE(bytes), theirs, ours, verdict(ours < theirs), in_c);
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
    double theirs = best_copy_ns(their_copy, pinned, bytes);
    double ours = best_copy_ns(our_copy, heap, bytes);
    double ringed = best_copy_ns(our_copy, file, bytes);
    bool is_met = theirs / ours >= 0.9;
    printf("  %8s: pinned copy %.1f GB/s, from the heap %.0f%% of it: %s; from a file %.0f%%\n",
           NT_SIZE(bytes), (double)bytes / theirs, 100 * theirs / ours, verdict(is_met),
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

    cuda(cudaMalloc(&ballast, BALLAST_BYTES));

    bool is_met = true;
    printf("%s\nAlloc and free on a busy stream\n", device.name);
    for (size_t bytes = 4 * NT_KIB; bytes <= 16 * NT_MIB; bytes *= 16)
        is_met &= compare_pairs(bytes);
    printf("Warm promotion\n");
    for (size_t bytes = 4 * NT_MIB; bytes <= 256 * NT_MIB; bytes *= 8)
        is_met &= compare_copies(bytes);
    return !is_met;
}
