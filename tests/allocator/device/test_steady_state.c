/* Allocating and freeing may wait for a whole device, so memory is kept until it is asked for. */
#include "tests/allocator/device/suite.h"

#include "allocator/device/device.h"

enum {
    MAX_TENSORS = 1600,
    AHEAD = 3
};

/* Stands between the core and the module, so that every runtime's calls can be counted. */
static const nt_backend *real;
static nt_backend counting;
static _Atomic size_t blocking_calls;

static int count_alloc(const nt_device_handles *handles, size_t bytes, void **address)
{
    blocking_calls++;
    return real->alloc(handles, bytes, address);
}

static int count_free(const nt_device_handles *handles, void *address)
{
    blocking_calls++;
    return real->free(handles, address);
}

static int count_unpin(void *host)
{
    blocking_calls++;
    return real->unpin(host);
}

static void start_counting(void)
{
    nt_device *device = NULL;
    assert_ok(nt_device_get(0, &device));
    nt_shutdown();
    real = device->backend;
    counting = *real;
    counting.alloc = count_alloc;
    counting.free = count_free;
    counting.unpin = real->unpin ? count_unpin : NULL;
    device->backend = &counting;
}

typedef struct model {
    size_t count;
    size_t starts[MAX_TENSORS + 1];
    uint32_t *words;
} model;

static void add_tensor(model *self, size_t bytes)
{
    self->starts[self->count + 1] = self->starts[self->count] + bytes;
    self->count++;
}

static size_t bytes_of(const model *self, size_t at)
{
    return self->starts[at + 1] - self->starts[at];
}

/* A transformer, with its largest tensor at one end; many experts; or sizes at random. */
static model lay_out(uint64_t seed)
{
    static const size_t layer[] = {256, 48 << 10, 16 << 10, 256, 132 << 10, 132 << 10};
    model self = {0};
    if (seed == 0)
        add_tensor(&self, 400 * NT_KIB);
    for (size_t i = 0; seed < 2 && i < 9 * NT_COUNT_OF(layer); i++)
        add_tensor(&self, layer[i % NT_COUNT_OF(layer)]);
    if (seed == 1)
        add_tensor(&self, 400 * NT_KIB);
    while (seed == 2 && self.count < MAX_TENSORS)
        add_tensor(&self, 4 * NT_KIB);
    for (uint64_t state = seed; seed > 2 && self.count < 96;)
        add_tensor(&self, 4 * (1 + draw(&state, (uint64_t)1 << (8 + draw(&state, 9)))));
    return self;
}

static void load(model *self)
{
    self->words = nt_alloc_temporary(self->starts[self->count]);
    assert_ok(status_of(self->words));
    for (size_t i = 0; i < self->starts[self->count] / 4; i++)
        self->words[i] = (uint32_t)i;
}

/* Adds up the last word of each tensor. Returns the bytes that were uploaded. */
static uint64_t run_pass(const model *self, size_t ahead, uint32_t *sum)
{
    uint64_t before = stat_now("device.upload_bytes");
    for (size_t i = 0; i < self->count; i++) {
        for (size_t next = i + 1; next <= i + ahead && next < self->count; next++)
            (void)nt_promote(self->words + self->starts[next] / 4, bytes_of(self, next), 0);
        const uint32_t *tensor = self->words + self->starts[i] / 4;
        uint32_t *from = NULL;
        assert_ok(nt_acquire(tensor, bytes_of(self, i), 0, NT_READ, NULL, (void **)&from));
        rig_launch(0, NULL, (rig_kernel){sum, from + bytes_of(self, i) / 4 - 1, 1, 1, 0});
        assert_ok(nt_release(tensor, bytes_of(self, i), 0, NULL));
    }
    return stat_now("device.upload_bytes") - before;
}

static uint32_t *hold_sum(uint32_t *sum)
{
    uint32_t *on_device = NULL;
    assert_ok(nt_acquire(sum, 4, 0, NT_WRITE, NULL, (void **)&on_device));
    return on_device;
}

static void stream_model(uint64_t seed, size_t ahead)
{
    model self = lay_out(seed);
    size_t model_bytes = self.starts[self.count];
    restart(NT_TEXT("NT_DEVICE_LIMIT=%zu NT_ZERO_COPY=off NT_CHUNK_IDLE=1ms", model_bytes / 4));
    load(&self);
    uint32_t *sum = new_counting(4, 0);
    uint32_t *on_device = hold_sum(sum);

    /* As in PyTorch's streaming, the first pass is what learns the order. */
    (void)run_pass(&self, 0, on_device);
    size_t calls = blocking_calls;
    uint64_t uploaded = 0;
    for (int pass = 0; pass < 3; pass++)
        uploaded += run_pass(&self, ahead, on_device);
    assert_int_equal(blocking_calls - calls, 0);
    assert_true(ahead > 0 || uploaded < 3 * model_bytes / 100 * 92);

    uint32_t expected = 0;
    for (size_t i = 1; i <= self.count; i++)
        expected += 4 * (uint32_t)(self.starts[i] / 4 - 1);
    assert_ok(nt_release(sum, 4, 0, NULL));
    assert_true(counts_from(sum, 4, expected));
    nt_free(sum);
    nt_free(self.words);
}

static void streaming_neither_allocates_nor_frees_after_its_first_pass(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < (SANITIZED ? 2 : 8); seed++) {
        stream_model(seed, 0);
        stream_model(seed, AHEAD);
    }
}

/* The embedding takes 54/64 of the limit, at one end of the model or the other. */
static void promoting_ahead_does_not_push_out_a_large_tensor(void **state)
{
    (void)state;
    for (int is_last = 0; is_last < 2; is_last++) {
        model self = {0};
        for (int i = 0; i < 101; i++)
            add_tensor(&self, (i == 100 * is_last ? 54 : 1 + (size_t)i % 3) * 16 * NT_KIB);
        restart("NT_DEVICE_LIMIT=1M NT_ZERO_COPY=off");
        load(&self);
        uint32_t *sum = new_counting(4, 0);
        uint32_t *on_device = hold_sum(sum);
        (void)run_pass(&self, 0, on_device);
        size_t calls = blocking_calls;
        for (int pass = 0; pass < 3; pass++)
            assert_in_range(run_pass(&self, 6, on_device), 0, self.starts[self.count] / 100 * 85);
        assert_int_equal(blocking_calls, calls);
        assert_ok(nt_release(sum, 4, 0, NULL));
        nt_free(sum);
        nt_free(self.words);
    }
}

/* A range whose ghost has lost its place must not pass for new, and have segments replaced. */
static void promotion_in_a_loop_is_known_without_its_ghost(void **state)
{
    (void)state;
    static nt_history history;
    assert_true(nt_policy_is_new(&history, 1));
    nt_policy_evict(&history, 1, &(nt_usage){.last = 1});
    nt_policy_evict(&history, 1 + NT_GHOSTS, &(nt_usage){.last = 2});
    assert_false(nt_policy_is_new(&history, 1));
}

static void idle_process_frees_nothing(void **state)
{
    (void)state;
    restart("NT_DEVICE_LIMIT=8M NT_CHUNK_IDLE=1ms NT_DEMOTE_IDLE=1ms");
    uint32_t *freed = new_counting(4 * NT_MIB, 0);
    uint32_t *idle = new_counting(3 * NT_MIB, 0);
    assert_ok(visit(freed, NT_TO_END, 0, NULL));
    assert_ok(visit(idle, NT_TO_END, 0, NULL));
    size_t calls = blocking_calls;
    nt_free(freed);
    await_stat("pending.bytes", 0, 0);
    for (int round = 0; round < 3; round++) { /* each shows that the timer has run again */
        nt_free(nt_alloc(32 * NT_MIB));
        await_stat("chunk.cached_bytes", 0, 16 * NT_MIB);
    }
    assert_int_equal(blocking_calls, calls);
    assert_int_equal(stat_now("device.bytes"), 7 * NT_MIB);
    nt_free(idle);
}

static void model_with_larger_tensors_takes_over_the_device(void **state)
{
    (void)state;
    restart("NT_DEVICE_LIMIT=4M");
    char *file = nt_alloc_temporary(8 * NT_MIB);
    for (size_t at = 0; at < 4 * NT_MIB; at += 64 * NT_KIB)
        assert_ok(visit(file + at, 64 * NT_KIB, 0, NULL));
    uint64_t before = 0;
    for (int pass = 0; pass < 8; pass++) {
        before = stat_now("device.upload_bytes");
        for (size_t at = 4 * NT_MIB; at < 7 * NT_MIB; at += 256 * NT_KIB)
            assert_ok(visit(file + at, 256 * NT_KIB, 0, NULL));
    }
    assert_int_equal(stat_now("device.upload_bytes"), before);
    nt_free(file);
}

static void trim_gives_back_what_is_unused_and_then_what_is_wanted(void **state)
{
    (void)state;
    uint32_t *tensors[4];
    uint64_t given = 0;
    for (size_t i = 0; i < 4; i++) {
        tensors[i] = new_counting(2 * NT_MIB, 0);
        assert_ok(add_on_device(0, NULL, tensors[i], 2 * NT_MIB, 1));
    }
    assert_ok(nt_acquire(tensors[0], NT_TO_END, 0, NT_READ, NULL, NULL));
    assert_ok(nt_demote(tensors[3], NT_TO_END));
    await_stat("pending.bytes", 0, 0);
    assert_ok(nt_device_trim(0, 0, &given));
    assert_int_equal(given, 2 * NT_MIB);
    assert_ok(nt_device_trim(0, 1, &given));
    assert_int_equal(given, 2 * NT_MIB);
    assert_ok(nt_device_trim(0, UINT64_MAX, &given));
    assert_int_equal(given, 2 * NT_MIB);
    assert_int_equal(device_info(0).used_bytes, 2 * NT_MIB);
    assert_fails(nt_device_trim(99, 0, NULL), NT_ERR_NOT_FOUND, "no device 99");
    assert_ok(nt_release(tensors[0], NT_TO_END, 0, NULL));
    for (size_t i = 0; i < 4; i++) {
        assert_true(counts_from(tensors[i], 2 * NT_MIB, 1));
        nt_free(tensors[i]);
    }
}

int run_steady_state_tests(void)
{
    const struct CMUnitTest steady[] = {
        TEST(streaming_neither_allocates_nor_frees_after_its_first_pass),
        TEST(promoting_ahead_does_not_push_out_a_large_tensor),
        TEST(promotion_in_a_loop_is_known_without_its_ghost),
        TEST(idle_process_frees_nothing),
        TEST(model_with_larger_tensors_takes_over_the_device),
        TEST(trim_gives_back_what_is_unused_and_then_what_is_wanted),
    };
    start_counting();
    return cmocka_run_group_tests(steady, NULL, NULL);
}
