# One suite, linked with each rig: the tests device.opencl, device.cuda and device.standin.
add_library(nt_device_tests OBJECT test_coherence.c test_limits.c test_promotion.c test_random.c)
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

if(TARGET nt_module_cuda)
    find_package(CUDAToolkit REQUIRED)

    # One small kernel is not worth enabling the language. The driver compiles its PTX.
    add_custom_command(OUTPUT cuda_kernels.o DEPENDS cuda_kernels.cu cuda_kernels.h rig.h
        COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -I${PROJECT_SOURCE_DIR} -O2 -o cuda_kernels.o
                -Xcompiler=-fPIC,-fno-exceptions,-fno-threadsafe-statics
                -c ${CMAKE_CURRENT_SOURCE_DIR}/cuda_kernels.cu)
    nt_add_rig(cuda rig_cuda.c cuda_kernels.o)
    target_link_libraries(test_device_cuda PRIVATE CUDA::cudart_static)

    add_library(nt_cuda_standin SHARED standin.c standin_state.c)
    target_include_directories(nt_cuda_standin PUBLIC ${PROJECT_SOURCE_DIR})
    target_link_libraries(nt_cuda_standin PUBLIC CUDA::toolkit Threads::Threads)

    # The core loads its modules from beside the program, so this one has a folder of its own, where
    # the cuda module is the same source over the stand-in.
    set(folder ${PROJECT_BINARY_DIR}/testbin/standin)
    add_library(nt_module_standin MODULE ${PROJECT_SOURCE_DIR}/allocator/device/cuda.c)
    target_link_libraries(nt_module_standin PRIVATE nt_cuda_standin)
    set_target_properties(nt_module_standin PROPERTIES PREFIX "" OUTPUT_NAME cuda
                                                       LIBRARY_OUTPUT_DIRECTORY ${folder}/nettensors)
    set_target_properties(nt_cuda_standin PROPERTIES C_VISIBILITY_PRESET default
                                                     LIBRARY_OUTPUT_DIRECTORY ${folder})
    file(MAKE_DIRECTORY ${folder}/nettensors)
    file(CREATE_LINK ../../nettensors/curl.so ${folder}/nettensors/curl.so SYMBOLIC)

    nt_add_rig(standin rig_cuda.c test_standin.c)
    target_link_libraries(test_device_standin PRIVATE nt_cuda_standin)
    target_compile_definitions(test_device_standin PRIVATE NT_ON_STANDIN)
    set_target_properties(test_device_standin PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${folder})
    add_dependencies(test_device_standin nt_module_standin)
endif()
