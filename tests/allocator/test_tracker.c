#include "tests/cmocka_all.h"

#include "allocator/index.h"
#include "nettensors.h"

static void any_interior_pointer_finds_its_point(void **state)
{
    (void)state;
    for (size_t bytes = 1; bytes < 3 * NT_GIB / 16; bytes += bytes / 3 + 1) {
        char *ptr = nt_alloc(bytes);
        assert_non_null(ptr);
        for (size_t at = 0; at < bytes; at += bytes / 97 + 1)
            assert_ptr_equal(nt_index_find(ptr + at)->base, ptr);
        assert_ptr_equal(nt_index_find(ptr + bytes - 1)->base, ptr);
        assert_null(nt_index_find(ptr + bytes));
        nt_free(ptr);
        assert_null(nt_index_find(ptr));
    }
    nt_shutdown();
    uint64_t used = 1;
    assert_ok(nt_stat("host.bytes", &used));
    assert_int_equal(used, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_interior_pointer_finds_its_point)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
