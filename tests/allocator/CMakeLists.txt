add_library(nt_allocator_harness STATIC harness.c)
target_link_libraries(nt_allocator_harness PUBLIC nt_test_support PkgConfig::CMOCKA)

foreach(name chunks demotion files remote_points tracker workspace)
    nt_add_test(${name} LIBRARIES nt_allocator_harness)
endforeach()
target_compile_definitions(test_files PRIVATE NT_PYTHON="${PROJECT_SOURCE_DIR}/scripts/python")

add_subdirectory(device)
