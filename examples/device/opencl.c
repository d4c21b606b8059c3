/* Doubles a tensor on an OpenCL device, with no code to move it there or back.
 *
 *     cc opencl.c $(pkg-config --cflags --libs nettensors) -lOpenCL -o example_opencl */
#define CL_TARGET_OPENCL_VERSION 200
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>

#include <nettensors.h>

static void require(int condition, const char *problem)
{
    if (!condition) {
        fprintf(stderr, "example_opencl: %s\n", problem ? problem : nt_last_error());
        exit(1);
    }
}

static cl_kernel compile(cl_context context)
{
    const char *source = "kernel void twice(global float *x) { x[get_global_id(0)] *= 2; }";
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    require(program && clBuildProgram(program, 0, NULL, NULL, NULL, NULL) == CL_SUCCESS,
            "cannot compile the kernel");
    cl_kernel kernel = clCreateKernel(program, "twice", NULL);
    clReleaseProgram(program);
    return kernel;
}

int main(void)
{
    nt_config *config = nt_config_new();
    require(nt_config_set(config, "NT_DEVICE", "opencl") == NT_OK && nt_init(config) == NT_OK,
            NULL);
    nt_config_free(config);

    /* Kernels and queues belong in the device's own context. */
    nt_device_info device;
    require(nt_device_query(0, &device, sizeof device) == NT_OK, NULL);
    cl_kernel twice = compile(device.context);

    size_t count = 1 << 20;
    float *x = nt_alloc(count * sizeof *x);
    require(x != NULL, NULL);
    for (size_t i = 0; i < count; i++)
        x[i] = (float)i;

    /* Only the first acquire copies anything, and no release waits. */
    for (int round = 0; round < 3; round++) {
        void *on_device = NULL;
        require(nt_acquire(x, NT_TO_END, 0, NT_WRITE, device.stream, &on_device) == NT_OK, NULL);
        require(clSetKernelArgSVMPointer(twice, 0, on_device) == CL_SUCCESS &&
                    clEnqueueNDRangeKernel(device.stream, twice, 1, NULL, &count, NULL, 0, NULL,
                                           NULL) == CL_SUCCESS,
                "cannot launch the kernel");
        require(nt_release(x, NT_TO_END, 0, device.stream) == NT_OK, NULL);
    }

    require(nt_acquire(x, NT_TO_END, NT_HOST, NT_READ, NULL, NULL) == NT_OK, NULL);
    printf("%s made %g of 1000\n", device.name, (double)x[1000]);
    require(x[1000] == 8000, "that should be 8000");
    require(nt_release(x, NT_TO_END, NT_HOST, NULL) == NT_OK, NULL);
    nt_free(x);
    clReleaseKernel(twice);
    return 0;
}
