include(CheckSymbolExists)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET GLOBAL libxxhash)
set(CMAKE_REQUIRED_LIBRARIES PkgConfig::XXHASH)
check_symbol_exists(XXH3_64bits_withSeed_dispatch xxh_x86dispatch.h NT_HAVE_XXH_DISPATCH)
if(NT_HAVE_XXH_DISPATCH)
    target_compile_definitions(nt_core PRIVATE NT_HAVE_XXH_DISPATCH)
endif()
target_link_libraries(nt_core PUBLIC PkgConfig::XXHASH)

nt_add_sources(nt_core store/*.c prefetch/*.c fetch/*.c mapping/*.c pager/*.c admin/*.c api/*.c
               api/open/*.c)
