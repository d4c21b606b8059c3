#include "cache/mapping/segv_host.h"

#include <signal.h>
#include <stdatomic.h>

#include "cache/mapping/interpose.h"
#include "cache/mapping/segv.h"
#include "common/log.h"
#include "private/segv.h"

typedef sighandler_t signal_fn(int number, sighandler_t handler);

static ntx_segv_host host = {.stand_in = SIGSEGV};
static signal_fn *_Atomic next_signal;
static signal_fn *_Atomic next_sysv_signal;

static int on_sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
    if (number != SIGSEGV)
        return host.sigaction(number, action, old);
    struct sigaction wanted = action ? *action : (struct sigaction){0};
    struct sigaction before = {0};
    int result = ntx_segv_exchange(action ? &wanted : NULL, &before);
    if (result == 0 && old)
        *old = before;
    return result;
}

static sighandler_t set_handler(signal_fn *next, int number, sighandler_t handler, unsigned flags)
{
    if (number != SIGSEGV || handler == SIG_ERR)
        return next(number, handler);
    struct sigaction action = {.sa_handler = handler, .sa_flags = (int)flags};
    return on_sigaction(number, &action, &action) == 0 ? action.sa_handler : SIG_ERR;
}

static sighandler_t on_signal(int number, sighandler_t handler)
{
    return set_handler(next_signal, number, handler, SA_RESTART);
}

/* What `signal` is in strict ISO C. */
static sighandler_t on_sysv_signal(int number, sighandler_t handler)
{
    return set_handler(next_sysv_signal, number, handler, SA_RESETHAND | SA_NODEFER);
}

static bool interpose(void)
{
    nt_interposer all[] = {{"sigaction", (nt_function *)on_sigaction, NULL},
                           {"signal", (nt_function *)on_signal, NULL},
                           {"__sysv_signal", (nt_function *)on_sysv_signal, NULL}};
    if (!nt_interpose_find(all, NT_COUNT_OF(all)))
        return false;
    host.sigaction = (__typeof__(sigaction) *)all[0].original;
    next_signal = (signal_fn *)all[1].original;
    next_sysv_signal = (signal_fn *)all[2].original;
    ntx_segv_set_host(&host);
    return nt_interpose(all, NT_COUNT_OF(all));
}

void nt_segv_host_start(void)
{
    static atomic_bool is_tried;
    if (!nt_segv_needs_host() || atomic_exchange(&is_tried, true))
        return;
    if (!interpose())
        nt_info("cannot interpose on sigaction, so a SIGSEGV handler that is set from now on gets "
                "the page faults of remote memory ('nt run' prevents that)");
    (void)nt_segv_install(); /* another thread may have set one meanwhile */
}
