/* Spreads connections over a host's addresses. An object store has many, each of which serves only
 * so much, and libcurl takes the first for all.
 *
 * libcurl does not tell its list. So while connections are being made to a host, a short-lived
 * thread looks its name up now and then, as libcurl's own resolver does, and nobody waits for that.
 * On any client, a new connection then has the address that libcurl tries first swapped with the
 * next in turn; if that fails, libcurl tries the rest. */
#ifndef NT_CACHE_ORIGIN_CURL_ADDRESSES_H
#define NT_CACHE_ORIGIN_CURL_ADDRESSES_H

#include <curl/curl.h>
#include <netinet/in.h>

#include "cache/origin/curl/http.h"

typedef struct nt_host nt_host;

typedef union nt_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} nt_address;

/* How one request connects. Starts as zeros. */
typedef struct nt_dial {
    nt_host *host;
    bool has_begun;
    nt_address first; /* libcurl's choice, and ours; or zeros */
    nt_address chosen;
    bool has_moved_on; /* from ours */
} nt_dial;

/* Does nothing if the request may go by a proxy. */
void nt_dial_begin(nt_dial *dial, CURL *easy, const nt_http_spec *spec);

/* An address that did not lead to a connection loses its turns for some minutes. */
void nt_dial_end(const nt_dial *dial, bool has_connected);

#endif
