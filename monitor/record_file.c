#include "monitor/record_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/os.h"

#define HEAD_BYTES (sizeof NT_RECORDING_HEAD - 1)
#define MAX_SAMPLES ((uint64_t)1 << 14)

enum {
    TIMEOUT_MS = 500, /* a holder of the lock may have been stopped */
    URGENT_TIMEOUT_MS = 100,
    URGENT_SHARE = 16 /* this part of the limit is kept for urgent lines */
};

typedef struct recording {
    const char *path;
    int fd;
    uint64_t size;
} recording;

/* False if somebody keeps it. Where the file system has no locks, we do without. */
static bool lock(int fd, int kind, uint64_t timeout_ms)
{
    uint64_t deadline_ms = nt_now_ms() + timeout_ms;
    while (flock(fd, kind | LOCK_NB) < 0 && errno == EWOULDBLOCK) {
        if (nt_now_ms() >= deadline_ms)
            return false;
        nt_sleep_ms(1);
    }
    return true;
}

/* Close it whatever happens. A reader does not insist on its lock. */
static nt_status open_recording(recording *r, const char *path, int flags, uint64_t timeout_ms)
{
    struct stat status;
    int fd = nt_fd_above_standard(open(path, flags | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0600));
    *r = (recording){path, fd, 0};
    if (r->fd < 0)
        return nt_fail_errno(errno, "cannot open %s", path);
    if (!lock(r->fd, flags == O_RDONLY ? LOCK_SH : LOCK_EX, timeout_ms) && flags != O_RDONLY)
        return nt_fail(NT_ERR_BUSY, "another process keeps %s locked", path);
    if (fstat(r->fd, &status) < 0 || !S_ISREG(status.st_mode))
        return nt_fail(NT_ERR_INVALID, "%s is not a regular file", path);
    r->size = (uint64_t)status.st_size;

    char head[HEAD_BYTES];
    ssize_t length = nt_read_at(r->fd, head, sizeof head, 0);
    if (length < 0)
        return nt_fail_errno(errno, "cannot read %s", path);
    return r->size > 0 ? nt_lines_check_head(head, (size_t)length, path) : NT_OK;
}

static void close_recording(const recording *r)
{
    if (r->fd < 0)
        return;
    flock(r->fd, LOCK_UN); /* a child that was forked meanwhile may share the lock */
    close(r->fd);
}

static nt_status cut(recording *r, uint64_t size)
{
    if (size < r->size && ftruncate(r->fd, (off_t)size) < 0)
        return nt_fail_errno(errno, "cannot shorten %s", r->path);
    r->size = size;
    return NT_OK;
}

static nt_status add(recording *r, const char *text, size_t length)
{
    if (!nt_write_at(r->fd, text, length, r->size))
        return nt_fail_errno(errno, "cannot write to %s", r->path);
    r->size += length;
    return NT_OK;
}

/* Gives a new file its head, and takes from an old one the half line that a kill has left. */
static nt_status prepare_end(recording *r)
{
    if (r->size == 0)
        return add(r, NT_RECORDING_HEAD, HEAD_BYTES);
    char tail[512];
    for (uint64_t end = r->size; end > 0;) {
        size_t length = nt_min(end, sizeof tail);
        end -= length;
        if (nt_read_at(r->fd, tail, length, end) != (ssize_t)length)
            break;
        const char *last = memrchr(tail, '\n', length);
        if (last)
            return cut(r, end + (uint64_t)(last + 1 - tail));
    }
    return nt_fail(NT_ERR_SYSTEM, "cannot read the end of %s", r->path);
}

/* `*text` and `lines->all` are for free(), whatever happens. */
static nt_status load(const recording *r, char **text, nt_lines *lines)
{
    *text = malloc(r->size + 1);
    if (!*text)
        return nt_fail_heap();
    ssize_t length = nt_read_at(r->fd, *text, r->size, 0);
    if (length < 0)
        return nt_fail_errno(errno, "cannot read %s", r->path);
    (*text)[length] = '\0';
    nt_status status = nt_lines_check_head(*text, (size_t)length, r->path);
    return status == NT_OK ? nt_lines_parse(*text, (size_t)length, lines) : status;
}

static nt_status note_gap(recording *r)
{
    char text[NT_LINE_HEAD_BYTES + 3] = {[NT_LINE_HEAD_BYTES] = '{', '}', '\n'};
    nt_line_seal(&(nt_line){.kind = NT_LINE_GAP, .weight = UINT64_MAX}, text, sizeof text);
    return add(r, text, sizeof text);
}

static nt_status thin(recording *r, uint64_t max_bytes)
{
    char *text = NULL;
    nt_lines lines = {0};
    bool has_gap = false;
    nt_status status = load(r, &text, &lines);
    if (status == NT_OK)
        status = nt_lines_thin(&lines, max_bytes, MAX_SAMPLES, &has_gap);
    size_t length = HEAD_BYTES;
    for (size_t i = 0; status == NT_OK && i < lines.count; i++) {
        if (!lines.all[i].is_kept)
            continue;
        memmove(text + length, lines.all[i].text, lines.all[i].length);
        length += lines.all[i].length;
    }
    if (status == NT_OK && !nt_write_at(r->fd, text, length, 0))
        status = nt_fail_errno(errno, "cannot write to %s", r->path);
    if (status == NT_OK)
        status = cut(r, length);
    free(lines.all);
    free(text);
    return status == NT_OK && has_gap ? note_gap(r) : status;
}

/* A write past `ulimit -f` would raise SIGXFSZ in the program. */
static uint64_t within_ulimit(uint64_t limit_bytes)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 ? nt_min(limit_bytes, limit.rlim_cur) : limit_bytes;
}

nt_status nt_recording_append(const char *path, uint64_t limit_bytes, const char *text,
                              size_t length)
{
    limit_bytes = within_ulimit(limit_bytes);
    if (limit_bytes < NT_MIN_RECORDING_BYTES || length > limit_bytes / 4)
        return nt_fail(NT_ERR_NO_SPACE,
                       "%s may not grow large enough (raise NT_RECORD_LIMIT, and ulimit -f, to "
                       "128 KiB or more)",
                       path);
    recording r;
    nt_status status = open_recording(&r, path, O_RDWR | O_CREAT, TIMEOUT_MS);
    if (status == NT_OK)
        status = prepare_end(&r);
    if (status == NT_OK && r.size + length > limit_bytes - limit_bytes / URGENT_SHARE)
        status = thin(&r, limit_bytes / 2);
    if (status == NT_OK)
        status = add(&r, text, length);
    close_recording(&r);
    return status;
}

void nt_recording_append_urgently(const char *path, uint64_t limit_bytes, const char *text,
                                  size_t length)
{
    limit_bytes = within_ulimit(limit_bytes);
    if (limit_bytes < NT_MIN_RECORDING_BYTES)
        return;
    recording r;
    if (open_recording(&r, path, O_RDWR | O_CREAT, URGENT_TIMEOUT_MS) == NT_OK &&
        prepare_end(&r) == NT_OK && r.size + length <= limit_bytes)
        (void)add(&r, text, length);
    close_recording(&r);
}

nt_status ntx_recording_read(const char *path, size_t max_samples, size_t *damaged_count,
                             void (*visit)(const nt_line *, const char *, size_t, void *),
                             void *context)
{
    recording r;
    char *text = NULL;
    nt_lines lines = {0};
    nt_status status = open_recording(&r, path, O_RDONLY, TIMEOUT_MS);
    if (status == NT_OK && r.size > 0)
        status = load(&r, &text, &lines);
    close_recording(&r);

    if (damaged_count)
        *damaged_count = lines.damaged_count;
    else if (lines.damaged_count > 0)
        status = nt_fail(NT_ERR_FORMAT,
                         "%s is damaged at line %zu (--salvage makes a report of the rest)", path,
                         lines.first_damaged);
    if (status == NT_OK)
        status = nt_lines_thin(&lines, UINT64_MAX, max_samples, &(bool){false});
    for (size_t i = 0; status == NT_OK && i < lines.count; i++) {
        const nt_line *line = &lines.all[i];
        if (line->is_kept)
            visit(line, line->text + NT_LINE_HEAD_BYTES, line->length - NT_LINE_HEAD_BYTES,
                  context);
    }
    free(lines.all);
    free(text);
    return status;
}
