pkg_check_modules(ORIGIN REQUIRED IMPORTED_TARGET GLOBAL jansson libxxhash)
pkg_check_modules(HTTP REQUIRED IMPORTED_TARGET libcurl>=7.80 libssl libcrypto)

nt_add_sources(nt_core *.c credentials/*.c policy/*.c hub/*.c mount/*.c s3/*.c)
target_link_libraries(nt_core PUBLIC PkgConfig::ORIGIN)

nt_add_module(curl curl/addresses.c curl/http.c curl/trust.c)
target_compile_definitions(nt_module_curl PRIVATE NT_VERSION="${PROJECT_VERSION}")
target_link_libraries(nt_module_curl PRIVATE PkgConfig::HTTP Threads::Threads)
