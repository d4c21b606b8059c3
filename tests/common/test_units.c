/* Quantities and text, as people type and read them. */
#include "common/text.h"
#include "common/units.h"
#include "tests/cmocka_all.h"

static void sizes_read_as_people_type_them(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        uint64_t bytes;
    } cases[] = {{"0", 0},
                 {"4096", 4096},
                 {"7B", 7},
                 {"512M", 512 * NT_MIB},
                 {"512m", 512 * NT_MIB},
                 {"8GiB", 8 * NT_GIB},
                 {"8Gi", 8 * NT_GIB},
                 {"1.5 GB", 1500000000},
                 {".5k", 512},
                 {" 2 tib\r\n", 2048 * NT_GIB},
                 {"80%", 800},
                 {"12.5 %", 125},
                 {"0%", 0}};
    for (size_t i = 0; i < NT_COUNT_OF(cases); i++) {
        nt_size size;
        assert_true(nt_parse_size(cases[i].text, &size));
        assert_int_equal(nt_size_resolve(size, 1000), cases[i].bytes);
    }
}

static void what_is_not_a_size_is_refused(void **state)
{
    (void)state;
    static const char *const cases[] = {"",     "GB",   "-1",   "1,5GB", "1.2.3",  "1e9",   "0x10",
                                        "12 X", "101%", "1G B", "nan",   "99999P", "1 GiBs"};
    for (size_t i = 0; i < NT_COUNT_OF(cases); i++) {
        nt_size size;
        if (nt_parse_size(cases[i], &size))
            fail_msg("\"%s\" passed for a size", cases[i]);
    }
}

static void a_bare_duration_is_seconds(void **state)
{
    (void)state;
    uint64_t ms = 0;
    assert_true(nt_parse_duration("0.25", &ms) && ms == 250);
    assert_true(nt_parse_duration("250ms", &ms) && ms == 250);
    assert_true(nt_parse_duration("2 min", &ms) && ms == 120000);
    assert_true(nt_parse_duration("7d", &ms) && ms == 604800000);
    assert_false(nt_parse_duration("soon", &ms));
}

static void sizes_are_shown_short(void **state)
{
    (void)state;
    assert_string_equal(NT_SIZE(1023), "1023 B");
    assert_string_equal(NT_SIZE(1536), "1.5 KiB");
    assert_string_equal(NT_SIZE(NT_MIB - 1), "1 MiB");
    assert_string_equal(NT_SIZE(UINT64_MAX), "16 EiB");
}

static void control_characters_are_escaped_and_other_scripts_are_not(void **state)
{
    (void)state;
    char out[64];
    nt_text_escape(out, sizeof out, "\x1b[2J\n模型 é \xc2\x9b \xff");
    assert_string_equal(out, "\\x1b[2J\\x0a模型 é \\xc2\\x9b \\xff");
    nt_text_escape(out, 6, "a模型");
    assert_string_equal(out, "a模");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_read_as_people_type_them),
        cmocka_unit_test(what_is_not_a_size_is_refused),
        cmocka_unit_test(a_bare_duration_is_seconds),
        cmocka_unit_test(sizes_are_shown_short),
        cmocka_unit_test(control_characters_are_escaped_and_other_scripts_are_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
