#include "frontends/preload/memory/handler.h"

#include <errno.h>
#include <pthread.h>
#include <ucontext.h>
#include <unistd.h>

#include "common/signals.h"
#include "frontends/preload/memory/mask.h"
#include "frontends/preload/preload.h"
#include "private/segv.h"

static _Atomic uint64_t caught; /* the other signals that have handlers */

/* A child of vfork shares that with its parent, but has signal actions of its own. 0 until the
 * constructor has run. */
static _Atomic pid_t owner;

static void own_this_process(void)
{
    owner = getpid();
}

__attribute__((constructor)) static void hook(void)
{
    own_this_process();
    pthread_atfork(NULL, NULL, own_this_process);
}

/* ---- SIGSEGV */

/* Blocks it truly, once the handler returns. One that was sent then stays pending, and a fault
 * comes again and kills the process. */
static void block_on_return(siginfo_t *info, ucontext_t *context)
{
    bool was_sent = nt_signal_was_sent(info);
    if (!was_sent || sigismember(&context->uc_sigmask, PRELOAD_SEGV_STAND_IN))
        sigaddset(&context->uc_sigmask, SIGSEGV);
    if (was_sent)
        nt_signal_send_again(info, info->si_code == SI_TKILL);
}

/* The library's threads leave SIGSEGV unblocked for their own faults, so the kernel offers them one
 * that was sent to the process. It is for a thread of the program, or to stay pending. */
static bool is_misdelivered(const siginfo_t *info)
{
    return preload_is_own_thread && nt_signal_was_sent(info) && info->si_code != SI_TKILL;
}

static void hand_back(siginfo_t *info, ucontext_t *context)
{
    sigaddset(&context->uc_sigmask, SIGSEGV);
    nt_signal_send_again(info, false);
}

/* A touch may wait for long, so signals get through. But on an alternate stack their handlers would
 * have what is left of a stack that was never meant for them: those wait, as they would for a local
 * disk. Returns the mask before. */
static uint64_t let_signals_in(const ucontext_t *context)
{
    uintptr_t here = (uintptr_t)__builtin_frame_address(0);
    uint64_t blocked = nt_signals_of(&context->uc_sigmask) | nt_signal_bit(PRELOAD_SEGV_STAND_IN);
    if (here - (uintptr_t)context->uc_stack.ss_sp < context->uc_stack.ss_size)
        blocked |= caught;
    return nt_signals_mask(SIG_UNBLOCK, ~blocked);
}

static bool handle(siginfo_t *info, ucontext_t *context)
{
    int saved_errno = errno;
    bool is_blocked = let_signals_in(context) & nt_signal_bit(PRELOAD_SEGV_STAND_IN);
    if (is_misdelivered(info)) {
        hand_back(info, context);
    } else if (!ntx_segv_serve(info, context)) {
        if (!is_blocked)
            return false;
        block_on_return(info, context);
    }
    errno = saved_errno;
    return true;
}

static int true_sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
    return NEXT(sigaction)(number, action, old);
}

void preload_handler_start(void)
{
    static const ntx_segv_host host = {true_sigaction, PRELOAD_SEGV_STAND_IN, handle};
    ntx_segv_set_host(&host);
}

void preload_handler_ensure(void)
{
    preload_handler_start();
    ntx_segv_ensure();
}

/* ---- Any signal */

void preload_handler_note(int number, sighandler_t handler)
{
    if (handler != SIG_DFL && handler != SIG_IGN)
        caught |= nt_signal_bit(number);
    else if (caught & nt_signal_bit(number) && (owner == 0 || owner == getpid()))
        caught &= ~nt_signal_bit(number);
}

int preload_handler_exchange(int number, const struct sigaction *action, struct sigaction *old)
{
    if (number == SIGSEGV) {
        preload_handler_start();
        return ntx_segv_exchange(action, old);
    }
    int result = true_sigaction(number, action, old);
    if (result == 0 && action)
        preload_handler_note(number, action->sa_handler);
    return result;
}

uint64_t preload_handlers_hold_back(void)
{
    /* The kernel kills a thread that raises SIGBUS or SIGSYS while they are blocked. */
    uint64_t wanted = caught & ~(nt_signal_bit(PRELOAD_SEGV_STAND_IN) | nt_signal_bit(SIGBUS) |
                                 nt_signal_bit(SIGSYS));
    return wanted != 0 ? wanted & ~nt_signals_mask(SIG_BLOCK, wanted) : 0;
}

void preload_handlers_let_go(uint64_t held)
{
    int saved_errno = errno;
    if (held != 0)
        nt_signals_mask(SIG_UNBLOCK, held);
    errno = saved_errno;
}
