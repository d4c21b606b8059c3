/* Workspaces, on the host alone. device/test_limits.c has them on a device. */
#include "tests/allocator/harness.h"

#include "tests/support/pattern.h"

static void second_cycle_is_all_pointer_bumps(void **state)
{
    (void)state;
    static const size_t sizes[] = {100, 3 * NT_MIB, 0, 70000};
    nt_workspace *workspace = nt_workspace_new(0, "step");
    for (int cycle = 0; cycle < 3; cycle++) {
        char *ptrs[4];
        uint64_t calls = stat_now("alloc.calls");
        assert_ok(nt_workspace_enter(workspace));
        for (size_t i = 0; i < 4; i++) {
            ptrs[i] = nt_workspace_alloc(workspace, sizes[i]);
            assert_true(ptrs[i] && (uintptr_t)ptrs[i] % 256 == 0);
            assert_string_equal(info_of(ptrs[i]).tag, "step");
            nt_pattern_fill(ptrs[i], i, 0, sizes[i]);
        }
        for (size_t i = 0; i < 4; i++)
            assert_true(nt_pattern_matches(ptrs[i], i, 0, sizes[i]));
        assert_int_equal(stat_now("alloc.calls") - calls, cycle == 0 ? 4 : 0);
        assert_true(cycle == 0 || ptrs[1] == ptrs[0] + 256);
        assert_ok(nt_workspace_leave(workspace));
    }
    assert_int_equal(stat_grown("workspace.overflows"), 4);
    assert_ok(nt_workspace_free(workspace));
}

static void inner_scope_frees_only_its_own(void **state)
{
    (void)state;
    nt_workspace *workspace = nt_workspace_new(1024, NULL);
    assert_ok(nt_workspace_enter(workspace));
    char *outer = nt_workspace_alloc(workspace, 256);
    assert_ok(nt_acquire(outer, 256, NT_HOST, NT_WRITE, NULL, NULL));
    assert_ok(nt_workspace_enter(workspace));
    char *inner = nt_workspace_alloc(workspace, 256);
    assert_non_null(nt_workspace_alloc(workspace, 5000));
    assert_int_equal(stat_now("alloc.bytes"), 1024 + 5000);
    assert_ok(nt_workspace_leave(workspace));
    assert_int_equal(stat_now("alloc.bytes"), 1024);
    assert_ptr_equal(nt_workspace_alloc(workspace, 1), inner);
    assert_ok(nt_release(outer, 256, NT_HOST, NULL));
    assert_ok(nt_workspace_free(workspace));
}

static void misuse_is_an_error_and_frees_nothing(void **state)
{
    (void)state;
    nt_workspace *workspace = nt_workspace_new(1024, NULL);
    assert_fails(status_of(nt_workspace_alloc(workspace, 1)), NT_ERR_INVALID, "no scope is open");
    assert_fails(nt_workspace_leave(workspace), NT_ERR_INVALID, "no scope is open");
    assert_ok(nt_workspace_enter(workspace));
    assert_fails(status_of(nt_workspace_alloc(workspace, SIZE_MAX)), NT_ERR_NO_MEMORY, "overflow");
    char *ptrs[] = {nt_workspace_alloc(workspace, 8), nt_workspace_alloc(workspace, 5000)};
    for (size_t i = 0; i < 2; i++) {
        assert_fails(status_of_free(ptrs[i]), NT_ERR_INVALID, "workspace");
        assert_fails(status_of(nt_realloc(ptrs[i], 9)), NT_ERR_INVALID, "not plain heap memory");
        assert_fails(nt_acquire(ptrs[i], NT_TO_END, NT_HOST, NT_READ, NULL, NULL), NT_ERR_INVALID,
                     "give a length");
        assert_ok(nt_acquire(ptrs[i], 8, NT_HOST, NT_READ, NULL, NULL));
        assert_fails(nt_workspace_leave(workspace), NT_ERR_BUSY, "still acquired");
        assert_fails(nt_workspace_free(workspace), NT_ERR_BUSY, "still acquired");
        assert_int_equal(stat_now("alloc.bytes"), 1024 + 5000);
        assert_ok(nt_release(ptrs[i], 8, NT_HOST, NULL));
    }
    assert_ok(nt_workspace_free(workspace));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(second_cycle_is_all_pointer_bumps),
        TEST(inner_scope_frees_only_its_own),
        TEST(misuse_is_an_error_and_frees_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
