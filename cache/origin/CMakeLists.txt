pkg_check_modules(ORIGIN REQUIRED IMPORTED_TARGET GLOBAL jansson libxxhash)
pkg_check_modules(HTTP REQUIRED IMPORTED_TARGET libcurl>=7.80 libssl libcrypto)

target_sources(nt_core PRIVATE
    policy/buffer.c policy/document.c policy/listing.c policy/reply.c policy/retry.c
    policy/secret.c policy/slice.c policy/url.c policy/version.c
    exchange.c local.c locator.c net.c origin.c probe.c read.c route.c task.c transfer.c
    hub/hub.c hub/list.c hub/locate.c hub/name.c hub/resolve.c
    s3/credentials.c s3/helper.c s3/list.c s3/s3.c s3/sign.c)
target_link_libraries(nt_core PUBLIC PkgConfig::ORIGIN)

nt_add_module(curl curl/http.c)
target_compile_definitions(nt_module_curl PRIVATE NT_VERSION="${PROJECT_VERSION}")
target_link_libraries(nt_module_curl PRIVATE PkgConfig::HTTP Threads::Threads)
