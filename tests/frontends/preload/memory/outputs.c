/* Bytes that nobody has touched, given to the kernel. The cache is smaller than the file. */
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/uio.h>

#include "tests/frontends/preload/memory/guest.h"

static int new_file(void)
{
    int fd = memfd_create("output", 0);
    CHECK(fd >= 0);
    return fd;
}

static bool has(int fd, size_t offset, const void *bytes, size_t length)
{
    char found[1 << 16]; /* the heap counts against NT_HOST_LIMIT */
    for (size_t done = 0; done < length; done += sizeof found) {
        size_t part = length - done < sizeof found ? length - done : sizeof found;
        if (pread(fd, found, part, (off_t)(offset + done)) != (ssize_t)part ||
            memcmp(found, (const char *)bytes + done, part) != 0)
            return false;
    }
    return true;
}

SCENARIO(write_and_pwrite_are_whole)
{
    int fd = new_file();
    CHECK(write(fd, map_shared() + 3, size - 3) == (ssize_t)size - 3);
    CHECK(has(fd, 0, truth + 3, size - 3) && lseek(fd, 0, SEEK_CUR) == (off_t)size - 3);
    CHECK(pwrite(fd, map_private(), size, 7) == (ssize_t)size && has(fd, 7, truth, size));
    CHECK(lseek(fd, 0, SEEK_CUR) == (off_t)size - 3);
    CHECK_FAILS(pwrite(fd, map_shared(), size, -1), EINVAL);
    CHECK_FAILS(write(999, map_shared(), size), EBADF);
}

SCENARIO(writev_gathers_from_anywhere)
{
    char *first = map_shared();
    char *second = map_private();
    second[9] = 'w';
    struct iovec buffers[IOV_MAX] = {{(char[]){"head"}, 4}, {first, 0}, {first + 1, size - 1}};
    for (size_t i = 3; i < IOV_MAX; i++)
        buffers[i] = (struct iovec){(i % 2 ? second : first) + (i - 3) * 40009 % (size - 99), 99};
    size_t total = 4 + size - 1 + (IOV_MAX - 3) * 99;
    int fd = new_file();
    CHECK(writev(fd, buffers, IOV_MAX) == (ssize_t)total);
    CHECK(pwritev(fd, buffers, IOV_MAX, (off_t)total) == (ssize_t)total);
    size_t offset = 0;
    for (size_t i = 0; i < 2 * IOV_MAX; offset += buffers[i++ % IOV_MAX].iov_len) {
        const struct iovec *buffer = &buffers[i % IOV_MAX];
        CHECK(buffer->iov_len == 0 || has(fd, offset, buffer->iov_base, buffer->iov_len));
    }
}

SCENARIO(fwrite_is_whole_for_any_size)
{
    int fd = new_file();
    FILE *stream = fdopen(fd, "w");
    char *mapping = map_shared();
    CHECK(fwrite(mapping, 4, 3, stream) == 3 && fwrite(mapping + 12, 1, 9000, stream) == 9000);
    size_t items = (size - 9012) / 3;
    CHECK(fwrite_unlocked(mapping + 9012, 3, items, stream) == items && fflush(stream) == 0);
    CHECK(!ferror(stream) && has(fd, 0, truth, 9012 + 3 * items));
}

SCENARIO(a_write_stops_at_a_page_that_cannot_be_read)
{
    char *mapping = map_private();
    CHECK(mprotect(mapping + 2 * NT_MIB, page, PROT_NONE) == 0);
    int fd = new_file();
    CHECK(write(fd, mapping, size) == 2 * NT_MIB && has(fd, 0, truth, 2 * NT_MIB));
    CHECK_FAILS(write(fd, mapping + 2 * NT_MIB, page), EFAULT);
}

static void *expect_the_file(void *fd)
{
    char got[BLOCK];
    size_t done = 0;
    for (ssize_t length; (length = read(*(int *)fd, got, sizeof got)) > 0; done += (size_t)length)
        CHECK(memcmp(got, truth + done, (size_t)length) == 0);
    CHECK(done == size);
    return NULL;
}

SCENARIO(send_on_a_stream_is_whole)
{
    int pair[2];
    pthread_t reader;
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    CHECK(pthread_create(&reader, NULL, expect_the_file, &pair[1]) == 0);
    CHECK(send(pair[0], map_shared(), size, 0) == (ssize_t)size);
    CHECK(close(pair[0]) == 0 && pthread_join(reader, NULL) == 0);
}

SCENARIO(a_full_socket_takes_what_it_has_room_for)
{
    int pair[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    char *mapping = map_shared();
    ssize_t sent = send(pair[0], mapping, size, MSG_DONTWAIT);
    CHECK(sent > 0 && (size_t)sent < size);
    CHECK_FAILS(send(pair[0], mapping + sent, size - (size_t)sent, MSG_DONTWAIT), EAGAIN);
}

SCENARIO(a_datagram_stays_one_datagram)
{
    int pair[2];
    CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, pair) == 0);
    char *mapping = map_shared();
    struct iovec halves[] = {{mapping + NT_MIB - 5, 30000}, {mapping + 3 * NT_MIB - 9, 30000}};
    struct mmsghdr messages[] = {{.msg_hdr = {.msg_iov = halves, .msg_iovlen = 2}},
                                 {.msg_hdr = {.msg_iov = halves + 1, .msg_iovlen = 1}}};
    CHECK(sendmmsg(pair[0], messages, 2, 0) == 2 && messages[0].msg_len == 60000);
    CHECK(sendto(pair[0], mapping + BLOCK - 1, 2, 0, NULL, 0) == 2);
    CHECK_FAILS(write(pair[0], mapping, size), EMSGSIZE);

    char got[BLOCK];
    CHECK(recv(pair[1], got, sizeof got, 0) == 60000);
    CHECK(!memcmp(got, truth + NT_MIB - 5, 30000));
    CHECK(!memcmp(got + 30000, truth + 3 * NT_MIB - 9, 30000));
    CHECK(recv(pair[1], got, sizeof got, 0) == 30000);
    CHECK(recv(pair[1], got, sizeof got, 0) == 2 && !memcmp(got, truth + BLOCK - 1, 2));
    CHECK_FAILS(recv(pair[1], got, sizeof got, MSG_DONTWAIT), EAGAIN);
}

SCENARIO(spliced_pages_outlast_their_place_in_the_cache)
{
    int ends[2];
    CHECK(pipe(ends) == 0);
    char *mapping = map_shared();
    ssize_t taken = vmsplice(ends[1], &(struct iovec){mapping + 1, size - 1}, 1, 0);
    CHECK(taken > 0 && is_right(mapping, 0, size) && is_right(mapping, 0, size));
    char got[4096];
    CHECK(read(ends[0], got, sizeof got) == sizeof got && !memcmp(got, truth + 1, sizeof got));
}

static sigjmp_buf timed_out;

static void time_out(int number)
{
    siglongjmp(timed_out, number);
}

SCENARIO(a_handler_may_jump_out_of_a_write)
{
    static int tries;
    int fd = new_file();
    char *mapping = map_shared();
    signal(SIGALRM, time_out);
    sigsetjmp(timed_out, true);
    if (tries++ < 30) {
        CHECK(setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 300}, NULL) == 0);
        while (pwrite(fd, mapping, size, 0) > 0)
            continue;
    }
    CHECK(tries == 31 && pwrite(fd, mapping, size, 0) == (ssize_t)size && has(fd, 0, truth, size));
}
