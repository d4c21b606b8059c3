/* The calls that ask about a descriptor or move its offset, where a socket's answer is not a
 * file's. dup, close, flock, poll and the rest need nothing from us. */
#ifndef NT_FRONTENDS_PRELOAD_FILES_CONTROL_H
#define NT_FRONTENDS_PRELOAD_FILES_CONTROL_H

#include <sys/types.h>

/* What each call returns, given the `result` of the real one and its errno. */
off_t preload_after_lseek(off_t result, int fd, off_t offset, int whence);
int preload_after_fcntl(int result, int fd, int command, void *argument);
int preload_after_ioctl(int result, int fd, unsigned long request, void *argument);
int preload_after_sync(int result, int fd);
int preload_after_fadvise(int result, int fd, off_t offset, off_t length, int advice);
ssize_t preload_after_readahead(ssize_t result, int fd, off_t offset, size_t length);

#endif
