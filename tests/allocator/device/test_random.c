/* Seeded acquires, kernels, frees and pressure, against plain arrays that do the same on the host.
 */
#include "tests/allocator/device/suite.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/support/pattern.h"
#include "tests/support/server.h"

enum {
    TENSORS = 8,
    STREAMS = 3,
    MAX_WORDS = 96 << 10,
    WEIGHT_WORDS = 4 * MAX_WORDS,
    THREADS = 4
};

typedef struct tensor {
    uint32_t *words;
    uint32_t *model;
    size_t count;
} tensor;

/* cmocka's assertions are for the main thread, so a player only notes its first failure. */
typedef struct player {
    uint64_t seed;
    int steps;
    int device_count;
    void *streams[2][STREAMS];
    tensor tensors[TENSORS];
    tensor shared;  /* its own part of a point that all players use */
    tensor weights; /* remote and read-only, and the same for all */
    char failure[1200];
} player;

static nt_test_server server;

static bool check(player *self, bool ok, const char *what)
{
    if (!ok && !self->failure[0])
        (void)snprintf(self->failure, sizeof self->failure, "%s (%s)", what, nt_last_error());
    return ok;
}

static void renew(player *self, tensor *slot)
{
    check(self, status_of_free(slot->words) == NT_OK, "free");
    free(slot->model);
    slot->count = 1 + draw(&self->seed, draw(&self->seed, 3) ? MAX_WORDS : 2000);
    slot->words = draw(&self->seed, 4) ? nt_alloc_with(slot->count * 4, 0, NULL, NT_ALLOC_ZEROED)
                                       : nt_alloc_temporary(slot->count * 4);
    slot->model = calloc(slot->count, 4);
    check(self, slot->words && slot->model, "alloc");
}

/* A part of a tensor, as a tensor. Often the whole, so that ranges also repeat. */
static tensor draw_part(player *self, const tensor *whole, size_t most)
{
    most = nt_min(most, whole->count);
    size_t count = draw(&self->seed, 2) ? most : 1 + draw(&self->seed, most);
    size_t start = draw(&self->seed, whole->count - count + 1);
    return (tensor){whole->words + start, whole->model + start, count};
}

static void use_on_host(player *self, tensor part, nt_access access)
{
    size_t bytes = part.count * 4;
    if (!check(self, nt_acquire(part.words, bytes, NT_HOST, access, NULL, NULL) == NT_OK,
               "acquire"))
        return;
    check(self, access == NT_OVERWRITE || !memcmp(part.words, part.model, bytes), "wrong bytes");
    if (access != NT_READ) {
        uint32_t add = (uint32_t)draw(&self->seed, UINT32_MAX);
        rig_compute((rig_kernel){part.model, NULL, part.count, access == NT_WRITE, add});
        memcpy(part.words, part.model, bytes);
    }
    check(self, nt_release(part.words, bytes, NT_HOST, NULL) == NT_OK, "release");
}

static void use_on_device(player *self, int device, const tensor *into, const tensor *from)
{
    tensor target = draw_part(self, into, from->count);
    size_t skip = draw(&self->seed, from->count - target.count + 1);
    uint32_t keep = (uint32_t)draw(&self->seed, 3) * 3 / 2; /* 0, 1 or 3: none loses a bit */
    uint32_t add = (uint32_t)draw(&self->seed, UINT32_MAX);
    bool has_source = into != from;
    void *stream = self->streams[device][draw(&self->seed, STREAMS)];
    rig_kernel kernel = {target.words, has_source ? from->words + skip : NULL, target.count, keep,
                         add};
    check(self, run_on_device(device, stream, kernel) == NT_OK, "kernel");
    kernel.into = target.model;
    kernel.from = has_source ? from->model + skip : NULL;
    rig_compute(kernel);
}

static void promote(player *self, tensor part, int device)
{
    nt_status status = nt_promote(part.words, part.count * 4, device);
    check(self, status == NT_OK || status == NT_ERR_NO_MEMORY, "promote");
}

static tensor *draw_tensor(player *self)
{
    size_t i = draw(&self->seed, TENSORS + 1);
    return i < TENSORS ? &self->tensors[i] : &self->shared;
}

static void take_step(player *self)
{
    tensor *chosen = draw_tensor(self);
    tensor part = draw_part(self, chosen, SIZE_MAX);
    int device = (int)draw(&self->seed, (uint64_t)self->device_count);
    uint64_t move = draw(&self->seed, 20);
    if (move < 2) {
        tensor weights = draw_part(self, &self->weights, MAX_WORDS);
        if (move == 0)
            promote(self, weights, device);
        use_on_device(self, device, chosen, &weights);
    } else if (move < 11) {
        use_on_device(self, device, chosen, draw_tensor(self));
    } else if (move < 16) {
        use_on_host(self, part, (nt_access)(NT_READ + draw(&self->seed, 3)));
    } else if (move < 18) {
        promote(self, part, device);
    } else if (move < 19) {
        check(self, nt_demote(part.words, part.count * 4) == NT_OK, "demote");
    } else if (chosen != &self->shared) {
        renew(self, chosen);
    }
}

static void *play(void *argument)
{
    player *self = argument;
    for (size_t i = 0; i < TENSORS; i++)
        renew(self, &self->tensors[i]);
    for (int step = 0; step < self->steps && !self->failure[0]; step++)
        take_step(self);
    use_on_host(self, self->shared, NT_READ);
    for (size_t i = 0; i < TENSORS; i++) {
        use_on_host(self, self->tensors[i], NT_READ);
        nt_free(self->tensors[i].words);
        free(self->tensors[i].model);
    }
    return NULL;
}

static void run_players(size_t count, uint64_t seed, int steps)
{
    static player players[THREADS];
    pthread_t threads[THREADS];
    uint32_t *shared = nt_alloc_temporary(count * MAX_WORDS * 4);
    uint32_t *model = calloc(count * MAX_WORDS, 4);
    static uint32_t weights[WEIGHT_WORDS];
    nt_pattern_fill(weights, seed, 0, sizeof weights);
    nt_test_text url = nt_test_server_synthetic(&server, sizeof weights, seed);
    uint32_t *remote = nt_alloc_remote(url.text, 0, NT_TO_END);
    assert_true(shared && model && remote);
    int devices = nt_device_count() < 2 ? 1 : 2;
    for (size_t i = 0; i < count; i++) {
        players[i] = (player){.seed = seed + i, .steps = steps, .device_count = devices};
        players[i].shared = (tensor){shared + i * MAX_WORDS, model + i * MAX_WORDS, MAX_WORDS};
        players[i].weights = (tensor){remote, weights, WEIGHT_WORDS};
        for (int s = 0; s < devices * STREAMS; s++)
            players[i].streams[s / STREAMS][s % STREAMS] = rig_stream_new(s / STREAMS);
        assert_int_equal(pthread_create(&threads[i], NULL, play, &players[i]), 0);
    }
    for (size_t i = 0; i < count; i++) {
        pthread_join(threads[i], NULL);
        for (int s = 0; s < devices * STREAMS; s++)
            rig_stream_free(s / STREAMS, players[i].streams[s / STREAMS][s % STREAMS]);
    }
    nt_free(remote);
    nt_free(shared);
    free(model);
    for (size_t i = 0; i < count; i++) {
        if (players[i].failure[0])
            fail_msg("seed %zu: %s", (size_t)(seed + i), players[i].failure);
    }
}

static void random_use_agrees_with_a_plain_model(void **state)
{
    (void)state;
    static const char *const settings[] = {
        "NT_DEVICE_LIMIT=1500K", "NT_DEVICE_LIMIT=1500K NT_PINNED_LIMIT=1M NT_GC_THREADS=0",
        "NT_DEVICE_LIMIT=1500K NT_CHECK_ACCESS=on", "NT_HOST_LIMIT=6M NT_DEVICE_LIMIT=3M"};
    for (size_t i = 0; i < NT_COUNT_OF(settings); i++) {
        uint64_t demotions = stat_now("device.demotions");
        restart(settings[i]);
        run_players(1, 100 * i, SANITIZED ? 500 : 2000);
        assert_true(stat_now("device.demotions") > demotions);
    }
}

static void threads_evict_each_other_and_every_byte_stays_right(void **state)
{
    (void)state;
    restart("NT_DEVICE_LIMIT=6M NT_PINNED_LIMIT=6M NT_GC_THREADS=2 NT_CHUNK_IDLE=2ms "
            "NT_DEMOTE_IDLE=2ms");
    run_players(THREADS, 1000, SANITIZED ? 500 : 2000);
}

int run_random_tests(void)
{
    const struct CMUnitTest random[] = {
        TEST(random_use_agrees_with_a_plain_model),
        TEST(threads_evict_each_other_and_every_byte_stays_right),
    };
    server = nt_test_server_start(NULL);
    int failures = cmocka_run_group_tests(random, NULL, NULL);
    nt_test_server_stop(&server);
    return failures;
}
