/* Interposing on sigaction where another has done so first, or where the system forbids it. This
 * program is that other: it stands in for Java's libjsig, and so for a JVM too. */
#include <dlfcn.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/cache/fixture.h"

#define EXPORTED __attribute__((visibility("default")))

enum {
    STATUS_OF_HANDLER = 42
};

typedef __typeof__(sigaction) sigaction_fn;

static void (*look_up(void *handle, const char *name))(void)
{
    void (*function)(void) = NULL;
    *(void **)&function = dlsym(handle, name);
    require(function != NULL);
    return function;
}

/* ---- libjsig */

static enum {
    NO_JVM,
    STARTING,
    RUNNING
} jvm_state;
static struct sigaction chained;

EXPORTED void JVM_begin_signal_setting(void);
EXPORTED void JVM_end_signal_setting(void);

void JVM_begin_signal_setting(void)
{
    jvm_state = STARTING;
}

void JVM_end_signal_setting(void)
{
    jvm_state = RUNNING;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
EXPORTED int sigaction(int number, const struct sigaction *action, struct sigaction *old)
{
    static sigaction_fn *_Atomic next;
    if (!next)
        next = (sigaction_fn *)look_up(RTLD_NEXT, "sigaction");
    if (number != SIGSEGV || jvm_state == NO_JVM)
        return next(number, action, old);
    if (jvm_state == STARTING && next(number, action, &chained) < 0)
        return -1;
    if (old)
        *old = chained;
    if (jvm_state == RUNNING && action)
        chained = *action;
    return 0;
}

/* ---- The JVM */

static char *volatile safepoint;
static volatile sig_atomic_t jvm_depth;

static void jvm_handler(int number, siginfo_t *info, void *context)
{
    require(++jvm_depth == 1);
    if (info->si_addr == safepoint)
        mprotect(safepoint, 1, PROT_READ);
    else
        chained.sa_sigaction(number, info, context);
    jvm_depth--;
}

static void set_action(struct sigaction action)
{
    require(((sigaction_fn *)look_up(RTLD_DEFAULT, "sigaction"))(SIGSEGV, &action, NULL) == 0);
}

static void start_jvm(void)
{
    look_up(RTLD_DEFAULT, "JVM_begin_signal_setting")();
    set_action((struct sigaction){.sa_sigaction = jvm_handler, .sa_flags = SA_SIGINFO});
    look_up(RTLD_DEFAULT, "JVM_end_signal_setting")();
}

static void reach_safepoint(void)
{
    safepoint = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(*(volatile char *)safepoint == 0);
}

/* ---- The program */

static volatile sig_atomic_t is_crashing;

static void on_crash(int number)
{
    (void)number;
    require(is_crashing);
    _exit(STATUS_OF_HANDLER);
}

static void crash(void)
{
    volatile char *read_only = map_remote(BLOCK, 1).bytes;
    is_crashing = true;
    *read_only = 1;
}

static void live_with_a_jvm(void *starts_first)
{
    if (*(bool *)starts_first)
        start_jvm();
    remote cow = map_remote_cow(2 * BLOCK, 1);
    if (!*(bool *)starts_first)
        start_jvm();
    cow.bytes[0] = 1;
    reach_safepoint();
    set_action((struct sigaction){.sa_handler = on_crash});
    cow.bytes[BLOCK] = 1;
    reach_safepoint();
    crash();
}

static void with_libjsig_the_jvm_the_program_and_we_each_get_our_own_faults(void **state)
{
    (void)state;
    assert_int_equal(run_child(live_with_a_jvm, &(bool){true}), STATUS_OF_HANDLER);
    assert_int_equal(run_child(live_with_a_jvm, &(bool){false}), STATUS_OF_HANDLER);
}

/* By the upper half of the address of its headers, which its symbols follow. */
static void refuse_to_protect_this_program(void)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
                 offsetof(struct seccomp_data, args[0]) + sizeof(uint32_t)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)(getauxval(AT_PHDR) >> 32), 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EACCES),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    require(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    require(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
                  &(struct sock_fprog){NT_COUNT_OF(filter), filter}) == 0);
}

static void live_without_interposing(void *unused)
{
    (void)unused;
    refuse_to_protect_this_program();
    remote cow = map_remote_cow(2 * BLOCK, 1);
    require(look_up(RTLD_DEFAULT, "sigaction") == (void (*)(void))sigaction);
    cow.bytes[0] = 1;
    set_action((struct sigaction){.sa_handler = on_crash});
    map_remote_cow(BLOCK, 2);
    cow.bytes[BLOCK] = 1;
    crash();
}

static void where_symbols_cannot_be_written_each_mapping_goes_in_front(void **state)
{
    (void)state;
    assert_int_equal(run_child(live_without_interposing, NULL), STATUS_OF_HANDLER);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CACHE_TEST(with_libjsig_the_jvm_the_program_and_we_each_get_our_own_faults),
        CACHE_TEST(where_symbols_cannot_be_written_each_mapping_goes_in_front),
    };
    return RUN_CACHE_TESTS(tests);
}
