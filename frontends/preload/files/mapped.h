/* The versions that this process has mapped.
 *
 * We do not see descriptors close, so a mapping that has no reference stays until many others have
 * been used. A descriptor's record can bring it back at any time. */
#ifndef NT_FRONTENDS_PRELOAD_FILES_MAPPED_H
#define NT_FRONTENDS_PRELOAD_FILES_MAPPED_H

#include "frontends/preload/files/files.h"
#include "frontends/preload/files/record.h"

/* As ntx_opening_finish of what was begun with `url` and `version_token`. If it finds no memory or
 * no descriptor, the idle mappings give theirs up, and it is tried once more. */
nt_status preload_file_finish_opening(ntx_opening *opening, const char *url,
                                      const char *version_token, ntx_opened *opened);

/* Takes over the mapping and the name in `opened`, which is of that record. Returns a reference; or
 * NULL with errno. Call it once stepped in. */
preload_file *preload_file_adopt(const preload_record *record, ntx_opened *opened);

/* As preload_file_of, once stepped in. Fails with EINTR if a signal calls its wait off. */
preload_file *preload_file_take(int fd);

/* It may hold a secret. */
const char *preload_file_url(const preload_file *file);

/* Names a mapping without keeping it, and goes stale when that is unmapped. */
typedef struct preload_handle {
    preload_file *file;
    uint64_t serial; /* unlike its address, never used again */
} preload_handle;

preload_handle preload_file_handle(preload_file *file);

/* Takes a reference, once stepped in. False if the handle is stale. */
bool preload_file_retake(preload_handle handle);

/* Keeps the mapping for a moment. False if the handle is stale. Safe in a signal handler. */
bool preload_file_pin(preload_handle handle);
void preload_file_unpin(preload_handle handle);

#endif
