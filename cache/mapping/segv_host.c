#include "cache/mapping/segv_host.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "cache/mapping/interpose.h"
#include "cache/mapping/segv.h"
#include "common/log.h"
#include "private/segv.h"

typedef sighandler_t signal_fn(int number, sighandler_t handler);

static ntx_segv_host host = {.stand_in = SIGSEGV};
static signal_fn *_Atomic next_signal;
static signal_fn *_Atomic next_sysv_signal;

/* Java's libjsig keeps a JVM's handler in front, and has it pass on to the one before. So a JVM
 * that tells libjsig of its start may have our place: behind us, it would make a ring with us, and
 * lose its own place to the program's next handler. */
static nt_function *_Atomic next_jvm_begin;
static nt_function *_Atomic next_jvm_end;
static _Atomic pid_t jvm_thread; /* while it sets its handlers */

static void on_jvm_begin(void)
{
    next_jvm_begin();
    jvm_thread = gettid();
}

static void on_jvm_end(void)
{
    jvm_thread = 0;
    next_jvm_end();
}

static int on_sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
    if (number != SIGSEGV || jvm_thread == gettid())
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

static nt_interposer all[] = {{"sigaction", (nt_function *)on_sigaction, NULL},
                              {"signal", (nt_function *)on_signal, NULL},
                              {"__sysv_signal", (nt_function *)on_sysv_signal, NULL},
                              {"JVM_begin_signal_setting", on_jvm_begin, NULL},
                              {"JVM_end_signal_setting", on_jvm_end, NULL}};
static atomic_bool is_host;

static void become_host(void)
{
    nt_interpose_find(all, NT_COUNT_OF(all));
    host.sigaction = (__typeof__(sigaction) *)all[0].original;
    next_signal = (signal_fn *)all[1].original;
    next_sysv_signal = (signal_fn *)all[2].original;
    next_jvm_begin = all[3].original;
    next_jvm_end = all[4].original;
    is_host = host.sigaction != NULL;
    if (is_host)
        ntx_segv_set_host(&host);
}

/* Until one caller has finished, each does it all: another may be slow, or lost in a fork. */
void nt_segv_host_start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    static atomic_bool is_done;
    if (is_done || !(nt_segv_needs_host() || is_host))
        return;
    pthread_once(&once, become_host);
    if (!is_host || !nt_interpose(all, NT_COUNT_OF(all)))
        nt_info("cannot interpose on sigaction, so a SIGSEGV handler that is set from now on gets "
                "the page faults of remote memory ('nt run' prevents that)");
    (void)nt_segv_install(); /* another thread may have set one meanwhile */
    is_done = true;
}
