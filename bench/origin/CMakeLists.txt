# The loopback origin. It shares the machine with what it measures, so it is never instrumented.
pkg_check_modules(TLS REQUIRED IMPORTED_TARGET libssl libcrypto)
add_executable(loopback_origin content.c control.c link.c listener.c main.c reply.c request.c
                               state.c tls.c ${PROJECT_SOURCE_DIR}/tests/support/pattern.c)
target_include_directories(loopback_origin PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(loopback_origin PRIVATE PkgConfig::TLS Threads::Threads)
target_compile_options(loopback_origin PRIVATE -O3 -fno-sanitize=all)
target_link_options(loopback_origin PRIVATE -fno-sanitize=all)
set_target_properties(loopback_origin PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/testbin)

nt_add_program(bench_bad_link bench_bad_link.c)
target_link_libraries(bench_bad_link PRIVATE nt_test_support bench_support)
