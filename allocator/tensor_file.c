/* Tensors in files: nt_alloc_temporary, nt_alloc_file, nt_open_file, nt_save, nt_load and nt_flush.
 */
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "allocator/alloc.h"
#include "allocator/file/file.h"
#include "allocator/file/new_file.h"
#include "allocator/host/init.h"
#include "common/os.h"
#include "nettensors.h"
#include "private/common.h"

#define SAVE_PIECE_BYTES (8 * NT_MIB)

static void *base_of(const nt_point *point)
{
    return point ? point->base : NULL;
}

static nt_status begin(const char *call, unsigned flags, unsigned known_flags)
{
    if (flags & ~known_flags)
        return nt_fail(NT_ERR_INVALID, "%s: the flags %#x do not all apply", call, flags);
    return nt_ensure_init();
}

void *nt_alloc_temporary(size_t bytes)
{
    return nt_ensure_init() == NT_OK ? base_of(nt_file_alloc_temporary(bytes)) : NULL;
}

/* ---- Writing */

typedef struct array {
    nt_npy_layout layout;
    char header[NT_NPY_MAX_HEADER_BYTES];
} array;

static nt_status write_part(const nt_new_file *new_file, const void *from, size_t bytes,
                            uint64_t offset)
{
    return nt_write_at(new_file->fd, from, bytes, offset)
               ? NT_OK
               : nt_fail_errno(errno, "cannot write %s", new_file->path);
}

/* Call nt_new_file_close afterwards in any case. */
static nt_status open_new_file(nt_new_file *new_file, const char *path, unsigned flags,
                               const array *self)
{
    nt_status status = nt_new_file_open(new_file, path, flags & NT_FILE_REPLACE,
                                        self->layout.header_bytes + self->layout.data_bytes);
    return status == NT_OK ? write_part(new_file, self->header, self->layout.header_bytes, 0)
                           : status;
}

void *nt_alloc_file(const char *path, const char *dtype, const uint64_t *shape, size_t rank,
                    unsigned flags)
{
    array self;
    if (begin("nt_alloc_file", flags, NT_FILE_REPLACE) != NT_OK ||
        nt_npy_format(dtype, shape, rank, self.header, &self.layout) != NT_OK)
        return NULL;
    nt_new_file new_file;
    nt_status status = open_new_file(&new_file, path, flags, &self);
    nt_point *point =
        status == NT_OK ? nt_file_map(new_file.fd, self.layout, NT_POINT_NAMED) : NULL;
    if (point && nt_new_file_publish(&new_file) != NT_OK) {
        (void)nt_point_free(point);
        point = NULL;
    }
    nt_new_file_close(&new_file);
    return base_of(point);
}

/* A piece at a time, since a remote array may be larger than the cache. */
static nt_status write_data(const nt_new_file *new_file, const char *data, nt_npy_layout layout)
{
    nt_status status = NT_OK;
    for (size_t at = 0; status == NT_OK && at < layout.data_bytes; at += SAVE_PIECE_BYTES) {
        size_t bytes = nt_min(layout.data_bytes - at, SAVE_PIECE_BYTES);
        ntx_hint_sequential(data + at, layout.data_bytes - at);
        status = nt_pin(data + at, bytes);
        if (status == NT_OK) {
            status = write_part(new_file, data + at, bytes, layout.header_bytes + at);
            (void)nt_unpin(data + at, bytes);
        }
    }
    if (status == NT_OK && fdatasync(new_file->fd) < 0)
        return nt_fail_errno(errno, "cannot write %s", new_file->path);
    return status;
}

nt_status nt_save(const void *ptr, const char *path, const char *dtype, const uint64_t *shape,
                  size_t rank, unsigned flags)
{
    array self;
    nt_point *point = NULL;
    if (begin("nt_save", flags, NT_FILE_REPLACE) != NT_OK ||
        nt_npy_format(dtype, shape, rank, self.header, &self.layout) != NT_OK ||
        nt_point_of_range("nt_save", ptr, &self.layout.data_bytes, &point, &(size_t){0}) != NT_OK ||
        nt_acquire(ptr, self.layout.data_bytes, NT_HOST, NT_READ, NULL, NULL) != NT_OK)
        return nt_failure();
    nt_new_file new_file;
    nt_status status = open_new_file(&new_file, path, flags, &self);
    if (status == NT_OK)
        status = write_data(&new_file, ptr, self.layout);
    if (status == NT_OK)
        status = nt_new_file_publish(&new_file);
    nt_new_file_close(&new_file);
    (void)nt_release(ptr, self.layout.data_bytes, NT_HOST, NULL);
    return status;
}

nt_status nt_flush(const void *ptr)
{
    nt_point *point = NULL;
    nt_status status = nt_point_of_range("nt_flush", ptr, &(size_t){0}, &point, &(size_t){0});
    if (status != NT_OK)
        return status;
    if (point->source != NT_FROM_FILE)
        return nt_fail(NT_ERR_INVALID, "cannot flush %p: it is not file-backed", ptr);
    status = nt_acquire(point->base, point->bytes, NT_HOST, NT_READ, NULL, NULL);
    if (status != NT_OK)
        return status;
    if (msync(point->backing, (size_t)(point->base - (char *)point->backing) + point->bytes,
              MS_SYNC) < 0)
        status = nt_fail_errno(errno, "cannot flush %p to its file", ptr);
    (void)nt_release(point->base, point->bytes, NT_HOST, NULL);
    return status;
}

/* ---- Reading */

/* A descriptor, or -1 with the error set. */
static int open_array(const char *path, int access, nt_npy_layout *layout)
{
    if (!path) {
        nt_error_set(NT_ERR_INVALID, "cannot open a file: the path is NULL");
        return -1;
    }
    /* O_NONBLOCK: a FIFO must not hang us. */
    int fd = nt_fd_above_standard(open(path, access | O_CLOEXEC | O_NONBLOCK));
    if (fd < 0) {
        nt_error_set_errno(errno, "cannot open %s", path);
    } else if (nt_npy_measure(fd, path, layout) != NT_OK) {
        close(fd);
        fd = -1;
    }
    return fd;
}

void *nt_open_file(const char *path, unsigned flags)
{
    nt_npy_layout layout;
    bool is_read_only = flags & NT_FILE_READ_ONLY;
    if (begin("nt_open_file", flags, NT_FILE_READ_ONLY) != NT_OK)
        return NULL;
    int fd = open_array(path, is_read_only ? O_RDONLY : O_RDWR, &layout);
    if (fd < 0)
        return NULL;

    /* Another program may have left holes in it. */
    nt_point *point = NULL;
    if (is_read_only)
        point = nt_file_map(fd, layout, NT_POINT_READ_ONLY);
    else if (nt_reserve_space(fd, layout.header_bytes + layout.data_bytes, path, "") == NT_OK)
        point = nt_file_map(fd, layout, NT_POINT_NAMED);
    close(fd);
    return base_of(point);
}

void *nt_load(const char *path)
{
    nt_npy_layout layout;
    int fd = open_array(path, O_RDONLY, &layout);
    if (fd < 0)
        return NULL;
    nt_point *point =
        nt_heap_alloc(&(nt_heap_request){.bytes = layout.data_bytes, .alignment = 64});
    ssize_t got = point ? nt_read_at(fd, point->base, layout.data_bytes, layout.header_bytes) : 0;
    if (point && (size_t)got != layout.data_bytes) {
        nt_error_set_errno(got < 0 ? errno : ENODATA, "cannot read %s", path);
        (void)nt_point_free(point);
        point = NULL;
    }
    close(fd);
    return base_of(point);
}
