/* What is held must not keep a much larger segment from a copy that the limit has room for. */
#include "tests/allocator/device/suite.h"

#include "private/python.h"

#define UNIT (16 * NT_KIB) /* a 64th of the limit */

typedef struct tensor {
    char *start;
    size_t bytes;
} tensor;

static char *file;
static size_t file_bytes;

static void start(void)
{
    restart("NT_DEVICE_LIMIT=1M NT_ZERO_COPY=off");
    file = nt_alloc_temporary(4 * NT_MIB);
    file_bytes = 0;
}

static tensor new_tensor(size_t units)
{
    file_bytes += units * UNIT;
    return (tensor){file + file_bytes - units * UNIT, units * UNIT};
}

static tensor use(size_t units)
{
    tensor made = new_tensor(units);
    assert_ok(visit(made.start, made.bytes, 0, NULL));
    return made;
}

static void hold(tensor self)
{
    assert_ok(nt_acquire(self.start, self.bytes, 0, NT_READ, NULL, NULL));
}

static void release(tensor self)
{
    assert_ok(nt_release(self.start, self.bytes, 0, NULL));
}

static void held_copy_leaves_room_for_a_large_one(void **state)
{
    (void)state;
    static const struct {
        size_t used[4], held, last;
    } cases[] = {
        {{54, 5, 5}, 4, 54}, {{54, 5, 5}, 8, 54}, {{60}, 6, 56}, {{40, 20}, 4, 40}, {{40}, 30, 34}};
    for (size_t i = 0; i < NT_COUNT_OF(cases); i++) {
        start();
        for (const size_t *units = cases[i].used; *units; units++)
            (void)use(*units);
        tensor held = new_tensor(cases[i].held);
        hold(held);
        (void)use(cases[i].last);
        release(held);
        nt_free(file);
    }
}

/* Each small one comes to lie in a segment of 24. */
static void copy_moves_rather_than_keep_a_second_large_segment(void **state)
{
    (void)state;
    start();
    (void)use(24);
    (void)use(24);
    (void)use(16);
    tensor first = use(2);
    (void)use(22);
    tensor second = use(2);
    assert_ok(add_on_device(0, NULL, (uint32_t *)second.start, second.bytes, 7));
    hold(first);
    hold(second);
    (void)use(30);
    release(first);
    release(second);
    assert_true(counts_from((uint32_t *)second.start, 4, 7));
    nt_free(file);
}

static void grant_cuts_no_large_segment_while_it_has_a_choice(void **state)
{
    (void)state;
    start();
    (void)use(30);
    (void)use(30);
    (void)use(4);
    void *grant = ntx_segment_alloc(6 * UNIT, 0, NULL);
    assert_ok(status_of(grant));
    (void)use(56);
    ntx_segment_free(grant, 0, 0, NULL);
    nt_free(file);
}

static void large_segment_is_cut_rather_than_fail(void **state)
{
    (void)state;
    start();
    (void)use(32);
    tensor large = use(32);
    tensor small = use(2);
    hold(small);
    hold(large);
    void *grant = ntx_segment_alloc(10 * UNIT, 0, NULL);
    assert_ok(status_of(grant));
    ntx_segment_free(grant, 0, 0, NULL);
    release(small);
    release(large);
    nt_free(file);
}

int run_stranding_tests(void)
{
    const struct CMUnitTest stranding[] = {
        TEST(held_copy_leaves_room_for_a_large_one),
        TEST(copy_moves_rather_than_keep_a_second_large_segment),
        TEST(grant_cuts_no_large_segment_while_it_has_a_choice),
        TEST(large_segment_is_cut_rather_than_fail),
    };
    return cmocka_run_group_tests(stranding, NULL, NULL);
}
