/* nt run --summary: the one case in which `nt` stays, as the program's parent. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/units.h"
#include "frontends/cli/command.h"
#include "frontends/cli/output.h"
#include "frontends/cli/run/run.h"
#include "private/summary.h"

/* ---- Standing in for the child */

/* A terminal signals the whole foreground group, so the child has those already. Its hangup alone
 * goes only to the session's leader. */
static bool is_for_child(const siginfo_t *info, pid_t child)
{
    if (info->si_code == SI_KERNEL)
        return info->si_signo == SIGALRM || (info->si_signo == SIGHUP && getsid(0) == getpid());
    return info->si_signo != SIGCHLD && info->si_pid != child;
}

/* The signals in `relayed` are blocked. Returns the child's wait status. */
static int relay_until_end(pid_t child, const sigset_t *relayed)
{
    int status = 0;
    while (waitpid(child, &status, WNOHANG) == 0) {
        siginfo_t info;
        if (sigwaitinfo(relayed, &info) > 0 && is_for_child(&info, child))
            kill(child, info.si_signo);
    }
    return status;
}

/* False with errno if there could be no child. */
static bool run_child(char *const *arguments, int *status)
{
    sigset_t relayed;
    sigset_t before;
    sigfillset(&relayed);
    sigdelset(&relayed, SIGTSTP); /* the shell must see us stop */
    sigdelset(&relayed, SIGTTIN);
    sigdelset(&relayed, SIGTTOU);
    sigprocmask(SIG_BLOCK, &relayed, &before);
    sighandler_t on_child = signal(SIGCHLD, SIG_DFL);

    pid_t parent = getpid();
    pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL); /* the one signal that cannot be relayed */
        signal(SIGCHLD, on_child);
        sigprocmask(SIG_SETMASK, &before, NULL);
        _exit(getppid() == parent ? cli_run_exec(arguments) : CLI_FAILED);
    }
    if (child > 0)
        *status = relay_until_end(child, &relayed);
    return child > 0;
}

/* With no exit handlers: NT_STATS is the program's to write. */
static _Noreturn void end_as(int status)
{
    if (WIFEXITED(status))
        _exit(WEXITSTATUS(status));
    int number = WTERMSIG(status);
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    prctl(PR_SET_DUMPABLE, 0); /* our core would take the place of the program's */
    signal(number, SIG_DFL);
    sigprocmask(SIG_UNBLOCK, &only, NULL);
    raise(number);
    _exit(128 + number);
}

/* ---- The summary */

static size_t add_up(FILE *records, preload_summary *total)
{
    size_t count = 0;
    for (preload_summary one; fread(&one, sizeof one, 1, records) == 1; count++) {
#define ADD(field, statistic) total->field += one.field;
        PRELOAD_SUMMARY_COUNTERS(ADD)
#undef ADD
        total->peak_bytes = nt_max(total->peak_bytes, one.peak_bytes);
        total->has_met_url |= one.has_met_url;
    }
    return count;
}

/* Loaders that are given a model's name download all of it themselves, where we see no file. */
static void explain_if_unused(const preload_summary *all)
{
    if (all->has_met_url || all->requests + all->cache_hits + all->cache_misses > 0)
        return;
    fputs("nt: the program opened no URL. If it downloads its model itself, make a directory of\n"
          "    symlinks with 'nt link hf://OWNER/NAME DIR', and give it DIR as the model's name\n",
          stderr);
}

static void print_summary(FILE *records, int status)
{
    preload_summary all = {0};
    size_t count = add_up(records, &all);
    if (count == 0 && WIFEXITED(status)) /* it was not found, or out of reach, as we have said */
        return;
    fprintf(stderr, "nt: summary of %zu process%s%s\n", count, count == 1 ? "" : "es",
            WIFSIGNALED(status) ? "; one that a signal ends is not counted" : "");
    if (count == 0)
        return;
    fprintf(stderr, "  fetched       %s in %" PRIu64 " request%s, %" PRIu64 " repeated\n",
            NT_SIZE(all.fetched_bytes), all.requests, cli_plural(all.requests), all.retries);
    fprintf(stderr, "  disk cache    %" PRIu64 " of %" PRIu64 " reads were hits, %s evicted\n",
            all.cache_hits, all.cache_hits + all.cache_misses, NT_SIZE(all.evicted_bytes));
    fprintf(stderr, "  page faults   %" PRIu64 ", which waited %.2f s in all\n", all.faults,
            (double)all.stalled_ns / 1e9);
    fprintf(stderr,
            "  allocations   %" PRIu64 " large, %" PRIu64 " of them reused; at most %s at once\n",
            all.chunk_hits + all.chunk_misses, all.chunk_hits, NT_SIZE(all.peak_bytes));
    if (WIFEXITED(status)) /* or the process that opened one may not be counted */
        explain_if_unused(&all);
}

int cli_run_with_summary(char *const *arguments)
{
    const char *directory = getenv("TMPDIR");
    directory = directory && directory[0] == '/' ? directory : "/tmp";
    char *path = cli_run_format("%s/nt-summary-XXXXXX", directory);
    int fd = mkostemp(path, O_CLOEXEC);
    if (fd < 0) {
        free(path);
        return cli_fail("cannot make a file for the summary in %s: %s (set TMPDIR to another)",
                        directory, strerror(errno));
    }
    int status = 0;
    bool has_run =
        setenv(PRELOAD_SUMMARY_VARIABLE, path, true) == 0 && run_child(arguments, &status);
    int code = errno;
    unlink(path);
    free(path);
    FILE *records = cli_require(fdopen(fd, "r"));
    if (has_run)
        print_summary(records, status);
    fclose(records);
    if (!has_run)
        return cli_fail("cannot start %s: %s", arguments[0], strerror(code));
    end_as(status);
}
