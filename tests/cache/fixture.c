#include "tests/cache/fixture.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <grp.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/module.h"
#include "common/options.h"
#include "common/os.h"
#include "common/stats/stats.h"

enum {
    NOBODY = 65534
};

nt_test_server origin;
nt_test_text scratch;
nt_test_text cache_dir;

static uint64_t at_start[NT_STAT_COUNT];

/* As a child's counters do. */
static void start_from_zero(void)
{
    for (nt_stat_id id = 0; id < NT_STAT_COUNT; id++)
        at_start[id] = nt_stat_table[id].kind == NT_COUNTER ? 0 : at_start[id];
}

int fixture_set_up(void **state)
{
    (void)state;
    scratch = nt_test_directory_new();
    cache_dir = nt_test_format("%s/cache", scratch.text);
    nt_test_isolate_environment(scratch.text);
    for (size_t id = 0; id < NT_OPTION_COUNT; id++) {
        if (id != NT_OPT_FAULTS)
            unsetenv(nt_option_table[id].name);
    }
    setenv("NT_CACHE_DIR", cache_dir.text, 1);
    setenv("NT_TIMEOUT", "300", 1); /* a busy machine must not pass for a stalled reply */
    nt_test_server_set(&origin, NT_TEXT("shaped=0&ranges=1&head=1&chunked=0&validator=strong&"
                                        "version=0&hold=0&down=0&fault=none&root=%s",
                                        scratch.text));
    nt_test_server_reset(&origin);
    for (nt_stat_id id = 0; id < NT_STAT_COUNT; id++)
        at_start[id] = nt_stats_get(id);
    return 0;
}

int fixture_tear_down(void **state)
{
    (void)state;
    nt_shutdown();
    nt_test_directory_remove(scratch.text);
    return gauge("map.shown_bytes") + gauge("host.bytes") == 0 ? 0 : -1;
}

void become_nobody(void)
{
    if (geteuid() != 0)
        return;
    /* While the build directory can still be read. */
    const void *unused;
    nt_module_load("curl", "nt_no_such_symbol", &unused);
    nt_test_require(setgroups(0, NULL) == 0 && setgid(NOBODY) == 0 && setuid(NOBODY) == 0, "become",
                    "an ordinary user");
    prctl(PR_SET_DUMPABLE, 1);
}

void refuse_system_call(unsigned number)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    require(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    require(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
                  &(struct sock_fprog){NT_COUNT_OF(filter), filter}) == 0);
}

static bool uffd_is_allowed(void)
{
    long fd = syscall(SYS_userfaultfd, O_CLOEXEC | 1 /* user mode only */);
    return fd >= 0 && close((int)fd) == 0;
}

int fixture_run(const struct CMUnitTest *tests, size_t count)
{
    const char *faults = getenv("NT_FAULTS");
    if (faults && !strcmp(faults, "uffd") && !uffd_is_allowed())
        nt_test_skip("userfaultfd");
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    origin = nt_test_server_start(NULL);
    pid_t tester = fork();
    if (tester == 0) {
        if (getenv("NT_TEST_AS_NOBODY"))
            become_nobody();
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getenv("NT_TEST_ONLY"))
            cmocka_set_test_filter(getenv("NT_TEST_ONLY"));
        exit(_cmocka_run_group_tests("cache", tests, count, NULL, NULL) != 0);
    }
    int status = nt_test_wait(tester);
    nt_test_server_stop(&origin);
    return status;
}

void new_run(const char *options)
{
    nt_shutdown();
    nt_test_text copy = nt_test_format("%s", options);
    char *rest = NULL;
    for (char *name = strtok_r(copy.text, " ", &rest); name; name = strtok_r(NULL, " ", &rest)) {
        char *value = strchr(name, '=');
        *value = '\0';
        setenv(name, value + 1, 1);
    }
}

nt_test_text url_of(uint64_t size, uint64_t seed)
{
    return nt_test_server_synthetic(&origin, size, seed);
}

static remote map_by(void *(*map)(const char *, uint64_t, size_t), uint64_t size, uint64_t seed)
{
    remote file = {map(url_of(size, seed).text, 0, NT_TO_END), size, seed};
    require(file.bytes != NULL);
    return file;
}

remote map_remote(uint64_t size, uint64_t seed)
{
    return map_by(nt_alloc_remote, size, seed);
}

remote map_remote_cow(uint64_t size, uint64_t seed)
{
    return map_by(nt_alloc_remote_cow, size, seed);
}

bool is_right(remote file, uint64_t offset, uint64_t length)
{
    return nt_pattern_matches(file.bytes + offset, file.seed, offset, length);
}

bool is_all_right(remote file)
{
    return is_right(file, 0, file.size);
}

uint64_t scan(uint64_t size, uint64_t seed)
{
    uint64_t before = counted("fetch.bytes");
    remote file = map_remote(size, seed);
    require(is_all_right(file));
    nt_free(file.bytes);
    return counted("fetch.bytes") - before;
}

uint64_t gauge(const char *name)
{
    uint64_t value = 0;
    require(nt_stat(name, &value) == NT_OK);
    return value;
}

uint64_t counted(const char *name)
{
    uint64_t value = gauge(name);
    for (nt_stat_id id = 0; id < NT_STAT_COUNT; id++)
        value -= strcmp(nt_stat_table[id].name, name) ? 0 : at_start[id];
    return value;
}

void await_counted(const char *name, uint64_t least)
{
    while (counted(name) < least)
        nt_sleep_ms(1);
}

uint64_t cache_disk_bytes(void)
{
    return nt_test_directory_disk_bytes(cache_dir.text);
}

nt_test_text cache_file(const char *suffix)
{
    glob_t found;
    require(glob(NT_TEXT("%s/entries/*%s", cache_dir.text, suffix), 0, NULL, &found) == 0);
    require(found.gl_pathc == 1);
    nt_test_text path = nt_test_format("%s", found.gl_pathv[0]);
    globfree(&found);
    return path;
}

static nt_test_text children_log(void)
{
    return nt_test_format("%s/children.log", scratch.text);
}

pid_t start_child(void (*body)(void *), void *argument)
{
    int log = open(children_log().text, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    pid_t child = nt_test_fork();
    if (child != 0) {
        close(log);
        return child;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signal(SIGBUS, SIG_DFL); /* cmocka's handlers would go on with the parent's tests */
    signal(SIGABRT, SIG_DFL);
    dup2(log, STDERR_FILENO);
    start_from_zero();
    body(argument);
    _exit(0);
}

int run_child(void (*body)(void *), void *argument)
{
    return nt_test_wait(start_child(body, argument));
}

void assert_child_passes(pid_t child)
{
    int status = nt_test_wait(child);
    if (status != 0)
        fail_msg("a child ended with %d, and the children said:\n%s", status,
                 nt_test_read_file(children_log().text, NULL));
}

void assert_children_said(const char *words, unsigned times)
{
    char *log = nt_test_read_file(children_log().text, NULL);
    unsigned found = 0;
    for (const char *at = strstr(log, words); at; at = strstr(at + 1, words))
        found++;
    if (times == AT_LEAST_ONCE ? found == 0 : found != times)
        fail_msg("expected \"%s\" %u times, but the children said:\n%s", words, times, log);
    free(log);
}

void fail_in_child(const char *what, int line)
{
    dprintf(STDERR_FILENO, "line %d: %s does not hold (last error: %s)\n", line, what,
            nt_last_error());
    _exit(1);
}

bool system_call_reads(remote file, uint64_t offset, size_t length)
{
    int fd = memfd_create("test", MFD_CLOEXEC);
    char *copy = malloc(length);
    bool right = syscall(SYS_write, fd, file.bytes + offset, length) == (long)length &&
                 pread(fd, copy, length, 0) == (ssize_t)length &&
                 nt_pattern_matches(copy, file.seed, offset, length);
    free(copy);
    close(fd);
    return right;
}
