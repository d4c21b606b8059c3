/* A member of the soak that uses the library's API. */
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "nettensors.h"
#include "tests/allocator/device/rig.h"
#include "tests/project/soak/crew.h"
#include "tests/support/pattern.h"
#include "tests/support/process.h"

enum {
    ROWS = 24,
    ROW_BYTES = 3000
};

/* A child would now and then inherit a lock of the sanitizer's heap that another thread held. */
#define MAY_FORK (!SANITIZED)

/* The files of S3 and the Hub, mapped for the whole life of the process, while their blocks and
 * their credentials come and go. */
static const char *lasting[SOAK_HUB_FILE + 1];

#define MUST(call) ((call) == NT_OK ? (void)0 : crew_fail("%s: %s", #call, nt_last_error()))

static void *must_have(void *memory)
{
    if (!memory)
        crew_fail("%s", nt_last_error());
    return memory;
}

static char *map(crew_piece piece)
{
    return must_have(nt_alloc_remote(piece.url, piece.offset, piece.bytes));
}

static void scan(uint64_t *dice)
{
    crew_piece piece = crew_pick(dice, 12 * NT_MIB);
    char *bytes = map(piece);
    if (roll(dice, 2))
        MUST(nt_prefetch(bytes, piece.bytes));
    crew_check(bytes, piece.seed, piece.offset, piece.bytes);
    nt_free(bytes);
}

static void touch_rows(uint64_t *dice)
{
    uint64_t file = roll(dice, NT_COUNT_OF(lasting));
    for (int i = 0; i < ROWS; i++) {
        uint64_t offset = roll(dice, SOAK_FILE_BYTES - ROW_BYTES);
        crew_check(lasting[file] + offset, file, offset, ROW_BYTES);
    }
}

static void read_rows(uint64_t *dice)
{
    char *into = must_have(nt_alloc(ROWS * ROW_BYTES));
    uint64_t file = roll(dice, NT_COUNT_OF(lasting));
    nt_range rows[ROWS];
    for (size_t i = 0; i < ROWS; i++) {
        const char *row = lasting[file] + roll(dice, SOAK_FILE_BYTES - ROW_BYTES);
        rows[i] = (nt_range){row, ROW_BYTES, into + i * ROW_BYTES};
    }
    MUST(nt_read_ranges(rows, ROWS, NULL, NULL));
    for (size_t i = 0; i < ROWS; i++)
        crew_check(rows[i].into, file, (uint64_t)((const char *)rows[i].ptr - lasting[file]),
                   ROW_BYTES);
    nt_free(into);
}

/* The kernel reads the pinned bytes, after another job has had the time to push them out. */
static void pin(uint64_t *dice)
{
    crew_piece piece = crew_pick(dice, 4096);
    char *bytes = map(piece);
    MUST(nt_pin(bytes, piece.bytes));
    scan(dice);
    int ends[2];
    char copy[4096];
    if (pipe(ends) != 0 || write(ends[1], bytes, piece.bytes) != (ssize_t)piece.bytes ||
        read(ends[0], copy, sizeof copy) != (ssize_t)piece.bytes)
        crew_fail("pinned bytes did not go through a pipe");
    crew_check(copy, piece.seed, piece.offset, piece.bytes);
    close(ends[0]);
    close(ends[1]);
    MUST(nt_unpin(bytes, piece.bytes));
    nt_free(bytes);
}

static void write_privately_and_fork(uint64_t *dice)
{
    crew_piece piece = crew_pick(dice, 2 * NT_MIB);
    char *bytes = must_have(nt_alloc_remote_cow(piece.url, piece.offset, piece.bytes));
    size_t written = roll(dice, piece.bytes);
    uint64_t seed = roll(dice, UINT32_MAX);
    nt_pattern_fill(bytes, seed, 0, written);

    pid_t child = MAY_FORK ? nt_test_fork() : -1;
    crew_check(bytes, seed, 0, written);
    crew_check(bytes + written, piece.seed, piece.offset + written, piece.bytes - written);
    if (child == 0) {
        touch_rows(dice);
        _exit(0);
    }
    nt_free(bytes);
    if (MAY_FORK)
        crew_await_child(child);
}

/* Every read through one pointer is of one version, or is refused. */
static void read_a_changing_file(uint64_t *dice)
{
    uint64_t version = nt_less(crew_board->version, 1);
    char *bytes = map(crew_changing_file());
    for (int i = 0; i < ROWS; i++) {
        uint64_t offset = roll(dice, SOAK_FILE_BYTES - ROW_BYTES);
        char row[ROW_BYTES];
        nt_status status =
            nt_read_ranges(&(nt_range){bytes + offset, ROW_BYTES, row}, 1, NULL, NULL);
        if (status == NT_ERR_CHANGED)
            break;
        MUST(status);
        while (i == 0 && version < crew_board->version &&
               !nt_pattern_matches(row, version, offset, ROW_BYTES))
            version++;
        crew_check(row, version, offset, ROW_BYTES);
    }
    nt_free(bytes);
}

static void churn(uint64_t *dice)
{
    struct {
        void *memory;
        size_t bytes;
    } blocks[8];
    uint64_t seed = roll(dice, UINT32_MAX);
    for (size_t i = 0; i < NT_COUNT_OF(blocks); i++) {
        size_t bytes = 1 + roll(dice, UINT64_C(64) << roll(dice, 16));
        void *memory = must_have(i ? nt_alloc(bytes) : nt_alloc_temporary(bytes));
        nt_pattern_fill(memory, seed + i, 0, bytes);
        blocks[i].memory = i % 2 ? must_have(nt_realloc(memory, 2 * bytes)) : memory;
        blocks[i].bytes = bytes;
    }
    for (size_t i = 0; i < NT_COUNT_OF(blocks); i++) {
        crew_check(blocks[i].memory, seed + i, 0, blocks[i].bytes);
        nt_free(blocks[i].memory);
    }
}

static void copy_on_device(void *stream, void *into, const void *from, size_t bytes)
{
    void *there[2];
    MUST(nt_acquire(into, bytes, 0, NT_OVERWRITE, stream, &there[0]));
    MUST(nt_acquire(from, bytes, 0, NT_READ, stream, &there[1]));
    rig_launch(0, stream, (rig_kernel){.into = there[0], .from = there[1], .count = bytes / 4});
    MUST(nt_release(from, bytes, 0, stream));
    MUST(nt_release(into, bytes, 0, stream));
}

/* Remote bytes go along a chain of tensors that together overflow the device. */
static void promote(uint64_t *dice)
{
    crew_piece piece = crew_pick(dice, 2 * NT_MIB);
    piece.offset = nt_round_down(piece.offset, 4);
    piece.bytes = nt_round_up(nt_less(piece.bytes, 3) + (piece.bytes < 4), 4);
    void *stream = rig_stream_new(0);
    void *chain[12] = {map(piece)};
    for (size_t i = 1; i < NT_COUNT_OF(chain); i++) {
        chain[i] = must_have(nt_alloc(piece.bytes));
        copy_on_device(stream, chain[i], chain[i - 1], piece.bytes);
    }
    for (size_t i = 0; i < NT_COUNT_OF(chain); i++) {
        if (roll(dice, 2)) {
            MUST(nt_acquire(chain[i], piece.bytes, NT_HOST, NT_READ, NULL, NULL));
            crew_check(chain[i], piece.seed, piece.offset, piece.bytes);
            MUST(nt_release(chain[i], piece.bytes, NT_HOST, NULL));
        }
        nt_free(chain[i]);
    }
    rig_stream_free(0, stream);
}

int main(int argc, char **argv)
{
    static const crew_job jobs[] = {
        {"scans", scan},
        {"touched rows", touch_rows},
        {"batched rows", read_rows},
        {"pins", pin},
        {"private writes, with a fork", write_privately_and_fork},
        {"reads of a changing file", read_a_changing_file},
        {"heap churn", churn},
        {"promotions", promote},
    };
    crew_join(argc, argv);
    const char *device = getenv("NT_DEVICE");
    bool has_device = device && !strcmp(device, "opencl");
    if (has_device) {
        /* PoCL's device memory comes from malloc. After the first large free, glibc would cut it
         * from its arenas, each of which then keeps the most that it ever held. */
        mallopt(M_MMAP_THRESHOLD, 128 * NT_KIB);
        rig_start();
    }
    for (size_t i = 0; i < NT_COUNT_OF(lasting); i++)
        lasting[i] = map(crew_whole_file(i));
    crew_work(jobs, NT_COUNT_OF(jobs) - !has_device);
    for (size_t i = 0; i < NT_COUNT_OF(lasting); i++)
        nt_free((void *)lasting[i]);
    nt_shutdown();
    return 0;
}
