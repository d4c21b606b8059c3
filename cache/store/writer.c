#include "cache/store/writer.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/statfs.h>
#include <sys/uio.h>
#include <unistd.h>

#include "common/os.h"

/* Other file systems may compress, or copy what is mapped into a cache of their own. And tmpfs
 * would find its pages in fallocate, under the lock. */
static bool prepare_extent(const nt_writer *self)
{
    struct statfs about;
    if (fstatfs(self->fd, &about) < 0)
        return false;
    if (about.f_type == TMPFS_MAGIC)
        return true;
    return (about.f_type == EXT4_SUPER_MAGIC || about.f_type == XFS_SUPER_MAGIC ||
            about.f_type == OVERLAYFS_SUPER_MAGIC) &&
           fallocate(self->fd, FALLOC_FL_KEEP_SIZE, (off_t)self->offset, NT_EXTENT_BYTES) == 0;
}

static char *map_extent(const nt_writer *self)
{
    char *extent = mmap(NULL, NT_EXTENT_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, self->fd,
                        (off_t)self->offset);
    if (extent == MAP_FAILED)
        return NULL;
    /* A child's copy would keep the file's locks alive. Reading ahead would reach into blocks that
     * are not ours, and so would a huge page that is larger than an extent. */
    if (madvise(extent, NT_EXTENT_BYTES, MADV_DONTFORK) < 0 ||
        madvise(extent, NT_EXTENT_BYTES, MADV_RANDOM) < 0) {
        munmap(extent, NT_EXTENT_BYTES);
        return NULL;
    }
    if (nt_page_bytes() == 4 * NT_KIB)
        madvise(extent, NT_EXTENT_BYTES, MADV_HUGEPAGE);
    return extent;
}

static bool copy_by_kernel(void *into, const void *bytes, size_t length)
{
    return process_vm_readv(gettid(), &(struct iovec){into, length}, 1,
                            &(struct iovec){(void *)bytes, length}, 1, 0) == (ssize_t)length;
}

/* Within one extent. Where the mapping fails, pwrite does the work, or says why it cannot. */
static bool put_part(nt_writer *self, const void *bytes, size_t length)
{
    uint64_t within = self->offset % NT_EXTENT_BYTES;
    if (within == 0 && self->end - self->offset >= NT_EXTENT_BYTES && prepare_extent(self) &&
        self->is_crowded)
        self->extent = map_extent(self);
    bool is_copied = self->extent && copy_by_kernel(self->extent + within, bytes, length);
    if (!is_copied || within + length == NT_EXTENT_BYTES)
        nt_writer_stop(self);
    if (!is_copied && !nt_write_at(self->fd, bytes, length, self->offset))
        return false;
    self->offset += length;
    return true;
}

bool nt_writer_put(nt_writer *writer, const void *bytes, size_t length)
{
    for (size_t done = 0, part = 0; done < length; done += part) {
        part = nt_min(length - done, NT_EXTENT_BYTES - writer->offset % NT_EXTENT_BYTES);
        if (!put_part(writer, (const char *)bytes + done, part))
            return false;
    }
    return true;
}

void nt_writer_stop(nt_writer *writer)
{
    if (writer->extent)
        munmap(writer->extent, NT_EXTENT_BYTES);
    writer->extent = NULL;
}
