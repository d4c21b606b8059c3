pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET GLOBAL jansson)
pkg_check_modules(ZLIB REQUIRED IMPORTED_TARGET GLOBAL zlib)
target_link_libraries(nt_core PUBLIC PkgConfig::JANSSON PkgConfig::ZLIB)

nt_add_sources(nt_core *.c formats/*.c formats/table/*.c)
