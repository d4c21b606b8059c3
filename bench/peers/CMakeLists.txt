# The reader links the shared library, as a user's program does.
add_executable(bench_reader reader.c)
target_link_libraries(bench_reader PRIVATE nettensors bench_support)
add_executable(bench_parallel_pread parallel_pread.c)
target_link_libraries(bench_parallel_pread PRIVATE bench_support Threads::Threads)
set_target_properties(bench_reader bench_parallel_pread PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/testbin)
