/* Files and directories of this machine. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cache/origin/state.h"
#include "common/text.h"

enum {
    STEP_BYTES = 64 * 1024
};

static nt_step fail_errno(void)
{
    nt_error_set_errno(errno, "the system says");
    return NT_STEP_FAIL;
}

static nt_file_version version_of(const struct stat *about)
{
    nt_file_version version = {.proof = NT_PROOF_TAG, .size = (uint64_t)about->st_size};
    (void)snprintf(version.tag, sizeof version.tag, "%" PRIx64 "-%" PRIx64 "-%lx.%lx",
                   (uint64_t)about->st_dev, (uint64_t)about->st_ino, about->st_mtim.tv_sec,
                   about->st_mtim.tv_nsec);
    return version;
}

static nt_status describe(nt_origin *origin)
{
    origin->identity = nt_text_format("%s %s", origin->locator->path, origin->version_token);
    origin->path = nt_text_format("%s", origin->locator->path);
    return origin->identity && origin->path ? NT_OK : nt_failure();
}

static nt_step probe(nt_transfer *transfer)
{
    struct stat about;
    const char *path = transfer->locator->path;
    if (stat(path, &about) < 0 || faccessat(AT_FDCWD, path, R_OK, AT_EACCESS) < 0)
        return fail_errno();
    if (!S_ISREG(about.st_mode))
        return nt_step_with(NT_STEP_FAIL, NT_ERR_INVALID, "it is %s",
                            S_ISDIR(about.st_mode) ? "a directory" : "not a regular file");
    nt_file_version version = version_of(&about);
    return nt_origin_set_version(transfer->origin, &version) == NT_OK ? NT_STEP_DONE : NT_STEP_FAIL;
}

/* The version is checked after the read, so that a write during it shows. */
static nt_step read_from(nt_transfer *transfer, int fd)
{
    const nt_file_version *opened = &transfer->origin->version;
    uint64_t end = nt_min(transfer->end, opened->size);
    char bytes[STEP_BYTES];
    size_t length = nt_min(sizeof bytes, end - transfer->position);
    ssize_t got = nt_read_at(fd, bytes, length, transfer->position);
    struct stat about;
    if (got < 0 || fstat(fd, &about) < 0)
        return fail_errno();
    nt_file_version now = version_of(&about);
    if ((size_t)got != length || now.size != opened->size || strcmp(now.tag, opened->tag) != 0)
        return nt_step_with(NT_STEP_FAIL, NT_ERR_CHANGED, "it has changed since it was opened");
    nt_step step = nt_transfer_deliver(transfer, bytes, length);
    return step == NT_STEP_WAIT && transfer->position == end ? NT_STEP_DONE : step;
}

/* One piece a turn, so that other transfers get theirs. */
static nt_step read_piece(nt_transfer *transfer)
{
    int fd = open(transfer->locator->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return fail_errno();
    nt_step step = read_from(transfer, fd);
    close(fd);
    return step;
}

static int by_name(const struct dirent **one, const struct dirent **other)
{
    return strcmp((*one)->d_name, (*other)->d_name);
}

/* What is gone, or not for us, is left out. But no file may be lacking by accident. */
static nt_status skip_or_fail(const char *path, int code)
{
    return code == ENOENT || code == EACCES || code == EPERM
               ? NT_OK
               : nt_fail_errno(code, "%s cannot be read", path);
}

/* `about` is from lstat. Symlinks to files count, as in a Hub cache. */
static nt_status add_if_file(const char *root, const char *path, struct stat *about,
                             nt_listing *listing)
{
    if (S_ISLNK(about->st_mode) && stat(path, about) < 0) {
        bool dangles = errno == ELOOP || errno == ENOTDIR || errno == ENAMETOOLONG;
        return skip_or_fail(path, dangles ? ENOENT : errno);
    }
    if (S_ISREG(about->st_mode))
        nt_listing_add(listing, nt_slice_of(root), nt_slice_of(path));
    return NT_OK;
}

/* Not by fts, which takes an error of readdir for the directory's end. Symlinks to directories and
 * hidden directories (.git) are not entered. */
/* NOLINTNEXTLINE(misc-no-recursion): PATH_MAX bounds the nesting */
static nt_status list_below(const char *root, const char *directory, nt_listing *listing)
{
    struct dirent **entries = NULL;
    int count = scandir(directory, &entries, NULL, by_name);
    nt_status status = count < 0 ? skip_or_fail(directory, errno) : NT_OK;
    for (int i = 0; i < count && status == NT_OK && listing->text.length <= NT_MAX_LISTING_BYTES;
         i++) {
        char *path = nt_text_format("%s/%s", directory, entries[i]->d_name);
        struct stat about;
        if (!path)
            status = nt_failure();
        else if (lstat(path, &about) < 0)
            status = skip_or_fail(path, errno);
        else if (!S_ISDIR(about.st_mode))
            status = add_if_file(root, path, &about, listing);
        else if (entries[i]->d_name[0] != '.')
            status = list_below(root, path, listing);
        free(path);
    }
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free((void *)entries);
    return status;
}

nt_status nt_local_list(const char *directory, nt_listing *listing)
{
    if (faccessat(AT_FDCWD, directory, R_OK | X_OK, AT_EACCESS) < 0)
        return nt_fail_errno(errno, "the system says");
    nt_status status = list_below(directory, directory, listing);
    return listing->text.failed ? nt_fail_heap() : status;
}

nt_status nt_local_list_model(const char *prefix, const char *root, nt_listing *listing)
{
    struct stat about;
    if (stat(root, &about) < 0 || !S_ISDIR(about.st_mode))
        return NT_OK;
    if (nt_slice_has_control(nt_slice_of(root)) || !root[1])
        return nt_fail(NT_ERR_INVALID, "it cannot be a model's directory");
    nt_buffer_format(&listing->text, "%s%s/\n", prefix, root);
    return nt_local_list(root, listing);
}

static nt_step list(nt_transfer *transfer)
{
    if (nt_local_list_model("", transfer->locator->path, &transfer->listing) != NT_OK)
        return NT_STEP_FAIL;
    return nt_transfer_turn_page(transfer, NULL);
}

const nt_service nt_local_service = {
    .tasks = {[NT_JOB_PROBE] = &(const nt_task){.attempt = probe},
              [NT_JOB_READ] = &(const nt_task){.attempt = read_piece},
              [NT_JOB_WHOLE] = &(const nt_task){.attempt = read_piece},
              [NT_JOB_LIST] = &(const nt_task){.attempt = list}},
    .describe = describe,
};
