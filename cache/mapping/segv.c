#include "cache/mapping/segv.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <ucontext.h>
#include <unistd.h>

#include "cache/mapping/faults.h"
#include "common/signals.h"
#include "private/segv.h"

/* A handler that a raw system call put in our place may pass on to us. Going in front of it with
 * the same function would make a ring, so that starts a new level, with a function of its own. */
enum {
    LEVELS = 4
};

static atomic_flag lock = ATOMIC_FLAG_INIT;
static struct sigaction programs[LEVELS]; /* lock */
static _Atomic size_t levels_used;        /* written under lock, as is the next */
static const ntx_segv_host *_Atomic host;

/* A child of vfork shares all this with its parent, but has signal actions of its own. It has no
 * faults to serve either, so its calls go to the kernel. 0 until the constructor has run. */
static _Atomic pid_t owner;

static const struct sigaction by_default = {.sa_handler = SIG_DFL};

static bool is_owner(void)
{
    return owner == 0 || owner == getpid();
}

static void own_this_process(void)
{
    if (!is_owner())
        atomic_flag_clear(&lock); /* its holder is in the parent */
    owner = getpid();
}

__attribute__((constructor)) static void hook(void)
{
    own_this_process();
    pthread_atfork(NULL, NULL, own_this_process);
}

/* With every signal blocked, so that no handler can wait for the thread that it interrupted. */
static uint64_t take_lock(void)
{
    uint64_t mask = nt_signals_mask(SIG_BLOCK, UINT64_MAX);
    while (atomic_flag_test_and_set(&lock))
        sched_yield();
    return mask;
}

static void drop_lock(uint64_t mask)
{
    atomic_flag_clear(&lock);
    nt_signals_mask(SIG_SETMASK, mask);
}

static int true_sigaction(const struct sigaction *action, struct sigaction *old)
{
    const ntx_segv_host *in_force = host;
    return (in_force ? in_force->sigaction : sigaction)(SIGSEGV, action, old);
}

static bool is_function(const struct sigaction *action)
{
    return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN;
}

/* ---- Our faults */

typedef enum access_kind {
    READ,
    WRITE,
    EXECUTE
} access_kind;

#if defined(__x86_64__)

static access_kind access_of(const ucontext_t *context)
{
    greg_t error = context->uc_mcontext.gregs[REG_ERR];
    if (error & 16)
        return EXECUTE;
    return error & 2 ? WRITE : READ;
}

#elif defined(__aarch64__)

/* The exception syndrome is one of the records that follow the registers. */
static access_kind access_of(const ucontext_t *context)
{
    const struct _aarch64_ctx *record = (const void *)context->uc_mcontext.__reserved;
    while (record->magic != 0 && record->magic != ESR_MAGIC)
        record = (const void *)((const char *)record + record->size);
    if (record->magic == 0)
        return READ;
    uint64_t syndrome = ((const struct esr_context *)(const void *)record)->esr;
    if ((syndrome >> 26 & 0x3e) == 0x20) /* an instruction abort */
        return EXECUTE;
    bool cache_maintenance = syndrome >> 8 & 1;
    return syndrome >> 6 & 1 && !cache_maintenance ? WRITE : READ;
}

#else
#error "nettensors runs on x86-64 and aarch64"
#endif

bool ntx_segv_serve(const siginfo_t *info, const void *context)
{
    int saved_errno = errno;
    access_kind access = access_of(context);
    bool ours =
        info->si_code == SEGV_ACCERR && access != EXECUTE &&
        !nt_span_is_empty(nt_faults_first_served(nt_span_of((uintptr_t)info->si_addr, 1))) &&
        nt_faults_report(info->si_addr, access == WRITE, true);
    errno = saved_errno;
    return ours;
}

/* ---- The program's */

/* So that the core dump shows the thread as it was, with the true cause. */
static void die_on_return(siginfo_t *info)
{
    if (nt_signal_was_sent(info) && getpid() == 1) /* which the kernel spares */
        return;
    true_sigaction(&by_default, NULL);
    nt_signal_send_again(info, true);
}

static struct sigaction take_programs_action(size_t level)
{
    bool may_keep = is_owner();
    uint64_t mask = may_keep ? take_lock() : 0;
    struct sigaction action = programs[level];
    bool is_spent = (unsigned)action.sa_flags & SA_RESETHAND && is_function(&action);
    if (is_spent && may_keep)
        programs[level].sa_handler = SIG_DFL;
    else if (is_spent)
        true_sigaction(&by_default, NULL);
    if (may_keep)
        drop_lock(mask);
    return action;
}

static int stand_in(void)
{
    const ntx_segv_host *in_force = host;
    return in_force ? in_force->stand_in : SIGSEGV;
}

/* Out of line, so that a page fault takes less of a small alternate stack. */
__attribute__((noinline)) static void deliver(size_t level, siginfo_t *info, ucontext_t *context)
{
    int saved_errno = errno;
    struct sigaction action = take_programs_action(level);
    if (action.sa_handler == SIG_DFL || (action.sa_handler == SIG_IGN && !nt_signal_was_sent(info)))
        die_on_return(info);
    errno = saved_errno;
    if (!is_function(&action))
        return;

    uint64_t blocked = nt_signals_of(&context->uc_sigmask) | nt_signals_of(&action.sa_mask);
    if (!(action.sa_flags & SA_NODEFER) || blocked & nt_signal_bit(SIGSEGV))
        blocked = (blocked & ~nt_signal_bit(SIGSEGV)) | nt_signal_bit(stand_in());
    nt_signals_mask(SIG_SETMASK, blocked);
    if (action.sa_flags & SA_SIGINFO)
        action.sa_sigaction(SIGSEGV, info, context);
    else
        action.sa_handler(SIGSEGV);
}

/* ---- Staying in front */

static void on_segv(size_t level, siginfo_t *info, ucontext_t *context)
{
    const ntx_segv_host *in_force = host;
    bool is_done = in_force && in_force->handle ? in_force->handle(info, context)
                                                : ntx_segv_serve(info, context);
    if (!is_done)
        deliver(level, info, context);
}

#define DEFINE_HANDLER(level)                                                                      \
    static void on_segv_##level(int number, siginfo_t *info, void *context)                        \
    {                                                                                              \
        (void)number;                                                                              \
        on_segv(level, info, context);                                                             \
    }

DEFINE_HANDLER(0)
DEFINE_HANDLER(1)
DEFINE_HANDLER(2)
DEFINE_HANDLER(3)

static void (*const handlers[LEVELS])(int, siginfo_t *, void *) = {on_segv_0, on_segv_1, on_segv_2,
                                                                   on_segv_3};

/* LEVELS if it is not ours. */
static size_t level_of(const struct sigaction *action)
{
    size_t level = 0;
    while (level < LEVELS && action->sa_sigaction != handlers[level])
        level++;
    return level;
}

/* Ours runs on the stack that the program's would. NODEFER: while it waits, another signal's
 * handler may access a mapping too. */
static int put_in_front_of(size_t level, const struct sigaction *action)
{
    programs[level] = *action;
    int kept = is_function(action) ? action->sa_flags & (SA_ONSTACK | SA_RESTART) : SA_RESTART;
    struct sigaction ours = {.sa_sigaction = handlers[level],
                             .sa_flags = SA_SIGINFO | SA_NODEFER | kept};
    if (host && host->handle) {
        sigfillset(&ours.sa_mask);
        sigdelset(&ours.sa_mask, SIGSEGV);
        sigdelset(&ours.sa_mask, stand_in());
    }
    return true_sigaction(&ours, NULL);
}

/* Under the lock. -1 with errno. Past the last level, a ring only turns a crash into another. */
static int go_in_front(void)
{
    struct sigaction now;
    if (true_sigaction(NULL, &now) < 0)
        return -1;
    if (level_of(&now) < LEVELS)
        return 0;
    size_t level = 0;
    while (level < nt_min(levels_used, LEVELS - 1) && programs[level].sa_handler != now.sa_handler)
        level++;
    levels_used += level == levels_used;
    return put_in_front_of(level, &now);
}

static int install(void)
{
    uint64_t mask = take_lock();
    int result = go_in_front();
    drop_lock(mask);
    return result;
}

nt_status nt_segv_install(void)
{
    own_this_process(); /* the library's fork handler calls for this before ours has run */
    return install() == 0 ? NT_OK : nt_fail_errno(errno, "cannot handle SIGSEGV");
}

/* ---- For the host */

bool nt_segv_needs_host(void)
{
    return levels_used > 0 && !host;
}

void ntx_segv_set_host(const ntx_segv_host *given)
{
    if (host == given)
        return;
    uint64_t mask = take_lock();
    host = given;
    drop_lock(mask);
}

void ntx_segv_ensure(void)
{
    if (levels_used == 0 && is_owner())
        (void)install();
}

static int exchange(bool may_keep, const struct sigaction *action, struct sigaction *old)
{
    if (may_keep && levels_used > 0)
        (void)go_in_front();
    if (true_sigaction(NULL, old) < 0)
        return -1;
    size_t level = level_of(old);
    if (level < LEVELS)
        *old = programs[level];
    if (!action)
        return 0;
    bool is_kept = may_keep && level < LEVELS && level_of(action) == LEVELS;
    return is_kept ? put_in_front_of(level, action) : true_sigaction(action, NULL);
}

int ntx_segv_exchange(const struct sigaction *action, struct sigaction *old)
{
    bool may_keep = is_owner();
    uint64_t mask = may_keep ? take_lock() : 0;
    int result = exchange(may_keep, action, old);
    if (may_keep)
        drop_lock(mask);
    return result;
}
