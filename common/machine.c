#include "common/machine.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/os.h"

#define NO_LIMIT UINT64_MAX

/* The limit that one cgroup's directory states. */
typedef uint64_t limit_fn(const char *directory);

/* The word at `index` of a file, as a number. "max" and -1 are no limit. */
static uint64_t read_number(const char *directory, const char *file, int index)
{
    char path[PATH_MAX + 32];
    char text[64];
    (void)snprintf(path, sizeof path, "%s/%s", directory, file);
    if (!nt_read_small_file(path, text, sizeof text))
        return NO_LIMIT;
    const char *word = text;
    for (; index > 0; index--) {
        word += strcspn(word, " ");
        word += strspn(word, " ");
    }
    return *word >= '0' && *word <= '9' ? strtoull(word, NULL, 10) : NO_LIMIT;
}

static uint64_t memory_limit(const char *directory)
{
    return nt_min(read_number(directory, "memory.max", 0),
                  read_number(directory, "memory.limit_in_bytes", 0));
}

static uint64_t core_limit(const char *directory)
{
    uint64_t quota =
        nt_min(read_number(directory, "cpu.max", 0), read_number(directory, "cpu.cfs_quota_us", 0));
    if (quota == NO_LIMIT)
        return NO_LIMIT;
    uint64_t period = nt_min(read_number(directory, "cpu.max", 1),
                             read_number(directory, "cpu.cfs_period_us", 0));
    return period == 0 || period == NO_LIMIT ? NO_LIMIT : nt_div_up(quota, period);
}

/* From the cgroup `group` up to the root. Shortens `group`. */
static uint64_t tightest_limit(const char *hierarchy, char *group, limit_fn *limit)
{
    uint64_t least = NO_LIMIT;
    for (;;) {
        char directory[PATH_MAX];
        (void)snprintf(directory, sizeof directory, "/sys/fs/cgroup/%s%s", hierarchy, group);
        least = nt_min(least, limit(directory));
        char *slash = strrchr(group, '/');
        if (!slash)
            return least;
        *slash = '\0';
    }
}

static bool names(char *controllers, const char *wanted)
{
    while (controllers) {
        if (strcmp(strsep(&controllers, ","), wanted) == 0)
            return true;
    }
    return false;
}

/* Each line is "number:controllers:group", with no controllers under version 2. */
static uint64_t cgroup_limit(const char *controller, limit_fn *limit)
{
    char groups[2048];
    uint64_t least = NO_LIMIT;
    if (!nt_read_small_file("/proc/self/cgroup", groups, sizeof groups))
        return least;
    for (char *rest = groups; rest;) {
        char *line = strsep(&rest, "\n");
        strsep(&line, ":");
        char *controllers = strsep(&line, ":");
        if (line && !*controllers)
            least = nt_min(least, tightest_limit("", line, limit));
        else if (line && names(controllers, controller))
            least = nt_min(least, tightest_limit(controller, line, limit));
    }
    return least;
}

uint64_t nt_machine_memory_bytes(void)
{
    static _Atomic uint64_t known_bytes;
    if (known_bytes == 0)
        known_bytes = nt_min((uint64_t)sysconf(_SC_PHYS_PAGES) * nt_page_bytes(),
                             cgroup_limit("memory", memory_limit));
    return known_bytes;
}

uint64_t nt_machine_cores(void)
{
    cpu_set_t allowed;
    long cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                     ? CPU_COUNT(&allowed)
                     : sysconf(_SC_NPROCESSORS_ONLN);
    return nt_max(nt_min((uint64_t)cores, cgroup_limit("cpu", core_limit)), 1);
}

uint64_t nt_machine_descriptors(void)
{
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_NOFILE, &limit);
    return limit.rlim_cur;
}
