/* What the cache's tests share: one loopback origin, and for each test an empty cache directory.
 *
 * The fault back end comes from NT_FAULTS. With NT_TEST_AS_NOBODY, root runs the tests as an
 * ordinary user. */
#ifndef NT_TESTS_CACHE_FIXTURE_H
#define NT_TESTS_CACHE_FIXTURE_H

#include <nettensors.h>

#include "common/spans.h"
#include "tests/cache/dice.h"
#include "tests/cmocka_all.h"
#include "tests/support/pattern.h"
#include "tests/support/process.h"
#include "tests/support/server.h"

#define BLOCK NT_BLOCK_BYTES

extern nt_test_server origin;
extern nt_test_text scratch;   /* this test's directory; the origin serves it */
extern nt_test_text cache_dir; /* in it */

int fixture_set_up(void **state);
int fixture_tear_down(void **state);
int fixture_run(const struct CMUnitTest *tests, size_t count);

#define CACHE_TEST(test) cmocka_unit_test_setup_teardown(test, fixture_set_up, fixture_tear_down)
#define RUN_CACHE_TESTS(tests) fixture_run(tests, NT_COUNT_OF(tests))

/* Shuts the library down, so that what follows is a new run; and sets options, given as
 * "NT_A=1 NT_B=2", for the rest of the test. */
void new_run(const char *options);

/* A whole synthetic file, mapped. */
typedef struct remote {
    char *bytes;
    uint64_t size;
    uint64_t seed;
} remote;

nt_test_text url_of(uint64_t size, uint64_t seed);
remote map_remote(uint64_t size, uint64_t seed);
remote map_remote_cow(uint64_t size, uint64_t seed);

bool is_right(remote file, uint64_t offset, uint64_t length);
bool is_all_right(remote file);

/* Maps, checks every byte, and frees. Returns the bytes that this process fetched for it. */
uint64_t scan(uint64_t size, uint64_t seed);

/* Since the test began. A gauge is given as it is. */
uint64_t counted(const char *name);
uint64_t gauge(const char *name);

/* Waits until `counted` says at least so much. */
void await_counted(const char *name, uint64_t least);

/* What `du` would say of the cache. */
uint64_t cache_disk_bytes(void);

/* The path of the only file in the cache that ends in `suffix`. */
nt_test_text cache_file(const char *suffix);

/* Runs `body` in a child, which fails by `require` or by a signal. Its standard error is kept. */
pid_t start_child(void (*body)(void *), void *argument);
int run_child(void (*body)(void *), void *argument);
void assert_child_passes(pid_t child);
void assert_children_said(const char *words, unsigned times);
#define AT_LEAST_ONCE (~0U)

_Noreturn void fail_in_child(const char *what, int line);
#define require(condition) ((condition) ? (void)0 : fail_in_child(#condition, __LINE__))

/* Makes this process an ordinary user's, if it is root's. */
void become_nobody(void);

/* For the rest of this process, as a container's seccomp profile would. */
void refuse_system_call(unsigned number);

/* Whether a system call can read these bytes, and they are right. */
bool system_call_reads(remote file, uint64_t offset, size_t length);

#endif
