/* The calls that copy from one descriptor to another within the kernel. From a remote file, we
 * write straight from the cache's pages. */
#ifndef NT_FRONTENDS_PRELOAD_FILES_COPY_H
#define NT_FRONTENDS_PRELOAD_FILES_COPY_H

#include <sys/types.h>

/* What each call returns, given the `result` of the real one and its errno. */
ssize_t preload_after_sendfile(ssize_t result, int to, int from, off_t *offset, size_t length);
ssize_t preload_after_splice(ssize_t result, int from, off_t *offset, int to,
                             const off_t *to_offset, size_t length, unsigned flags);
ssize_t preload_after_copy_file_range(ssize_t result, int from, off_t *offset, int to,
                                      off_t *to_offset, size_t length, unsigned flags);

#endif
