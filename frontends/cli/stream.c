/* Readers copy consecutive pieces at once, each into a buffer of its own, and write them in turn.
 * nt_prefetch would be simpler, but it looks no further ahead than the cache has room for, and a
 * small cache then starves the link. */
#include "frontends/cli/stream.h"

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "frontends/cli/command.h"
#include "frontends/cli/output.h"
#include "frontends/cli/progress.h"

#define PIECE_BYTES (2 * NT_MIB)

enum {
    MOST_READERS = 32
};

typedef struct stream {
    const char *data;
    size_t bytes;
    atomic_size_t claimed; /* where the next piece that nobody reads yet starts */
    atomic_bool failed;    /* set under the lock */
    pthread_mutex_t lock;
    pthread_cond_t moved;
    size_t written;   /* under the lock; it is the turn of the piece that starts here */
    cli_progress bar; /* for the reader whose turn it is */
} stream;

/* Standard output may be non-blocking, through no choice of ours. */
static bool write_all(const char *bytes, size_t length)
{
    while (length) {
        ssize_t written = write(STDOUT_FILENO, bytes, length);
        if (written >= 0) {
            bytes += written;
            length -= (size_t)written;
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){STDOUT_FILENO, POLLOUT, 0}, 1, -1);
        } else if (errno != EINTR) {
            return false;
        }
    }
    return true;
}

static int has_failed(uint64_t done_bytes, uint64_t total_bytes, void *context)
{
    (void)done_bytes;
    (void)total_bytes;
    return ((stream *)context)->failed;
}

static bool await_turn(stream *s, size_t start)
{
    pthread_mutex_lock(&s->lock);
    while (s->written != start && !s->failed)
        pthread_cond_wait(&s->moved, &s->lock);
    pthread_mutex_unlock(&s->lock);
    return !s->failed;
}

static void take_turn(stream *s, nt_status status, const nt_range *piece)
{
    bool done = status == NT_OK && write_all(piece->into, piece->length);
    if (done) {
        cli_progress_update(s->written + piece->length, s->bytes, &s->bar);
    } else {
        cli_progress_end(&s->bar);
        (void)(status == NT_OK ? cli_fail_output() : cli_fail_library());
    }
    pthread_mutex_lock(&s->lock);
    s->failed = !done;
    s->written += piece->length;
    pthread_cond_broadcast(&s->moved);
    pthread_mutex_unlock(&s->lock);
}

static void *read_pieces(void *context)
{
    stream *s = context;
    char *buffer = cli_alloc(PIECE_BYTES, 1);
    for (size_t start;
         !s->failed && (start = atomic_fetch_add(&s->claimed, PIECE_BYTES)) < s->bytes;) {
        nt_range piece = {s->data + start, nt_min(PIECE_BYTES, s->bytes - start), buffer};
        nt_status status = nt_read_ranges(&piece, 1, has_failed, s);
        if (await_turn(s, start))
            take_turn(s, status, &piece);
    }
    free(buffer);
    return NULL;
}

/* A program at the end of a pipe may print to the same terminal, so a short run shows no bar. */
static void start_progress(cli_progress *bar)
{
    struct stat out;
    bool is_pipe = fstat(STDOUT_FILENO, &out) == 0 && S_ISFIFO(out.st_mode);
    if (!isatty(STDOUT_FILENO))
        cli_progress_start(bar, is_pipe ? 1 : 0);
}

int cli_stream(const void *data, size_t bytes, bool quiet)
{
    stream s = {.data = data,
                .bytes = bytes,
                .lock = PTHREAD_MUTEX_INITIALIZER,
                .moved = PTHREAD_COND_INITIALIZER};
    if (!quiet)
        start_progress(&s.bar);

    /* This thread is a reader too, so a helper that cannot start costs only speed. */
    pthread_t helpers[MOST_READERS - 1];
    size_t wanted = nt_min(nt_less(nt_div_up(bytes, PIECE_BYTES), 1), NT_COUNT_OF(helpers));
    size_t started = 0;
    while (started < wanted && pthread_create(&helpers[started], NULL, read_pieces, &s) == 0)
        started++;
    read_pieces(&s);
    for (size_t i = 0; i < started; i++)
        pthread_join(helpers[i], NULL);

    cli_progress_end(&s.bar);
    return s.failed ? CLI_FAILED : CLI_OK;
}
