/* Locks on ranges of a zone (see format.h). They belong to an open file description, so two
 * descriptors in one process exclude each other just as two processes do, and the kernel drops
 * them when their holder dies. Nothing here blocks past a deadline. */
#ifndef NT_CACHE_STORE_FILELOCK_H
#define NT_CACHE_STORE_FILELOCK_H

#include "cache/store/format.h"

typedef enum nt_sharing {
    NT_SHARED,
    NT_EXCLUSIVE
} nt_sharing;

/* For the zones that have one lock. */
#define NT_WHOLE_LOCK ((nt_span){0, 1})

/* Replaces whatever `fd` held of the span. False with errno, which is EAGAIN for a conflict. */
bool nt_filelock_try(int fd, nt_zone zone, nt_span span, nt_sharing sharing);

/* Waits a moment for a lock that others hold only briefly. */
bool nt_filelock_wait(int fd, nt_zone zone, nt_sharing sharing);

void nt_filelock_drop(int fd, nt_zone zone, nt_span span);

/* Some run within `span` that another description has locked; empty if there is none. If the
 * kernel will not say, all of it. */
nt_span nt_filelock_find(int fd, nt_zone zone, nt_span span);

/* The first run within `span` that nobody else has locked; empty if there is none. */
nt_span nt_filelock_first_free(int fd, nt_zone zone, nt_span span);

/* A mapping keeps its description's locks alive, unless the file system maps another file in its
 * place, as overlayfs and FUSE's passthrough do. Where that may be so, a descriptor must. */
bool nt_filelock_needs_keeper(int fd);

/* Such a descriptor. It lies in the program's table, so the program may close it and use its number
 * again, even for the same file. Its file offset, which nothing else uses, tells it apart. */
typedef struct nt_lock_keeper {
    int fd;
    uint32_t offset; /* random; 0 if there is no descriptor */
} nt_lock_keeper;

/* Makes one for the description of `fd`. False with errno. */
bool nt_lock_keeper_open(nt_lock_keeper *keeper, int fd);
bool nt_lock_keeper_is_open(const nt_lock_keeper *keeper);
void nt_lock_keeper_close(nt_lock_keeper *keeper);

#endif
