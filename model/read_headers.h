/* Fetches what the parsers ask for. They get copies, so that no failure becomes a fault. */
#ifndef NT_MODEL_READ_HEADERS_H
#define NT_MODEL_READ_HEADERS_H

#include "model/formats/table/header.h"

#define NT_CHUNK_END_BYTES NT_KIB /* a chunk is a zip archive, with little at either end */

/* A mapped file, or a chunk of one. */
typedef struct nt_header_source {
    const char *address;
    size_t bytes;
    const char *name;
    const char *key;   /* of a chunk; else NULL */
    nt_header *header; /* starts empty, and must be freed whatever happens */
} nt_header_source;

/* What has been read so far, which is held to the limits for a whole model. Starts all zero. */
typedef struct nt_header_totals {
    uint64_t bytes;
    size_t tensor_count;
    nt_range *ranges; /* with no `into`; for free() */
    size_t range_count;
} nt_header_totals;

/* All at once, so that the round trips are those of the slowest. */
nt_status nt_read_headers(const nt_header_source *sources, size_t count, nt_header_totals *totals);

#endif
