/* Failures. A function that fails sets this thread's sentence and returns its status:
 *
 *     return nt_fail(NT_ERR_RANGE, "cannot map %s: it has only %s", name, size);
 *
 * A sentence says what, where and what to do, in lower case and with no full stop. */
#ifndef NT_COMMON_ERROR_H
#define NT_COMMON_ERROR_H

#include "common/util.h"
#include "nettensors/core.h"

enum {
    NT_ERROR_BYTES = 1024
};

/* A failure as a value, to keep it or to hand it to another thread. */
typedef struct nt_error {
    nt_status status;
    char message[NT_ERROR_BYTES];
} nt_error;

/* Sets this thread's error, with control characters escaped. Keeps errno. An argument may be
 * nt_last_error(), to say more about it. */
void nt_error_set(nt_status status, const char *format, ...) NT_PRINTF(2, 3);

/* The same, followed by the meaning of the errno value `code`, which also chooses the status. */
void nt_error_set_errno(int code, const char *format, ...) NT_PRINTF(2, 3);

/* nt_last_status(), for a caller that knows there was a failure: never NT_OK. */
static inline nt_status nt_failure(void)
{
    nt_status status = nt_last_status();
    return status != NT_OK ? status : NT_ERR_SYSTEM;
}

/* Macros, so that the compiler and the analyser see that a failure is never NT_OK. */
#define nt_fail(...) (nt_error_set(__VA_ARGS__), nt_failure())
#define nt_fail_errno(...) (nt_error_set_errno(__VA_ARGS__), nt_failure())
#define nt_fail_heap() nt_fail(NT_ERR_NO_MEMORY, "the system has no memory left for bookkeeping")

/* Stores `status` and, if that is a failure, this thread's sentence. */
void nt_error_save(nt_error *error, nt_status status);

/* Returns the stored status and, if that is a failure, makes it this thread's. */
nt_status nt_error_raise(const nt_error *error);

#endif
