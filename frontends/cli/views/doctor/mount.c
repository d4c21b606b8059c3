/* Whether a file on a mount is read faster through cached:// than in place. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "common/units.h"
#include "frontends/cli/views/doctor/checks.h"

#define MIN_FILE_BYTES (16 * NT_MIB)
#define MAPPED_BYTES (64 * NT_MIB)
#define STREAM_BYTES (32 * NT_MIB)
#define WORTHWHILE_GAIN 1.5

enum {
    MAX_READ_MS = 2000,
    MAX_STREAMS = 64
};

static double now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* In bytes a second, as a first run would find it. 0, with errno, if it cannot be mapped. */
static uint64_t measure_mapping(const char *path, size_t length)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    (void)posix_fadvise(fd, 0, (off_t)length, POSIX_FADV_DONTNEED);
    double began_s = now_s();
    char *bytes = mmap(NULL, length, PROT_READ, MAP_PRIVATE, fd, 0);
    int code = errno;
    size_t done = 0;
    for (; bytes != MAP_FAILED && done < length && now_s() < began_s + MAX_READ_MS / 1e3;
         done += (size_t)getpagesize())
        (void)*(volatile char *)(bytes + done);
    uint64_t rate = done ? (uint64_t)((double)done / (now_s() - began_s)) : 0;
    if (bytes != MAP_FAILED)
        munmap(bytes, length);
    close(fd);
    errno = code;
    return rate;
}

static void judge(cli_checkup *checkup, const ntx_trial *trial, bool was_given_as_path,
                  uint64_t cached_rate)
{
    char advice[2048];
    (void)snprintf(advice, sizeof advice, "open it, or its directory, as in %s", trial->name);
    uint64_t mapped_rate = measure_mapping(trial->mounted_path, nt_min(trial->size, MAPPED_BYTES));
    if (!mapped_rate) {
        cli_finding(checkup, was_given_as_path ? CLI_BROKEN : CLI_WELL, "speed", advice,
                    "%s/s through cached://; in place it cannot be mapped (%s)",
                    NT_SIZE(cached_rate), strerror(errno));
        return;
    }
    bool pays = (double)cached_rate >= WORTHWHILE_GAIN * (double)mapped_rate;
    cli_verdict verdict = was_given_as_path ? CLI_AILING : CLI_WELL;
    cli_finding(checkup, pays ? verdict : CLI_NOTED, "speed",
                pays ? advice : "cached:// pays here only by sparing the mount on later runs",
                "%s/s mapped in place, %s/s through cached://", NT_SIZE(mapped_rate),
                NT_SIZE(cached_rate));
}

void cli_check_mount(cli_checkup *checkup, ntx_trial *trial, bool was_given_as_path)
{
    if (trial->size < MIN_FILE_BYTES) {
        cli_finding(checkup, CLI_NOTED, "speed", "name a file of 16 MiB or more",
                    "the file is too small to measure by");
        return;
    }
    size_t streams = nt_clamp(checkup->settings.mount_streams, 1, MAX_STREAMS);
    uint64_t length = nt_min(trial->size, streams * STREAM_BYTES);
    ntx_timing timing;
    if (ntx_trial_read(trial, 0, length, streams, MAX_READ_MS, &timing) == NT_OK)
        judge(checkup, trial, was_given_as_path, (uint64_t)((double)timing.bytes / timing.last_s));
    else
        cli_finding_of_error(checkup, CLI_BROKEN, "speed", "check the mount and its server");
}
