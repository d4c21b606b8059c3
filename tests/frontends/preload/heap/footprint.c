/* How much memory a pattern of use takes, and in which pages. */
#include <fcntl.h>
#include <inttypes.h>

#include "tests/frontends/preload/heap/guest.h"

#define HUGE_PAGE_BYTES (2 * NT_MIB)

enum {
    MAX_BLOCKS = 3000,
    SPARSE_BLOCKS = 300,
    BUFFERS = 40,
    MAX_POLLS = 60000,
    POLL_US = 1000
};

static char *blocks[MAX_BLOCKS];

/* Without the heap, which a call would keep from being idle. */
static uint64_t status_bytes(const char *field)
{
    char text[8192] = "";
    int fd = open("/proc/self/status", O_RDONLY);
    EXPECT(fd >= 0 && read(fd, text, sizeof text - 1) > 0 && close(fd) == 0);
    const char *line = strstr(text, field);
    EXPECT(line);
    return strtoull(line + strlen(field), NULL, 10) * NT_KIB;
}

static char *touch(char *block, size_t bytes, size_t step_bytes)
{
    EXPECT(block);
    for (size_t at = 0; at < bytes; at += step_bytes)
        block[at] = 1;
    return block;
}

static char *fill(char *block, size_t bytes)
{
    return touch(block, bytes, 4096);
}

/* ---- Each of these prints its peak, for the test to compare with glibc's. */

static void print_peak(void)
{
    printf("%" PRIu64 "\n", status_bytes("VmHWM:"));
}

static void sparse_blocks(void)
{
    for (size_t i = 0; i < SPARSE_BLOCKS; i++)
        blocks[i] = touch(malloc(NT_MIB), NT_MIB, NT_MIB);
    print_peak();
}

static void sparse_blocks_that_grow(void)
{
    for (size_t i = 0; i < SPARSE_BLOCKS; i++)
        EXPECT((blocks[i] = malloc(NT_MIB)));
    for (size_t i = 0; i < SPARSE_BLOCKS; i++)
        blocks[i][i * 3001] = 1;
    for (size_t i = 0; i < SPARSE_BLOCKS; i++) {
        EXPECT((blocks[i] = realloc(blocks[i], 2 * NT_MIB)));
        EXPECT(blocks[i][i * 3001] == 1);
    }
    print_peak();
}

static void sparse_block_after_full_ones(void)
{
    for (size_t i = 0; i < 16; i++)
        blocks[i] = fill(malloc(8 * NT_MIB), 8 * NT_MIB);
    blocks[16] = touch(malloc(512 * NT_MIB), 512 * NT_MIB, HUGE_PAGE_BYTES);
    print_peak();
}

static void sparse_and_full_blocks_in_turn(void)
{
    for (size_t i = 0; i < 100; i++)
        blocks[i] = touch(malloc(4 * NT_MIB), 4 * NT_MIB, i % 2 ? 4096 : HUGE_PAGE_BYTES);
    print_peak();
}

static void zeroed_blocks_that_are_only_read(void)
{
    for (size_t i = 0; i < SPARSE_BLOCKS; i++) {
        EXPECT((blocks[i] = calloc(NT_MIB, 1)) && is_filled(blocks[i], 0, NT_MIB));
        blocks[i][0] = 1;
    }
    print_peak();
}

static void buffers_that_grow_by_realloc(void)
{
    for (size_t bytes = NT_MIB / 2; bytes <= 6 * NT_MIB; bytes += NT_MIB / 2) {
        for (size_t i = 0; i < BUFFERS; i++)
            blocks[i] = fill(realloc(blocks[i], bytes), bytes);
    }
    print_peak();
}

static void buffers_that_grow_by_copying(void)
{
    for (size_t bytes = 2 * NT_MIB; bytes <= 5 * NT_MIB; bytes += NT_MIB) {
        for (size_t i = 0; i < BUFFERS; i++) {
            char *larger = fill(malloc(bytes), bytes);
            free(blocks[i]);
            blocks[i] = larger;
        }
    }
    print_peak();
}

/* ---- Idle memory */

static void small_blocks_go_back_when_idle(void)
{
    const size_t bytes = 40000;
    for (size_t i = 0; i < MAX_BLOCKS; i++)
        blocks[i] = fill(malloc(bytes), bytes);
    for (size_t i = 0; i < MAX_BLOCKS; i++) {
        if (i % 50 != 0)
            free(blocks[i]);
    }
    for (int polls = 0; status_bytes("RssAnon:") > 32 * NT_MIB; polls++)
        EXPECT(polls < MAX_POLLS && usleep(POLL_US) == 0);
}

/* ---- Huge pages. Whether the kernel has any to give is not up to us, so these read the advice. */

static size_t bytes_advised_huge(const char *from, size_t bytes)
{
    char line[512];
    size_t total = 0;
    size_t overlap = 0;
    FILE *smaps = fopen("/proc/self/smaps", "r");
    while (smaps && fgets(line, sizeof line, smaps)) {
        char *rest = NULL;
        uintptr_t start = strtoull(line, &rest, 16);
        if (*rest == '-')
            overlap = nt_less(nt_min(strtoull(rest + 1, NULL, 16), (uintptr_t)from + bytes),
                              nt_max(start, (uintptr_t)from));
        else if (!strncmp(line, "VmFlags:", 8) && strstr(line, " hg"))
            total += overlap;
    }
    EXPECT(smaps && fclose(smaps) == 0);
    return total;
}

static void full_blocks_get_huge_pages(void)
{
    const size_t bytes = 4 * NT_MIB;
    const size_t count = 48;
    size_t huge_bytes = 0;
    for (size_t i = 0; i < count; i++) {
        EXPECT((blocks[i] = malloc(bytes)));
        huge_bytes += bytes_advised_huge(blocks[i], bytes);
        fill(blocks[i], bytes);
    }
    EXPECT(huge_bytes >= count * bytes / 4 * 3);
}

static void one_block_gets_them_as_it_fills(void)
{
    const size_t bytes = 512 * NT_MIB;
    const size_t filled_bytes = 96 * NT_MIB;
    char *block = blocks[0] = malloc(bytes);
    EXPECT(block && bytes_advised_huge(block + filled_bytes, bytes - filled_bytes) == 0);
    fill(block, filled_bytes);
    for (int polls = 0; bytes_advised_huge(block + filled_bytes, bytes - filled_bytes) == 0;
         polls++)
        EXPECT(polls < MAX_POLLS && usleep(POLL_US) == 0);
}

SCENARIOS(SCENARIO(sparse_blocks), SCENARIO(sparse_blocks_that_grow),
          SCENARIO(sparse_block_after_full_ones), SCENARIO(sparse_and_full_blocks_in_turn),
          SCENARIO(zeroed_blocks_that_are_only_read), SCENARIO(buffers_that_grow_by_realloc),
          SCENARIO(buffers_that_grow_by_copying), SCENARIO(small_blocks_go_back_when_idle),
          SCENARIO(full_blocks_get_huge_pages), SCENARIO(one_block_gets_them_as_it_fills))
