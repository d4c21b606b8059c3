/* The descriptor of a remote file is a Unix socket that is never connected.
 *
 * A socket is the one kind of file that the kernel will neither read, map, nor open again through
 * /proc. So whatever goes around the preload fails, and sees no zeros and no false end of file.
 *
 * All that an open file has to remember lies in the socket's options, where only its holders can
 * see it:
 *
 *     SO_RCVLOWAT       a mark: this socket is ours
 *     SO_ATTACH_FILTER  its record, as the constants of a filter that never runs
 *     three more        the file offset: see offset.h
 *
 * The kernel therefore shares and frees it as it would a file's, across dup, fork, exec, SCM_RIGHTS
 * and every kind of close. We keep no table of descriptors, so none can go stale. */
#ifndef NT_FRONTENDS_PRELOAD_FILES_DESCRIPTOR_H
#define NT_FRONTENDS_PRELOAD_FILES_DESCRIPTOR_H

#include <sys/types.h>

#include "frontends/preload/files/files.h"
#include "frontends/preload/files/record.h"

/* A new descriptor at offset 0, with the `flags` of open. -1 with errno. */
int preload_descriptor_new(const preload_record *record, int flags);

/* Whether a call of the program's on `fd`, which gave `result`, failed because `fd` is remote. */
bool preload_failed_on_remote(ssize_t result, int fd);

/* A number that the kernel gives to no other socket, ever; 0 if `fd` is no socket. Keeps errno. */
uint64_t preload_descriptor_id(int fd);

/* The rest take a remote descriptor. */

/* For free(); or NULL with errno. */
preload_record *preload_descriptor_record(int fd);

/* As fstat and lseek. */
int preload_descriptor_stat(int fd, struct stat *about);
off_t preload_descriptor_seek(int fd, off_t offset, int whence);

#endif
