/* The writer, alone and crowded, on a file and in memory; and a scan that several threads write. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cache/store/writer.h"
#include "common/os.h"
#include "tests/cache/fixture.h"

#define SIZE (4 * NT_EXTENT_BYTES)
#define SEED 9

static int new_file(bool is_in_memory)
{
    int fd = is_in_memory ? memfd_create("test", 0) : open(scratch.text, O_TMPFILE | O_RDWR, 0600);
    assert_int_equal(ftruncate(fd, SIZE), 0);
    return fd;
}

static bool put(nt_writer *writer, size_t length)
{
    char *bytes = malloc(length);
    assert_non_null(bytes);
    nt_pattern_fill(bytes, SEED, writer->offset, length);
    bool is_written = nt_writer_put(writer, bytes, length);
    free(bytes);
    return is_written;
}

static bool is_zero(const char *bytes, size_t length)
{
    return length == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, length - 1) == 0);
}

static void a_range_gets_its_bytes_and_nothing_else_takes_disk(void **state)
{
    (void)state;
    uint64_t dice = 1;
    for (unsigned round = 0; round < 24; round++) {
        uint64_t first = roll(&dice, 8) * NT_EXTENT_BYTES / 4;
        uint64_t end = first + 1 + roll(&dice, SIZE - first);
        nt_writer writer = {new_file(round % 4 == 0), first, end, round % 3 > 0, NULL};
        while (writer.offset < end)
            assert_true(put(&writer, nt_min(1 + roll(&dice, 3 * NT_MIB), end - writer.offset)));
        assert_null(writer.extent);

        struct stat about;
        assert_int_equal(fstat(writer.fd, &about), 0);
        assert_int_equal(about.st_size, SIZE);
        if (round % 4 != 0) /* memory may be in huge pages */
            assert_in_range((uint64_t)about.st_blocks * 512, 0, end - first + 2 * BLOCK);
        const char *all = mmap(NULL, SIZE, PROT_READ, MAP_SHARED, writer.fd, 0);
        assert_true(is_zero(all, first) && is_zero(all + end, SIZE - end));
        assert_true(nt_pattern_matches(all + first, SEED, first, end - first));
        munmap((void *)all, SIZE);
        close(writer.fd);
    }
}

static void a_file_cut_short_under_the_mapping_raises_no_signal(void **state)
{
    (void)state;
    nt_writer writer = {new_file(true), 0, SIZE, true, NULL};
    assert_true(put(&writer, BLOCK));
    assert_non_null(writer.extent);
    assert_int_equal(ftruncate(writer.fd, 0), 0);
    assert_true(put(&writer, BLOCK));
    char block[BLOCK];
    assert_int_equal(nt_read_at(writer.fd, block, BLOCK, BLOCK), BLOCK);
    assert_true(nt_pattern_matches(block, SEED, BLOCK, BLOCK));
    close(writer.fd);
}

static void a_file_that_refuses_writes_says_why(void **state)
{
    (void)state;
    int fd = new_file(true);
    nt_writer writer = {open(NT_TEXT("/proc/self/fd/%d", fd), O_RDONLY), 0, SIZE, true, NULL};
    char byte = 0;
    assert_false(nt_writer_put(&writer, &byte, 1));
    assert_int_equal(errno, EBADF);
    close(writer.fd);
    close(fd);
}

static void what_many_threads_wrote_is_trusted_by_the_next_run(void **state)
{
    (void)state;
    const uint64_t size = 48 * NT_MIB + 5;
    new_run("NT_NET_THREADS=6");
    assert_int_equal(scan(size, SEED), size);
    assert_int_equal(gauge("fetch.threads"), 6);
    new_run("");
    assert_int_equal(scan(size, SEED), 0);
    assert_int_equal(counted("cache.verified_bytes"), 0);
}

static void many_threads_read_through_memory(void **state)
{
    (void)state;
    new_run("NT_NET_THREADS=6 NT_CACHE_LIMIT=0");
    assert_true(scan(48 * NT_MIB + 5, SEED) > 48 * NT_MIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CACHE_TEST(a_range_gets_its_bytes_and_nothing_else_takes_disk),
        CACHE_TEST(a_file_cut_short_under_the_mapping_raises_no_signal),
        CACHE_TEST(a_file_that_refuses_writes_says_why),
        CACHE_TEST(what_many_threads_wrote_is_trusted_by_the_next_run),
        CACHE_TEST(many_threads_read_through_memory),
    };
    return RUN_CACHE_TESTS(tests);
}
