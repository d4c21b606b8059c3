/* Bundles of CA certificates. OpenSSL 3 takes 80 ms to decode a system's, and libcurl would have it
 * do so for each client. Here a bundle is read once for the process, and a certificate is decoded
 * only when a chain names it. */
#ifndef NT_CACHE_ORIGIN_CURL_TRUST_H
#define NT_CACHE_ORIGIN_CURL_TRUST_H

#include <openssl/ssl.h>

#include "common/util.h"

/* Has `context` verify its peer by the bundle at `path`, and by nothing else. False if that cannot
 * be read. Any thread, but not across a fork. */
bool nt_trust_apply(SSL_CTX *context, const char *path);

#endif
