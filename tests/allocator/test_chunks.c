/* The chunk cache, the host limit and the GC threads. */
#include "tests/allocator/harness.h"

#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "common/os.h"
#include "common/stats/budget.h"
#include "private/preload.h"
#include "tests/support/pattern.h"

static void freed_chunks_are_split_and_merged(void **state)
{
    (void)state;
    restart("NT_GC_THREADS=0");
    char *whole = nt_alloc(64 * NT_MIB);
    char *parts[16];
    nt_free(whole);
    for (size_t i = 0; i < 16; i++)
        assert_ptr_equal(parts[i] = nt_alloc(4 * NT_MIB), whole + i * 4 * NT_MIB);
    for (size_t i = 0; i < 16; i++)
        nt_free(parts[i * 7 % 16]);
    assert_int_equal(stat_now("chunk.cached_bytes"), 64 * NT_MIB);
    assert_ptr_equal(nt_alloc(64 * NT_MIB), whole);
    assert_int_equal(stat_now("host.bytes"), 64 * NT_MIB);
    assert_int_equal(stat_grown("chunk.misses"), 1);
    assert_int_equal(stat_grown("chunk.hits"), 17);
    nt_free(whole);
}

static bool is_all(const char *bytes, size_t length, char value)
{
    return length == 0 || (bytes[0] == value && !memcmp(bytes, bytes + 1, length - 1));
}

/* With a limit this tight, memory is purged and taken again all the time. */
static void random_allocations_stay_apart_and_under_the_limit(void **state)
{
    (void)state;
    static const char *const settings[] = {"NT_HOST_LIMIT=24M", "NT_HOST_LIMIT=256M",
                                           "NT_HOST_LIMIT=24M NT_CHUNK_CACHE_LIMIT=0"};
    uint64_t seed = 3;
    for (size_t setting = 0; setting < NT_COUNT_OF(settings); setting++) {
        char *ptrs[20] = {NULL};
        size_t sizes[20] = {0};
        restart(settings[setting]);
        for (int round = 0; round < 1500; round++) {
            size_t i = draw(&seed, 20);
            assert_true(is_all(ptrs[i], sizes[i], (char)(i + 1)));
            nt_free(ptrs[i]);
            sizes[i] = draw(&seed, (uint64_t)1 << (12 + draw(&seed, 9)));
            ptrs[i] = nt_alloc_with(sizes[i], (size_t)1 << draw(&seed, 18), NULL, NT_ALLOC_ZEROED);
            assert_true(ptrs[i] && is_all(ptrs[i], sizes[i], 0));
            memset(ptrs[i], (int)i + 1, sizes[i]);
            assert_in_range(nt_host_used_bytes(), stat_now("alloc.bytes"), nt_host_limit_bytes());
        }
        for (size_t i = 0; i < 20; i++)
            nt_free(ptrs[i]);
    }
}

static void cache_keeps_no_more_than_its_cap(void **state)
{
    (void)state;
    restart("NT_CHUNK_CACHE_LIMIT=10M NT_GC_THREADS=0");
    char *ptrs[8];
    for (size_t i = 0; i < 8; i++)
        ptrs[i] = nt_alloc(4 * NT_MIB);
    for (size_t i = 0; i < 8; i++) {
        nt_free(ptrs[i]);
        assert_int_equal(stat_now("chunk.cached_bytes"), nt_min(4 * (i + 1), 10) * NT_MIB);
    }
}

static void cache_keeps_no_chunk_above_the_largest(void **state)
{
    (void)state;
    restart("NT_CHUNK_LARGEST=8M NT_GC_THREADS=0");
    nt_free(nt_alloc(10 * NT_MIB));
    assert_int_equal(stat_now("host.bytes"), 0);
    nt_free(nt_alloc(8 * NT_MIB));
    assert_int_equal(stat_now("host.bytes"), 8 * NT_MIB);
}

static void idle_memory_goes_back_to_the_system(void **state)
{
    (void)state;
    restart("NT_CHUNK_IDLE=5ms");
    char *kept = nt_alloc(2 * NT_MIB);
    char *shelved = nt_alloc(NT_MIB / 2);
    char *large = nt_alloc(128 * NT_MIB);
    nt_pattern_fill(kept, 4, 0, 2 * NT_MIB);
    memset(large, 1, 128 * NT_MIB);
    uint64_t before = resident_bytes();
    nt_free(large);
    nt_free(shelved);
    await_stat("host.bytes", 2 * NT_MIB, 2 * NT_MIB);
    assert_true(resident_bytes() < before - 100 * NT_MIB);
    assert_true(nt_pattern_matches(kept, 4, 0, 2 * NT_MIB));
    nt_free(kept);
}

enum {
    SCATTERED_COUNT = 3000,
    SCATTERED_BYTES = 40000,
    SURVIVOR_STEP = 50 /* so that there is one in each huge page */
};

static char *scattered[SCATTERED_COUNT];

static void leave_scattered_survivors(void)
{
    for (size_t i = 0; i < SCATTERED_COUNT; i++) {
        assert_non_null(scattered[i] = nt_alloc(SCATTERED_BYTES));
        memset(scattered[i], 1, SCATTERED_BYTES);
    }
    for (size_t i = 0; i < SCATTERED_COUNT; i++) {
        if (i % SURVIVOR_STEP != 0)
            nt_free(scattered[i]);
    }
}

static void free_scattered_survivors(void)
{
    for (size_t i = 0; i < SCATTERED_COUNT; i += SURVIVOR_STEP) {
        assert_true(is_all(scattered[i], SCATTERED_BYTES, 1));
        nt_free(scattered[i]);
    }
}

static void idle_memory_between_live_chunks_goes_back(void **state)
{
    (void)state;
    restart("NT_CHUNK_IDLE=5ms");
    for (int round = 0; round < 2; round++) { /* the second fills the holes of the first */
        leave_scattered_survivors();
        await_stat("host.bytes", 0, 8 * NT_MIB);
        size_t resident_count = 0;
        for (size_t i = 1; i < SCATTERED_COUNT; i += SURVIVOR_STEP) {
            unsigned char page = 0;
            resident_count += mincore(scattered[i], 1, &page) == 0 && page & 1;
        }
        assert_in_range(resident_count, 0, 4);
        free_scattered_survivors();
    }
}

static void memory_between_live_chunks_makes_room_at_the_limit(void **state)
{
    (void)state;
    restart("NT_HOST_LIMIT=256M NT_GC_THREADS=0");
    leave_scattered_survivors();
    char *large = nt_alloc(248 * NT_MIB);
    assert_non_null(large);
    nt_free(large);

    char *in_a_hole = nt_alloc_with(NT_MIB, 0, NULL, NT_ALLOC_ZEROED);
    assert_true(is_all(in_a_hole, NT_MIB, 0));
    assert_int_equal(stat_now("host.bytes") - stat_now("chunk.cached_bytes"),
                     NT_MIB + SCATTERED_COUNT / SURVIVOR_STEP *
                                  nt_round_up(SCATTERED_BYTES, nt_page_bytes()));
    nt_free(in_a_hole);
    free_scattered_survivors();
}

static void init_and_shutdown_leave_nothing_behind(void **state)
{
    (void)state;
    size_t before = 0;
    for (int round = 0; round < 220; round++) {
        restart(round % 2 ? "NT_HOST_LIMIT=64M" : "");
        nt_free(nt_alloc(NT_MIB));
        before = round < 20 ? mallinfo2().uordblks : before;
    }
    assert_true(mallinfo2().uordblks < before + 16 * NT_KIB);
}

static void repeated_misses_have_more_prepared(void **state)
{
    (void)state;
    restart("NT_CHUNK_IDLE=1h NT_HOST_LIMIT=2G");
    char *ptrs[7];
    for (size_t i = 0; i < 3; i++)
        ptrs[i] = nt_alloc(4 * NT_MIB);
    await_stat("chunk.cached_bytes", 16 * NT_MIB, 16 * NT_MIB);
    for (size_t i = 3; i < 7; i++)
        ptrs[i] = nt_alloc(4 * NT_MIB);
    assert_int_equal(stat_grown("chunk.misses"), 3);
    assert_int_equal(stat_grown("chunk.hits"), 4);
    for (size_t i = 0; i < 7; i++)
        nt_free(ptrs[i]);
}

static void nothing_is_prepared_for_large_sizes_or_a_full_cache(void **state)
{
    (void)state;
    static const struct {
        const char *options;
        size_t bytes;
    } cases[] = {{"", 16 * NT_MIB}, {"NT_CHUNK_CACHE_LIMIT=30M", 4 * NT_MIB}};
    for (size_t c = 0; c < NT_COUNT_OF(cases); c++) {
        char *ptrs[6];
        restart(cases[c].options);
        for (size_t i = 0; i < 6; i++)
            ptrs[i] = nt_alloc(cases[c].bytes);
        nt_shutdown();
        assert_int_equal(stat_grown("chunk.prepared"), 0);
        for (size_t i = 0; i < 6; i++)
            nt_free(ptrs[i]);
    }
}

static void limit_error_names_the_limit_the_use_and_the_tags(void **state)
{
    (void)state;
    restart("NT_HOST_LIMIT=64M NT_CHUNK_IDLE=1h");
    char *weights = nt_alloc_with(40 * NT_MIB, 0, "weights", 0);
    char *scratch = nt_alloc(16 * NT_MIB);
    assert_fails(status_of(nt_alloc(12 * NT_MIB)), NT_ERR_NO_MEMORY,
                 "cannot allocate 12 MiB: NT_HOST_LIMIT is 64 MiB and 56 MiB is in use (largest "
                 "tags: weights 40 MiB, untagged 16 MiB)");
    nt_free(weights);
    nt_free(scratch);
    assert_fails(status_of(nt_alloc(65 * NT_MIB)), NT_ERR_NO_MEMORY, "NT_HOST_LIMIT is 64 MiB");
    assert_true(stat_now("chunk.cached_bytes") > 0); /* it failed before trying anything */
    assert_non_null(weights = nt_alloc(64 * NT_MIB));
    nt_free(weights);
}

static void small_blocks_count_against_the_limit(void **state)
{
    (void)state;
    static char *ptrs[2000];
    restart("NT_HOST_LIMIT=1M");
    nt_free(nt_alloc(200 * NT_KIB));
    size_t count = 0;
    while (count < NT_COUNT_OF(ptrs) && (ptrs[count] = nt_alloc(1000)))
        count++;
    assert_fails(nt_last_status(), NT_ERR_NO_MEMORY, "NT_HOST_LIMIT");
    assert_in_range(count, 900, 1048);
    while (count > 0)
        nt_free(ptrs[--count]);
}

static void thread_keeps_only_a_small_share_of_a_small_limit(void **state)
{
    (void)state;
    restart("NT_HOST_LIMIT=16M");
    nt_free(nt_alloc(64));
    nt_free(nt_alloc(30000));
    assert_true(stat_now("host.bytes") <= 16 * NT_MIB / 2048);
}

static void budget_takes_back_cached_chunks_for_others(void **state)
{
    (void)state;
    restart("NT_HOST_LIMIT=64M NT_GC_THREADS=0");
    nt_free(nt_alloc(16 * NT_MIB));
    assert_false(nt_host_try_take(60 * NT_MIB));
    assert_true(nt_host_take(60 * NT_MIB));
    assert_int_equal(stat_now("chunk.cached_bytes"), 4 * NT_MIB);
    nt_host_give(60 * NT_MIB);
}

static void await_gc_threads(size_t count)
{
    for (int tries = 0; count_gc_threads() != count && tries < 60000; tries++)
        nt_sleep_ms(1);
    assert_int_equal(count_gc_threads(), count);
}

static void gc_threads_start_when_needed_and_end_at_shutdown(void **state)
{
    (void)state;
    restart("NT_GC_THREADS=3");
    nt_free(nt_alloc(100));
    char *large = nt_alloc(NT_MIB);
    await_gc_threads(0);
    nt_free(large);
    await_gc_threads(3);
    nt_shutdown();
    await_gc_threads(0);
}

enum {
    THREADS = 4,
    MAILBOXES = 16
};

static char *_Atomic mailboxes[MAILBOXES];
static atomic_bool is_over;
static _Atomic size_t chunk_calls;
static _Atomic size_t faults;

/* Frees what others allocated, and asks about memory that is being freed meanwhile. */
static void *churn(void *argument)
{
    uint64_t seed = (uintptr_t)argument;
    bool only_chunks = seed >= THREADS;
    for (int round = 0; only_chunks ? !is_over : round < 20000; round++) {
        size_t bytes = only_chunks || draw(&seed, 2) ? NT_MIB / 2 * (1 + draw(&seed, 4))
                                                     : sizeof bytes + draw(&seed, 3000);
        char *ptr = nt_alloc(bytes);
        chunk_calls += bytes >= NT_MIB / 2;
        if (ptr)
            memcpy(ptr + bytes - sizeof bytes, &bytes, sizeof bytes);
        faults += !ptr || nt_prefetch(&seed, sizeof seed) != NT_OK;
        nt_info info;
        ptr = atomic_exchange(&mailboxes[draw(&seed, MAILBOXES)], ptr);
        if (ptr && nt_query(ptr + 1, &info, sizeof info) == NT_OK)
            faults += memcmp(ptr + info.bytes - sizeof bytes, &info.bytes, sizeof bytes) != 0;
        else
            faults += ptr != NULL;
        nt_free(ptr);
    }
    return NULL;
}

static void start_churn(pthread_t threads[THREADS], bool only_chunks)
{
    is_over = false;
    chunk_calls = 0;
    for (uintptr_t i = 0; i < THREADS; i++)
        assert_int_equal(
            pthread_create(&threads[i], NULL, churn, (void *)(i + only_chunks * THREADS)), 0);
}

static void finish_churn(pthread_t threads[THREADS])
{
    is_over = true;
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    for (size_t i = 0; i < MAILBOXES; i++)
        nt_free(atomic_exchange(&mailboxes[i], NULL));
    assert_int_equal(faults, 0);
    assert_int_equal(stat_grown("alloc.calls"), stat_grown("alloc.frees"));
}

static void threads_share_the_heap_and_every_call_is_counted_once(void **state)
{
    (void)state;
    static const char *const settings[] = {"NT_CHUNK_IDLE=1ms NT_GC_THREADS=2",
                                           "NT_HOST_LIMIT=56M"};
    size_t calls = 0;
    for (size_t i = 0; i < NT_COUNT_OF(settings); i++) {
        pthread_t threads[THREADS];
        restart(settings[i]);
        start_churn(threads, false);
        finish_churn(threads);
        calls += chunk_calls;
        assert_int_equal(stat_grown("chunk.hits") + stat_grown("chunk.misses"), calls);
    }
}

/* Blocks are zeroed, filled, resized and freed, while the GC thread surveys and purges. */
static void *churn_as_malloc(void *argument)
{
    uint64_t seed = (uintptr_t)argument;
    char *blocks[6] = {NULL};
    size_t sizes[6] = {0};
    for (int round = 0; round < 60; round++) {
        size_t i = draw(&seed, NT_COUNT_OF(blocks));
        size_t bytes = 64 * NT_KIB + draw(&seed, 3 * NT_MIB);
        size_t filled_bytes = nt_min(sizes[i] / 2, bytes);
        if (blocks[i] && draw(&seed, 2)) {
            blocks[i] = ntx_large_resize(blocks[i], bytes).base;
            faults += !is_all(blocks[i], filled_bytes, 1) ||
                      !is_all(blocks[i] + filled_bytes, nt_min(sizes[i], bytes) - filled_bytes, 0);
        } else {
            bool is_zeroed = draw(&seed, 2);
            nt_free(blocks[i]);
            blocks[i] = ntx_large_alloc(bytes, 1, is_zeroed).base;
            faults += is_zeroed && !is_all(blocks[i], bytes, 0);
        }
        sizes[i] = bytes;
        memset(blocks[i], 1, bytes / 2);
        memset(blocks[i] + bytes / 2, 0, bytes - bytes / 2);
    }
    for (size_t i = 0; i < NT_COUNT_OF(blocks); i++)
        nt_free(blocks[i]);
    return NULL;
}

static void preloads_blocks_keep_their_bytes_amid_purges(void **state)
{
    (void)state;
    pthread_t threads[THREADS];
    restart("NT_CHUNK_IDLE=1ms NT_GC_THREADS=2");
    for (uintptr_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, churn_as_malloc, (void *)i), 0);
    finish_churn(threads);
}

static bool use_the_heap(void *inherited)
{
    char *ptr = nt_alloc_with(3 * NT_MIB, 0, NULL, NT_ALLOC_ZEROED);
    bool ok = ptr && is_all(ptr, 3 * NT_MIB, 0) && nt_pattern_matches(inherited, 5, 0, NT_MIB);
    ok = ok && status_of_free(ptr) == NT_OK && status_of_free(inherited) == NT_OK;
    nt_shutdown();
    return ok;
}

/* A sanitizer's own malloc and thread table are not safe across fork, so these threads use neither.
 */
static void child_forked_amid_allocations_can_allocate(void **state)
{
    (void)state;
    pthread_t threads[THREADS];
    restart(SANITIZED ? "NT_GC_THREADS=0" : "NT_CHUNK_IDLE=1ms");
    char *inherited = nt_alloc(NT_MIB);
    nt_pattern_fill(inherited, 5, 0, NT_MIB);
    start_churn(threads, true);
    await_stat("alloc.calls", 1000, UINT64_MAX);
    int worst = 0;
    for (int i = 0; i < 30 && worst == 0; i++)
        worst = run_in_child(use_the_heap, inherited);
    nt_free(inherited);
    finish_churn(threads);
    assert_int_equal(worst, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(freed_chunks_are_split_and_merged),
        TEST(random_allocations_stay_apart_and_under_the_limit),
        TEST(cache_keeps_no_more_than_its_cap),
        TEST(cache_keeps_no_chunk_above_the_largest),
        TEST(idle_memory_goes_back_to_the_system),
        TEST(idle_memory_between_live_chunks_goes_back),
        TEST(memory_between_live_chunks_makes_room_at_the_limit),
        TEST(init_and_shutdown_leave_nothing_behind),
        TEST(repeated_misses_have_more_prepared),
        TEST(nothing_is_prepared_for_large_sizes_or_a_full_cache),
        TEST(limit_error_names_the_limit_the_use_and_the_tags),
        TEST(small_blocks_count_against_the_limit),
        TEST(thread_keeps_only_a_small_share_of_a_small_limit),
        TEST(budget_takes_back_cached_chunks_for_others),
        TEST(gc_threads_start_when_needed_and_end_at_shutdown),
        TEST(threads_share_the_heap_and_every_call_is_counted_once),
        TEST(preloads_blocks_keep_their_bytes_amid_purges),
        TEST(child_forked_amid_allocations_can_allocate),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
