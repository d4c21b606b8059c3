/* cmocka, with the headers that it expects before it. */
#ifndef NT_TESTS_CMOCKA_ALL_H
#define NT_TESTS_CMOCKA_ALL_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "nettensors/core.h"

/* cmocka's failures jump away, which it does not tell the analyser. */
#ifdef __clang_analyzer__
#include <stdlib.h>
#undef assert_true
#undef assert_non_null
#undef fail_msg
#define assert_true(condition) ((condition) ? (void)0 : abort())
#define assert_non_null(pointer) assert_true(pointer)
#define fail_msg(...) (print_error(__VA_ARGS__), abort())
#endif

static inline void check_status(nt_status got, nt_status expected, const char *words,
                                const char *file, int line)
{
    if (got == expected && (!words || strstr(nt_last_error(), words)))
        return;
    print_error("expected status %d and \"%s\", got status %d and \"%s\"\n", expected,
                words ? words : "", got, got == NT_OK ? "" : nt_last_error());
    _fail(file, line);
#ifdef __clang_analyzer__
    abort();
#endif
}

/* The call succeeds. */
#define assert_ok(call) check_status(call, NT_OK, NULL, __FILE__, __LINE__)

/* The call fails with `status`, and its sentence holds `words`. */
#define assert_fails(call, status, words) check_status(call, status, words, __FILE__, __LINE__)

#endif
