include(CheckSymbolExists)
pkg_check_modules(XXHASH REQUIRED IMPORTED_TARGET GLOBAL libxxhash)
set(CMAKE_REQUIRED_LIBRARIES PkgConfig::XXHASH)
check_symbol_exists(XXH3_64bits_withSeed_dispatch xxh_x86dispatch.h NT_HAVE_XXH_DISPATCH)
if(NT_HAVE_XXH_DISPATCH)
    target_compile_definitions(nt_core PRIVATE NT_HAVE_XXH_DISPATCH)
endif()
target_link_libraries(nt_core PUBLIC PkgConfig::XXHASH)

target_sources(nt_core PRIVATE
    inbox.c spans.c
    store/blocks.c store/checksum.c store/entry.c store/evict.c store/filelock.c store/ledger.c
    store/names.c store/note.c store/pins.c store/space.c store/store.c store/survey.c
    store/victims.c
    fetch/copies.c fetch/fetcher.c fetch/file.c fetch/janitor.c fetch/learning.c fetch/listener.c
    fetch/part.c fetch/patience.c fetch/place.c fetch/plan.c fetch/profile.c fetch/readahead.c
    fetch/room.c
    mapping/exposure.c mapping/faults.c mapping/hold.c mapping/mapping.c mapping/pages.c
    mapping/segv.c mapping/touch.c mapping/uffd.c
    admin.c batch.c cache.c errand.c fill.c herald.c listing.c open.c pager.c regions.c service.c
    snapshot.c)
