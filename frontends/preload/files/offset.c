#include "frontends/preload/files/offset.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/socket.h>
#include <unistd.h>

#include "frontends/preload/files/guard.h"

enum {
    FREE = -1, /* as in a new socket */
    OWNED = -2,
    REVOKING = -3,
    LOW_BITS = INT32_MAX,
    CLAIMS_TO_OWN = 4 /* in a row, each from where the last ended */
};

#define LOCKED_BYTE INT64_MAX

/* The descriptor that this thread claimed from last. */
static PRELOAD_THREAD_LOCAL struct {
    uint64_t id;
    uint64_t generation;
    uint64_t end; /* of that claim */
    unsigned claims;
    bool is_owner; /* as far as it knows */
    uint64_t owned_from;
} last;

/* A handler that interrupts a move counts as another thread, and leaves `last` alone. So does this
 * thread from then on, if the handler jumps out. */
static PRELOAD_THREAD_LOCAL volatile bool is_moving;

/* ---- The options */

static bool set_whole(int fd, uint64_t offset)
{
    return setsockopt(fd, SOL_SOCKET, SO_MAX_PACING_RATE, &offset, sizeof offset) == 0;
}

static uint64_t get_whole(int fd)
{
    uint64_t offset = 0;
    getsockopt(fd, SOL_SOCKET, SO_MAX_PACING_RATE, &offset, &(socklen_t){sizeof offset});
    return offset;
}

/* Rule 2 needs the write to be seen before the next read, and a system call is no barrier. */
static bool set_number(int fd, int name, int value)
{
    bool is_set = setsockopt(fd, SOL_SOCKET, name, &value, sizeof value) == 0;
#ifndef __SANITIZE_THREAD__ /* which has no fences */
    atomic_thread_fence(memory_order_seq_cst);
#endif
    return is_set;
}

static int get_number(int fd, int name)
{
    int value = FREE;
    getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){sizeof value});
    return value;
}

static int low_bits(uint64_t offset)
{
    return (int)(offset & LOW_BITS);
}

static bool has_owner(int state)
{
    return state == OWNED || state == REVOKING;
}

/* The first offset from `whole` on that has these low bits. */
static uint64_t catch_up(uint64_t whole, int low)
{
    return whole + (((uint64_t)low - whole) & LOW_BITS);
}

/* Before Linux 5.1 the option has 32 bits, and an offset would wrap. */
bool preload_offset_init(int fd)
{
    if (set_whole(fd, INT64_MAX) && get_whole(fd) == INT64_MAX)
        return set_whole(fd, 0);
    errno = ENOPROTOOPT;
    return false;
}

/* ---- The lock */

static struct flock lock_of(short type)
{
    return (struct flock){.l_type = type, .l_whence = SEEK_SET, .l_start = LOCKED_BYTE, .l_len = 1};
}

/* Keeps out other threads, and processes that share the descriptor. Those hold it for a few system
 * calls. A lock that the program took on the whole file may last, so that is not waited for. */
static void lock(int fd)
{
    preload_lock_files();
    for (;;) {
        struct flock lock = lock_of(F_WRLCK);
        if (NEXT(fcntl)(fd, F_SETLK, &lock) == 0 || errno != EAGAIN ||
            NEXT(fcntl)(fd, F_GETLK, &lock) < 0 || lock.l_start != LOCKED_BYTE)
            return;
        sched_yield();
    }
}

static void unlock(int fd)
{
    struct flock lock = lock_of(F_UNLCK);
    NEXT(fcntl)(fd, F_SETLK, &lock);
    preload_unlock_files();
}

/* ---- Ownership */

static bool was_claimed_last(uint64_t id)
{
    return id != 0 && id == last.id && last.generation != 0 &&
           last.generation == preload_generation();
}

static bool owns(uint64_t id)
{
    return was_claimed_last(id) && last.is_owner;
}

/* Under the lock. Leaves the offset with no owner, and returns it. If it had one, `*taken` gets the
 * low bits that counted last. */
static uint64_t disown(int fd, bool is_owner, int *taken)
{
    uint64_t offset = get_whole(fd);
    *taken = get_number(fd, SO_INCOMING_CPU);
    if (has_owner(*taken)) {
        if (!is_owner)
            set_number(fd, SO_INCOMING_CPU, REVOKING);
        *taken = get_number(fd, SO_PEEK_OFF);
        offset = catch_up(offset, *taken);
        set_whole(fd, offset);
        if (!is_owner)
            set_number(fd, SO_INCOMING_CPU, *taken);
    }
    if (is_owner) {
        set_number(fd, SO_INCOMING_CPU, FREE);
        last.is_owner = false;
        last.claims = 0;
    }
    return offset;
}

/* Under the lock. The offset, which may then be set. */
static uint64_t take_offset(int fd, uint64_t id)
{
    return disown(fd, !is_moving && owns(id), &(int){0});
}

/* Under the lock, after a claim of the bytes from `offset` to `end`. */
static void note_claim(int fd, uint64_t id, uint64_t offset, uint64_t end)
{
    last.claims = was_claimed_last(id) && offset == last.end ? last.claims + 1 : 1;
    last.id = id;
    last.generation = preload_generation();
    last.end = last.owned_from = end;
    last.is_owner = last.claims == CLAIMS_TO_OWN && get_number(fd, SO_INCOMING_CPU) == FREE &&
                    set_number(fd, SO_PEEK_OFF, low_bits(end)) &&
                    set_number(fd, SO_INCOMING_CPU, OWNED);
}

/* For an owner who finds the offset revoked: whether its move to `to` was seen. */
static bool has_counted(int fd, uint64_t to)
{
    int taken = FREE;
    preload_step step = preload_step_in();
    lock(fd);
    disown(fd, true, &taken);
    unlock(fd);
    preload_step_out(step);
    return taken == low_bits(to);
}

uint64_t preload_offset_owned(uint64_t id)
{
    return owns(id) ? last.end : UINT64_MAX;
}

bool preload_offset_move(int fd, uint64_t id, uint64_t from, uint64_t to)
{
    if (is_moving)
        return false;
    is_moving = true;
    atomic_signal_fence(memory_order_seq_cst);
    bool is_moved = preload_offset_owned(id) == from && from < to &&
                    to - last.owned_from <= LOW_BITS && set_number(fd, SO_PEEK_OFF, low_bits(to)) &&
                    (get_number(fd, SO_INCOMING_CPU) == OWNED || has_counted(fd, to));
    if (is_moved)
        last.end = to;
    atomic_signal_fence(memory_order_seq_cst);
    is_moving = false;
    return is_moved;
}

uint64_t preload_offset_claim(int fd, uint64_t id, uint64_t size, size_t *length)
{
    uint64_t offset = preload_offset_owned(id);
    uint64_t end = offset + nt_min(*length, nt_less(size, offset));
    if (!preload_offset_move(fd, id, offset, end)) {
        lock(fd);
        offset = take_offset(fd, id);
        end = offset + nt_min(*length, nt_less(size, offset));
        set_whole(fd, end);
        if (!is_moving)
            note_claim(fd, id, offset, end);
        unlock(fd);
    }
    *length = end - offset;
    return offset;
}

void preload_offset_unclaim(int fd, uint64_t id, uint64_t end, uint64_t offset)
{
    int saved_errno = errno;
    lock(fd);
    if (take_offset(fd, id) == end)
        set_whole(fd, offset);
    unlock(fd);
    errno = saved_errno;
}

/* ---- Seeking */

/* Where a seek leads; or minus the errno. */
static off_t destination(off_t offset, int whence, off_t current, off_t size)
{
    if (whence == SEEK_DATA || whence == SEEK_HOLE) {
        if (offset < 0 || offset >= size)
            return -ENXIO;
        return whence == SEEK_DATA ? offset : size;
    }
    if (whence != SEEK_SET && whence != SEEK_CUR && whence != SEEK_END)
        return -EINVAL;
    off_t base = whence == SEEK_END ? size : 0;
    if (__builtin_add_overflow(whence == SEEK_CUR ? current : base, offset, &offset) || offset < 0)
        return -EINVAL;
    return offset;
}

/* Under the lock. To ask leaves the owner as it is. */
static uint64_t tell(int fd)
{
    bool is_owned = has_owner(get_number(fd, SO_INCOMING_CPU));
    return is_owned ? catch_up(get_whole(fd), get_number(fd, SO_PEEK_OFF)) : get_whole(fd);
}

off_t preload_offset_seek(int fd, uint64_t id, off_t offset, int whence, off_t size)
{
    bool only_asks = whence == SEEK_CUR && offset == 0;
    if (only_asks && !has_owner(get_number(fd, SO_INCOMING_CPU)))
        return (off_t)get_whole(fd);

    preload_step step = preload_step_in();
    lock(fd);
    uint64_t current = only_asks ? tell(fd) : take_offset(fd, id);
    offset = destination(offset, whence, (off_t)current, size);
    if (offset >= 0 && !only_asks)
        set_whole(fd, (uint64_t)offset);
    unlock(fd);
    preload_step_out(step);
    return offset < 0 ? preload_refuse((int)-offset) : offset;
}
