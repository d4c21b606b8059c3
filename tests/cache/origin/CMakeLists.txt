add_library(nt_origin_client STATIC client.c)
target_link_libraries(nt_origin_client PUBLIC nt_test_support PkgConfig::CMOCKA)

foreach(name urls replies web faults nginx local_files)
    nt_add_test(origin_${name} LIBRARIES nt_origin_client)
endforeach()
