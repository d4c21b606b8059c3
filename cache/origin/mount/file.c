#include "cache/origin/mount/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cache/origin/policy/secret.h"

enum {
    FIRST_PIECE_BYTES = 128 * 1024, /* a reader may be waiting for it; each doubles the next */
    MAX_PIECE_BYTES = 1024 * 1024,
    UNSPLIT_READ_BYTES = 128 * 1024,
    DIRECT_ALIGNMENT = 4096
};

static nt_step fail_errno(void)
{
    int code = errno;
    nt_error_set_errno(code, "the file system says");
    switch (code) {
    case EAGAIN:
    case ECONNABORTED:
    case ECONNRESET:
    case EHOSTDOWN:
    case EHOSTUNREACH:
    case EINTR:
    case EIO:
    case ENOTCONN:
    case ESTALE:
    case ETIMEDOUT:
        return nt_step_with(NT_STEP_RETRY, NT_ERR_NETWORK, "%s", nt_last_error());
    case EMFILE:
        return NT_STEP_RETRY;
    default:
        return NT_STEP_FAIL;
    }
}

nt_step nt_mounted_file_open(nt_mounted_file *file, const char *path)
{
    *file = (nt_mounted_file){.fd = -1, .piece_bytes = FIRST_PIECE_BYTES};
    char real[PATH_MAX];
    struct stat about;
    if (!realpath(path, real) || stat(real, &about) < 0)
        return fail_errno();
    if (!S_ISREG(about.st_mode))
        return nt_step_with(NT_STEP_FAIL, NT_ERR_INVALID, "it is %s",
                            S_ISDIR(about.st_mode) ? "a directory" : "not a regular file");
    file->place = nt_secret_hash(nt_slice_of(real), 0);

    /* Past the page cache, which would hold the bytes a second time, and whose read-ahead runs on
     * into the range of another descriptor. */
    int flags = O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
    file->fd = open(real, flags | O_DIRECT);
    if (file->fd < 0 && errno == EINVAL)
        file->fd = open(real, flags);
    struct statfs system;
    if (file->fd < 0 || fstatfs(file->fd, &system) < 0)
        return fail_errno();
    file->kind = nt_mount_kind_of(&system);
    return NT_STEP_DONE;
}

void nt_mounted_file_close(nt_mounted_file *file)
{
    if (file->fd >= 0)
        close(file->fd);
    if (file->buffer)
        munmap(file->buffer, MAX_PIECE_BYTES);
}

/* From the server, and not from the attributes that the kernel keeps for up to a minute. */
static bool ask(const nt_mounted_file *file, struct statx *about)
{
    return statx(file->fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC,
                 STATX_SIZE | STATX_MTIME | STATX_CTIME | STATX_INO, about) == 0;
}

/* A version keeps the inode number, or 0, as its `place`. */
static void write_tag(const nt_mounted_file *file, const struct statx *about, bool has_inode,
                      nt_file_version *version)
{
    version->size = about->stx_size;
    version->place = has_inode ? about->stx_ino : 0;
    (void)snprintf(version->tag, sizeof version->tag,
                   "%" PRIx64 ".%" PRIx32 "-%" PRIx64 ".%" PRIx32 "-%" PRIx64 "-%" PRIx64,
                   (uint64_t)about->stx_mtime.tv_sec, about->stx_mtime.tv_nsec,
                   (uint64_t)about->stx_ctime.tv_sec, about->stx_ctime.tv_nsec, file->place,
                   version->place);
}

static nt_strength strength_of(const struct statx *about)
{
    int64_t modified = about->stx_mtime.tv_sec;
    int64_t changed = about->stx_ctime.tv_sec;
    uint64_t latest = (uint64_t)(changed > modified ? changed : modified);
    if (about->stx_size == 0)
        return NT_STRENGTH_FULL;
    return nt_validator_date_strength(latest, nt_wall_us() / 1000000);
}

nt_step nt_mounted_file_learn(const nt_mounted_file *file, nt_file_version *version)
{
    struct statx about;
    if (!ask(file, &about))
        return fail_errno();
    *version = (nt_file_version){
        .proof = NT_PROOF_TAG, .strength = strength_of(&about), .reuse = NT_REUSE_CONFIRMED};
    write_tag(file, &about, !file->kind.renumbers_inodes, version);
    return NT_STEP_DONE;
}

static nt_step check(const nt_mounted_file *file, const nt_file_version *version)
{
    struct statx about;
    nt_file_version now;
    if (!ask(file, &about))
        return fail_errno();
    write_tag(file, &about, version->place != 0, &now);
    if (now.size == version->size && !strcmp(now.tag, version->tag))
        return NT_STEP_DONE;
    return nt_step_with(NT_STEP_FAIL, NT_ERR_CHANGED,
                        "it has changed since it was opened; open it again for the new version");
}

/* A fork must not make these pages copy-on-write while the file system fills them. */
static bool make_buffer(nt_mounted_file *file)
{
    void *pages =
        mmap(NULL, MAX_PIECE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    file->buffer = pages == MAP_FAILED ? NULL : pages;
    return file->buffer && madvise(pages, MAX_PIECE_BYTES, MADV_DONTFORK) == 0;
}

/* Some file systems take O_DIRECT at the open, and then refuse its alignment. */
static ssize_t read_at(int fd, char *into, size_t length, uint64_t offset)
{
    ssize_t got = pread(fd, into, length, (off_t)offset);
    if (got < 0 && errno == EINVAL && fcntl(fd, F_SETFL, 0) == 0)
        got = pread(fd, into, length, (off_t)offset);
    return got;
}

/* Stops at a short read, after which the offset would not be aligned. */
static ssize_t read_piece(const nt_mounted_file *file, size_t length, uint64_t offset)
{
    size_t most = file->kind.splits_reads ? UNSPLIT_READ_BYTES : length;
    size_t done = 0;
    for (ssize_t got = (ssize_t)most; done < length && (size_t)got == most; done += (size_t)got) {
        got = read_at(file->fd, file->buffer + done, nt_min(most, length - done), offset + done);
        if (got < 0)
            return -1;
    }
    return (ssize_t)done;
}

nt_step nt_mounted_file_read(nt_mounted_file *file, const nt_file_version *version, uint64_t offset,
                             uint64_t end, nt_slice *bytes)
{
    if (!file->buffer && !make_buffer(file))
        return fail_errno();
    uint64_t from = nt_round_down(offset, DIRECT_ALIGNMENT);
    size_t length = nt_min(file->piece_bytes, nt_round_up(end, DIRECT_ALIGNMENT) - from);
    file->piece_bytes = nt_min(2 * file->piece_bytes, MAX_PIECE_BYTES);
    ssize_t got = read_piece(file, length, from);
    int code = errno;

    /* After the read, so that a write during it shows. A change also explains a failure. */
    nt_step step = check(file, version);
    if (step != NT_STEP_DONE)
        return step;
    errno = code;
    if (got < 0)
        return fail_errno();
    uint64_t to = nt_min(from + (uint64_t)got, end);
    if (to <= offset)
        return nt_step_with(NT_STEP_DOUBT, NT_ERR_PROTOCOL,
                            "the file system ends it at byte %" PRIu64 " of %" PRIu64, to,
                            version->size);
    *bytes = (nt_slice){file->buffer + (offset - from), to - offset};
    return NT_STEP_DONE;
}
