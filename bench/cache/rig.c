#include "bench/cache/rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <nettensors.h>

#include "bench/support/ballast.h"
#include "common/os.h"
#include "tests/support/process.h"

enum {
    MAX_PROCESSES = 8,
    SAMPLE_MS = 10
};

nt_test_server origin;
nt_test_text scratch;
bool rig_watches_disk = true;

static nt_test_text cache_dir;
static pid_t ballast; /* 0 if there is none */

double rig_seconds(void)
{
    return (double)nt_now_ns() / 1e9;
}

void rig_start(void)
{
    scratch = nt_test_directory_new();
    cache_dir = nt_test_format("%s/cache", scratch.text);
    nt_test_isolate_environment(scratch.text);
    setenv("NT_CACHE_DIR", cache_dir.text, 1);
    origin = nt_test_server_start(NULL);
}

void rig_stop(void)
{
    nt_test_server_stop(&origin);
    nt_test_directory_remove(scratch.text);
}

void rig_reset(const char *settings)
{
    nt_test_directory_remove(cache_dir.text);
    remove(NT_TEXT("%s/local", scratch.text));
    unsetenv("NT_CACHE_LIMIT");
    unsetenv("NT_HOST_LIMIT");
    unsetenv("NT_PROFILE_DIR");
    nt_test_server_set(&origin, NT_TEXT("fault=none&%s", settings));
}

uint64_t rig_disk_bytes(void)
{
    return nt_test_directory_disk_bytes(cache_dir.text);
}

void rig_ready_memory(uint64_t bytes)
{
    ballast = nt_ballast_start(bytes);
}

static uint64_t status_bytes(pid_t pid, const char *field)
{
    char status[4096];
    const char *line = nt_read_small_file(NT_TEXT("/proc/%d/status", pid), status, sizeof status)
                           ? strstr(status, field)
                           : NULL;
    return line ? strtoull(line + strlen(field), NULL, 10) * NT_KIB : 0;
}

static pid_t start(job *run, task t, outcome *out)
{
    fflush(NULL);
    pid_t pid = fork();
    nt_test_require(pid >= 0, "start", "a process");
    if (pid > 0)
        return pid;
    double began = rig_seconds();
    run(t, out);
    out->seconds = rig_seconds() - began;
    out->peak_bytes = status_bytes(getpid(), "VmHWM:") + status_bytes(getpid(), "VmPTE:");
    /* Copies that nobody has mapped are memory all the same. */
    nt_stat("map.copied_bytes.peak", &out->anonymous_bytes);
    exit(0);
}

outcome rig_run(job *run, task t, unsigned processes)
{
    outcome *shared = mmap(NULL, MAX_PROCESSES * sizeof *shared, PROT_READ | PROT_WRITE,
                           MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    nt_test_require(shared != MAP_FAILED && processes <= MAX_PROCESSES, "map", "the outcomes");
    nt_test_server_reset(&origin);
    uint64_t began_with = status_bytes(getpid(), "RssAnon:");
    pid_t first = start(run, t, shared);
    pid_t others[MAX_PROCESSES] = {0};
    for (unsigned i = 1; i < processes; i++)
        others[i] = start(run, t, shared + i);

    uint64_t max_anonymous = 0;
    uint64_t max_disk = 0;
    int status = 0;
    for (; waitpid(first, &status, WNOHANG) == 0; nt_sleep_ms(SAMPLE_MS)) {
        max_anonymous = nt_max(max_anonymous, status_bytes(first, "RssAnon:"));
        if (rig_watches_disk)
            max_disk = nt_max(max_disk, rig_disk_bytes());
    }
    if (ballast)
        nt_ballast_stop(ballast);
    ballast = 0;
    outcome out = shared[0];
    for (unsigned i = 1; i < processes; i++) {
        status |= nt_test_wait(others[i]);
        out.seconds = shared[i].seconds > out.seconds ? shared[i].seconds : out.seconds;
    }
    nt_test_require(status == 0, "finish", "a job");
    munmap(shared, MAX_PROCESSES * sizeof *shared);

    nt_test_counters counters = nt_test_server_counters(&origin);
    out.requests = counters.requests;
    out.fetched_bytes = counters.bytes;
    out.anonymous_bytes += nt_less(max_anonymous, began_with);
    out.disk_bytes = max_disk;
    return out;
}
