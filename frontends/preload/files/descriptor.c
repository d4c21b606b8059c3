#include "frontends/preload/files/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "frontends/preload/files/guard.h"
#include "frontends/preload/files/offset.h"

enum {
    MARK = 0x6e740002, /* "nt", and the version of this layout */
    WORD_BYTES = sizeof(uint32_t),
    MAX_WORDS = PRELOAD_RECORD_MAX_BYTES / WORD_BYTES
};

static bool set_option(int fd, int name, const void *value, socklen_t bytes)
{
    return setsockopt(fd, SOL_SOCKET, name, value, bytes) == 0;
}

static bool attach(int fd, const preload_record *record)
{
    unsigned short count = (unsigned short)(record->bytes / WORD_BYTES);
    struct sock_filter *words = calloc(count, sizeof *words);
    if (!words)
        return false;
    for (size_t i = 0; i < count; i++) {
        words[i].code = BPF_RET | BPF_K;
        memcpy(&words[i].k, (const char *)record + i * WORD_BYTES, WORD_BYTES);
    }
    struct sock_fprog filter = {count, words};
    bool is_attached = set_option(fd, SO_ATTACH_FILTER, &filter, sizeof filter);
    free(words);
    return is_attached;
}

int preload_descriptor_new(const preload_record *record, int flags)
{
    int type = SOCK_SEQPACKET | (flags & O_CLOEXEC ? SOCK_CLOEXEC : 0) |
               (flags & O_NONBLOCK ? SOCK_NONBLOCK : 0);
    int fd = socket(AF_UNIX, type, 0);
    if (fd < 0 && (errno == EMFILE || errno == ENFILE))
        return -1;

    /* Once it is shut down, poll says that it can be read, as of any regular file. */
    if (fd >= 0 && preload_offset_init(fd) && attach(fd, record) &&
        set_option(fd, SO_RCVLOWAT, &(int){MARK}, sizeof(int)) && shutdown(fd, SHUT_RD) == 0)
        return fd;
    ntx_log(NT_LOG_ALWAYS, "cannot make the socket that stands for a remote file: %s",
            strerror(errno));
    if (fd >= 0)
        close(fd);
    return preload_refuse(EIO);
}

bool preload_is_remote(int fd)
{
    int saved_errno = errno;
    int mark = 0;
    getsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &mark, &(socklen_t){sizeof mark});
    errno = saved_errno;
    return mark == MARK;
}

bool preload_failed_on_remote(ssize_t result, int fd)
{
    return result < 0 && (errno == ENOTCONN || errno == ESPIPE || errno == EINVAL) &&
           !preload_is_inside() && preload_is_remote(fd);
}

uint64_t preload_descriptor_id(int fd)
{
    int saved_errno = errno;
    uint64_t id = 0;
    getsockopt(fd, SOL_SOCKET, SO_COOKIE, &id, &(socklen_t){sizeof id});
    errno = saved_errno;
    return id;
}

preload_record *preload_descriptor_record(int fd)
{
    struct sock_filter *words = malloc(MAX_WORDS * sizeof *words);
    if (!words)
        return NULL;
    socklen_t count = MAX_WORDS; /* this option counts instructions, not bytes */
    if (getsockopt(fd, SOL_SOCKET, SO_GET_FILTER, words, &count) < 0)
        count = 0;

    preload_record *record = count > 0 ? calloc(count, WORD_BYTES) : NULL;
    for (size_t i = 0; record && i < count; i++)
        memcpy((char *)record + i * WORD_BYTES, &words[i].k, WORD_BYTES);
    free(words);
    if (record && preload_record_is_whole(record, (size_t)count * WORD_BYTES))
        return record;
    errno = record || count == 0 ? EBADF : ENOMEM;
    free(record);
    return NULL;
}

int preload_descriptor_stat(int fd, struct stat *about)
{
    preload_step step = preload_step_in();
    preload_record *record = preload_descriptor_record(fd);
    int result = record ? 0 : -1;
    if (record)
        preload_record_stat(record, about);
    free(record);
    preload_step_out(step);
    return result;
}

off_t preload_descriptor_seek(int fd, off_t offset, int whence)
{
    struct stat about = {0};
    if (whence != SEEK_SET && whence != SEEK_CUR && preload_descriptor_stat(fd, &about) < 0)
        return -1;
    return preload_offset_seek(fd, preload_descriptor_id(fd), offset, whence, about.st_size);
}
