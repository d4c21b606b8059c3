# One suite, linked with each rig: the tests device.opencl, device.cuda and device.standin.
add_library(nt_device_tests OBJECT test_coherence.c test_limits.c test_promotion.c test_random.c
                                   test_staging.c test_stalls.c test_steady_state.c test_stranding.c
                                   test_torch_allocator.c)
target_link_libraries(nt_device_tests PUBLIC nt_allocator_harness)

function(nt_add_rig name)
    nt_add_program(test_device_${name} suite.c ${ARGN})
    target_link_libraries(test_device_${name} PRIVATE nt_device_tests)
    nt_register_test(device.${name} test_device_${name})
endfunction()

if(TARGET nt_module_opencl)
    find_package(OpenCL REQUIRED)
    nt_add_rig(opencl rig_opencl.c)
    target_link_libraries(test_device_opencl PRIVATE OpenCL::OpenCL)
    target_compile_definitions(test_device_opencl PRIVATE
                               NT_KERNEL_CACHE="${CMAKE_CURRENT_BINARY_DIR}/kernels")
endif()

if(NT_HAS_NVCC)
    find_package(CUDAToolkit REQUIRED)
    nt_add_rig(cuda rig_cuda.c)
    nt_add_kernels(test_device_cuda cuda_kernels.cu)
endif()

add_subdirectory(standin)
nt_add_rig(standin rig_cuda.c test_standin.c test_cuda_rules.c test_torch_on_cuda.c)
target_link_libraries(test_device_standin PRIVATE nt_cuda_standin)
target_compile_definitions(test_device_standin PRIVATE NT_ON_STANDIN)

nt_add_program(find_devices find_devices.c)
add_dependencies(find_devices nt_standin_12 nt_standin_13)
nt_add_pytest(cuda_runtimes)

if(TARGET example_opencl)
    nt_register_test(example.opencl example_opencl
                     POCL_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/kernels ASAN_OPTIONS=detect_leaks=0)
    set_tests_properties(example.opencl PROPERTIES SKIP_REGULAR_EXPRESSION "there is no opencl device")
endif()
