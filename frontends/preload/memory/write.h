/* write and its kin, for buffers that lie in remote memory. */
#ifndef NT_FRONTENDS_PRELOAD_MEMORY_WRITE_H
#define NT_FRONTENDS_PRELOAD_MEMORY_WRITE_H

#include <sys/uio.h>

#define PRELOAD_AT_POSITION (-1)

/* As pwritev2, with a call of `put` for each slice that has been fetched. */
ssize_t preload_write_remote(__typeof__(pwritev2) *put, int fd, const struct iovec *buffers,
                             int count, off_t offset, int flags);

/* What a write to `fd` returns, given the `result` of the real call and its errno. */
ssize_t preload_after_write(int fd, ssize_t result);

#endif
