#include "private/summary.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "frontends/preload/preload.h"

static const char *path;
static _Atomic pid_t reporter; /* a child of vfork shares our memory, but has nothing to report */
static atomic_bool has_met_url;

void preload_summary_note_url(void)
{
    has_met_url = true;
}

static uint64_t statistic(const char *name)
{
    uint64_t value = 0;
    (void)nt_stat(name, &value);
    return value;
}

void preload_summary_start_afresh(void)
{
    reporter = path ? getpid() : 0;
}

/* Safe in a signal handler, as _exit must be. */
__attribute__((destructor)) static void report(void)
{
    pid_t self = path ? getpid() : -1;
    if (!atomic_compare_exchange_strong(&reporter, &self, 0))
        return;
    preload_summary summary = {.peak_bytes = statistic("alloc.bytes.peak"),
                               .has_met_url = has_met_url};
#define READ(field, name) summary.field = statistic(name);
    PRELOAD_SUMMARY_COUNTERS(READ)
#undef READ
    preload_enter();
    int fd = open(path, O_WRONLY | O_APPEND | O_NOFOLLOW | O_CLOEXEC);
    if (fd >= 0) {
        (void)!write(fd, &summary, sizeof summary);
        close(fd);
    }
    preload_leave();
}

void preload_summary_start(void)
{
    const char *given = secure_getenv(PRELOAD_SUMMARY_VARIABLE);
    path = given ? strdup(given) : NULL; /* a program may write its title over its environment */
    if (path)
        (void)at_quick_exit(report);
    preload_summary_start_afresh();
}

/* How shells, and Python's forked workers, end. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
PRELOAD_API void _exit(int status)
{
    report();
    NEXT(_exit)(status);
    __builtin_unreachable();
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
PRELOAD_API void _Exit(int status)
{
    _exit(status);
}
