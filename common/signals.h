/* Signal masks as the kernel has them, a bit for each signal: past the preload, and in less of a
 * small alternate stack than sigset_t takes. All is safe in a signal handler. */
#ifndef NT_COMMON_SIGNALS_H
#define NT_COMMON_SIGNALS_H

#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "common/syscall.h"
#include "common/util.h"

static inline uint64_t nt_signal_bit(int number)
{
    return (uint64_t)1 << (number - 1);
}

static inline uint64_t nt_signals_of(const sigset_t *mask)
{
    uint64_t bits = 0;
    memcpy(&bits, mask, sizeof bits);
    return bits;
}

/* As pthread_sigmask. Returns the mask before. */
static inline uint64_t nt_signals_mask(int how, uint64_t mask)
{
    uint64_t old = 0;
    nt_syscall(SYS_rt_sigprocmask, how, &mask, &old, sizeof mask);
    return old;
}

/* By kill or raise, so that returning from the handler will not bring it again. */
static inline bool nt_signal_was_sent(const siginfo_t *info)
{
    return info->si_code <= 0;
}

/* From the signal's handler. It arrives once the mask of the interrupted code allows. */
static inline void nt_signal_send_again(siginfo_t *info, bool to_thread)
{
    int number = info->si_signo;
    nt_signals_mask(SIG_BLOCK, nt_signal_bit(number));
    if (to_thread)
        nt_syscall(SYS_rt_tgsigqueueinfo, getpid(), gettid(), number, info);
    else if (nt_syscall(SYS_rt_sigqueueinfo, getpid(), number, info) < 0)
        kill(getpid(), number); /* only the main thread may name another sender */
}

#endif
