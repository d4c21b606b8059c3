target_sources(nt_core PRIVATE acquire.c device.c fence.c guard.c lifetime.c memory.c pair.c
                               pending.c policy.c promote.c residents.c ring.c transfer.c
                               turn.c)

# Each module is built if its runtime is found. -DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON, or the
# same for OpenCL, leaves one out.
find_package(CUDAToolkit 11 QUIET)
if(CUDAToolkit_FOUND)
    # The static runtime needs only the driver, and fails cleanly without that.
    nt_add_module(cuda cuda.c)
    target_link_libraries(nt_module_cuda PRIVATE CUDA::cudart_static)
    target_link_options(nt_module_cuda PRIVATE LINKER:--exclude-libs,ALL)
else()
    message(STATUS "No CUDA toolkit: building without the cuda module")
endif()

find_package(OpenCL 2.0 QUIET)
if(OpenCL_FOUND)
    nt_add_module(opencl opencl.c)
    target_link_libraries(nt_module_opencl PRIVATE OpenCL::OpenCL)
else()
    message(STATUS "No OpenCL headers: building without the opencl module")
endif()
