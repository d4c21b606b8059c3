#include "frontends/preload/files/stat.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "frontends/preload/files/descriptor.h"
#include "frontends/preload/files/guard.h"
#include "frontends/preload/files/names.h"
#include "frontends/preload/files/realpath.h"
#include "frontends/preload/files/versions.h"

/* What programs built against a glibc older than 2.33 call, as conda's are. */
int __xstat(int version, const char *path, struct stat *about);
int __lxstat(int version, const char *path, struct stat *about);
int __fxstat(int version, int fd, struct stat *about);
int __fxstatat(int version, int directory, const char *path, struct stat *about, int flags);
__typeof__(__xstat) __xstat64, __lxstat64;
__typeof__(__fxstat) __fxstat64;
__typeof__(__fxstatat) __fxstatat64;

static int stat_version(int directory, const char *path, struct stat *about)
{
    preload_record *record = preload_version_at(directory, path);
    const char *local = record ? preload_version_local_path(record) : NULL;
    int result = record ? 0 : -1;
    if (local)
        result = NEXT(stat)(local, about);
    else if (record)
        preload_record_stat(record, about);
    free(record);
    return result;
}

static int stat_url(int directory, const char *path, struct stat *about)
{
    for (;;) {
        preload_step step = preload_step_in();
        int result = stat_version(directory, path, about);
        if (!preload_step_out_to_restart(step, result < 0))
            return result;
    }
}

/* The remote descriptor that a stat which met a socket was of; or -1. */
static int descriptor_at(int directory, const char *path)
{
    if (preload_is_inside())
        return -1;
    if (path && *path)
        return preload_descriptor_behind(directory, path);
    return preload_is_remote(directory) ? directory : -1;
}

/* Whether we have the answer to a stat for which the real call gave `*result` and `mode`. */
static bool stat_instead(int *result, mode_t mode, int directory, const char *path, int flags,
                         struct stat *about)
{
    bool follows = !(flags & AT_SYMLINK_NOFOLLOW);
    if (*result == 0) {
        int fd = S_ISSOCK(mode) ? descriptor_at(directory, path) : -1;
        if (fd >= 0)
            *result = preload_descriptor_stat(fd, about);
        return fd >= 0;
    }
    if (errno == ENOENT && !follows && path && preload_is_on_the_way(path)) {
        *about = (struct stat){.st_mode = S_IFDIR | (ACCESSPERMS & ~0222), .st_nlink = 2};
        *result = 0;
        return true;
    }
    if (!preload_failed_on_url(*result, directory, path, follows))
        return false;
    *result = stat_url(directory, path, about);
    return true;
}

int preload_after_stat(int result, int directory, const char *path, struct stat *about, int flags)
{
    stat_instead(&result, result == 0 ? about->st_mode : 0, directory, path, flags, about);
    return result;
}

PRELOAD_API int stat(const char *path, struct stat *about)
{
    return preload_after_stat(NEXT(stat)(path, about), AT_FDCWD, path, about, 0);
}

PRELOAD_API int lstat(const char *path, struct stat *about)
{
    return preload_after_stat(NEXT(lstat)(path, about), AT_FDCWD, path, about, AT_SYMLINK_NOFOLLOW);
}

PRELOAD_API int fstat(int fd, struct stat *about)
{
    return preload_after_stat(NEXT(fstat)(fd, about), fd, "", about, 0);
}

PRELOAD_API int fstatat(int directory, const char *path, struct stat *about, int flags)
{
    return preload_after_stat(NEXT(fstatat)(directory, path, about, flags), directory, path, about,
                              flags);
}

/* 64-bit Linux has only ever had one `version` of struct stat. */

PRELOAD_API int __fxstatat(int version, int directory, const char *path, struct stat *about,
                           int flags)
{
    (void)version;
    return preload_after_stat(NEXT(fstatat)(directory, path, about, flags), directory, path, about,
                              flags);
}

PRELOAD_API int __xstat(int version, const char *path, struct stat *about)
{
    return __fxstatat(version, AT_FDCWD, path, about, 0);
}

PRELOAD_API int __lxstat(int version, const char *path, struct stat *about)
{
    return __fxstatat(version, AT_FDCWD, path, about, AT_SYMLINK_NOFOLLOW);
}

PRELOAD_API int __fxstat(int version, int fd, struct stat *about)
{
    (void)version;
    return preload_after_stat(NEXT(fstat)(fd, about), fd, "", about, 0);
}

static struct statx_timestamp timestamp_of(struct timespec time)
{
    return (struct statx_timestamp){.tv_sec = time.tv_sec, .tv_nsec = (uint32_t)time.tv_nsec};
}

int preload_after_statx(int result, int directory, const char *path, struct statx *about, int flags)
{
    struct stat ours;
    if (!stat_instead(&result, result == 0 ? about->stx_mode : 0, directory, path, flags, &ours) ||
        result < 0)
        return result;
    *about = (struct statx){.stx_mask = STATX_BASIC_STATS,
                            .stx_blksize = (uint32_t)ours.st_blksize,
                            .stx_nlink = (uint32_t)ours.st_nlink,
                            .stx_uid = ours.st_uid,
                            .stx_gid = ours.st_gid,
                            .stx_mode = (uint16_t)ours.st_mode,
                            .stx_ino = ours.st_ino,
                            .stx_size = (uint64_t)ours.st_size,
                            .stx_blocks = (uint64_t)ours.st_blocks,
                            .stx_atime = timestamp_of(ours.st_atim),
                            .stx_ctime = timestamp_of(ours.st_ctim),
                            .stx_mtime = timestamp_of(ours.st_mtim),
                            .stx_dev_major = major(ours.st_dev),
                            .stx_dev_minor = minor(ours.st_dev)};
    return 0;
}

PRELOAD_API int statx(int directory, const char *path, int flags, unsigned mask,
                      struct statx *about)
{
    int result = NEXT(statx)(directory, path, flags, mask, about);
    return preload_after_statx(result, directory, path, about, flags);
}

bool preload_missed_file(long result, int directory, const char *path, bool follows)
{
    struct stat about;
    return preload_failed_on_url(result, directory, path, follows) &&
           stat_url(directory, path, &about) == 0;
}

int preload_after_access(int result, int directory, const char *path, int mode, int flags)
{
    if (!preload_missed_file(result, directory, path, !(flags & AT_SYMLINK_NOFOLLOW)))
        return result;
    if (mode & W_OK)
        return preload_refuse(EROFS);
    return mode & X_OK ? preload_refuse(EACCES) : 0;
}

PRELOAD_API int access(const char *path, int mode)
{
    return preload_after_access(NEXT(access)(path, mode), AT_FDCWD, path, mode, 0);
}

PRELOAD_API int euidaccess(const char *path, int mode)
{
    return preload_after_access(NEXT(euidaccess)(path, mode), AT_FDCWD, path, mode, 0);
}

PRELOAD_API int faccessat(int directory, const char *path, int mode, int flags)
{
    return preload_after_access(NEXT(faccessat)(directory, path, mode, flags), directory, path,
                                mode, flags);
}

/* A remote file has no extended attributes. ls -L and shutil.copy2 ask. */

PRELOAD_API ssize_t listxattr(const char *path, char *list, size_t size)
{
    ssize_t result = NEXT(listxattr)(path, list, size);
    return preload_missed_file(result, AT_FDCWD, path, true) ? 0 : result;
}

PRELOAD_API ssize_t flistxattr(int fd, char *list, size_t size)
{
    ssize_t result = NEXT(flistxattr)(fd, list, size);
    return result > 0 && preload_is_remote(fd) ? 0 : result;
}

PRELOAD_API ssize_t getxattr(const char *path, const char *name, void *value, size_t size)
{
    ssize_t result = NEXT(getxattr)(path, name, value, size);
    return preload_missed_file(result, AT_FDCWD, path, true) ? preload_refuse(ENODATA) : result;
}

/* struct stat64 is struct stat by another name. */
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wattribute-alias"
#endif
PRELOAD_ALIAS(stat64, stat);
PRELOAD_ALIAS(lstat64, lstat);
PRELOAD_ALIAS(fstat64, fstat);
PRELOAD_ALIAS(fstatat64, fstatat);
PRELOAD_ALIAS(__xstat64, __xstat);
PRELOAD_ALIAS(__lxstat64, __lxstat);
PRELOAD_ALIAS(__fxstat64, __fxstat);
PRELOAD_ALIAS(__fxstatat64, __fxstatat);
PRELOAD_ALIAS(eaccess, euidaccess);
