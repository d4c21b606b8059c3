/* Sets of blocks and the planner, each against a model that keeps a flag for every unit. */
#include <stdlib.h>

#include "cache/fetch/plan.h"
#include "tests/cache/dice.h"
#include "tests/cmocka_all.h"

enum {
    BLOCKS = 48,
    BYTES = BLOCKS * NT_BLOCK_BYTES
};

static nt_span any_span(uint64_t *dice)
{
    uint64_t first = roll(dice, BLOCKS);
    return nt_span_of(first, roll(dice, nt_min(12, BLOCKS - first) + 1));
}

static nt_span first_in_model(const bool *model, nt_span within, bool value)
{
    nt_span run = {within.first, 0};
    while (run.first < within.end && model[run.first] != value)
        run.first++;
    for (run.end = run.first; run.end < within.end && model[run.end] == value;)
        run.end++;
    return run;
}

static void assert_same_span(nt_span got, nt_span expected)
{
    assert_int_equal(nt_span_count(got), nt_span_count(expected));
    assert_true(nt_span_is_empty(got) || got.first == expected.first);
}

static void check_queries(const nt_spans *set, const bool *model, nt_span within)
{
    assert_same_span(nt_spans_first(set, within), first_in_model(model, within, true));
    assert_same_span(nt_spans_first_gap(set, within), first_in_model(model, within, false));
    nt_span hull = NT_NO_BLOCKS;
    for (uint64_t block = within.first; block < within.end; block++) {
        nt_span around = {block,
                          first_in_model(model, (nt_span){block, within.end}, model[block]).end};
        while (around.first > within.first && model[around.first - 1] == model[block])
            around.first--;
        assert_same_span(nt_spans_around(set, block, within), around);
        assert_int_equal(nt_spans_has(set, block), model[block]);
        hull = nt_span_hull(hull, nt_span_of(block, model[block]));
    }
    assert_same_span(nt_spans_hull(set, within), hull);
}

static void a_set_agrees_with_its_model(void **state)
{
    (void)state;
    uint64_t dice = 1;
    nt_spans set = {0};
    bool model[BLOCKS] = {0};
    for (int step = 0; step < 20000; step++) {
        nt_span span = any_span(&dice);
        bool add = roll(&dice, 2);
        assert_true(add ? nt_spans_add(&set, span) : nt_spans_remove(&set, span));
        uint64_t blocks = 0;
        size_t runs = 0;
        for (uint64_t block = 0; block < BLOCKS; block++) {
            model[block] = nt_span_has(span, block) ? add : model[block];
            blocks += model[block];
            runs += model[block] && (block == 0 || !model[block - 1]);
        }
        assert_int_equal(set.blocks, blocks);
        assert_int_equal(set.count, runs);
        check_queries(&set, model, any_span(&dice));
    }
    nt_spans_clear(&set);
}

/* One flag for each byte of the file. */
typedef struct model {
    char wanted[BYTES];
    char held[BYTES];
    char requested[BYTES];
} model;

static bool any_in_block(const char *flags, uint64_t block)
{
    return memchr(flags + block * NT_BLOCK_BYTES, 1, NT_BLOCK_BYTES) != NULL;
}

/* The fewest requests that the rules allow, by trying every way to cut them. */
static uint64_t fewest_requests(const model *m, uint64_t max_blocks)
{
    uint64_t from[BLOCKS + 1] = {0};
    for (uint64_t first = BLOCKS; first-- > 0;) {
        bool needed = any_in_block(m->wanted, first) && !any_in_block(m->held, first);
        from[first] = needed ? UINT64_MAX : from[first + 1];
        uint64_t gap = 0;
        for (uint64_t last = first; needed && last < nt_min(BLOCKS, first + max_blocks); last++) {
            gap = any_in_block(m->wanted, last) ? 0 : gap + 1;
            if (any_in_block(m->held, last) || gap > NT_PLAN_BRIDGE_BLOCKS)
                break;
            from[first] = nt_min(from[first], 1 + from[last + 1]);
        }
    }
    return from[0];
}

static void make_case(uint64_t *dice, model *m, nt_spans *wanted, nt_spans *held)
{
    memset(m, 0, sizeof *m);
    for (uint64_t ranges = roll(dice, 12); ranges > 0; ranges--) {
        uint64_t offset = roll(dice, BYTES);
        uint64_t length = roll(dice, nt_min(roll(dice, 2) ? 5000 : 900000, BYTES - offset) + 1);
        memset(m->wanted + offset, 1, length);
        assert_true(nt_spans_add(wanted, nt_span_covering(offset, length)));
    }
    for (uint64_t islands = roll(dice, 8); islands > 0; islands--) {
        nt_span span = nt_span_head(any_span(dice), 3);
        memset(m->held + span.first * NT_BLOCK_BYTES, 1, nt_span_bytes(span));
        assert_true(nt_spans_add(held, span));
    }
}

static void a_plan_gets_each_missing_byte_once_in_the_fewest_requests(void **state)
{
    (void)state;
    static model m;
    uint64_t dice = 2;
    for (int round = 0; round < 150; round++) {
        nt_spans wanted = {0};
        nt_spans held = {0};
        make_case(&dice, &m, &wanted, &held);
        uint64_t max_blocks = 1 + roll(&dice, 16);
        uint64_t requests = 0;
        while (wanted.count > 0) {
            nt_plan_step step = nt_plan_next(&wanted, &held, max_blocks);
            assert_in_range(nt_span_count(step.span), 1, max_blocks);
            assert_true(nt_spans_remove(&wanted, step.span));
            if (step.held)
                continue;
            requests++;
            assert_true(any_in_block(m.wanted, step.span.first));
            assert_true(any_in_block(m.wanted, step.span.end - 1));
            char *bytes = m.requested + step.span.first * NT_BLOCK_BYTES;
            assert_null(memchr(bytes, 1, nt_span_bytes(step.span)));
            memset(bytes, 1, nt_span_bytes(step.span));
        }
        int wrong = 0;
        for (size_t i = 0; i < BYTES; i++)
            wrong |= m.held[i] ? m.requested[i] : m.wanted[i] & !m.requested[i];
        assert_false(wrong);
        assert_int_equal(requests, fewest_requests(&m, max_blocks));
        nt_spans_clear(&wanted);
        nt_spans_clear(&held);
    }
}

static void parts_grow_with_the_backlog_and_shrink_with_the_cache(void **state)
{
    (void)state;
    nt_pace pace = {.request_blocks = NT_REQUEST_MAX_BLOCKS, .flight_blocks = 1024, .requests = 64};
    assert_int_equal(nt_plan_request_blocks(pace, 1, 4096), 8);
    assert_int_equal(nt_plan_request_blocks(pace, 512, 4096), 32);
    assert_int_equal(nt_plan_request_blocks(pace, 100000, 4096), NT_REQUEST_MAX_BLOCKS);
    assert_int_equal(nt_plan_request_blocks(pace, 100000, 256), 8);
    assert_int_equal(nt_plan_request_blocks(pace, 100000, 0), 4);
}

static void streams_share_out_their_backlog_in_long_parts(void **state)
{
    (void)state;
    nt_pace pace = nt_plan_stream_pace(12, 3584);
    assert_int_equal(nt_plan_request_blocks(pace, 1, NT_MAX_BLOCKS), NT_REQUEST_MAX_BLOCKS);
    assert_int_equal(nt_plan_request_blocks(pace, 8192, NT_MAX_BLOCKS), 683);
    assert_int_equal(nt_plan_request_blocks(pace, 100000, NT_MAX_BLOCKS), NT_STREAM_MAX_BLOCKS);
    assert_int_equal(nt_plan_request_blocks(pace, 100000, 256), 8);
    assert_int_equal(nt_plan_stream_pace(0, 3584).streams, 1);
}

static void long_requests_fall_into_step_with_extents(void **state)
{
    (void)state;
    nt_spans wanted = {0};
    nt_spans held = {0};
    assert_true(nt_spans_add(&wanted, (nt_span){40, 1000}));
    assert_same_span(nt_plan_next(&wanted, &held, 64).span, (nt_span){40, 96});
    assert_same_span(nt_plan_next(&wanted, &held, 16).span, (nt_span){40, 56});
    nt_spans_remove(&wanted, (nt_span){40, 96});
    assert_same_span(nt_plan_next(&wanted, &held, 64).span, (nt_span){96, 160});
    nt_spans_clear(&wanted);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_set_agrees_with_its_model),
        cmocka_unit_test(long_requests_fall_into_step_with_extents),
        cmocka_unit_test(a_plan_gets_each_missing_byte_once_in_the_fewest_requests),
        cmocka_unit_test(parts_grow_with_the_backlog_and_shrink_with_the_cache),
        cmocka_unit_test(streams_share_out_their_backlog_in_long_parts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
