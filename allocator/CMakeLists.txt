pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET GLOBAL libxxhash)
target_link_libraries(nt_core PUBLIC PkgConfig::XXHASH)

target_sources(nt_core PRIVATE alloc.c bins.c gc.c host.c index.c init.c point.c pool.c pressure.c
                               slab.c tag.c thread.c upkeep.c warmth.c)
if(EXISTS ${PROJECT_SOURCE_DIR}/cache/CMakeLists.txt)
    target_sources(nt_core PRIVATE remote.c)
    target_compile_definitions(nt_core PRIVATE NT_HAVE_CACHE)
endif()
