/* Read-ahead and learned prefetch, with no socket and no disk. */
#include <stdlib.h>

#include "cache/prefetch/profile.h"
#include "cache/prefetch/readahead.h"
#include "cache/prefetch/tensor_scan.h"
#include "tests/cache/dice.h"
#include "tests/cmocka_all.h"

#define BLOCK NT_BLOCK_BYTES

/* A reader on a link so fast that whatever is asked for is there. */
typedef struct reader {
    nt_readahead state;
    nt_ahead_limits limits;
    nt_spans brought;
    nt_spans mapped;
    nt_restraint restraint;
    uint64_t now_ms;
} reader;

static reader new_reader(void)
{
    return (reader){.limits = {nt_span_of(0, 1 << 20), 2048, 32, 1, 8, true, false, NT_MAX_BLOCKS}};
}

static void read_bytes(reader *r, uint64_t offset, uint64_t length)
{
    for (uint64_t at = offset; at < offset + length; at = (at / BLOCK + 1) * BLOCK) {
        if (nt_spans_has(&r->mapped, at / BLOCK))
            continue;
        r->now_ms += 20;
        nt_advice advice = nt_readahead_touch(&r->state, at, r->now_ms, &r->limits);
        assert_true(nt_span_has(advice.demand, at / BLOCK) &&
                    nt_span_has(advice.to_map, at / BLOCK));
        assert_true(nt_spans_add(&r->brought, advice.demand));
        assert_true(nt_spans_add(&r->brought, advice.fresh));
        nt_span mapped = nt_spans_around(&r->brought, at / BLOCK, advice.to_map);
        assert_true(nt_spans_add(&r->mapped, mapped));
        nt_readahead_mapped(&r->state, &advice, mapped, r->now_ms);
        r->restraint = advice.restraint;
    }
}

static uint64_t finish(reader *r)
{
    uint64_t blocks = r->brought.blocks;
    nt_spans_clear(&r->brought);
    nt_spans_clear(&r->mapped);
    return blocks;
}

static void rows_bring_only_their_own_blocks_even_across_an_edge(void **state)
{
    (void)state;
    reader r = new_reader();
    for (uint64_t row = 1; row <= 100; row++)
        read_bytes(&r, row * 100 * BLOCK - (row % 2 ? 1000 : 30000), 4096);
    assert_int_equal(finish(&r), 150);
}

static void the_first_page_of_a_large_file_is_read_ahead_of(void **state)
{
    (void)state;
    reader page_fault = new_reader();
    reader call = new_reader();
    reader small = new_reader();
    call.limits.is_fault = false;
    small.limits.reach.end = 1000;
    read_bytes(&page_fault, 0, 8);
    read_bytes(&call, 0, 8);
    read_bytes(&small, 0, 8);
    assert_int_equal(finish(&page_fault), 8);
    assert_int_equal(finish(&call), 1);
    assert_int_equal(finish(&small), 1);
}

static void a_scan_opens_the_window_to_its_limit_and_no_further(void **state)
{
    (void)state;
    reader r = new_reader();
    read_bytes(&r, 0, 5000 * BLOCK);
    assert_int_equal(r.restraint, NT_AT_WINDOW);
    assert_in_range(finish(&r), 5000 + 1500, 5000 + 2048);
}

static uint64_t longest_step_of_a_scan(uint64_t blocks_a_ms, uint64_t capacity_blocks)
{
    reader r = new_reader();
    r.limits.window_blocks = nt_min(r.limits.window_blocks, capacity_blocks / 2);
    r.limits.capacity_blocks = capacity_blocks;
    uint64_t longest = 0;
    for (uint64_t block = 0; block < 20000;) {
        uint64_t now_ms = 1 + block / blocks_a_ms;
        nt_advice advice = nt_readahead_touch(&r.state, block * BLOCK, now_ms, &r.limits);
        nt_readahead_mapped(&r.state, &advice, advice.to_map, now_ms);
        longest = nt_max(longest, nt_span_count(advice.to_map));
        block = advice.to_map.end;
    }
    return longest;
}

static void only_a_scan_at_the_speed_of_memory_gets_long_steps(void **state)
{
    (void)state;
    assert_int_equal(longest_step_of_a_scan(6, NT_MAX_BLOCKS), 512);
    assert_int_equal(longest_step_of_a_scan(150, NT_MAX_BLOCKS), 4096);
    assert_int_equal(longest_step_of_a_scan(150, 8192), 2048);
    assert_int_equal(longest_step_of_a_scan(150, 512), 64);
}

static void scans_side_by_side_share_the_window(void **state)
{
    (void)state;
    reader r = new_reader();
    for (uint64_t block = 0; block < 3000; block++) {
        for (uint64_t thread = 0; thread < 8; thread++)
            read_bytes(&r, (thread * 100000 + block) * BLOCK, BLOCK);
    }
    assert_in_range(finish(&r), 8 * 3000 + 8, 8 * 3000 + 2048);
}

/* Tensors of 100 blocks from block 100 on: three of one group, and then others. */
static reader new_reader_of_tensors(void)
{
    static const char *const names[] = {"model.a", "model.b", "model.c", "adam.a", "adam.b"};
    nt_tensor tensors[NT_COUNT_OF(names)];
    for (size_t i = 0; i < NT_COUNT_OF(names); i++)
        tensors[i] = (nt_tensor){
            .name = names[i], .offset = (i + 1) * 100 * BLOCK + 500, .bytes = 100 * BLOCK};
    reader r = new_reader();
    r.state.boundaries = nt_boundaries_new(tensors, NT_COUNT_OF(tensors));
    assert_non_null(r.state.boundaries);
    return r;
}

static void the_window_stops_at_a_tensor_and_a_group_until_one_has_been_read_across(void **state)
{
    (void)state;
    reader r = new_reader_of_tensors();
    read_bytes(&r, 100 * BLOCK, 100 * BLOCK + 500);
    assert_int_equal(r.brought.blocks, 101);
    read_bytes(&r, 200 * BLOCK + 500, 200 * BLOCK);
    assert_int_equal(r.brought.blocks, 301);
    read_bytes(&r, 400 * BLOCK + 500, 10 * BLOCK);
    assert_true(finish(&r) > 1000);
    free(r.state.boundaries);
}

static void the_window_of_a_model_load_stops_at_every_tensor(void **state)
{
    (void)state;
    reader r = new_reader_of_tensors();
    r.limits.stays_in_tensor = true;
    read_bytes(&r, 100 * BLOCK, 150 * BLOCK);
    assert_int_equal(finish(&r), 201);
    free(r.state.boundaries);
}

static void expected_tensors_are_asked_for_once_and_a_window_ahead(void **state)
{
    (void)state;
    const nt_tensor tensor = {.name = "", .bytes = 10};
    const nt_tensor *order[100];
    for (size_t i = 0; i < NT_COUNT_OF(order); i++)
        order[i] = &tensor;
    nt_tensor_scan scan = {.order = order, .count = NT_COUNT_OF(order)};
    uint64_t asked = 3;
    for (size_t place = 3; place < NT_COUNT_OF(order); place += 3) {
        nt_span fresh = nt_tensor_scan_expect(&scan, place, 45);
        assert_int_equal(fresh.first, asked);
        asked = fresh.end;
        assert_int_equal(asked, nt_min(place + 5, NT_COUNT_OF(order)));
    }
    assert_true(nt_span_is_empty(nt_tensor_scan_expect(&scan, NT_COUNT_OF(order), 45)));
}

static void bursts_stay_within_the_max_ratio(void **state)
{
    (void)state;
    for (uint64_t most = 1; most <= 4; most++) {
        reader r = new_reader();
        r.limits.most = (double)most;
        for (uint64_t burst = 0; burst < 200; burst++)
            read_bytes(&r, burst * 1000 * BLOCK, 6 * BLOCK);
        assert_in_range(finish(&r), 1200, most * 1200);
    }
}

static void the_min_ratio_makes_even_lone_touches_read_ahead(void **state)
{
    (void)state;
    reader r = new_reader();
    r.limits.least = 3;
    for (uint64_t row = 0; row < 100; row++)
        read_bytes(&r, row * 1000 * BLOCK, 8);
    assert_int_equal(finish(&r), 300);
}

static nt_replay replay_of_rows(uint64_t dice, size_t rows)
{
    nt_recording recording = {0};
    for (size_t i = 0; i < rows; i++)
        nt_recording_add(&recording, nt_span_of(roll(&dice, 1 << 20), 1));
    nt_replay replay;
    nt_replay_start(&replay, recording.steps, recording.count, 1 << 20);
    nt_spans_clear(&recording.seen);
    return replay;
}

/* Reads rows, and returns how many of them had not been asked for ahead. */
static size_t follow(nt_replay *replay, uint64_t dice, size_t rows, nt_spans *asked)
{
    size_t misses = 0;
    for (size_t i = 0; i < rows; i++) {
        uint64_t block = roll(&dice, 1 << 20);
        misses += !nt_spans_has(asked, block);
        nt_replay_observe(replay, nt_span_of(block, 1));
        for (nt_span next; !nt_span_is_empty(next = nt_replay_next(replay, 100));)
            assert_true(nt_spans_add(asked, next));
    }
    nt_replay_clear(replay);
    return misses;
}

static void a_right_profile_foretells_all_but_the_first_and_stays_in_its_window(void **state)
{
    (void)state;
    nt_spans asked = {0};
    nt_replay replay = replay_of_rows(7, 1000);
    assert_int_equal(follow(&replay, 7, 300, &asked), 1);
    assert_int_equal(asked.blocks, 299 + 100);
    nt_spans_clear(&asked);
}

static void a_wrong_profile_costs_its_first_credit(void **state)
{
    (void)state;
    nt_spans asked = {0};
    nt_replay replay = replay_of_rows(7, 16000);
    follow(&replay, 8, 2000, &asked);
    assert_in_range(asked.blocks, 1, NT_REPLAY_FIRST_BLOCKS + 2 * NT_REPLAY_EARNING);
    nt_spans_clear(&asked);
}

static void a_scans_profile_earns_nothing_from_scattered_rows(void **state)
{
    (void)state;
    nt_span *steps = calloc(2, sizeof *steps);
    assert_non_null(steps);
    steps[0] = (nt_span){9, 3}; /* a profile may hold anything */
    steps[1] = (nt_span){0, UINT64_MAX};
    nt_replay replay;
    nt_replay_start(&replay, steps, 2, 1 << 20);
    nt_spans asked = {0};
    follow(&replay, 8, 200, &asked);
    assert_int_equal(asked.blocks, NT_REPLAY_FIRST_BLOCKS);
    nt_spans_clear(&asked);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_bring_only_their_own_blocks_even_across_an_edge),
        cmocka_unit_test(the_first_page_of_a_large_file_is_read_ahead_of),
        cmocka_unit_test(a_scan_opens_the_window_to_its_limit_and_no_further),
        cmocka_unit_test(only_a_scan_at_the_speed_of_memory_gets_long_steps),
        cmocka_unit_test(scans_side_by_side_share_the_window),
        cmocka_unit_test(the_window_stops_at_a_tensor_and_a_group_until_one_has_been_read_across),
        cmocka_unit_test(the_window_of_a_model_load_stops_at_every_tensor),
        cmocka_unit_test(expected_tensors_are_asked_for_once_and_a_window_ahead),
        cmocka_unit_test(bursts_stay_within_the_max_ratio),
        cmocka_unit_test(the_min_ratio_makes_even_lone_touches_read_ahead),
        cmocka_unit_test(a_right_profile_foretells_all_but_the_first_and_stays_in_its_window),
        cmocka_unit_test(a_wrong_profile_costs_its_first_credit),
        cmocka_unit_test(a_scans_profile_earns_nothing_from_scattered_rows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
