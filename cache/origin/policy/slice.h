/* A piece of someone else's text, for parsing without copies and in any locale. */
#ifndef NT_CACHE_ORIGIN_POLICY_SLICE_H
#define NT_CACHE_ORIGIN_POLICY_SLICE_H

#include "common/util.h"

typedef struct nt_slice {
    const char *start; /* never NULL */
    size_t length;
} nt_slice;

/* The arguments for "%.*s". */
#define NT_SLICE_ARGS(slice) (int)(slice).length, (slice).start

#define NT_DIGITS "0123456789"
#define NT_LOWER "abcdefghijklmnopqrstuvwxyz"
#define NT_ALPHANUMERIC NT_DIGITS NT_LOWER "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

static inline char nt_lower(char c)
{
    return (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
}

/* NULL gives an empty slice. */
nt_slice nt_slice_of(const char *text);
nt_slice nt_slice_trim(nt_slice slice);
nt_slice nt_slice_trim_end(nt_slice slice, char c);

/* Takes from `rest` what comes before the first of `separators`, and that separator; or all. */
nt_slice nt_slice_next(nt_slice *rest, const char *separators);

/* Takes `prefix`, in either case, from `rest` if it is there. */
bool nt_slice_skip(nt_slice *rest, const char *prefix);

/* Takes a decimal number below 2^63 from `rest`. */
bool nt_slice_number(nt_slice *rest, uint64_t *number);

bool nt_slice_equals(nt_slice slice, const char *text);
bool nt_slice_is(nt_slice slice, const char *text);    /* in either case */
bool nt_slice_holds(nt_slice slice, const char *text); /* in either case */
bool nt_slice_ends_with(nt_slice slice, const char *text);
bool nt_slice_is_made_of(nt_slice slice, const char *characters); /* and is not empty */
bool nt_slice_has_control(nt_slice slice);

/* Whether it is among the NULL-terminated `words`, in either case. */
bool nt_slice_is_one_of(nt_slice slice, const char *const *words);

/* False, and leaves `into` empty, if it does not fit. */
bool nt_slice_copy(nt_slice slice, char *into, size_t size);

/* For free(), or NULL with the error set. */
char *nt_slice_dup(nt_slice slice);

#endif
