/* A store of many entries: what its work costs, counted in system calls, and its index. */
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "cache/store/entry.h"
#include "cache/store/filelock.h"
#include "cache/store/index.h"
#include "private/cli.h"
#include "tests/cache/fixture.h"
#include "tests/cache/old_entries.h"

enum {
    ENTRIES = 600,
    HOUR_S = 3600,
    SLACK_BYTES = 256 << 10 /* the directory, and the file system's own blocks */
};

static _Atomic uint64_t files_walked;
static _Atomic uint64_t reads;
static atomic_bool is_slow_to_delete;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
int __real_fstatat(int fd, const char *name, struct stat *status, int flags);
int __wrap_fstatat(int fd, const char *name, struct stat *status, int flags);
int __real_unlink(const char *path);
int __wrap_unlink(const char *path);
ssize_t __real_pread(int fd, void *into, size_t length, off_t offset);
ssize_t __wrap_pread(int fd, void *into, size_t length, off_t offset);

int __wrap_fstatat(int fd, const char *name, struct stat *status, int flags)
{
    files_walked++;
    return __real_fstatat(fd, name, status, flags);
}

int __wrap_unlink(const char *path)
{
    if (is_slow_to_delete)
        usleep(5000);
    return __real_unlink(path);
}

ssize_t __wrap_pread(int fd, void *into, size_t length, off_t offset)
{
    reads++;
    return __real_pread(fd, into, length, offset);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static nt_test_text entries(void)
{
    return nt_test_format("%s/entries", cache_dir.text);
}

static bool is_kept(uint64_t number)
{
    return access(nt_store_path(entries().text, old_entry_key(number), NT_FILE_MAP, 0).text,
                  F_OK) == 0;
}

static uint64_t indexed_bytes(void)
{
    nt_index_header index;
    assert_true(nt_index_read(entries().text, &index));
    return index.disk_bytes;
}

/* Returns the limit, which the cache is at, with an index. */
static uint64_t fill_to_the_limit(void)
{
    make_old_entries(ENTRIES, BLOCK, HOUR_S);
    scan(100, 99);
    uint64_t limit = cache_disk_bytes();
    new_run(NT_TEXT("NT_CACHE_LIMIT=%ju NT_HOST_LIMIT=32MiB NT_LOG=off", (uintmax_t)limit));
    return limit;
}

static void eviction_takes_the_oldest_entries_and_looks_at_few_others(void **state)
{
    (void)state;
    uint64_t limit = fill_to_the_limit();
    files_walked = reads = 0;
    scan(100, 1);
    assert_in_range(reads, 1, ENTRIES / 2);
    remote file = map_remote(8 * NT_MIB, 2);
    assert_int_equal(files_walked, 0);
    assert_ok(ntx_fill(&(nt_range){file.bytes, file.size, NULL}, 1, false, NULL, NULL));
    nt_free(file.bytes);
    new_run("");
    assert_in_range(files_walked, 0, 4 * ENTRIES); /* a fill measures once, exactly */

    assert_in_range(cache_disk_bytes(), limit / 2, limit);
    assert_in_range(indexed_bytes(), cache_disk_bytes() - SLACK_BYTES, limit);
    assert_int_equal(scan(8 * NT_MIB, 2), 0);
    uint64_t gone = 0;
    while (!is_kept(gone))
        gone++;
    assert_in_range(gone, 100, 300);
    for (uint64_t number = gone; number < ENTRIES; number++)
        assert_true(is_kept(number));
}

static void a_reader_does_not_wait_for_a_disk_that_is_slow_to_delete(void **state)
{
    (void)state;
    uint64_t limit = fill_to_the_limit();
    is_slow_to_delete = true;
    scan(16 * NT_MIB, 1);
    new_run("");
    is_slow_to_delete = false;
    assert_true(counted("cache.read_through_bytes") > 0 && !is_kept(0));
    assert_in_range(cache_disk_bytes(), 1, limit);
}

static void scan_own_files(void *seed)
{
    for (uint64_t i = 0; i < 6; i++)
        scan(2 * NT_MIB + 5, *(uint64_t *)seed + i);
}

static void scan_for_ever(void *unused)
{
    (void)unused;
    for (uint64_t seed = 1000;; seed++)
        scan(4 * NT_MIB, seed);
}

static void processes_keep_the_limit_and_a_killed_one_leaves_the_total_no_lower(void **state)
{
    (void)state;
    uint64_t limit = fill_to_the_limit();
    pid_t killed = start_child(scan_for_ever, NULL);
    pid_t children[3];
    for (uint64_t i = 0; i < NT_COUNT_OF(children); i++)
        children[i] = start_child(scan_own_files, &(uint64_t){100 + 3 * i});
    assert_child_passes(children[0]);
    kill(killed, SIGKILL);
    nt_test_wait(killed);
    assert_child_passes(children[1]);
    assert_child_passes(children[2]);
    assert_in_range(cache_disk_bytes(), 1, limit + SLACK_BYTES);
    nt_index_header index = {0};
    nt_index_read(entries().text, &index); /* it may be due, or have been discarded */
    assert_true(index.walked_us == 0 || index.disk_bytes + SLACK_BYTES >= cache_disk_bytes());
}

static void a_removal_leaves_it_to_an_evictor_to_count_its_blocks(void **state)
{
    (void)state;
    fill_to_the_limit();
    nt_store store;
    nt_entry *inspected = NULL;
    assert_ok(nt_store_locate(&store));
    assert_ok(nt_store_prepare(&store));
    assert_ok(nt_entry_inspect(&store, old_entry_key(7), &inspected));
    assert_true(nt_filelock_try(inspected->map_fd, NT_ZONE_CLAIM, nt_span_of(0, 1), NT_EXCLUSIVE));
    uint64_t before = indexed_bytes();
    assert_ok(nt_entry_remove(&store, old_entry_key(7)));
    nt_entry_close(inspected);
    assert_in_range(before - indexed_bytes(), 1, BLOCK - 1);
}

static int open_index(void)
{
    return open(cache_file(".index").text, O_RDWR | O_CLOEXEC);
}

static void an_index_of_another_boot_is_not_believed(void **state)
{
    (void)state;
    uint64_t limit = fill_to_the_limit();
    nt_index_header index;
    assert_true(nt_index_read(entries().text, &index));
    index.boot ^= 2;
    index.disk_bytes = 0;
    int fd = open_index();
    assert_int_equal(pwrite(fd, &index, sizeof index, 0), sizeof index);
    close(fd);
    scan(4 * NT_MIB, 1);
    assert_in_range(cache_disk_bytes(), 1, limit);
}

static void a_process_that_stops_while_it_has_the_index_locked_holds_up_nobody(void **state)
{
    (void)state;
    uint64_t limit = fill_to_the_limit();
    int fd = open_index();
    assert_true(nt_filelock_try(fd, NT_ZONE_WRITER, NT_WHOLE_LOCK, NT_EXCLUSIVE));
    scan(4 * NT_MIB, 1);
    new_run("");
    close(fd);
    assert_in_range(indexed_bytes(), cache_disk_bytes() - SLACK_BYTES, limit + NT_MIB);
}

static void reading_many_files_costs_the_same_for_each(void **state)
{
    (void)state;
    new_run("NT_CONNECTIONS=2");
    nt_range ranges[400];
    uint64_t reads_for[2];
    for (size_t run = 0, count = 100; run < 2; run++, count *= 4) {
        for (size_t i = 0; i < count; i++)
            ranges[i] = (nt_range){map_remote(100, count + i).bytes, 100, NULL};
        reads = 0;
        assert_ok(nt_read_ranges(ranges, count, NULL, NULL));
        reads_for[run] = reads / count;
        for (size_t i = 0; i < count; i++)
            nt_free((void *)ranges[i].ptr);
    }
    assert_in_range(reads_for[1], 1, 2 * reads_for[0]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CACHE_TEST(eviction_takes_the_oldest_entries_and_looks_at_few_others),
        CACHE_TEST(a_reader_does_not_wait_for_a_disk_that_is_slow_to_delete),
        CACHE_TEST(processes_keep_the_limit_and_a_killed_one_leaves_the_total_no_lower),
        CACHE_TEST(a_removal_leaves_it_to_an_evictor_to_count_its_blocks),
        CACHE_TEST(an_index_of_another_boot_is_not_believed),
        CACHE_TEST(a_process_that_stops_while_it_has_the_index_locked_holds_up_nobody),
        CACHE_TEST(reading_many_files_costs_the_same_for_each),
    };
    return RUN_CACHE_TESTS(tests);
}
