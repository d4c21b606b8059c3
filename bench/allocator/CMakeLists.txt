# The worker links the shared library, as a user's program does.
add_executable(bench_allocator_worker worker.c trace.c)
target_include_directories(bench_allocator_worker PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(bench_allocator_worker PRIVATE nettensors Threads::Threads m)
set_target_properties(bench_allocator_worker PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/testbin)

nt_add_program(bench_allocator main.c)
target_link_libraries(bench_allocator PRIVATE nt_test_support)
target_compile_definitions(bench_allocator PRIVATE
                           NT_WORKER="$<TARGET_FILE:bench_allocator_worker>")
add_dependencies(bench_allocator bench_allocator_worker)

if(TARGET nt_module_cuda)
    find_package(CUDAToolkit REQUIRED)
    nt_add_program(bench_cuda cuda.c)
    target_link_libraries(bench_cuda PRIVATE CUDA::cudart_static)
endif()
