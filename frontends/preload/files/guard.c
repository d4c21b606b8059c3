#include "frontends/preload/files/guard.h"

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "frontends/preload/memory/handler.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned fork_count;
static pid_t process; /* 0 before our constructor, which another library's may precede */
static uint64_t *_Atomic generation; /* in a page that the kernel wipes in a child */

/* Only these end a wait. A timer's signal would start it afresh for ever. */
static const int ending_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};

/* One of them that is pending because it is `held`; or 0. */
static int pending_end(uint64_t held)
{
    sigset_t pending;
    sigpending(&pending);
    for (size_t i = 0; i < NT_COUNT_OF(ending_signals); i++) {
        int number = ending_signals[i];
        if (held >> (number - 1) & 1 && sigismember(&pending, number))
            return number;
    }
    return 0;
}

static bool is_asked_to_end(void *held)
{
    return pending_end((uintptr_t)held) != 0;
}

preload_step preload_step_in(void)
{
    preload_step step = {.held = preload_is_inside() ? 0 : preload_handlers_hold_back()};
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &step.cancel_state);
    preload_enter();
    if (step.held != 0)
        step.interrupt =
            ntx_interrupt_swap((ntx_interrupt){is_asked_to_end, (void *)(uintptr_t)step.held});
    return step;
}

void preload_step_out(preload_step step)
{
    if (step.held != 0)
        ntx_interrupt_swap(step.interrupt);
    preload_leave();
    pthread_setcancelstate(step.cancel_state, NULL);
    preload_handlers_let_go(step.held);
}

static bool restarts_calls(int number)
{
    struct sigaction action;
    return NEXT(sigaction)(number, NULL, &action) == 0 && action.sa_flags & SA_RESTART;
}

bool preload_step_out_to_restart(preload_step step, bool has_failed)
{
    bool restarts = has_failed && errno == EINTR && step.held != 0;
    if (restarts) {
        int number = pending_end(step.held); /* another thread may have taken it since */
        restarts = number == 0 || restarts_calls(number);
    }
    preload_step_out(step);
    return restarts;
}

static void map_generation(void)
{
    uint64_t *page =
        mmap(NULL, sizeof *page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED || madvise(page, sizeof *page, MADV_WIPEONFORK) < 0)
        return;
    *page = fork_count + 1ULL;
    generation = page;
}

uint64_t preload_generation(void)
{
    return generation ? *generation : 0;
}

bool preload_can_serve(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (process == 0 || process == getpid())
        return preload_start() && pthread_once(&once, map_generation) == 0;
    ntx_error_set(NT_ERR_UNSUPPORTED,
                  "a child of vfork or clone cannot use a remote file before exec");
    return false;
}

void preload_lock_files(void)
{
    pthread_mutex_lock(&lock);
}

void preload_unlock_files(void)
{
    pthread_mutex_unlock(&lock);
}

unsigned preload_fork_count(void)
{
    return fork_count;
}

int preload_refuse(int code)
{
    errno = code;
    return -1;
}

static void in_child(void)
{
    fork_count++;
    if (generation)
        *generation = fork_count + 1ULL;
    process = getpid();
    preload_unlock_files();
}

__attribute__((constructor)) static void hook(void)
{
    process = getpid();
    pthread_atfork(preload_lock_files, preload_unlock_files, in_child);
}
