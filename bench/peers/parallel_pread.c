/* The peer on a mount: threads that each read one share of a file of tests/support/pattern.h
 * through a descriptor of their own, and check it. They keep nothing. Prints the seconds. */
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "tests/support/pattern.h"

static const char usage[] =
    "usage: bench_parallel_pread PATH SIZE SEED THREADS READ_BYTES direct|buffered";

enum {
    MAX_THREADS = 256,
    ALIGNMENT = 4096
};

static struct {
    const char *path;
    uint64_t size;
    uint64_t seed;
    uint64_t share_bytes;
    size_t read_bytes;
    int flags;
} task;

typedef struct share {
    pthread_t thread;
    uint64_t offset;
} share;

static void *read_share(void *argument)
{
    const share *self = argument;
    uint64_t end = nt_min(self->offset + task.share_bytes, task.size);
    char *buffer = aligned_alloc(ALIGNMENT, task.read_bytes);
    int fd = open(task.path, task.flags);
    if (!buffer || fd < 0)
        err(1, "cannot open %s", task.path);
    for (uint64_t at = self->offset; at < end; at += task.read_bytes) {
        size_t length = nt_min(task.read_bytes, end - at);
        if (pread(fd, buffer, task.read_bytes, (off_t)at) < (ssize_t)length)
            err(1, "cannot read %s", task.path);
        if (!nt_pattern_matches(buffer, task.seed, at, length))
            errx(1, "%s has a wrong byte", task.path);
    }
    close(fd);
    free(buffer);
    return NULL;
}

int main(int argc, char **argv)
{
    uint64_t count = argc == 7 ? strtoull(argv[4], NULL, 10) : 0;
    task.read_bytes = argc == 7 ? strtoull(argv[5], NULL, 10) : 0;
    if (count == 0 || count > MAX_THREADS || task.read_bytes == 0)
        errx(2, "%s", usage);
    task.path = argv[1];
    task.size = strtoull(argv[2], NULL, 10);
    task.seed = strtoull(argv[3], NULL, 10);
    task.share_bytes = nt_round_up(nt_div_up(task.size, count), task.read_bytes);
    task.flags = O_RDONLY | (strcmp(argv[6], "direct") == 0 ? O_DIRECT : 0);

    share shares[MAX_THREADS];
    struct timespec began;
    struct timespec ended;
    clock_gettime(CLOCK_MONOTONIC, &began);
    for (size_t i = 0; i < count; i++) {
        shares[i].offset = i * task.share_bytes;
        if (pthread_create(&shares[i].thread, NULL, read_share, &shares[i]) != 0)
            errx(1, "cannot start a thread");
    }
    for (size_t i = 0; i < count; i++)
        pthread_join(shares[i].thread, NULL);
    clock_gettime(CLOCK_MONOTONIC, &ended);
    printf("%.6f\n",
           (double)(ended.tv_sec - began.tv_sec) + (double)(ended.tv_nsec - began.tv_nsec) / 1e9);
    return 0;
}
