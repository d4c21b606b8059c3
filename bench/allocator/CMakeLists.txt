# The worker links the shared library, as a user's program does.
add_executable(bench_allocator_worker worker.c trace.c)
target_include_directories(bench_allocator_worker PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(bench_allocator_worker PRIVATE nettensors Threads::Threads m)
set_target_properties(bench_allocator_worker PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/testbin)

add_library(mimalloc_override MODULE mimalloc_override.c)
target_compile_options(mimalloc_override PRIVATE -fno-plt)
set_target_properties(mimalloc_override PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/testbin)

nt_add_program(bench_allocator main.c)
target_link_libraries(bench_allocator PRIVATE nt_test_support bench_support)
target_compile_definitions(bench_allocator PRIVATE
                           NT_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
                           NT_MIMALLOC_OVERRIDE="$<TARGET_FILE:mimalloc_override>"
                           NT_WORKER="$<TARGET_FILE:bench_allocator_worker>")
add_dependencies(bench_allocator bench_allocator_worker mimalloc_override)

if(NT_HAS_NVCC)
    find_package(CUDAToolkit REQUIRED)
    nt_add_program(bench_cuda cuda.c)
    target_link_libraries(bench_cuda PRIVATE CUDA::cudart)
endif()

# The core once more, counting nothing. Only `cmake --build build --target bench_stats` builds it,
# and that also runs the comparison.
add_library(nt_without_stats MODULE EXCLUDE_FROM_ALL $<TARGET_PROPERTY:nt_core,SOURCES>)
target_compile_definitions(nt_without_stats PRIVATE NT_WITHOUT_STATS
                           $<TARGET_PROPERTY:nt_core,COMPILE_DEFINITIONS>)
target_include_directories(nt_without_stats PRIVATE $<TARGET_PROPERTY:nt_core,INCLUDE_DIRECTORIES>)
target_link_libraries(nt_without_stats PRIVATE $<TARGET_PROPERTY:nt_core,INTERFACE_LINK_LIBRARIES>)
target_link_options(nt_without_stats PRIVATE $<TARGET_PROPERTY:nettensors,LINK_OPTIONS>)
set_target_properties(nt_without_stats PROPERTIES EXPORT_COMPILE_COMMANDS OFF
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/testbin)

nt_add_program(bench_stats_compare stats.c)
target_link_libraries(bench_stats_compare PRIVATE nt_test_support)
target_compile_definitions(bench_stats_compare PRIVATE
                           NT_WITH_STATS_PATH="$<TARGET_FILE:nettensors>"
                           NT_WITHOUT_STATS_PATH="${PROJECT_BINARY_DIR}/testbin/libnt_without_stats.so")
add_custom_target(bench_stats COMMAND bench_stats_compare DEPENDS nettensors nt_without_stats
                  USES_TERMINAL)
