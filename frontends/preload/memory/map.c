/* mmap and munmap.
 *
 * What is not remote goes straight to the kernel, here and in the files beside this one. Allocators
 * make these calls with their locks held, before any constructor, so dlsym is out of bounds. */
#include "frontends/preload/memory/map.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "common/syscall.h"
#include "frontends/preload/files/files.h"
#include "frontends/preload/files/guard.h"
#include "private/preload.h"

#ifndef MAP_32BIT
#define MAP_32BIT 0
#endif
#define ADDRESS_SPACE_BYTES ((uint64_t)1 << 47)
#define PLACING_FLAGS (MAP_FIXED | MAP_FIXED_NOREPLACE | MAP_32BIT)

static void *kernel_map(const preload_map_request *request, int fd)
{
    return (void *)nt_syscall(SYS_mmap, request->address, request->length, request->protection,
                              request->flags, fd, request->offset);
}

static void kernel_unmap(void *address, size_t length)
{
    int saved_errno = errno;
    nt_syscall(SYS_munmap, address, length);
    errno = saved_errno;
}

bool preload_make_way(void *address, size_t length)
{
    if (!preload_has_remote(address, length))
        return true;
    nt_status status = PRELOAD_PAGER_CALL(ntx_mman_unmap(nt_pages_around(address, length)));
    return preload_memory_check(status, status == NT_ERR_BUSY ? EBUSY : ENOMEM);
}

int preload_plain_protection(int protection)
{
    return protection & PROT_WRITE ? PROT_READ | PROT_WRITE : protection & PROT_READ;
}

static bool is_shared(const preload_map_request *request)
{
    return (request->flags & MAP_TYPE) != MAP_PRIVATE;
}

static bool is_fixed(const preload_map_request *request)
{
    return (request->flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) == MAP_FIXED;
}

/* Takes `fd`, which may be the -1 of a failure. */
static void *map_and_close(const preload_map_request *request, int fd)
{
    if (fd < 0)
        return MAP_FAILED;
    void *address = kernel_map(request, fd);
    int saved_errno = errno;
    nt_syscall(SYS_close, fd);
    errno = saved_errno;
    return address;
}

static void *map_empty_file(const preload_map_request *request)
{
    int fd = memfd_create("nettensors", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd >= 0) /* so that a shared mapping of it can never be made writable */
        nt_syscall(SYS_fcntl, fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE);
    return map_and_close(request, fd);
}

void *preload_map_duplicate(const void *of, uint64_t file_size, const preload_map_request *request)
{
    uint64_t page_bytes = (uint64_t)getpagesize();
    uint64_t in_file = nt_less(nt_round_up(file_size, page_bytes), request->offset);
    nt_map_params map_params = {.offset = request->offset,
                                .length = nt_min(nt_round_up(request->length, page_bytes), in_file),
                                .protection = preload_plain_protection(request->protection),
                                .is_shared = is_shared(request)};

    /* An empty file takes the place that the program asks for. What stays of it, past the end of
     * ours, gives the bus errors that are due there. */
    if (request->address || request->flags & PLACING_FLAGS || request->length > in_file) {
        map_params.at = map_empty_file(request);
        if (map_params.at == MAP_FAILED || in_file == 0)
            return map_params.at;
    }
    void *address = PRELOAD_PAGER_CALL(ntx_mman_map(of, &map_params));
    if (!preload_memory_check(address ? NT_OK : nt_failure(), ENOMEM)) {
        if (map_params.at)
            kernel_unmap(map_params.at, request->length);
        return MAP_FAILED;
    }
    if (request->flags & (MAP_POPULATE | MAP_LOCKED))
        (void)PRELOAD_PAGER_CALL(ntx_mman_prefetch(nt_pages_around(address, map_params.length)));
    return address;
}

/* PyTorch maps a file so, after it has read the header. */
static bool is_for_torch(const preload_file *file, const preload_map_request *request)
{
    return request->protection & PROT_WRITE && request->offset == 0 &&
           request->length >= file->size;
}

static void *map_file(const preload_file *file, const preload_map_request *request)
{
    /* It has reached the Hub cache since its descriptor was opened. */
    if (file->path)
        return map_and_close(
            request, (int)nt_syscall(SYS_openat, AT_FDCWD, file->path, O_RDONLY | O_CLOEXEC));

    void *address = preload_map_duplicate(file->address, file->size, request);
    if (address != MAP_FAILED && is_for_torch(file, request)) {
        preload_step step = preload_step_in();
        ntx_hint_tensors(file->address, file->size, file->name, address);
        preload_step_out(step);
    }
    return address;
}

static void *map_remote(const preload_map_request *request, int fd)
{
    /* As for a file that is open to read, on a file system that is mounted noexec. */
    bool is_written = is_shared(request) && request->protection & PROT_WRITE;
    if (is_written || request->protection & PROT_EXEC) {
        errno = is_written ? EACCES : EPERM;
        return MAP_FAILED;
    }
    preload_file *file = preload_file_of(fd);
    if (!file)
        return MAP_FAILED;
    void *address = MAP_FAILED;
    if (!is_fixed(request) || preload_make_way(request->address, request->length))
        address = map_file(file, request);
    preload_file_release(file);
    return address;
}

/* Whether the kernel would take the request, or else leaves its errno: a MAP_FIXED that is refused
 * must leave what was there. */
static bool rehearse(preload_map_request request, int fd)
{
    if (!preload_is_page_aligned(request.address)) {
        errno = EINVAL;
        return false;
    }
    request.address = NULL;
    request.flags &= ~(MAP_FIXED | MAP_POPULATE);
    void *address = kernel_map(&request, fd);
    if (address != MAP_FAILED)
        kernel_unmap(address, request.length);
    return address != MAP_FAILED;
}

static void *map(const preload_map_request *request, int fd)
{
    int saved_errno = errno;
    bool may_be_remote = !(request->flags & MAP_ANONYMOUS) && !preload_is_inside();
    bool is_replacing =
        is_fixed(request) && (preload_has_remote(request->address, request->length) ||
                              (may_be_remote && preload_is_remote(fd)));
    void *address = MAP_FAILED;
    if (!is_replacing ||
        (rehearse(*request, fd) && preload_make_way(request->address, request->length)))
        address = kernel_map(request, fd);

    /* The kernel says this of a remote file's descriptor, once it has checked all the rest. */
    if (address == MAP_FAILED && errno == ENODEV && may_be_remote && preload_is_remote(fd))
        address = map_remote(request, fd);
    if (address != MAP_FAILED)
        errno = saved_errno;
    return address;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

PRELOAD_API void *mmap(void *address, size_t length, int protection, int flags, int fd,
                       off_t offset)
{
    return map(&(preload_map_request){address, length, protection, flags, (uint64_t)offset}, fd);
}

PRELOAD_ALIAS(mmap64, mmap);

PRELOAD_API int munmap(void *address, size_t length)
{
    /* Our pages keep their place until the kernel takes the whole range in one step. */
    bool is_valid = preload_is_page_aligned(address) && length < ADDRESS_SPACE_BYTES;
    if (is_valid && !preload_make_way(address, length))
        return -1;
    return (int)nt_syscall(SYS_munmap, address, length);
}

PRELOAD_OWN_ALIAS(preload_mmap, mmap);
PRELOAD_OWN_ALIAS(preload_munmap, munmap);

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
