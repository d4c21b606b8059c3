/* Files and directories of this machine. */
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <inttypes.h>
#include <stdio.h>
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

static int by_name(const FTSENT **one, const FTSENT **other)
{
    return strcmp((*one)->fts_name, (*other)->fts_name);
}

/* Follows a link. Returns 0, or why it cannot be told. */
static int find_if_file(const FTSENT *entry, bool *is_file)
{
    struct stat about;
    *is_file = entry->fts_info == FTS_F;
    if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_NS || entry->fts_info == FTS_ERR)
        return entry->fts_errno;
    if (entry->fts_info != FTS_SL)
        return 0;
    if (stat(entry->fts_path, &about) < 0)
        return errno == ELOOP || errno == ENOTDIR || errno == ENAMETOOLONG ? ENOENT : errno;
    *is_file = S_ISREG(about.st_mode);
    return 0;
}

/* Links to files count, as in a Hub cache. Links to directories and hidden directories (.git) do
 * not. */
nt_status nt_local_list(char *directory, nt_listing *listing)
{
    FTS *tree = NULL;
    if (faccessat(AT_FDCWD, directory, R_OK | X_OK, AT_EACCESS) == 0)
        tree = fts_open((char *[]){directory, NULL}, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR,
                        by_name);
    if (!tree)
        return nt_fail_errno(errno, "the system says");
    nt_status status = NT_OK;
    for (FTSENT *each; status == NT_OK && listing->text.length <= NT_MAX_LISTING_BYTES &&
                       (each = fts_read(tree));) {
        bool is_file = false;
        int code = find_if_file(each, &is_file);
        /* What is gone, or not for us, is left out. But no file may be lacking by accident. */
        if (code != 0 && code != ENOENT && code != EACCES && code != EPERM)
            status = nt_fail_errno(code, "%s cannot be read", each->fts_path);
        else if (each->fts_info == FTS_D && each->fts_level > 0 && each->fts_name[0] == '.')
            fts_set(tree, each, FTS_SKIP);
        else if (is_file)
            nt_listing_add(listing, nt_slice_of(directory), nt_slice_of(each->fts_path));
    }
    fts_close(tree);
    return listing->text.failed ? nt_fail_heap() : status;
}

nt_status nt_local_list_model(const char *prefix, char *root, nt_listing *listing)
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
