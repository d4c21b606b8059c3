add_library(nt_origin_client STATIC client.c hub.c)
target_link_libraries(nt_origin_client PUBLIC nt_test_support PkgConfig::CMOCKA)
target_compile_definitions(nt_origin_client PUBLIC NT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

foreach(name urls replies web faults threads addresses nginx local_files mount hub s3 seaweedfs)
    nt_add_test(origin_${name} LIBRARIES nt_origin_client)
endforeach()
# So that libcurl and our module call its getaddrinfo.
set_target_properties(test_origin_addresses PROPERTIES ENABLE_EXPORTS ON)

nt_add_test(origin_pointer BOTH_BACK_ENDS LIBRARIES nt_origin_client)

nt_add_pytest(ordinary_servers)
nt_add_pytest(outages)
pkg_check_modules(CRYPTO REQUIRED IMPORTED_TARGET libcrypto)
nt_add_program(two_handshakes two_handshakes.c)
target_link_libraries(two_handshakes PRIVATE -Wl,--no-as-needed PkgConfig::CRYPTO)
set_target_properties(two_handshakes PROPERTIES ENABLE_EXPORTS ON)
nt_add_pytest(trust)
nt_add_pytest(mounts)

nt_add_program(reader reader.c)
target_link_libraries(reader PRIVATE nt_test_support)
nt_add_pytest(credentials)
nt_add_pytest(buckets)

set(pytest ${PROJECT_SOURCE_DIR}/scripts/python -B -m pytest -q -p no:cacheprovider)
nt_register_test(hub_stand_in "${pytest};${CMAKE_CURRENT_SOURCE_DIR}/test_hub_stand_in.py")

# Deferred, since the fuzzers' directory comes after this one.
cmake_language(DEFER DIRECTORY ${PROJECT_SOURCE_DIR}
               CALL nt_add_fuzzer origin tests/cache/origin/fuzz_origin.c)
if(NT_FUZZ)
    include(seeds.cmake)
endif()
