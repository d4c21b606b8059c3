/* The ring of staging slots, and the threads that fill it. */
#include "tests/allocator/device/suite.h"

#include <pthread.h>

#include "common/machine.h"
#include "common/os.h"

/* Sends `bytes` of a file to the device and back, changed. */
static bool makes_round_trip(size_t bytes, uint32_t first)
{
    uint32_t *words = nt_alloc_temporary(bytes);
    for (size_t i = 0; words && i < bytes / 4; i++)
        words[i] = first + (uint32_t)i;
    bool is_right = words && add_on_device(0, NULL, words, bytes, 7) == NT_OK &&
                    counts_from(words, bytes, first + 7);
    nt_free(words);
    return is_right;
}

/* A thread gets its name after it has started, and leaves /proc after it was joined. */
static void await_copiers(bool are_there)
{
    for (int tries = 0; (count_threads("nt-copier") > 0) != are_there; tries++) {
        assert_true(tries < 60000);
        nt_sleep_ms(1);
    }
}

static void range_longer_than_the_ring_is_copied_by_several_threads(void **state)
{
    (void)state;
    restart("NT_HOST_LIMIT=2G NT_PINNED_LIMIT=1G");
    assert_true(makes_round_trip(NT_MIB, 0));
    assert_int_equal(count_threads("nt-copier"), 0);
    assert_true(stat_now("host.bytes") >= 64 * NT_MIB);
    assert_true(makes_round_trip(69 * NT_MIB + 4, 1));
    await_copiers(nt_machine_cores() > 1);
    nt_shutdown();
    await_copiers(false);
}

/* Of sizes within a word of a whole number of slots. */
static void *make_round_trips(void *seed)
{
    bool is_right = true;
    for (int i = 0; i < (SANITIZED ? 2 : 4); i++)
        is_right &= makes_round_trip((1 + draw(seed, 5)) * 2 * NT_MIB - 4 + 4 * draw(seed, 3),
                                     (uint32_t)draw(seed, 1 << 30));
    return is_right ? seed : NULL;
}

static void threads_share_the_ring_and_the_copiers(void **state)
{
    (void)state;
    restart("NT_PINNED_LIMIT=16M");
    pthread_t threads[3];
    uint64_t seeds[] = {1, 2, 3};
    for (size_t i = 0; i < 3; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, make_round_trips, &seeds[i]), 0);
    for (size_t i = 0; i < 3; i++) {
        void *result = NULL;
        pthread_join(threads[i], &result);
        assert_non_null(result);
    }
}

int run_staging_tests(void)
{
    const struct CMUnitTest staging[] = {
        TEST(range_longer_than_the_ring_is_copied_by_several_threads),
        TEST(threads_share_the_ring_and_the_copiers),
    };
    return cmocka_run_group_tests(staging, NULL, NULL);
}
