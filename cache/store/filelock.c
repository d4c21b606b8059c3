#include "cache/store/filelock.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "common/os.h"

#define ZFS_SUPER_MAGIC 0x2fc12fc1

enum {
    ZONE_BITS = 56,
    BRIEF_MS = 200
};

static struct flock describe(nt_zone zone, nt_span span, short type)
{
    assert(!nt_span_is_empty(span)); /* a length of 0 would mean "to the end" */
    return (struct flock){.l_type = type,
                          .l_whence = SEEK_SET,
                          .l_start = (off_t)(((uint64_t)zone << ZONE_BITS) + span.first),
                          .l_len = (off_t)nt_span_count(span)};
}

bool nt_filelock_try(int fd, nt_zone zone, nt_span span, nt_sharing sharing)
{
    struct flock lock = describe(zone, span, sharing == NT_SHARED ? F_RDLCK : F_WRLCK);
    return fcntl(fd, F_OFD_SETLK, &lock) == 0;
}

bool nt_filelock_wait(int fd, nt_zone zone, nt_sharing sharing)
{
    uint64_t deadline_ms = nt_now_ms() + BRIEF_MS;
    while (!nt_filelock_try(fd, zone, NT_WHOLE_LOCK, sharing)) {
        if (errno != EAGAIN || nt_now_ms() >= deadline_ms)
            return false;
        nt_sleep_ms(1);
    }
    return true;
}

void nt_filelock_drop(int fd, nt_zone zone, nt_span span)
{
    /* If this fails, the lock lasts until the descriptor is closed: wasteful, but safe. */
    struct flock lock = describe(zone, span, F_UNLCK);
    fcntl(fd, F_OFD_SETLK, &lock);
}

nt_span nt_filelock_find(int fd, nt_zone zone, nt_span span)
{
    if (nt_span_is_empty(span))
        return NT_NO_BLOCKS;
    struct flock lock = describe(zone, span, F_WRLCK);
    if (fcntl(fd, F_OFD_GETLK, &lock) < 0)
        return span;
    if (lock.l_type == F_UNLCK)
        return NT_NO_BLOCKS;
    uint64_t base = (uint64_t)zone << ZONE_BITS;
    uint64_t start = (uint64_t)lock.l_start;
    uint64_t end = lock.l_len ? start + (uint64_t)lock.l_len : UINT64_MAX;
    return nt_span_meet((nt_span){nt_less(start, base), end - base}, span);
}

nt_span nt_filelock_first_free(int fd, nt_zone zone, nt_span span)
{
    /* The kernel names any one conflict, not the first. */
    nt_span free_run = span;
    for (;;) {
        nt_span taken = nt_filelock_find(fd, zone, free_run);
        if (nt_span_is_empty(taken))
            return free_run;
        if (taken.first > free_run.first)
            free_run.end = taken.first;
        else
            free_run = (nt_span){taken.end, span.end};
    }
}

bool nt_filelock_needs_keeper(int fd)
{
    static const uint32_t unstacked[] = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,
                                         F2FS_SUPER_MAGIC, TMPFS_MAGIC,     ZFS_SUPER_MAGIC};
    struct statfs status;
    bool is_known = fstatfs(fd, &status) == 0;
    for (size_t i = 0; is_known && i < NT_COUNT_OF(unstacked); i++) {
        if ((uint32_t)status.f_type == unstacked[i])
            return false;
    }
    return true;
}

bool nt_lock_keeper_open(nt_lock_keeper *keeper, int fd)
{
    uint32_t offset = (uint32_t)nt_random() | 1;
    int copy = lseek(fd, offset, SEEK_SET) < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    *keeper = (nt_lock_keeper){copy, copy < 0 ? 0 : offset};
    return copy >= 0;
}

bool nt_lock_keeper_is_open(const nt_lock_keeper *keeper)
{
    return keeper->offset != 0 && lseek(keeper->fd, 0, SEEK_CUR) == keeper->offset;
}

void nt_lock_keeper_close(nt_lock_keeper *keeper)
{
    if (nt_lock_keeper_is_open(keeper))
        close(keeper->fd);
    keeper->offset = 0;
}
