#include "tests/allocator/harness.h"

#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/os.h"
#include "common/stats/stats.h"
#include "tests/support/process.h"

enum {
    TIMEOUT_MS = 120000 /* only a test that fails waits this long */
};

static nt_test_text directory;
static uint64_t stats_at_start[NT_STAT_COUNT];

const char *test_directory(void)
{
    return directory.text;
}

void restart(const char *options)
{
    nt_shutdown();
    nt_config *config = nt_config_new();
    assert_ok(nt_config_set(config, "NT_CACHE_DIR", IN_DIRECTORY("cache")));
    assert_ok(nt_config_set(config, "NT_LOG", "off"));
    nt_test_text copy = nt_test_format("%s", options);
    char *rest = copy.text;
    for (char *value; (value = strsep(&rest, " ")) && *value;) {
        const char *name = strsep(&value, "=");
        assert_ok(nt_config_set(config, name, value));
    }
    assert_ok(nt_init(config));
    nt_config_free(config);
}

int set_up_test(void **state)
{
    (void)state;
    directory = nt_test_directory_new();
    nt_test_isolate_environment(directory.text);
    restart("");
    for (nt_stat_id id = 0; id < NT_STAT_COUNT; id++)
        stats_at_start[id] = nt_stats_get(id);
    return 0;
}

int tear_down_test(void **state)
{
    static const char *const gauges[] = {"alloc.bytes",  "alloc.file_bytes",   "alloc.remote_bytes",
                                         "host.bytes",   "chunk.cached_bytes", "pinned.bytes",
                                         "device.bytes", "pending.bytes"};
    (void)state;
    nt_shutdown();
    nt_test_directory_remove(directory.text);
    int result = 0;
    for (size_t i = 0; i < NT_COUNT_OF(gauges); i++) {
        if (stat_grown(gauges[i]) != 0) {
            print_error("%s is left at %zu\n", gauges[i], (size_t)stat_now(gauges[i]));
            result = -1;
        }
    }
    return result;
}

uint64_t stat_now(const char *name)
{
    uint64_t value = 0;
    assert_ok(nt_stat(name, &value));
    return value;
}

uint64_t stat_grown(const char *name)
{
    nt_stat_id id = 0;
    uint64_t value = stat_now(name);
    while (strcmp(nt_stat_table[id].name, name) != 0)
        id++;
    return value - stats_at_start[id];
}

void await_stat(const char *name, uint64_t least, uint64_t most)
{
    uint64_t deadline_ms = nt_now_ms() + TIMEOUT_MS;
    for (uint64_t value; (value = stat_grown(name)) < least || value > most; nt_sleep_ms(1)) {
        if (nt_now_ms() > deadline_ms)
            fail_msg("%s has stayed at %zu", name, (size_t)value);
    }
}

nt_info info_of(const void *ptr)
{
    nt_info info;
    assert_ok(nt_query(ptr, &info, sizeof info));
    return info;
}

uint64_t resident_bytes(void)
{
    char text[256];
    assert_true(nt_read_small_file("/proc/self/statm", text, sizeof text));
    return strtoull(text + strcspn(text, " "), NULL, 10) * nt_page_bytes();
}

size_t count_threads(const char *wanted)
{
    glob_t names;
    size_t count = 0;
    assert_int_equal(glob("/proc/self/task/*/comm", 0, NULL, &names), 0);
    for (size_t i = 0; i < names.gl_pathc; i++) {
        char name[32];
        count += nt_read_small_file(names.gl_pathv[i], name, sizeof name) &&
                 !strcmp(name, NT_TEXT("%s\n", wanted));
    }
    globfree(&names);
    return count;
}

int run_in_child(bool (*body)(void *), void *argument)
{
    fflush(NULL);
    pid_t child = fork();
    assert_true(child >= 0);
    if (child > 0)
        return nt_test_wait(child);
    (void)signal(SIGSEGV, SIG_DFL); /* cmocka's would go on with the tests */
    (void)signal(SIGBUS, SIG_DFL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    alarm(TIMEOUT_MS / 1000);
    _exit(body(argument) ? 0 : 1);
}

uint64_t draw(uint64_t *seed, uint64_t bound)
{
    *seed = *seed * 6364136223846793005 + 1442695040888963407;
    return (*seed >> 24) % bound;
}

nt_status status_of_free(const void *ptr)
{
    nt_error_set(NT_OK, "no failure");
    nt_free((void *)ptr);
    return nt_last_status();
}
