#include "allocator/file/new_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "cache/api/cache.h"
#include "common/options.h"
#include "common/os.h"

nt_status nt_reserve_space(int fd, uint64_t bytes, const char *place, const char *advice)
{
    struct stat file;
    struct statvfs disk;
    struct rlimit limit;
    if (fstat(fd, &file) < 0 || fstatvfs(fd, &disk) < 0 || getrlimit(RLIMIT_FSIZE, &limit) < 0)
        return nt_fail_errno(errno, "cannot measure the free space in %s", place);
    if (bytes > limit.rlim_cur && bytes > (uint64_t)file.st_size) /* or we would get SIGXFSZ */
        return nt_fail(NT_ERR_NO_SPACE,
                       "cannot reserve %s in %s: files are limited to %s (ulimit -f)",
                       NT_SIZE(bytes), place, NT_SIZE(limit.rlim_cur));

    /* Trying what cannot fit would fill the disk for a moment, under everybody else. */
    uint64_t free_bytes = (uint64_t)disk.f_bavail * disk.f_frsize;
    uint64_t missing_bytes = nt_less(bytes, (uint64_t)file.st_blocks * 512);
    int code = disk.f_blocks > 0 && missing_bytes > free_bytes ? ENOSPC : EINTR;
    while (code == EINTR)
        code = posix_fallocate(fd, 0, (off_t)bytes);
    if (code == ENOSPC)
        return nt_fail(NT_ERR_NO_SPACE, "cannot reserve %s in %s: %s free%s", NT_SIZE(bytes), place,
                       NT_SIZE(free_bytes), advice);
    return code ? nt_fail_errno(code, "cannot reserve %s in %s", NT_SIZE(bytes), place) : NT_OK;
}

static void choose_interim_name(nt_new_file *new_file)
{
    (void)snprintf(new_file->interim, sizeof new_file->interim, "%s/.nt-%016" PRIx64,
                   new_file->directory, nt_random());
}

static void drop_interim_name(nt_new_file *new_file)
{
    if (new_file->interim[0])
        unlink(new_file->interim);
    new_file->interim[0] = '\0';
}

static nt_status create(nt_new_file *new_file, mode_t mode)
{
    /* Giving a nameless file a name goes through /proc. */
    if (!new_file->path || access("/proc/self/fd", X_OK) == 0)
        new_file->fd =
            nt_fd_above_standard(open(new_file->directory, O_TMPFILE | O_RDWR | O_CLOEXEC, mode));
    if (new_file->fd >= 0)
        return NT_OK;
    choose_interim_name(new_file);
    new_file->fd =
        nt_fd_above_standard(open(new_file->interim, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode));
    if (new_file->fd >= 0)
        return NT_OK;
    new_file->interim[0] = '\0';
    return nt_fail_errno(errno, "cannot make a file in %s", new_file->directory);
}

static nt_status set_directory(nt_new_file *new_file, const char *directory, size_t length)
{
    if (length >= sizeof new_file->directory)
        return nt_fail_errno(ENAMETOOLONG, "cannot make a file in %.200s...", directory);
    memcpy(new_file->directory, directory, length);
    new_file->directory[length] = '\0';
    return NT_OK;
}

static nt_status fail_exists(const char *path)
{
    return nt_fail(NT_ERR_EXISTS, "%s exists already: NT_FILE_REPLACE would replace it", path);
}

nt_status nt_new_file_open(nt_new_file *new_file, const char *path, bool replaces, uint64_t bytes)
{
    *new_file = (nt_new_file){.fd = -1, .path = path, .replaces = replaces, .directory = "."};
    if (!path || !*path)
        return nt_fail(NT_ERR_INVALID, "cannot make a file: the path is %s",
                       path ? "empty" : "NULL");
    if (!replaces && lstat(path, &(struct stat){0}) == 0)
        return fail_exists(path);
    const char *slash = strrchr(path, '/');
    nt_status status =
        slash ? set_directory(new_file, path, nt_max((size_t)(slash - path), 1)) : NT_OK;
    if (status == NT_OK)
        status = create(new_file, 0666);
    return status == NT_OK ? nt_reserve_space(new_file->fd, bytes, new_file->directory, "")
                           : status;
}

nt_status nt_new_file_open_temporary(nt_new_file *new_file, uint64_t bytes)
{
    *new_file = (nt_new_file){.fd = -1};
    const char *given = nt_option(NT_OPT_SPILL_DIR)->text;
    char *directory = given ? strdup(given) : nt_cache_directory();
    if (!directory)
        return given ? nt_fail_heap() : nt_failure();
    nt_status status = set_directory(new_file, directory, strlen(directory));
    free(directory);
    if (status == NT_OK)
        status = nt_make_directories(new_file->directory);
    if (status == NT_OK)
        status = create(new_file, 0600);
    drop_interim_name(new_file);
    if (status != NT_OK)
        return nt_fail(status, "%s (set NT_SPILL_DIR to another directory)", nt_last_error());
    return nt_reserve_space(new_file->fd, bytes, new_file->directory,
                            " (set NT_SPILL_DIR to a larger disk)");
}

/* These return -1 with errno. Neither touches a file that has the name already. */
static int link_nameless(const nt_new_file *new_file, const char *path)
{
    char own[32];
    (void)snprintf(own, sizeof own, "/proc/self/fd/%d", new_file->fd);
    return linkat(AT_FDCWD, own, AT_FDCWD, path, AT_SYMLINK_FOLLOW);
}

static int rename_interim(const nt_new_file *new_file)
{
    int result = renameat2(AT_FDCWD, new_file->interim, AT_FDCWD, new_file->path, RENAME_NOREPLACE);
    return result < 0 && errno == EINVAL ? link(new_file->interim, new_file->path) : result;
}

nt_status nt_new_file_publish(nt_new_file *new_file)
{
    int result =
        new_file->interim[0] ? rename_interim(new_file) : link_nameless(new_file, new_file->path);
    if (result < 0 && errno == EEXIST) {
        if (!new_file->replaces)
            return fail_exists(new_file->path);
        result = 0;
        if (!new_file->interim[0]) {
            choose_interim_name(new_file);
            result = link_nameless(new_file, new_file->interim);
        }
        if (result == 0)
            result = rename(new_file->interim, new_file->path);
    }
    return result == 0 ? NT_OK : nt_fail_errno(errno, "cannot make %s", new_file->path);
}

void nt_new_file_close(nt_new_file *new_file)
{
    drop_interim_name(new_file);
    if (new_file->fd >= 0)
        close(new_file->fd);
}
