/* Remote tensors on their way to a device. */
#include "tests/allocator/device/suite.h"

#include <stdlib.h>

#include "tests/support/pattern.h"
#include "tests/support/server.h"

static nt_test_server server;

static void *map(uint64_t bytes, uint64_t seed, bool is_writable)
{
    nt_test_text url = nt_test_server_synthetic(&server, bytes, seed);
    void *ptr = (is_writable ? nt_alloc_remote_cow : nt_alloc_remote)(url.text, 0, NT_TO_END);
    assert_ok(status_of(ptr));
    return ptr;
}

/* Whether the device sees the file's own bytes in this range. */
static bool device_sees_pattern(const char *model, uint64_t seed, size_t offset, size_t bytes)
{
    uint32_t *copy = nt_alloc(bytes);
    const uint32_t *tensor = (const void *)(model + offset);
    assert_ok(run_on_device(0, NULL, (rig_kernel){copy, tensor, bytes / 4, 0, 0}));
    assert_ok(visit(copy, bytes, NT_HOST, NULL));
    bool matches = nt_pattern_matches(copy, seed, offset, bytes);
    nt_free(copy);
    return matches;
}

static void tensor_of_a_huge_file_goes_up_alone(void **state)
{
    (void)state;
    const size_t offset = 50 * NT_GIB + 12;
    char *model = map(64 * NT_GIB, 1, false);
    assert_true(device_sees_pattern(model, 1, offset, 10 * NT_MIB));
    assert_int_equal(stat_grown("device.upload_bytes"), 10 * NT_MIB);
    assert_int_equal(info_of(model).device_bytes, 10 * NT_MIB);
    assert_ptr_equal(info_of(model).device_ptr, model);
    assert_int_equal((uintptr_t)info_of(model + offset).device_ptr % 64, 0);
    assert_fails(nt_acquire(model, 4, 0, NT_WRITE, NULL, NULL), NT_ERR_DENIED, "read-only");
    nt_free(model);
}

enum {
    LAYERS = 32,
    LAYER_BYTES = 2 << 20,
    MODEL_BYTES = LAYERS * LAYER_BYTES,
    STATE_BYTES = 64 << 10
};

/* Each layer is a large tensor, a middling one and a small one. */
static const size_t tensor_starts[] = {0, 3 * LAYER_BYTES / 4 + 4, LAYER_BYTES - 4096, LAYER_BYTES};

/* Folds the end of each tensor into the state: on the device, and into `expected` on the host. */
static void run_layer(const char *model, size_t layer, uint32_t *state, uint32_t *expected)
{
    static uint32_t weights[STATE_BYTES / 4];
    for (size_t i = 0; i < 3; i++) {
        size_t start = layer * LAYER_BYTES + tensor_starts[i];
        size_t bytes = tensor_starts[i + 1] - tensor_starts[i];
        size_t used = nt_min(bytes, STATE_BYTES);
        uint32_t *into = NULL;
        uint32_t *from = NULL;
        assert_ok(nt_acquire(model + start, bytes, 0, NT_READ, NULL, (void **)&from));
        assert_ok(nt_acquire(state, STATE_BYTES, 0, NT_WRITE, NULL, (void **)&into));
        rig_launch(0, NULL, (rig_kernel){into, from + (bytes - used) / 4, used / 4, 3, 1});
        assert_ok(nt_release(state, STATE_BYTES, 0, NULL));
        assert_ok(nt_release(model + start, bytes, 0, NULL));
        assert_true(device_info(0).used_bytes <= MODEL_BYTES / 4);
        nt_pattern_fill(weights, 2, start + bytes - used, used);
        rig_compute((rig_kernel){expected, weights, used / 4, 3, 1});
    }
}

static void run_model(bool promotes_ahead)
{
    static uint32_t expected[STATE_BYTES / 4];
    restart(NT_TEXT("NT_DEVICE_LIMIT=%d", MODEL_BYTES / 4));
    char *model = map(MODEL_BYTES, 2, false);
    uint32_t *state = new_counting(STATE_BYTES, 0);
    memcpy(expected, state, STATE_BYTES);
    for (int pass = 0; pass < 3; pass++) {
        uint64_t before = stat_now("device.upload_bytes");
        for (size_t layer = 0; layer < LAYERS; layer++) {
            for (size_t i = 0; promotes_ahead && layer + 1 < LAYERS && i < 3; i++)
                assert_ok(nt_promote(model + (layer + 1) * LAYER_BYTES + tensor_starts[i],
                                     tensor_starts[i + 1] - tensor_starts[i], 0));
            run_layer(model, layer, state, expected);
        }
        uint64_t uploaded = stat_now("device.upload_bytes") - before;
        print_message("pass %d uploaded %.1f%% of the model\n", pass + 1,
                      100.0 * (double)uploaded / MODEL_BYTES);
        assert_true(pass == 0 || uploaded <= MODEL_BYTES / 100 * 85);
    }
    assert_ok(visit(state, STATE_BYTES, NT_HOST, NULL));
    assert_memory_equal(state, expected, STATE_BYTES);
    nt_free(state);
    nt_free(model);
}

static void model_four_times_the_limit_keeps_part_of_its_loop(void **state)
{
    (void)state;
    run_model(false);
}

static void model_keeps_part_of_its_loop_also_when_promoted_ahead(void **state)
{
    (void)state;
    run_model(true);
}

static void promotion_runs_in_the_background_and_holds_nobody_up(void **state)
{
    (void)state;
    char *model = map(NT_GIB, 3, false);
    assert_true(device_sees_pattern(model, 3, 0, 4096));
    nt_test_server_set(&server, "hold=1");
    assert_ok(nt_promote(model + NT_GIB / 2, 9 * NT_MIB, 0));
    nt_test_server_await_held(&server, 1);
    assert_true(device_sees_pattern(model, 3, 0, 4096));
    nt_test_server_set(&server, "hold=0");
    await_stat("device.upload_bytes", 9 * NT_MIB + 4096, UINT64_MAX);
    assert_true(device_sees_pattern(model, 3, NT_GIB / 2, 9 * NT_MIB));
    assert_int_equal(stat_grown("device.upload_bytes"), 9 * NT_MIB + 4096);
    nt_free(model);
}

static void tensor_larger_than_the_cache_goes_up_in_pieces(void **state)
{
    (void)state;
    restart("NT_CACHE_LIMIT=16M");
    char *model = map(NT_GIB, 10, false);
    assert_true(device_sees_pattern(model, 10, 4, 40 * NT_MIB));
    assert_true(stat_grown("fetch.bytes") < 48 * NT_MIB);
    nt_free(model);
}

static void free_and_shutdown_stop_a_promotion_that_waits_for_its_origin(void **state)
{
    (void)state;
    for (uint64_t shuts_down = 0; shuts_down < 2; shuts_down++) {
        restart("NT_TIMEOUT=1h");
        char *model = map(NT_GIB, 4 + shuts_down, false);
        nt_test_server_reset(&server);
        nt_test_server_set(&server, "hold=1");
        assert_ok(nt_promote(model + NT_GIB / 2, NT_MIB, 0));
        assert_ok(nt_promote(model + NT_GIB / 4, NT_MIB, 0));
        nt_test_server_await_requests(&server, 1);
        if (shuts_down)
            nt_shutdown();
        assert_ok(status_of_free(model));
        nt_test_server_set(&server, "hold=0");
    }
    assert_int_equal(stat_grown("device.upload_bytes"), 0);
}

static void promotion_does_not_displace_what_is_awaited(void **state)
{
    (void)state;
    restart("NT_DEVICE_LIMIT=4M NT_GC_THREADS=0");
    char *model = map(16 * NT_MIB, 6, false);
    assert_ok(nt_promote(model, 3 * NT_MIB, 0));
    assert_int_equal(info_of(model).state, NT_ON_BOTH);
    assert_fails(nt_promote(model + 8 * NT_MIB, 3 * NT_MIB, 0), NT_ERR_NO_MEMORY,
                 "NT_DEVICE_LIMIT");
    assert_ok(visit(model, 3 * NT_MIB, 0, NULL));
    assert_ok(nt_promote(model + 8 * NT_MIB, 3 * NT_MIB, 0));
    nt_free(model);
}

static void failed_fetch_is_a_status_and_holds_nothing(void **state)
{
    (void)state;
    char *model = map(NT_GIB, 7, false);
    nt_test_server_set(&server, "version=1");
    assert_int_equal(visit(model + NT_GIB / 2, NT_MIB, 0, NULL), NT_ERR_CHANGED);
    nt_test_server_set(&server, "version=0");
    assert_ok(status_of_free(model));
}

static void device_writes_to_a_private_mapping_come_back(void **state)
{
    (void)state;
    uint32_t *model = map(8 * NT_MIB, 8, true);
    uint32_t *counting = new_counting(NT_MIB, 0);
    assert_ok(run_on_device(0, NULL, (rig_kernel){model + 1000, counting, NT_MIB / 4, 0, 5}));
    assert_ok(nt_demote(model, NT_TO_END));
    assert_true(counts_from(model + 1000, NT_MIB, 5));
    assert_true(device_sees_pattern((char *)model, 8, 0, 4000));
    nt_free(model);
    nt_free(counting);
}

static void device_write_to_a_private_mapping_takes_its_host_memory_first(void **state)
{
    (void)state;
    restart("NT_HOST_LIMIT=16M");
    char *model = map(32 * NT_MIB, 9, true);
    assert_fails(nt_acquire(model, NT_TO_END, 0, NT_OVERWRITE, NULL, NULL), NT_ERR_NO_MEMORY,
                 "NT_HOST_LIMIT");
    assert_ok(status_of_free(model));
}

int run_promotion_tests(void)
{
    const struct CMUnitTest promotion[] = {
        TEST(tensor_of_a_huge_file_goes_up_alone),
        TEST(model_four_times_the_limit_keeps_part_of_its_loop),
        TEST(model_keeps_part_of_its_loop_also_when_promoted_ahead),
        TEST(promotion_runs_in_the_background_and_holds_nobody_up),
        TEST(tensor_larger_than_the_cache_goes_up_in_pieces),
        TEST(free_and_shutdown_stop_a_promotion_that_waits_for_its_origin),
        TEST(promotion_does_not_displace_what_is_awaited),
        TEST(failed_fetch_is_a_status_and_holds_nothing),
        TEST(device_writes_to_a_private_mapping_come_back),
        TEST(device_write_to_a_private_mapping_takes_its_host_memory_first),
    };
    server = nt_test_server_start(NULL);
    int failures = cmocka_run_group_tests(promotion, NULL, NULL);
    nt_test_server_stop(&server);
    return failures;
}
