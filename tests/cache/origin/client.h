/* Drives an origin as the fetcher does, but waits for each job. */
#ifndef NT_TESTS_CACHE_ORIGIN_CLIENT_H
#define NT_TESTS_CACHE_ORIGIN_CLIENT_H

#include <semaphore.h>

#include "cache/origin/origin.h"
#include "cache/origin/policy/buffer.h"
#include "tests/cmocka_all.h"
#include "tests/support/directory.h"
#include "tests/support/server.h"

/* What `set_up` gives each test. */
typedef struct fixture {
    nt_net *net;
    nt_test_text home; /* an empty directory, which is also HOME */
    nt_test_server server;
    nt_test_server other;
    uint64_t timeout_ms; /* so long that no load on the machine looks like a stall */
} fixture;

extern fixture the;

#define AT_HOME(path) NT_TEXT("%s/%s", the.home.text, path)

int set_up(void **state);
int tear_down(void **state);
#define origin_test(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

/* A test's function. The fixture is `the`. */
#define TEST(name) static void name(__attribute__((unused)) void **state)

void set_option(const char *name, const char *value);

/* The net has one thread, unless this is called before any origin is made. */
void restart_net(const char *threads);

/* The lines that the net has logged during this test, at every level. */
const char *logged(void);

/* What this test has added to a statistic. */
uint64_t counted(const char *statistic);

/* Each lasts until the test ends, or until `close_origin`. */
nt_status open_origin(const char *url, nt_origin **origin);
nt_origin *must_open(const char *url);
nt_origin *recall_origin(const char *url, const char *version_token);
void close_origin(nt_origin *origin);

typedef struct net_job {
    nt_job job;
    nt_buffer bytes;
    nt_status refusal; /* what `data` answers */
    nt_error error;
    sem_t ended;
} net_job;

void net_job_start(net_job *self, nt_job_kind kind, nt_origin *origin, uint64_t offset,
                   uint64_t length);

/* Waits, and makes a failure this thread's. The bytes stay, for nt_buffer_clear. */
nt_status net_job_wait(net_job *self);

/* The same, but asserts that whatever came is the pattern, and on success that all of it did. */
nt_status net_job_check(net_job *self, uint64_t seed);

nt_status read_pattern(nt_origin *origin, uint64_t seed, uint64_t offset, uint64_t length);

/* Reads `count` parts at once. Returns how many failed; the last failure is this thread's. */
size_t read_parts(nt_origin *origin, uint64_t seed, size_t count, uint64_t part_bytes);

/* The listing lasts until the next. */
nt_status list(const char *url, const char **listing);

/* The name of a URL's locator. */
nt_test_text name_of(const char *url);

size_t occurrences(const char *text, const char *words);

/* How often `words` are in the server's log of requests. */
size_t requested(const nt_test_server *server, const char *words);

#endif
