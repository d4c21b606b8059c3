// Doubles a tensor on a CUDA device, with no code to move it there or back.
//
//     nvcc cuda.cu $(pkg-config --cflags --libs nettensors) -o example_cuda
#include <stdio.h>
#include <stdlib.h>

#include <nettensors.h>

static void require(bool condition, const char *problem = nullptr)
{
    if (!condition) {
        fprintf(stderr, "example_cuda: %s\n", problem ? problem : nt_last_error());
        exit(1);
    }
}

static __global__ void twice(float *x)
{
    x[blockIdx.x * blockDim.x + threadIdx.x] *= 2;
}

int main()
{
    const unsigned count = 1 << 20;
    cudaStream_t stream;
    cudaError_t code = cudaStreamCreate(&stream);
    require(code == cudaSuccess, cudaGetErrorString(code));

    float *x = static_cast<float *>(nt_alloc(count * sizeof *x));
    require(x != nullptr);
    for (unsigned i = 0; i < count; i++)
        x[i] = static_cast<float>(i);

    // Only the first acquire copies anything, and no release waits.
    for (int round = 0; round < 3; round++) {
        void *on_device;
        require(nt_acquire(x, NT_TO_END, 0, NT_WRITE, stream, &on_device) == NT_OK);
        twice<<<count / 256, 256, 0, stream>>>(static_cast<float *>(on_device));
        require(nt_release(x, NT_TO_END, 0, stream) == NT_OK);
    }

    require(nt_acquire(x, NT_TO_END, NT_HOST, NT_READ, nullptr, nullptr) == NT_OK);
    printf("the device made %g of 1000\n", x[1000]);
    require(x[1000] == 8000, "that should be 8000");
    require(nt_release(x, NT_TO_END, NT_HOST, nullptr) == NT_OK);
    nt_free(x);
    return 0;
}
