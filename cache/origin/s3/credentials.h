/* What the AWS variables and profile files say. No metadata address is ever asked. */
#ifndef NT_CACHE_ORIGIN_S3_CREDENTIALS_H
#define NT_CACHE_ORIGIN_S3_CREDENTIALS_H

#include "cache/origin/policy/slice.h"
#include "common/error.h"

/* With no `id`, requests go unsigned. */
typedef struct nt_s3_keys {
    char id[256];
    char secret[256];
    char token[8192];
} nt_s3_keys;

typedef struct nt_s3_settings {
    nt_s3_keys keys;
    char region[64];
    char endpoint[1024]; /* empty for AWS itself */
    const char *endpoint_source;
} nt_s3_settings;

nt_status nt_s3_settings_load(nt_s3_settings *settings, bool wants_keys);

/* `source` is for the error. */
nt_status nt_s3_keys_set(nt_s3_keys *keys, nt_slice id, nt_slice secret, nt_slice token,
                         const char *source);

/* Runs a credential_process, unless what it last gave is still good. */
nt_status nt_s3_run_helper(nt_s3_keys *keys, const char *command);

/* Finds `[heading]` in a profile file. A key that is indented below another is "outer.inner". */
bool nt_s3_profile_section(nt_slice file, const char *heading, nt_slice *section);
nt_slice nt_s3_profile_value(nt_slice section, const char *key);

bool nt_s3_is_region(nt_slice text);

#endif
