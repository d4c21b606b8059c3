/* What is fetched for a program that takes the tensors of a model, and then uses them. */
#include <stdio.h>

#include "cache/prefetch/model_load.h"
#include "tests/cmocka_all.h"

enum {
    TENSORS = 100, /* "model.N", and then as many "optimizer.N" */
    TENSOR_BLOCKS = 10,
    MODEL_BLOCKS = TENSORS * TENSOR_BLOCKS,
    WINDOW_BLOCKS = 8 * TENSOR_BLOCKS,
    PAGE_BYTES = 4096
};

static nt_model_load load;
static nt_model_load_limits limits;
static nt_spans heads;
static nt_spans fetched;

/* The order of the bytes is not that of the names. */
static nt_span blocks_of(uint64_t tensor)
{
    return nt_span_of(tensor * 37 % TENSORS * TENSOR_BLOCKS, TENSOR_BLOCKS);
}

static int set_up(void **state)
{
    (void)state;
    static char names[2 * TENSORS][16];
    static nt_tensor tensors[2 * TENSORS];
    for (size_t i = 0; i < NT_COUNT_OF(tensors); i++) {
        size_t place = i < TENSORS ? blocks_of(i).first / TENSOR_BLOCKS : i;
        snprintf(names[i], sizeof *names, "%s.%zu", i < TENSORS ? "model" : "optimizer", i);
        tensors[place] = (nt_tensor){.name = names[i],
                                     .offset = place * TENSOR_BLOCKS * NT_BLOCK_BYTES,
                                     .bytes = TENSOR_BLOCKS * NT_BLOCK_BYTES};
    }
    limits = (nt_model_load_limits){MODEL_BLOCKS, NT_MAX_BLOCKS, WINDOW_BLOCKS, 8, false};
    return nt_model_load_init(&load, tensors, NT_COUNT_OF(tensors)) ? 0 : -1;
}

static int tear_down(void **state)
{
    (void)state;
    nt_model_load_clear(&load);
    nt_spans_clear(&heads);
    nt_spans_clear(&fetched);
    return 0;
}

static void touch(uint64_t block, bool is_scanning)
{
    nt_model_load_advice advice = {0};
    limits.is_scanning = is_scanning;
    nt_model_load_touch(&load, nt_span_of(block * NT_BLOCK_BYTES, PAGE_BYTES), limits, &advice);
    assert_true(nt_spans_add_all(&heads, &advice.heads, NT_ALL_BLOCKS));
    assert_true(nt_spans_add_all(&fetched, &advice.ahead, NT_ALL_BLOCKS));
    nt_spans_clear(&advice.heads);
    nt_spans_clear(&advice.ahead);
}

static void take(uint64_t first, uint64_t count)
{
    for (uint64_t tensor = first; tensor < first + count; tensor++)
        touch(blocks_of(tensor).first, false);
}

static void use(uint64_t tensor)
{
    touch(blocks_of(tensor).first + 2, true);
}

static bool has(uint64_t tensor)
{
    return nt_span_is_empty(nt_spans_first_gap(&fetched, blocks_of(tensor)));
}

static void two_tensors_and_any_rows_earn_nothing(void **state)
{
    (void)state;
    take(5, 2);
    take(5, 2);
    for (uint64_t block = 1; block < MODEL_BLOCKS; block += TENSOR_BLOCKS)
        touch(block, false);
    use(5);
    assert_int_equal(fetched.blocks + heads.blocks, 0);
}

static void what_is_taken_is_fetched_with_a_window_of_the_next_by_name(void **state)
{
    (void)state;
    take(7, 3);
    for (uint64_t tensor = 0; tensor < TENSORS; tensor++)
        assert_int_equal(has(tensor), tensor >= 7 && tensor < 18);
    for (uint64_t tensor = 10; tensor < TENSORS; tensor++) {
        assert_true(has(tensor));
        take(tensor, 1);
    }
    assert_int_equal(fetched.blocks, (TENSORS - 7) * TENSOR_BLOCKS); /* and no other group */
    assert_int_equal(heads.blocks, 0);
}

static void a_ratio_of_two_fetches_as_much_again(void **state)
{
    (void)state;
    limits.ratio = 2;
    take(7, 3);
    assert_int_equal(fetched.blocks, 6 * TENSOR_BLOCKS);
}

static void taking_a_model_that_does_not_fit_fetches_only_first_blocks(void **state)
{
    (void)state;
    limits.capacity_blocks = MODEL_BLOCKS / 2;
    take(0, 3);
    for (uint64_t tensor = 3; tensor < TENSORS; tensor++) {
        assert_true(nt_spans_has(&heads, blocks_of(tensor).first));
        take(tensor, 1);
    }
    assert_int_equal(fetched.blocks, 0);
}

static void each_pass_over_a_model_that_does_not_fit_is_led_by_a_window(void **state)
{
    (void)state;
    limits.capacity_blocks = MODEL_BLOCKS / 2;
    take(0, TENSORS);
    for (int pass = 0; pass < 3; pass++) {
        nt_spans_clear(&fetched);
        for (uint64_t step = 0; step < TENSORS; step++) {
            uint64_t tensor = step < 2 ? step : step ^ 1; /* only roughly by name */
            assert_true(step == 0 || has(tensor));
            use(tensor);
            assert_in_range(fetched.blocks, 1, (step + 1) * TENSOR_BLOCKS + WINDOW_BLOCKS);
        }
        assert_int_equal(fetched.blocks, MODEL_BLOCKS);
    }
}

static void wrong_guesses_stop(void **state)
{
    (void)state;
    limits.capacity_blocks = MODEL_BLOCKS / 2;
    take(0, TENSORS);
    for (uint64_t tensor = 0; tensor < TENSORS; tensor += 10)
        use(tensor);
    assert_in_range(fetched.blocks, 10 * TENSOR_BLOCKS, 13 * TENSOR_BLOCKS + WINDOW_BLOCKS);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(two_tensors_and_any_rows_earn_nothing),
        TEST(what_is_taken_is_fetched_with_a_window_of_the_next_by_name),
        TEST(a_ratio_of_two_fetches_as_much_again),
        TEST(taking_a_model_that_does_not_fit_fetches_only_first_blocks),
        TEST(each_pass_over_a_model_that_does_not_fit_is_led_by_a_window),
        TEST(wrong_guesses_stop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
