/* Reading requests from a connection, and writing to it. */
#ifndef NT_BENCH_ORIGIN_REQUEST_H
#define NT_BENCH_ORIGIN_REQUEST_H

#include "common/util.h"

enum {
    HEAD_BYTES = 8192
};

typedef struct request {
    int socket;
    char head[HEAD_BYTES]; /* as it came */
    char path[HEAD_BYTES]; /* still encoded */
    char *query;           /* within `path`'s array; empty if there is none */
    bool is_head;
    bool is_last; /* of its connection */
} request;

/* Reads the next request from `self->socket`. False at the end, or if it is no GET or HEAD. */
bool request_read(request *self);

/* The value of a header, up to the end of the head; or NULL. */
const char *request_header(const request *self, const char *name);

void percent_decode(char *text);

/* Returns the bytes that were sent: fewer than `length` if the client has gone. */
size_t send_bytes(int socket, const void *bytes, size_t length, int flags);
bool send_text(int socket, int flags, const char *format, ...) NT_PRINTF(3, 4);

/* A whole reply. Each of `headers` ends in CRLF. */
bool request_answer(const request *self, uint64_t status, const char *headers, const char *body);

#endif
