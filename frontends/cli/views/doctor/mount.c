/* Whether a mount answers, and whether a file on it is read faster through cached:// than in place.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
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

typedef struct mount_answer {
    int code; /* 0, or an errno */
    const char *file_system;
    uint64_t rate;
} mount_answer;

typedef mount_answer question(const char *path, size_t length);

/* A call on a mount may never return, and a touch may raise SIGBUS, so a child makes them. One that
 * is stuck may outlive us, and must not keep our output open. */
static mount_answer ask_in_child(question *ask, const char *path, size_t length,
                                 uint64_t timeout_ms)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return (mount_answer){.code = errno};
    pid_t child = fork();
    mount_answer result = {.code = errno};
    if (child == 0) {
        (void)signal(SIGBUS, _exit);
        close(STDOUT_FILENO);
        close(STDERR_FILENO);
        result = ask(path, length);
        _exit(write(ends[1], &result, sizeof result) < 0);
    }
    close(ends[1]);
    struct pollfd answered = {.fd = ends[0], .events = POLLIN};
    if (child > 0 && poll(&answered, 1, (int)nt_min(timeout_ms, INT_MAX)) <= 0) {
        kill(child, SIGKILL);
        result.code = ETIMEDOUT;
    } else if (child > 0) {
        if (read(ends[0], &result, sizeof result) != sizeof result)
            result.code = EIO;
        waitpid(child, NULL, 0);
    }
    close(ends[0]);
    return result;
}

static mount_answer look_at(const char *path, size_t length)
{
    (void)length;
    if (access(path, R_OK) < 0)
        return (mount_answer){.code = errno};
    return (mount_answer){.file_system = ntx_probe_file_system(path)};
}

int cli_try_path(const cli_checkup *checkup, const char *path, const char **file_system)
{
    mount_answer seen = ask_in_child(look_at, path, 0, checkup->settings.timeout_ms);
    *file_system = seen.file_system;
    return seen.code;
}

/* In bytes a second, as a first run would find it. */
static mount_answer measure_mapping(const char *path, size_t length)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return (mount_answer){.code = errno};
    (void)posix_fadvise(fd, 0, (off_t)length, POSIX_FADV_DONTNEED);
    double began_s = now_s();
    char *bytes = mmap(NULL, length, PROT_READ, MAP_PRIVATE, fd, 0);
    mount_answer result = {.code = bytes == MAP_FAILED ? errno : 0};
    size_t done = 0;
    for (; bytes != MAP_FAILED && done < length && now_s() < began_s + MAX_READ_MS / 1e3;
         done += (size_t)getpagesize())
        (void)*(volatile char *)(bytes + done);
    result.rate = done ? (uint64_t)((double)done / (now_s() - began_s)) : 0;
    if (bytes != MAP_FAILED)
        munmap(bytes, length);
    close(fd);
    return result;
}

static void judge(cli_checkup *checkup, const ntx_trial *trial, bool was_given_as_path,
                  uint64_t cached_rate)
{
    char advice[2048];
    (void)snprintf(advice, sizeof advice, "open it, or its directory, as in %s", trial->name);
    mount_answer mapped =
        ask_in_child(measure_mapping, trial->mounted_path, nt_min(trial->size, MAPPED_BYTES),
                     nt_min(checkup->settings.timeout_ms, INT_MAX) + MAX_READ_MS);
    if (mapped.code != 0) {
        cli_finding(checkup, was_given_as_path ? CLI_BROKEN : CLI_WELL, "speed", advice,
                    "%s/s through cached://; in place it cannot be mapped (%s)",
                    NT_SIZE(cached_rate), strerror(mapped.code));
        return;
    }
    bool pays = (double)cached_rate >= WORTHWHILE_GAIN * (double)mapped.rate;
    cli_verdict verdict = was_given_as_path ? CLI_AILING : CLI_WELL;
    cli_finding(checkup, pays ? verdict : CLI_NOTED, "speed",
                pays ? advice : "cached:// pays here only by sparing the mount on later runs",
                "%s/s mapped in place, %s/s through cached://", NT_SIZE(mapped.rate),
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
