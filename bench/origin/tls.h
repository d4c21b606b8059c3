/* TLS 1.3, on the same port as plain HTTP. A connection has a thread to itself, and so these act on
 * the calling thread's. */
#ifndef NT_BENCH_ORIGIN_TLS_H
#define NT_BENCH_ORIGIN_TLS_H

#include <sys/types.h>

#include "common/util.h"

/* Makes a key, and writes to `path` a certificate for 127.0.0.1 and then that key. */
void tls_start(const char *path);

/* Shakes hands, if TLS was started and the client begins with it. False if that fails. */
bool tls_accept(int socket);
bool tls_is_in_use(void);
void tls_end(void);

/* As recv and send, with or without TLS. */
ssize_t tls_receive(int socket, void *into, size_t length);
ssize_t tls_send(int socket, const void *bytes, size_t length, int flags);

#endif
