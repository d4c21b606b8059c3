/* Remote files under the preload, as its other parts see them.
 *
 *   names.h       which paths name a URL
 *   versions.h    what each URL was last seen to be
 *   descriptor.h  what the program is given
 *   offset.h      where in the file it stands
 *   mapped.h      the bytes of a version
 *   deliver.h     reading them
 *
 * The other files here take the place of the C library's functions. Each makes the real call first,
 * and steps in only when that has failed, or has met a socket; but see preload_deliver_lent. */
#ifndef NT_FRONTENDS_PRELOAD_FILES_FILES_H
#define NT_FRONTENDS_PRELOAD_FILES_FILES_H

#include "frontends/preload/preload.h"

typedef struct preload_file {
    const char *address; /* of the library's read-only mapping of the whole file */
    uint64_t size;
    const char *name; /* with no secret in it */
    const char *path; /* of the user's own copy, if that is what is mapped; else NULL */
} preload_file;

/* Whether `fd` is a remote file's. One system call; takes no lock and no heap, and keeps errno. */
bool preload_is_remote(int fd);

/* A reference to the version that the remote descriptor `fd` was opened at. NULL with errno, and
 * with the cause on standard error, if that cannot be had. */
preload_file *preload_file_of(int fd);

/* Keeps errno. */
void preload_file_release(preload_file *file);

#endif
