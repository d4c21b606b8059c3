/* The checks of the kernel, the cache's disk and the limits. */
#include <errno.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "common/units.h"
#include "frontends/cli/output.h"
#include "frontends/cli/views/doctor/checks.h"
#include "private/cli.h"

#define ROOMY_BYTES NT_GIB /* less than this is too little for real models, anywhere */

enum {
    USUAL_MAP_COUNT = 65530,
    MANY_SHARDS = 200
};

static void check_faults(cli_checkup *checkup)
{
    const char *wanted = checkup->settings.faults;
    bool has_private_table = false;
    bool serves_calls = false;
    bool works = ntx_probe_uffd(&has_private_table, &serves_calls) == NT_OK;
    bool is_forced = !strcmp(wanted, "uffd");
    if (!strcmp(wanted, "signal"))
        cli_finding(checkup, CLI_WELL, "faults", NULL, "signals, as NT_FAULTS says");
    else if (works && has_private_table)
        cli_finding(checkup, CLI_WELL, "faults", NULL, "userfaultfd%s",
                    serves_calls ? ", for system calls too" : "");
    else if (works && is_forced)
        cli_finding(checkup, CLI_AILING, "faults", "unset NT_FAULTS",
                    "userfaultfd, but close_range is refused: a program that closes every "
                    "descriptor would read zeros");
    else if (is_forced)
        cli_finding(checkup, CLI_BROKEN, "faults", "unset NT_FAULTS, to take signals instead",
                    "NT_FAULTS is uffd, but userfaultfd is refused here");
    else
        cli_finding(checkup, CLI_NOTED, "faults",
                    "nothing, unless the program blocks SIGSEGV: then use 'nt run', or "
                    "allow that system call (Linux 5.11, and a container's seccomp profile)",
                    "signals, because %s is refused here", works ? "close_range" : "userfaultfd");
}

static void check_file_system(cli_checkup *checkup, const char *directory, bool can_punch)
{
    struct statfs disk = {0};
    (void)statfs(directory, &disk);
    if (!can_punch)
        cli_finding(checkup, CLI_AILING, "file system",
                    "set NT_CACHE_DIR to a directory on ext4, XFS or Btrfs",
                    "it cannot punch holes, so only whole files that nobody has open are evicted");
    else if (disk.f_type == TMPFS_MAGIC)
        cli_finding(checkup, CLI_AILING, "file system", "set NT_CACHE_DIR to a directory on a disk",
                    "tmpfs: what is cached takes memory, and is lost at a reboot");
    else
        cli_finding(checkup, CLI_WELL, "file system", NULL, "its locks work, and it punches holes");
}

static void check_room(cli_checkup *checkup, const ntx_cache_usage *usage)
{
    uint64_t most = usage->free_bytes + usage->disk_bytes;
    bool disk_binds = most < nt_max(usage->limit_bytes, ROOMY_BYTES);
    bool is_roomy = nt_min(most, usage->limit_bytes) >= ROOMY_BYTES;
    cli_finding(checkup, is_roomy ? CLI_WELL : CLI_AILING, "cache limit",
                disk_binds ? "free some disk, or set NT_CACHE_DIR to a larger one"
                           : "raise NT_CACHE_LIMIT",
                "%s of %s in use, and the disk has %s free%s", NT_SIZE(usage->disk_bytes),
                NT_SIZE(usage->limit_bytes), NT_SIZE(usage->free_bytes),
                is_roomy ? "" : ": what does not fit is fetched again at each pass");
}

static nt_status count_damage(const ntx_cached *cached, void *count)
{
    *(size_t *)count += cached->damaged;
    return NT_OK;
}

static void check_cache(cli_checkup *checkup)
{
    if (!checkup->settings.wants_cache) {
        cli_finding(checkup, CLI_NOTED, "cache", "unset NT_CACHE_LIMIT to keep what is fetched",
                    "there is none: NT_CACHE_LIMIT is 0");
        return;
    }
    bool can_punch = false;
    size_t damaged = 0;
    ntx_cache_usage usage;
    if (ntx_probe_cache(&can_punch) != NT_OK || ntx_cache_measure(&usage) != NT_OK ||
        ntx_cache_each(count_damage, &damaged) != NT_OK) {
        cli_finding_of_error(
            checkup, CLI_BROKEN, "cache",
            "set NT_CACHE_DIR to a directory that you can write to, with free space");
        return;
    }
    if (damaged > 0)
        cli_finding(checkup, CLI_AILING, "cache", "run 'nt cache verify'",
                    "%s holds %zu damaged file%s", usage.directory, damaged, cli_plural(damaged));
    else
        cli_finding(checkup, CLI_WELL, "cache", NULL, "%s", usage.directory);
    check_file_system(checkup, usage.directory, can_punch);
    check_room(checkup, &usage);
}

static void check_spill(cli_checkup *checkup)
{
    void *tensor = nt_alloc_temporary(NT_MIB);
    if (tensor)
        cli_finding(checkup, CLI_WELL, "spill", NULL, "temporary file-backed tensors can be made");
    else
        cli_finding_of_error(checkup, CLI_AILING, "spill", "set NT_SPILL_DIR to another directory");
    nt_free(tensor);
}

static void check_host_limit(cli_checkup *checkup)
{
    const ntx_settings *settings = &checkup->settings;
    uint64_t ram_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)getpagesize();
    bool is_over = settings->host_limit_bytes > settings->machine_bytes;
    bool is_tight = settings->host_limit_bytes < nt_min(ROOMY_BYTES, settings->machine_bytes) / 4;
    const char *harm = is_tight ? ": few tensors will fit" : "";
    cli_finding(checkup, is_over || is_tight ? CLI_AILING : CLI_WELL, "host limit",
                is_over ? "lower NT_HOST_LIMIT" : "raise NT_HOST_LIMIT, or set NT_SPILL=on",
                "%s, of %s %s; %s may be pinned%s", NT_SIZE(settings->host_limit_bytes),
                NT_SIZE(settings->machine_bytes),
                settings->machine_bytes < ram_bytes ? "in this cgroup" : "of RAM",
                NT_SIZE(settings->pinned_limit_bytes),
                is_over ? ": the kernel would kill the program before it got an error" : harm);
}

static uint64_t soft_limit(int resource)
{
    struct rlimit limit;
    return getrlimit((unsigned)resource, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

static void check_descriptors(cli_checkup *checkup)
{
    uint64_t files = checkup->settings.open_files;
    cli_verdict verdict = files < MANY_SHARDS ? CLI_AILING : CLI_WELL;
    cli_finding(checkup, files ? verdict : CLI_BROKEN, "descriptors", "run 'ulimit -n 4096'",
                "%" PRIu64 ", which is enough for %" PRIu64 " remote files in use at once",
                soft_limit(RLIMIT_NOFILE), files);
}

static void check_sizes(cli_checkup *checkup)
{
    uint64_t addresses = soft_limit(RLIMIT_AS);
    uint64_t file_bytes = soft_limit(RLIMIT_FSIZE);
    if (addresses != RLIM_INFINITY)
        cli_finding(checkup, CLI_AILING, "ulimit", "run 'ulimit -v unlimited'",
                    "%s of addresses: a remote file takes its whole size, read or not",
                    NT_SIZE(addresses));
    if (file_bytes != RLIM_INFINITY)
        cli_finding(checkup, CLI_AILING, "ulimit", "run 'ulimit -f unlimited'",
                    "no file may pass %s, so no larger one can be cached", NT_SIZE(file_bytes));
    if (addresses == RLIM_INFINITY && file_bytes == RLIM_INFINITY)
        cli_finding(checkup, CLI_WELL, "ulimit", NULL, "none on addresses, or on a file's size");
}

static void check_map_count(cli_checkup *checkup)
{
    char text[32] = "";
    FILE *file = fopen("/proc/sys/vm/max_map_count", "re");
    uint64_t count = file && fgets(text, sizeof text, file) ? strtoull(text, NULL, 10) : 0;
    if (file)
        fclose(file);
    if (count == 0)
        cli_finding(checkup, CLI_NOTED, "mappings", "mount /proc",
                    "vm.max_map_count cannot be read, so it is taken to be %d", USUAL_MAP_COUNT);
    else
        cli_finding(checkup, count < USUAL_MAP_COUNT ? CLI_AILING : CLI_WELL, "mappings",
                    "run 'sysctl vm.max_map_count=1048576' as root",
                    "vm.max_map_count is %" PRIu64 "%s", count,
                    count < USUAL_MAP_COUNT ? ": scattered reads will fault again and again" : "");
}

static void check_shared_memory(cli_checkup *checkup)
{
    static const char advice[] = "give Docker --shm-size=8g, or mount a larger tmpfs there";
    struct statfs shm;
    if (access("/dev/shm", W_OK) < 0 || statfs("/dev/shm", &shm) < 0) {
        cli_finding(checkup, CLI_AILING, "/dev/shm", advice,
                    "%s: DataLoader workers cannot pass tensors", strerror(errno));
        return;
    }
    uint64_t free_bytes = (uint64_t)shm.f_bavail * (uint64_t)shm.f_bsize;
    bool is_small = free_bytes < ROOMY_BYTES / 2;
    cli_finding(checkup, is_small ? CLI_AILING : CLI_WELL, "/dev/shm", advice, "%s free%s",
                NT_SIZE(free_bytes),
                is_small ? ": DataLoader workers die of a bus error once it is full" : "");
}

static void check_live(cli_checkup *checkup)
{
    if (ntx_probe_live() == NT_OK)
        cli_finding(checkup, CLI_WELL, "nt top", NULL, "processes can show themselves");
    else
        cli_finding_of_error(checkup, CLI_AILING, "nt top",
                             "allow shmget, or raise kernel.shmmni; NT_RECORD works without it");
}

void cli_check_machine(cli_checkup *checkup)
{
    check_faults(checkup);
    check_live(checkup);
    check_cache(checkup);
    check_spill(checkup);
    check_host_limit(checkup);
    check_descriptors(checkup);
    check_sizes(checkup);
    check_map_count(checkup);
    check_shared_memory(checkup);
}
