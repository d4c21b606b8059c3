/* Which threads are the library's, and the end of a process that has no others left. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/signals.h"
#include "frontends/preload/preload.h"

enum {
    VIGIL_PERIOD_US = 50000,
    FIELDS_FROM_STATE_TO_THREADS = 17 /* in /proc/self/stat */
};

PRELOAD_THREAD_LOCAL bool preload_is_own_thread;

/* The library's threads. */
static _Atomic uint64_t started_count;
static _Atomic uint64_t ended_count;

static pthread_key_t main_key;
static bool has_main_key;
static atomic_bool has_main_left;
static atomic_bool has_own_threads;
static atomic_bool has_vigil;

/* ---- A process whose main thread calls pthread_exit ends with its last thread. Ours never end, so
 * from then on one more keeps a vigil, and ends it when they alone are left. */

/* False if they cannot be counted. */
static bool count_threads(uint64_t *count, bool *is_main_dead)
{
    char text[1024] = "";
    int fd = open("/proc/self/stat", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t length = read(fd, text, sizeof text - 1);
    close(fd);
    const char *field = length > 0 ? strrchr(text, ')') : NULL;
    if (!field)
        return false;
    *is_main_dead = !strncmp(field, ") Z", 3);
    for (int i = 0; field && i <= FIELDS_FROM_STATE_TO_THREADS; i++)
        field = strchr(field + 1, ' ');
    *count = field ? strtoull(field, NULL, 10) : 0;
    return *count > 0;
}

static bool is_program_over(void)
{
    /* Read in this order, they count only threads that lived throughout. */
    uint64_t started = started_count;
    uint64_t count = 0;
    bool is_main_dead = false;
    bool is_known = count_threads(&count, &is_main_dead);
    uint64_t main_and_vigil = 2;
    return is_known && is_main_dead && count <= nt_less(started, ended_count) + main_and_vigil;
}

static void *keep_vigil(void *unused)
{
    (void)unused;
    preload_enter();
    while (!is_program_over())
        usleep(VIGIL_PERIOD_US);
    preload_leave();
    exit(EXIT_SUCCESS);
}

/* On a thread of the program, whose descriptors the exit handlers will need. */
static void start_vigil_if_needed(void)
{
    if (!has_main_left || !has_own_threads || atomic_exchange(&has_vigil, true))
        return;
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    has_vigil = NEXT(pthread_create)(&thread, NULL, keep_vigil, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void note_main_leaving(void *unused)
{
    (void)unused;
    has_main_left = true;
    start_vigil_if_needed();
}

static void mark_as_main(void)
{
    if (has_main_key)
        (void)pthread_setspecific(main_key, &main_key);
}

void preload_threads_start(void)
{
    has_main_key = pthread_key_create(&main_key, note_main_leaving) == 0;
    if (gettid() == getpid())
        mark_as_main();
}

void preload_threads_forget(void)
{
    ended_count = started_count;
    has_main_left = has_own_threads = has_vigil = false;
    mark_as_main();
}

/* ---- Marking the library's threads from their first instruction. libcurl's resolver is one of
 * them: it has the descriptor table of the thread that started it. */

typedef struct launch {
    void *(*start)(void *);
    void *argument;
} launch;

static void count_end(void *unused)
{
    (void)unused;
    ended_count++;
}

static void *run_as_own(void *argument)
{
    preload_is_own_thread = true;
    nt_signals_mask(SIG_UNBLOCK, nt_signal_bit(SIGSEGV));
    preload_enter();
    launch self = *(launch *)argument;
    free(argument);
    void *result = NULL;
    started_count++;
    pthread_cleanup_push(count_end, NULL);
    result = self.start(self.argument);
    pthread_cleanup_pop(true);
    return result;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
PRELOAD_API int pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                               void *(*start)(void *), void *argument)
{
    if (!preload_is_own_thread && !ntx_is_thread_main(start))
        return NEXT(pthread_create)(thread, attributes, start, argument);
    if (!preload_is_own_thread) {
        has_own_threads = true;
        start_vigil_if_needed();
    }
    launch *self = malloc(sizeof *self);
    if (!self)
        return EAGAIN;
    *self = (launch){start, argument};
    /* Until it is marked, it would take a SIGSEGV that is pending for the program. */
    uint64_t mask = nt_signals_mask(SIG_BLOCK, nt_signal_bit(SIGSEGV));
    int code = NEXT(pthread_create)(thread, attributes, run_as_own, self);
    nt_signals_mask(SIG_SETMASK, mask);
    if (code != 0)
        free(self);
    return code;
}
