#include "frontends/preload/files/deliver.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "frontends/preload/files/descriptor.h"
#include "frontends/preload/files/guard.h"
#include "frontends/preload/files/mapped.h"
#include "frontends/preload/files/offset.h"
#include "frontends/preload/files/versions.h"
#include "private/preload.h"

enum {
    MAX_CALL_BYTES = 0x7ffff000 /* as the kernel's own calls */
};

/* What a thread read last. */
typedef struct last_read {
    int fd;
    uint64_t id;         /* of the descriptor */
    unsigned fork_count; /* these two, of the process */
    uint64_t generation;
    preload_handle handle;
    ntx_loan loan; /* from that mapping */
} last_read;

static PRELOAD_THREAD_LOCAL last_read last;
static PRELOAD_THREAD_LOCAL volatile unsigned deliveries; /* tells that a handler changed `last` */

static bool is_of_this_process(const last_read *read)
{
    return read->id != 0 && read->generation != 0 && read->generation == preload_generation();
}

static preload_file *take_file(int fd, uint64_t id)
{
    bool is_same = id == last.id && is_of_this_process(&last) && preload_file_retake(last.handle);
    return is_same ? last.handle.file : preload_file_take(fd);
}

typedef struct delivery {
    int fd;
    uint64_t id;
    preload_file *file;
    const preload_sink *sink;
    preload_step step;
    bool is_refused; /* by the sink: an EINTR of its own is the kernel's last word */
} delivery;

/* How many of the bytes at `offset` may now be read with no fault. 0 after a failure. */
static size_t borrow(const delivery *d, uint64_t offset, size_t length)
{
    const char *from = d->file->address + offset;
    preload_handle handle = preload_file_handle(d->file);
    bool is_kept = last.handle.serial == handle.serial && last.fork_count == preload_fork_count();
    last = (last_read){d->fd,
                       d->id,
                       preload_fork_count(),
                       preload_generation(),
                       handle,
                       is_kept ? last.loan : (ntx_loan){0}};
    deliveries++;

    ntx_loan *loan = &last.loan;
    bool is_lent = (loan->start && from >= loan->start && from < loan->end) ||
                   (preload_can_serve() && ntx_borrow(from, length, loan) == NT_OK);
    return is_lent ? nt_min(length, (size_t)(loan->end - from)) : 0;
}

/* Keeps errno. */
static void return_brief_loan(void)
{
    int saved_errno = errno;
    if (last.loan.is_brief && last.fork_count == preload_fork_count())
        ntx_loan_return(&last.loan);
    errno = saved_errno;
}

static int fail_to_read(const preload_file *file, uint64_t offset)
{
    if (nt_last_status() == NT_ERR_CANCELLED)
        return preload_refuse(EINTR);
    ntx_log(NT_LOG_ALWAYS, "cannot read %s at offset %" PRIu64 ": %s", file->name, offset,
            nt_last_error());
    preload_version_doubt(preload_file_url(file));
    return preload_refuse(EIO);
}

/* A write may wait for its reader for ever, so the thread steps right out for that. A copy in
 * memory keeps the handlers back: one that read a remote file would end the loan. */
static ssize_t give(delivery *d, const char *bytes, size_t length, size_t place)
{
    if (d->sink->is_final)
        preload_step_out(d->step);
    else
        preload_leave();
    ssize_t taken = d->sink->take(bytes, length, place, d->sink->context);
    if (d->sink->is_final)
        d->step = preload_step_in();
    else
        preload_enter();
    d->is_refused = taken < 0;
    return taken;
}

static ssize_t pour(delivery *d, uint64_t offset, size_t length)
{
    size_t done = 0;
    while (done < length) {
        size_t bytes = borrow(d, offset + done, length - done);
        if (bytes == 0)
            return d->sink->is_final && done > 0 ? (ssize_t)done
                                                 : fail_to_read(d->file, offset + done);
        ssize_t taken = give(d, d->file->address + offset + done, bytes, done);
        if (taken < 0)
            return done > 0 ? (ssize_t)done : -1;
        done += (size_t)taken;
        if ((size_t)taken < bytes)
            break;
    }
    return (ssize_t)done;
}

static ssize_t pour_from_own_offset(delivery *d, size_t length)
{
    uint64_t offset = preload_offset_claim(d->fd, d->id, d->file->size, &length);
    ssize_t done = pour(d, offset, length);
    if (done != (ssize_t)length)
        preload_offset_unclaim(d->fd, d->id, offset + length,
                               offset + (done > 0 ? (size_t)done : 0));
    return done;
}

static ssize_t deliver(delivery *d, off_t *offset, size_t length)
{
    d->id = preload_descriptor_id(d->fd);
    d->file = take_file(d->fd, d->id);
    if (!d->file)
        return -1;
    ntx_read_begin();
    ssize_t done = offset ? pour(d, (uint64_t)*offset,
                                 nt_min(length, nt_less(d->file->size, (uint64_t)*offset)))
                          : pour_from_own_offset(d, length);
    return_brief_loan();
    ntx_read_end();
    if (offset && done > 0)
        *offset += done;
    preload_file_release(d->file);
    return done;
}

ssize_t preload_deliver(int fd, off_t *offset, size_t length, const preload_sink *sink)
{
    if (offset && *offset < 0)
        return preload_refuse(EINVAL);
    for (;;) {
        delivery d = {.fd = fd, .sink = sink, .step = preload_step_in()};
        ssize_t done = deliver(&d, offset, nt_min(length, MAX_CALL_BYTES));
        if (!preload_step_out_to_restart(d.step, done < 0 && !d.is_refused))
            return done;
    }
}

bool preload_deliver_lent(int fd, const off_t *offset, void *into, size_t length)
{
    if (fd != last.fd || !into || length == 0 || preload_is_inside())
        return false;
    unsigned before = deliveries;
    atomic_signal_fence(memory_order_seq_cst);
    last_read read = last;
    atomic_signal_fence(memory_order_seq_cst);
    if (deliveries != before || fd != read.fd || !read.loan.start || !is_of_this_process(&read))
        return false;
    pthread_testcancel(); /* as the real call would */
    if (!preload_file_pin(read.handle))
        return false;

    int saved_errno = errno;
    const char *address = read.handle.file->address;
    nt_span lent = {(uint64_t)(read.loan.start - address), (uint64_t)(read.loan.end - address)};
    uint64_t at = offset ? (uint64_t)*offset : preload_offset_owned(read.id);
    bool is_lent = nt_span_has(lent, at) && length <= lent.end - at;
    if (is_lent && preload_descriptor_id(fd) != read.id) {
        last.id = 0; /* the number is another file's now */
        is_lent = false;
    }
    is_lent = is_lent && (offset || preload_offset_move(fd, read.id, at, at + length));

    /* If a handler ends the loan meanwhile, this has page faults, which are served as any other. */
    if (is_lent) {
        ntx_read_begin();
        memcpy(into, address + at, length);
        ntx_read_end();
    }
    preload_file_unpin(read.handle);
    errno = saved_errno;
    return is_lent;
}
