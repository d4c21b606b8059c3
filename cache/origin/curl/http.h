/* The curl module: single HTTP/1.1 requests on a pool of connections, and the hashes that
 * go with them. It follows no redirect, makes no retry and keeps no time limit: the core decides.
 * One thread at a time may use a client. */
#ifndef NT_CACHE_ORIGIN_CURL_HTTP_H
#define NT_CACHE_ORIGIN_CURL_HTTP_H

#include "common/module.h"
#include "common/util.h"

/* Where the distributions keep their CA certificates. */
#define NT_HTTP_SYSTEM_BUNDLES                                                                     \
    "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",                      \
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "/etc/ssl/ca-bundle.pem",             \
        "/etc/ssl/cert.pem"

typedef struct nt_http_client nt_http_client;
typedef struct nt_http_request nt_http_request;

typedef enum nt_http_flow {
    NT_HTTP_MORE,
    NT_HTTP_PAUSE, /* the same bytes come again, first, on `resume` */
    NT_HTTP_STOP
} nt_http_flow;

typedef enum nt_http_result {
    NT_HTTP_COMPLETE,
    NT_HTTP_BROKEN,      /* on the way, or by NT_HTTP_STOP */
    NT_HTTP_UNREACHABLE, /* no address, or refused */
    NT_HTTP_UNTRUSTED,   /* a bad certificate, or not HTTP */
    NT_HTTP_FORBIDDEN,   /* by the proxy */
    NT_HTTP_MISUSED      /* a URL, proxy or CA file that cannot be used */
} nt_http_result;

/* These run within `act`, `tick` and `resume`, and may not call the module. */
typedef struct nt_http_events {
    void (*sent)(void *context); /* again, if a kept connection turns out to be dead */
    bool (*head_line)(void *context, const char *line, size_t length);
    nt_http_flow (*body)(void *context, const char *bytes, size_t length);
    void (*end)(void *context, nt_http_result result, const char *detail);
} nt_http_events;

/* The texts are copied. Those after `headers` may be NULL. */
typedef struct nt_http_spec {
    const char *url;
    const char *headers; /* each ends in '\n' */
    const char *user;    /* "name:password", for basic authentication */
    const char *body;    /* makes it a POST */
    const char *cookies; /* as the call of that name gave them */
    const char *proxy;
    const char *no_proxy;
    const char *ca_file;
    const char *ca_directory;
    bool is_head;
    bool wants_new_connection;
    uint64_t expected_bytes;
    const nt_http_events *events;
    void *context;
} nt_http_spec;

enum {
    NT_MD5_BYTES = 16,
    NT_SHA256_BYTES = 32
};

typedef struct nt_http_api {
    /* On a thread of the program, before the rest. Any number of times. */
    bool (*initialize)(void);

    /* The client puts its sockets into `epoll`, with data.fd set. NULL for lack of memory. */
    nt_http_client *(*client_new)(int epoll);
    void (*client_free)(nt_http_client *client);

    /* While it has more connections than this, in use or not, it closes one as a request ends. */
    void (*keep)(nt_http_client *client, unsigned connections);

    void (*act)(nt_http_client *client, int fd, uint32_t epoll_events);
    void (*tick)(nt_http_client *client);
    long (*ms_to_tick)(nt_http_client *client); /* -1: never */

    nt_http_request *(*start)(nt_http_client *client, const nt_http_spec *spec);
    void (*resume)(nt_http_request *request);

    /* Those that it was started with, as its reply has changed them: lines of a Netscape cookie
     * file, for free(). NULL for lack of memory. */
    char *(*cookies)(nt_http_request *request);

    void (*close)(nt_http_request *request); /* also after its end; no event follows */

    bool (*sha256)(const void *bytes, size_t length, unsigned char digest[NT_SHA256_BYTES]);
    bool (*hmac_sha256)(const void *key, size_t key_length, const char *text,
                        unsigned char digest[NT_SHA256_BYTES]);
    bool (*md5)(const char *text, unsigned char digest[NT_MD5_BYTES]);

    /* Slow on purpose, so that guessing is. */
    bool (*hash_password)(const char *password, const unsigned char *salt, size_t salt_length,
                          void *hash, size_t hash_length);
} nt_http_api;

#endif
