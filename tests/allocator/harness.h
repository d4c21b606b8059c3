/* What the allocator's tests share. */
#ifndef NT_TESTS_ALLOCATOR_HARNESS_H
#define NT_TESTS_ALLOCATOR_HARNESS_H

#include "nettensors.h"
#include "tests/cmocka_all.h"
#include "tests/support/directory.h"
#include "tests/support/process.h"

/* Starts the library afresh, with options as in "NT_HOST_LIMIT=64M NT_SPILL=on". */
void restart(const char *options);

/* A test that starts with the default options, and must leave no memory behind. */
int set_up_test(void **state);
int tear_down_test(void **state);
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up_test, tear_down_test)

/* This test's own directory. The cache is in it too. */
const char *test_directory(void);
#define IN_DIRECTORY(name) NT_TEXT("%s/%s", test_directory(), name)

uint64_t stat_now(const char *name);

/* How much a counter has grown since the test began. */
uint64_t stat_grown(const char *name);

/* Waits for background work to bring a statistic into a range. */
void await_stat(const char *name, uint64_t least, uint64_t most);

nt_info info_of(const void *ptr);
uint64_t resident_bytes(void);
size_t count_threads(const char *wanted); /* of this name */
#define count_gc_threads() count_threads("nt-gc")

/* Runs `body` in a forked child. Returns 0 if that returned true, 1 if false, or 128 + a signal. */
int run_in_child(bool (*body)(void *), void *argument);

/* A seeded generator: a number below `bound`. */
uint64_t draw(uint64_t *seed, uint64_t bound);

/* The status of a call that returns a pointer, or of nt_free. */
#define status_of(pointer) ((pointer) ? NT_OK : nt_last_status())
nt_status status_of_free(const void *ptr);

#endif
