/* The gauge, the planner and read-ahead together, on simulated links. The clock is simulated too,
 * so these figures are exact. */
#include "cache/fetch/congestion.h"
#include "cache/fetch/plan.h"
#include "cache/prefetch/readahead.h"
#include "tests/cache/dice.h"
#include "tests/cmocka_all.h"

#define TICK_S 0.001

enum {
    MAX_REQUESTS = 256,
    MAX_WINDOW_BLOCKS = 65536
};

typedef struct link_model {
    double wait_s;
    double connection_rate;
    double total_rate;
    unsigned luck;      /* each request is up to this many times slower than that */
    bool is_prefetched; /* all of the file is wanted from the start */
    uint64_t dice;
    uint64_t hot_bytes; /* the start of the file comes four times as fast, as from a CDN's edge */
    uint64_t bears_at_most; /* requests; 0 for any number */
} link_model;

typedef struct request {
    nt_span span;
    double rate;
    nt_timing timing;
} request;

typedef struct scan {
    link_model link;
    nt_congestion congestion;
    nt_readahead readahead;
    request requests[MAX_REQUESTS];
    uint64_t count;
    nt_span wanted;
    nt_spans landed;
    uint64_t position; /* of the reader */
    uint64_t touched_end;
    nt_advice advice;

    double seconds;
    uint64_t made, refused, most_at_once, max_ahead_blocks;
} scan;

static void read_on(scan *s, uint64_t blocks)
{
    while (s->position < blocks) {
        uint64_t now_ms = 1 + (uint64_t)(s->seconds * 1000);
        if (s->touched_end <= s->position) {
            uint64_t window = nt_congestion_pace(&s->congestion, MAX_WINDOW_BLOCKS).window_blocks;
            nt_ahead_limits limits = {{0, blocks}, window, 1, 1, 8, true, false, NT_MAX_BLOCKS};
            s->advice =
                nt_readahead_touch(&s->readahead, s->position * NT_BLOCK_BYTES, now_ms, &limits);
            s->touched_end = s->position + 1;
            s->wanted.end = nt_max(s->wanted.end, nt_max(s->advice.window.end, s->touched_end));
            s->max_ahead_blocks = nt_max(s->max_ahead_blocks, s->wanted.end - s->position);
        }
        if (!nt_spans_has(&s->landed, s->position))
            return;
        nt_span mapped = nt_spans_around(&s->landed, s->position, s->advice.to_map);
        nt_readahead_mapped(&s->readahead, &s->advice, mapped, now_ms);
        s->position = mapped.end;
    }
}

static uint64_t landed_blocks(const request *r)
{
    uint64_t blocks = (uint64_t)r->timing.bytes / NT_BLOCK_BYTES;
    return blocks >= nt_span_count(r->span) ? nt_span_count(r->span) : nt_round_down(blocks, 4);
}

static void ask(scan *s)
{
    nt_pace pace = nt_congestion_pace(&s->congestion, MAX_WINDOW_BLOCKS);
    uint64_t flying_blocks = 0;
    for (uint64_t i = 0; i < s->count; i++)
        flying_blocks += nt_span_count(s->requests[i].span) - landed_blocks(&s->requests[i]);
    while (!nt_span_is_empty(s->wanted) && flying_blocks < pace.flight_blocks &&
           s->count < nt_min(pace.requests, MAX_REQUESTS)) {
        if (s->link.bears_at_most && s->count >= s->link.bears_at_most) {
            s->refused++;
            nt_congestion_note_refusal(&s->congestion, s->count + 1);
            return;
        }
        uint64_t backlog = nt_span_count(s->wanted) + flying_blocks;
        nt_span span =
            nt_span_head(s->wanted, nt_plan_request_blocks(pace, backlog, NT_MAX_BLOCKS));
        double speed = span.first * NT_BLOCK_BYTES < s->link.hot_bytes ? 4 : 1;
        speed /= 1 + (double)roll(&s->link.dice, 1 + 100 * nt_less(s->link.luck, 1)) / 100;
        s->requests[s->count++] = (request){.span = span,
                                            .rate = s->link.connection_rate * speed,
                                            .timing.wait_s = s->link.wait_s / speed};
        s->wanted.first = span.end;
        flying_blocks += nt_span_count(span);
        s->made++;
        s->most_at_once = nt_max(s->most_at_once, s->count);
    }
}

static bool is_flowing(const request *r)
{
    return r->timing.total_s >= r->timing.wait_s;
}

static void deliver(scan *s)
{
    double demand = 0;
    for (request *r = s->requests; r < s->requests + s->count; r++)
        demand += is_flowing(r) ? r->rate : 0;
    double share = demand > s->link.total_rate ? s->link.total_rate / demand : 1;
    for (uint64_t i = s->count; i-- > 0;) {
        request *r = &s->requests[i];
        r->timing.bytes += is_flowing(r) ? r->rate * share * TICK_S : 0;
        r->timing.link_bytes += demand * share * TICK_S;
        r->timing.total_s += TICK_S;
        assert_true(nt_spans_add(&s->landed, nt_span_head(r->span, landed_blocks(r))));
        if (landed_blocks(r) == nt_span_count(r->span)) {
            nt_congestion_note(&s->congestion, r->timing);
            *r = s->requests[--s->count];
        }
    }
}

/* From the opening round trip to the last byte. */
static scan simulate(link_model link, uint64_t bytes)
{
    scan s = {.link = link, .seconds = link.wait_s};
    s.wanted.end = link.is_prefetched ? bytes / NT_BLOCK_BYTES : 0;
    nt_congestion_note_wait(&s.congestion, link.wait_s);
    while (s.position < bytes / NT_BLOCK_BYTES) {
        ask(&s);
        deliver(&s);
        s.seconds += TICK_S;
        read_on(&s, bytes / NT_BLOCK_BYTES);
    }
    nt_spans_clear(&s.landed);
    return s;
}

static uint64_t percent_of_link(const scan *s)
{
    return (uint64_t)(100 * (double)(s->position * NT_BLOCK_BYTES) / s->seconds /
                      s->link.total_rate);
}

static void a_link_is_filled_whatever_its_distance(void **state)
{
    (void)state;
    scan usual = simulate(
        (link_model){.wait_s = 0.03, .connection_rate = 50e6, .total_rate = 400e6}, NT_GIB);
    assert_in_range(percent_of_link(&usual), 94, 100);
    assert_in_range(usual.made, 256, 300);
    scan far = simulate((link_model){.wait_s = 0.1, .connection_rate = 10e6, .total_rate = 400e6},
                        4 * NT_GIB);
    assert_in_range(percent_of_link(&far), 94, 100);
}

static void a_prefetch_fills_the_link_at_once_and_with_long_requests(void **state)
{
    (void)state;
    link_model link = {
        .wait_s = 0.03, .connection_rate = 50e6, .total_rate = 400e6, .is_prefetched = true};
    scan s = simulate(link, NT_GIB);
    assert_in_range(percent_of_link(&s), 97, 100);
    assert_in_range(s.made, 256, 350);
    link = (link_model){
        .wait_s = 0.1, .connection_rate = 10e6, .total_rate = 400e6, .is_prefetched = true};
    s = simulate(link, 4 * NT_GIB);
    assert_in_range(percent_of_link(&s), 95, 100);
}

static void the_window_grows_only_for_a_link_that_needs_it(void **state)
{
    (void)state;
    scan far = simulate((link_model){.wait_s = 0.1, .connection_rate = 10e6, .total_rate = 400e6},
                        2 * NT_GIB);
    assert_in_range(far.max_ahead_blocks, 0, NT_USUAL_WINDOW_BLOCKS + 64);
    scan wide = simulate((link_model){.wait_s = 0.03, .connection_rate = 90e6, .total_rate = 10e9},
                         64 * NT_GIB);
    assert_in_range(percent_of_link(&wide), 85, 100);
    assert_in_range(wide.max_ahead_blocks, 4 * NT_USUAL_WINDOW_BLOCKS, MAX_WINDOW_BLOCKS + 64);
}

static void each_thread_gets_requests_of_its_own(void **state)
{
    (void)state;
    nt_pace pace = nt_congestion_pace(&(nt_congestion){.threads = 8}, MAX_WINDOW_BLOCKS);
    assert_int_equal(pace.flight_blocks / pace.request_blocks, 16);
}

static void a_near_link_gets_few_connections(void **state)
{
    (void)state;
    scan s =
        simulate((link_model){.wait_s = 0.001, .connection_rate = 1e9, .total_rate = 1e9}, NT_GIB);
    assert_in_range(percent_of_link(&s), 95, 100);
    assert_in_range(s.most_at_once, 1, 16);
}

static void a_slow_link_gets_few_connections_and_a_short_window(void **state)
{
    (void)state;
    scan s = simulate((link_model){.wait_s = 0.03, .connection_rate = 2e6, .total_rate = 2e6},
                      256 * NT_MIB);
    assert_in_range(percent_of_link(&s), 98, 100);
    nt_pace pace = nt_congestion_pace(&s.congestion, MAX_WINDOW_BLOCKS);
    assert_in_range(pace.flight_blocks / pace.request_blocks, 1, 8);
    assert_in_range(s.max_ahead_blocks * NT_BLOCK_BYTES, 0, 33 * NT_MIB);
}

static void an_origin_that_slows_each_connection_gets_many(void **state)
{
    (void)state;
    scan s = simulate((link_model){.wait_s = 0.03, .connection_rate = 1e6, .total_rate = 50e6},
                      2 * NT_GIB);
    assert_in_range(percent_of_link(&s), 88, 100);
}

static void requests_that_are_slow_by_chance_are_not_taken_for_a_full_link(void **state)
{
    (void)state;
    link_model link = {.wait_s = 0.02, .connection_rate = 100e6, .total_rate = 400e6, .luck = 6};
    for (link.dice = 0; link.dice < 8; link.dice++) {
        scan s = simulate(link, 8 * NT_GIB);
        assert_in_range(percent_of_link(&s), 90, 100);
    }
}

static void a_fast_start_does_not_spoil_the_rest(void **state)
{
    (void)state;
    link_model link = {
        .wait_s = 0.06, .connection_rate = 20e6, .total_rate = 400e6, .hot_bytes = 512 * NT_MIB};
    scan s = simulate(link, 8 * NT_GIB);
    assert_in_range(percent_of_link(&s), 90, 100);
}

static void an_origin_that_turns_requests_away_is_seldom_made_to(void **state)
{
    (void)state;
    scan s = simulate(
        (link_model){
            .wait_s = 0.03, .connection_rate = 50e6, .total_rate = 400e6, .bears_at_most = 8},
        NT_GIB);
    assert_in_range(s.refused, 1, s.made / 16);
    assert_in_range(percent_of_link(&s), 45, 100); /* eight could bring 73% */
}

static void one_stray_refusal_changes_nothing(void **state)
{
    (void)state;
    nt_congestion congestion = {0};
    nt_congestion_note_refusal(&congestion, 20);
    assert_int_equal(nt_congestion_pace(&congestion, MAX_WINDOW_BLOCKS).requests, 64);
    nt_congestion_note_refusal(&congestion, 20);
    nt_congestion_note_refusal(&congestion, 21);
    assert_int_equal(nt_congestion_pace(&congestion, MAX_WINDOW_BLOCKS).requests, 10);
}

static void scattered_rows_go_together_only_where_that_saves_a_wait(void **state)
{
    (void)state;
    nt_congestion far = {0};
    nt_congestion near = {0};
    nt_congestion secure = {.is_secure = true};
    nt_congestion_note_wait(&secure, 0.03);
    nt_congestion_note_wait(&secure, 0.5); /* behind our other handshakes */
    nt_congestion_note_wait(&far, 0.03);
    nt_congestion_note_wait(&near, 0.0002);
    assert_in_range(nt_congestion_pace(&far, MAX_WINDOW_BLOCKS).requests, 256, 400);
    assert_in_range(nt_congestion_pace(&secure, MAX_WINDOW_BLOCKS).requests, 64, 80);
    assert_int_equal(nt_congestion_pace(&near, MAX_WINDOW_BLOCKS).requests, 64);
}

static void any_history_gives_a_pace_that_can_be_kept(void **state)
{
    (void)state;
    uint64_t dice = 1;
    nt_congestion congestion = {0};
    for (int i = 0; i < 200000; i++) {
        double wait_s = (double)(roll(&dice, 1000) << roll(&dice, 27)) / 1e9;
        double body_s = (double)(roll(&dice, 1000) << roll(&dice, 27)) / 1e9;
        double bytes = (double)(1 + roll(&dice, NT_REQUEST_MAX_BLOCKS * NT_BLOCK_BYTES));
        nt_congestion_note(&congestion, (nt_timing){bytes, wait_s, wait_s + body_s,
                                                    bytes * (double)(1 + roll(&dice, 20))});
        if (roll(&dice, 1000) == 0)
            nt_congestion_note_refusal(&congestion, roll(&dice, 300));
        uint64_t max_window = roll(&dice, 2) * roll(&dice, 10000);
        nt_pace pace = nt_congestion_pace(&congestion, max_window);
        assert_in_range(pace.request_blocks, 1, NT_REQUEST_MAX_BLOCKS);
        assert_in_range(pace.flight_blocks, pace.request_blocks, nt_max(max_window, 256));
        assert_in_range(pace.window_blocks, 0, max_window);
        assert_true(pace.requests > 0);
        assert_in_range(nt_plan_request_blocks(pace, roll(&dice, 5000), roll(&dice, 5000)), 1,
                        pace.request_blocks);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_link_is_filled_whatever_its_distance),
        cmocka_unit_test(a_prefetch_fills_the_link_at_once_and_with_long_requests),
        cmocka_unit_test(the_window_grows_only_for_a_link_that_needs_it),
        cmocka_unit_test(each_thread_gets_requests_of_its_own),
        cmocka_unit_test(a_near_link_gets_few_connections),
        cmocka_unit_test(a_slow_link_gets_few_connections_and_a_short_window),
        cmocka_unit_test(an_origin_that_slows_each_connection_gets_many),
        cmocka_unit_test(requests_that_are_slow_by_chance_are_not_taken_for_a_full_link),
        cmocka_unit_test(a_fast_start_does_not_spoil_the_rest),
        cmocka_unit_test(an_origin_that_turns_requests_away_is_seldom_made_to),
        cmocka_unit_test(one_stray_refusal_changes_nothing),
        cmocka_unit_test(scattered_rows_go_together_only_where_that_saves_a_wait),
        cmocka_unit_test(any_history_gives_a_pace_that_can_be_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
