/* Writes one range of a file from front to back, while other threads write other ranges.
 *
 * pwrite holds the inode's lock while it finds pages and copies into them, so a file takes only
 * what one core can write. Through a shared mapping any number can, at a higher cost for each byte.
 * Both are cheaper once fallocate has found the blocks, which is done for each *extent*: an aligned
 * 2 MiB that lies wholly in the range. The rest of the range takes plain pwrite.
 *
 * It is the kernel that copies into the mapping, so a full or failing disk and a truncated file are
 * errors and never SIGBUS. */
#ifndef NT_CACHE_STORE_WRITER_H
#define NT_CACHE_STORE_WRITER_H

#include "common/util.h"

#define NT_EXTENT_BYTES (2 * NT_MIB)

/* Start with the first four. One thread at a time uses it. */
typedef struct nt_writer {
    int fd;
    uint64_t offset; /* of the next bytes */
    uint64_t end;
    bool is_crowded; /* so many threads write that they would queue for the inode's lock */
    char *extent;    /* the one that holds `offset`, if it is mapped; a forked child lacks it */
} nt_writer;

/* Writes the next bytes. False with errno. */
bool nt_writer_put(nt_writer *writer, const void *bytes, size_t length);

/* Needed if it stops short of its end. The rest of that extent may then take disk. */
void nt_writer_stop(nt_writer *writer);

#endif
