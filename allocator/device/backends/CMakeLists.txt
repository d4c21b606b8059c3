# It loads the user's runtime when it is first used, so it needs no toolkit.
nt_add_module(cuda cuda.c cuda_loader.c)
target_link_libraries(nt_module_cuda PRIVATE ${CMAKE_DL_LIBS})

find_package(OpenCL 2.0 QUIET)
if(OpenCL_FOUND)
    nt_add_module(opencl opencl.c)
    target_link_libraries(nt_module_opencl PRIVATE OpenCL::OpenCL)
else()
    message(STATUS "No OpenCL headers: building without the opencl module")
endif()

# The rest is for the tests, the example and the benchmark; the library has no kernel.
#
# NT_HAS_NVCC says whether there is a toolkit that can build them. nvcc is tried, since it refuses
# host compilers that it does not know.
if(NOT DEFINED NT_HAS_NVCC)
    find_package(CUDAToolkit 12 QUIET)
    set(failure 1)
    if(CUDAToolkit_FOUND AND TARGET CUDA::cudart)
        file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/probe.cu "__global__ void probe() {}\n")
        execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -c probe.cu
                        WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
                        RESULT_VARIABLE failure OUTPUT_QUIET ERROR_QUIET)
    endif()
    if(failure EQUAL 0)
        set(NT_HAS_NVCC ON CACHE BOOL "Build the programs that have CUDA kernels")
    else()
        message(STATUS "No usable CUDA toolkit, 12 or later: building no program with CUDA kernels")
    endif()
endif()

# nt_add_kernels(TARGET FILE.cu). Enabling the language would make nvcc a need of every build. The
# driver compiles their PTX.
function(nt_add_kernels target source)
    add_custom_command(OUTPUT ${source}.o DEPENDS ${source} DEPFILE ${source}.d
        COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -O2 -I${PROJECT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/include
                -Xcompiler=-fPIC,-fno-exceptions,-fno-threadsafe-statics -MD -MF ${source}.d
                -c ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${source}.o)
    target_sources(${target} PRIVATE ${source}.o)
    target_link_libraries(${target} PRIVATE CUDA::cudart)
    set_target_properties(${target} PROPERTIES LINKER_LANGUAGE C)
endfunction()
