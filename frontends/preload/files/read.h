/* read and its kin. */
#ifndef NT_FRONTENDS_PRELOAD_FILES_READ_H
#define NT_FRONTENDS_PRELOAD_FILES_READ_H

#include <sys/uio.h>

/* What a read returns, given the `result` of the real call and its errno. `offset` is NULL for the
 * descriptor's own. */
ssize_t preload_read_instead(ssize_t result, int fd, void *into, size_t length, off_t *offset);
ssize_t preload_readv_instead(ssize_t result, int fd, const struct iovec *parts, int count,
                              off_t *offset);

#endif
