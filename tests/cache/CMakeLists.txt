foreach(name fetch/congestion fetch/plan fetch/slow_link prefetch/model_load
             prefetch/readahead store/eviction_policy)
    nt_add_test(${name})
endforeach()

add_library(nt_cache_fixture STATIC fixture.c)
target_link_libraries(nt_cache_fixture PUBLIC nt_test_support nt_core_static PkgConfig::CMOCKA)

foreach(name api/duplicate api/view fetch/fetch fetch/many_files mapping/guest mapping/mapping
             store/damage store/limits store/sharing)
    nt_add_test(${name} BOTH_BACK_ENDS LIBRARIES nt_cache_fixture)
endforeach()

foreach(name api/scattered store/containers store/writer)
    nt_add_test(${name} LIBRARIES nt_cache_fixture)
endforeach()

nt_add_test(store/large_store SOURCES old_entries.c LIBRARIES nt_cache_fixture)
target_link_options(test_large_store PRIVATE LINKER:--wrap=fstatat,--wrap=pread,--wrap=unlink)

# An ordinary user gets a weaker userfaultfd than root does.
foreach(name mapping guest)
    foreach(faults uffd signal)
        nt_register_test(${name}.${faults}.nobody test_${name} NT_FAULTS=${faults}
                         NT_TEST_AS_NOBODY=1)
    endforeach()
endforeach()

nt_add_test(failures SOURCES failing.c LIBRARIES nt_cache_fixture)
foreach(call malloc calloc reallocarray strdup open pread pwrite fstat stat lstat fstatat statvfs
             statfs mkdir unlink link rename renameat2 ftruncate memfd_create lseek opendir fcntl
             fallocate)
    target_link_options(test_failures PRIVATE LINKER:--wrap=${call})
endforeach()

if(NOT NT_SANITIZE)
    nt_add_test(mapping/interposers LIBRARIES nt_cache_fixture)
    set_target_properties(test_interposers PROPERTIES ENABLE_EXPORTS ON)
    nt_add_pytest(bench_peers)
endif()
