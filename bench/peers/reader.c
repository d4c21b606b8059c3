/* The program that wants the bytes: it reads a file of tests/support/pattern.h, checks every byte
 * that it reads, and prints the seconds from before it opened the file. */
#include <err.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include <nettensors.h>

#include "tests/support/pattern.h"

static const char usage[] =
    "usage: bench_reader HOW FROM SIZE SEED [ROW_OFFSET...]\n"
    "HOW is pointer, prefetch or batch for a URL, and mmap or read for a path.\n"
    "BENCH_THREADS names a file for each thread's name and CPU nanoseconds.";

enum {
    ROW_BYTES = 4096,
    READ_BYTES = 1 << 20
};

typedef struct task {
    const char *from;
    uint64_t size;
    uint64_t seed;
    char **rows;
    size_t row_count; /* 0: all of the file */
} task;

static uint64_t number(const char *text)
{
    return strtoull(text, NULL, 10);
}

static void check(const task *t, const void *bytes, uint64_t offset, size_t length)
{
    if (!nt_pattern_matches(bytes, t->seed, offset, length))
        errx(1, "%s has a wrong byte", t->from);
}

static void check_memory(const task *t, const char *bytes)
{
    if (t->row_count == 0)
        check(t, bytes, 0, t->size);
    for (size_t i = 0; i < t->row_count; i++)
        check(t, bytes + number(t->rows[i]), number(t->rows[i]), ROW_BYTES);
}

static const char *map_remote(const task *t)
{
    const char *bytes = nt_alloc_remote(t->from, 0, t->size);
    if (!bytes)
        errx(1, "%s", nt_last_error());
    return bytes;
}

static void by_pointer(const task *t)
{
    check_memory(t, map_remote(t));
}

static void prefetch(const char *bytes, size_t length)
{
    if (nt_prefetch(bytes, length) != NT_OK)
        errx(1, "%s", nt_last_error());
}

static void by_prefetch(const task *t)
{
    const char *bytes = map_remote(t);
    if (t->row_count == 0)
        prefetch(bytes, t->size);
    for (size_t i = 0; i < t->row_count; i++)
        prefetch(bytes + number(t->rows[i]), ROW_BYTES);
    check_memory(t, bytes);
}

static void by_batch(const task *t)
{
    const char *bytes = map_remote(t);
    nt_range *ranges = calloc(t->row_count, sizeof *ranges);
    char *rows = calloc(t->row_count, ROW_BYTES);
    if (!ranges || !rows)
        err(1, "cannot hold the rows");
    for (size_t i = 0; i < t->row_count; i++)
        ranges[i] = (nt_range){bytes + number(t->rows[i]), ROW_BYTES, rows + i * ROW_BYTES};
    if (nt_read_ranges(ranges, t->row_count, NULL, NULL) != NT_OK)
        errx(1, "%s", nt_last_error());
    for (size_t i = 0; i < t->row_count; i++)
        check(t, rows + i * ROW_BYTES, number(t->rows[i]), ROW_BYTES);
    free(rows);
    free(ranges);
}

static int open_local(const task *t)
{
    struct stat file;
    int fd = open(t->from, O_RDONLY);
    if (fd < 0 || fstat(fd, &file) < 0)
        err(1, "cannot open %s", t->from);
    if ((uint64_t)file.st_size != t->size)
        errx(1, "%s has the wrong size", t->from);
    return fd;
}

static void by_mmap(const task *t)
{
    const char *bytes = mmap(NULL, t->size, PROT_READ, MAP_SHARED, open_local(t), 0);
    if (bytes == MAP_FAILED)
        err(1, "cannot map %s", t->from);
    check_memory(t, bytes);
}

static void check_read(const task *t, int fd, uint64_t offset, size_t length)
{
    static char buffer[READ_BYTES];
    if (pread(fd, buffer, length, (off_t)offset) != (ssize_t)length)
        err(1, "cannot read %s", t->from);
    check(t, buffer, offset, length);
}

static void by_read(const task *t)
{
    int fd = open_local(t);
    for (uint64_t at = 0; t->row_count == 0 && at < t->size; at += READ_BYTES)
        check_read(t, fd, at, nt_min(READ_BYTES, t->size - at));
    for (size_t i = 0; i < t->row_count; i++)
        check_read(t, fd, number(t->rows[i]), ROW_BYTES);
}

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static bool read_word(const char *directory, const char *name, char word[32])
{
    char path[256];
    snprintf(path, sizeof path, "%s/%s", directory, name);
    FILE *file = fopen(path, "re");
    bool found = file && fscanf(file, "%31s", word) == 1;
    if (file)
        fclose(file);
    return found;
}

static void write_threads(const char *path)
{
    glob_t tasks;
    FILE *out = fopen(path, "we");
    if (!out || glob("/proc/self/task/*", 0, NULL, &tasks) != 0)
        err(1, "cannot list the threads in %s", path);
    for (size_t i = 0; i < tasks.gl_pathc; i++) {
        char name[32];
        char ns[32];
        if (read_word(tasks.gl_pathv[i], "comm", name) &&
            read_word(tasks.gl_pathv[i], "schedstat", ns))
            fprintf(out, "%s %s\n", name, ns);
    }
    globfree(&tasks);
    fclose(out);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(const task *t);
    } ways[] = {{"pointer", by_pointer},
                {"prefetch", by_prefetch},
                {"batch", by_batch},
                {"mmap", by_mmap},
                {"read", by_read}};

    for (size_t i = 0; argc >= 5 && i < NT_COUNT_OF(ways); i++) {
        if (strcmp(argv[1], ways[i].name) != 0)
            continue;
        double began = seconds();
        ways[i].run(&(task){argv[2], number(argv[3]), number(argv[4]), argv + 5, (size_t)argc - 5});
        printf("%.6f\n", seconds() - began);
        const char *threads = getenv("BENCH_THREADS");
        if (threads)
            write_threads(threads);
        return 0;
    }
    errx(2, "%s", usage);
}
