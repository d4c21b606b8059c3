#include "tests/project/soak/crew.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <gnu/lib-names.h>
#include <inttypes.h>
#include <malloc.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/pattern.h"

enum {
    THREADS = 3
};

soak_board *crew_board;

static soak_member *self;
static const crew_job *all_jobs;
static size_t job_count;
static uint64_t dice_of_thread[THREADS];
static atomic_bool round_is_over;

void crew_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    abort();
}

void crew_check(const void *bytes, uint64_t seed, uint64_t offset, size_t length)
{
    if (!nt_pattern_matches(bytes, seed, offset, length))
        crew_fail("a wrong byte in the %zu from %" PRIu64 " of seed %" PRIu64, length, offset,
                  seed);
    self->checked_bytes += length;
}

void crew_await_child(pid_t child)
{
    int status = -1;
    while (child > 0 && waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;
    if (status != 0)
        crew_fail("a forked child ended with the status %#x", (unsigned)status);
}

static crew_piece file_below(const char *root, uint64_t number)
{
    crew_piece piece = {.seed = number, .bytes = SOAK_FILE_BYTES};
    snprintf(piece.url, sizeof piece.url, "%s/synthetic/%zu/%" PRIu64 "/a.npy", root, piece.bytes,
             number);
    return piece;
}

crew_piece crew_whole_file(uint64_t number)
{
    if (number == SOAK_HUB_FILE) /* HF_ENDPOINT has the rest */
        return (crew_piece){.url = "hf://o/n/a.npy", .seed = number, .bytes = SOAK_FILE_BYTES};
    return file_below(number == SOAK_S3_FILE ? "s3:/" : crew_board->origin, number);
}

crew_piece crew_changing_file(void)
{
    return file_below(crew_board->changing_origin, 0);
}

crew_piece crew_pick(uint64_t *dice, size_t max_bytes)
{
    crew_piece piece = crew_whole_file(roll(dice, SOAK_FILES));
    piece.bytes = 1 + roll(dice, max_bytes);
    piece.offset = roll(dice, SOAK_FILE_BYTES - piece.bytes + 1);
    return piece;
}

void crew_join(int argc, char **argv)
{
    int fd = argc == 4 ? open(argv[1], O_RDWR) : -1;
    crew_board = mmap(NULL, sizeof *crew_board, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (fd < 0 || crew_board == MAP_FAILED)
        crew_fail("%s is for soak to start", argv[0]);
    close(fd);
    self = &crew_board->members[strtoul(argv[2], NULL, 10)];
    self->rounds = 0;
    uint64_t dice = strtoull(argv[3], NULL, 10);
    for (size_t i = 0; i < THREADS; i++)
        dice_of_thread[i] = roll(&dice, UINT64_MAX);
}

/* The lines of a file or, with a `key`, the sum of the numbers that follow it. */
static uint64_t tally(const char *path, const char *key)
{
    FILE *file = fopen(path, "re");
    if (!file)
        crew_fail("cannot read %s: %s", path, strerror(errno));
    uint64_t sum = 0;
    char line[4096];
    while (fgets(line, sizeof line, file)) {
        if (!key)
            sum++;
        else if (!strncmp(line, key, strlen(key)))
            sum += strtoull(line + strlen(key), NULL, 10);
    }
    fclose(file);
    return sum;
}

static uint64_t count_paths(const char *pattern)
{
    glob_t found = {0};
    uint64_t count = glob(pattern, GLOB_NOSORT, NULL, &found) == 0 ? found.gl_pathc : 0;
    globfree(&found);
    return count;
}

/* Of the two tables: the program's, and the one that the library's threads share. */
static uint64_t count_descriptors(void)
{
    uint64_t count = count_paths("/proc/self/fd/*");
    glob_t threads = {0};
    glob("/proc/self/task/*", GLOB_NOSORT, NULL, &threads);
    uint64_t most = 0;
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        char pattern[64];
        snprintf(pattern, sizeof pattern, "%s/fd/*", threads.gl_pathv[i]);
        most = nt_max(most, count_paths(pattern));
    }
    globfree(&threads);
    return count + most;
}

static uint64_t allocated_bytes(struct mallinfo2 heap)
{
    return heap.uordblks + heap.hblkhd;
}

/* Under the preload there are two heaps: the program's, and glibc's for the library's threads. */
static uint64_t count_heap_bytes(void)
{
    __typeof__(mallinfo2) *of_glibc = NULL;
    *(void **)&of_glibc = dlsym(dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD), "mallinfo2");
    return allocated_bytes(mallinfo2()) + (of_glibc == mallinfo2 ? 0 : allocated_bytes(of_glibc()));
}

static void record_what_is_held(void)
{
    uint64_t *held = self->held[self->rounds % SOAK_MAX_ROUNDS];
    held[SOAK_HEAP_KIB] = count_heap_bytes() / NT_KIB;
    held[SOAK_MEMORY_KIB] = tally("/proc/self/status", "RssAnon:");
    held[SOAK_DESCRIPTORS] = count_descriptors();
    held[SOAK_MAPPINGS] = tally("/proc/self/maps", NULL);
    held[SOAK_THREADS] = tally("/proc/self/status", "Threads:");
    self->rounds++;
}

/* The jobs go in turn, so that the shortest run does each of them. */
static void *work(void *dice)
{
    static _Atomic size_t turn;
    do {
        size_t job = turn++ % job_count;
        all_jobs[job].run(dice);
        self->jobs[job].done++;
    } while (!round_is_over);
    return NULL;
}

void crew_work(const crew_job *jobs, size_t count)
{
    all_jobs = jobs;
    job_count = count;
    for (size_t i = 0; i < count; i++)
        snprintf(self->jobs[i].name, sizeof self->jobs[i].name, "%s", jobs[i].name);

    while (!crew_board->closing) {
        pthread_t threads[THREADS];
        round_is_over = false;
        for (size_t i = 0; i < THREADS; i++) {
            if (pthread_create(&threads[i], NULL, work, &dice_of_thread[i]) != 0)
                crew_fail("cannot start a thread");
        }
        usleep((useconds_t)crew_board->round_ms * 1000);
        round_is_over = true;
        for (size_t i = 0; i < THREADS; i++)
            pthread_join(threads[i], NULL);
        record_what_is_held();
    }
}
