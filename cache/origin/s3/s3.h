/* S3, and stores that speak its protocol, as a service. */
#ifndef NT_CACHE_ORIGIN_S3_S3_H
#define NT_CACHE_ORIGIN_S3_S3_H

#include "cache/origin/locator.h"
#include "cache/origin/s3/credentials.h"

/* A locator's details. Its `url` is the custom endpoint, or NULL for AWS. */
typedef struct nt_s3 {
    char bucket[256];
    char key[1025]; /* with no trailing slash */
    bool has_slash; /* the user wrote one */
    nt_s3_settings settings;
} nt_s3;

/* From what follows "s3://". */
nt_status nt_s3_locate(nt_locator *locator, nt_slice text);

/* Appends the bucket's URL, ending in '/'. `region` may be empty, for the configured one. */
void nt_s3_add_bucket_url(const nt_locator *locator, const char *region, nt_buffer *out);

extern const nt_task nt_s3_list_task;

#endif
