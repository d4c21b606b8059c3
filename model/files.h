/* The files of a model: each mapped whole, once, with its header parsed. */
#ifndef NT_MODEL_FILES_H
#define NT_MODEL_FILES_H

#include "cache/api/open/version_set.h"
#include "cache/store/checksum.h"
#include "model/read_headers.h"

typedef struct nt_model_file {
    char *url;        /* may hold a secret */
    char *pinned_url; /* the same file at its commit; or NULL */
    char *name;       /* within the model's directory */
    nt_key version;   /* see nt_map_request */
    void *address;
    size_t bytes;
    nt_header header;
} nt_model_file;

/* All zero is an empty set. */
typedef struct nt_model_files {
    nt_model_file *all; /* moves when a file is added */
    size_t count;
    size_t loaded; /* those from here on have only been added */
    nt_header_totals headers;
    char *directory_url; /* that they were chosen from, at its commit if it has one; or NULL */
} nt_model_files;

/* Takes over `url` and `name`, which come from malloc. Either may be NULL after a failure, which is
 * then returned. */
nt_status nt_model_files_add(nt_model_files *files, char *url, char *name);

/* Maps the files that have been added and reads their headers, all of them at once, so that the
 * round trips are those of the slowest. After a failure the set can only be looked at and freed. */
nt_status nt_model_files_load(nt_model_files *files, nt_version_set *set);

/* The same, for files that have no header. */
nt_status nt_model_files_map(nt_model_files *files, nt_version_set *set);

void nt_model_files_free(nt_model_files *files);

#endif
