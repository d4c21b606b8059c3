nt_add_program(bench_cache main.c jobs.c rig.c ${PROJECT_SOURCE_DIR}/tests/cache/old_entries.c)
target_link_libraries(bench_cache PRIVATE nt_test_support bench_support)
set_source_files_properties(jobs.c PROPERTIES COMPILE_OPTIONS -O3)
