#include "cache/origin/policy/slice.h"

#include <string.h>

#include "common/text.h"

static bool is_among(char c, const char *characters)
{
    return c != '\0' && strchr(characters, c);
}

static void advance(nt_slice *slice, size_t length)
{
    slice->start += length;
    slice->length -= length;
}

nt_slice nt_slice_of(const char *text)
{
    return text ? (nt_slice){text, strlen(text)} : (nt_slice){"", 0};
}

nt_slice nt_slice_trim(nt_slice slice)
{
    while (slice.length && is_among(slice.start[0], " \t\r\n"))
        advance(&slice, 1);
    while (slice.length && is_among(slice.start[slice.length - 1], " \t\r\n"))
        slice.length--;
    return slice;
}

nt_slice nt_slice_trim_end(nt_slice slice, char c)
{
    while (slice.length && slice.start[slice.length - 1] == c)
        slice.length--;
    return slice;
}

nt_slice nt_slice_next(nt_slice *rest, const char *separators)
{
    nt_slice first = {rest->start, 0};
    while (first.length < rest->length && !is_among(first.start[first.length], separators))
        first.length++;
    advance(rest, nt_min(first.length + 1, rest->length));
    return first;
}

bool nt_slice_skip(nt_slice *rest, const char *prefix)
{
    size_t length = 0;
    for (; prefix[length]; length++) {
        if (length == rest->length || nt_lower(rest->start[length]) != nt_lower(prefix[length]))
            return false;
    }
    advance(rest, length);
    return true;
}

bool nt_slice_number(nt_slice *rest, uint64_t *number)
{
    const char *start = rest->start;
    for (*number = 0; rest->length && is_among(rest->start[0], NT_DIGITS); advance(rest, 1)) {
        uint64_t digit = (uint64_t)(rest->start[0] - '0');
        if (*number > (INT64_MAX - digit) / 10)
            return false;
        *number = *number * 10 + digit;
    }
    return rest->start != start;
}

bool nt_slice_equals(nt_slice slice, const char *text)
{
    return slice.length == strlen(text) && memcmp(slice.start, text, slice.length) == 0;
}

bool nt_slice_is(nt_slice slice, const char *text)
{
    return nt_slice_skip(&slice, text) && slice.length == 0;
}

bool nt_slice_holds(nt_slice slice, const char *text)
{
    for (; slice.length; advance(&slice, 1)) {
        if (nt_slice_skip(&slice, text))
            return true;
    }
    return false;
}

bool nt_slice_ends_with(nt_slice slice, const char *text)
{
    advance(&slice, nt_less(slice.length, strlen(text)));
    return nt_slice_equals(slice, text);
}

bool nt_slice_is_made_of(nt_slice slice, const char *characters)
{
    for (size_t i = 0; i < slice.length; i++) {
        if (!is_among(slice.start[i], characters))
            return false;
    }
    return slice.length > 0;
}

bool nt_slice_has_control(nt_slice slice)
{
    for (size_t i = 0; i < slice.length; i++) {
        if ((unsigned char)slice.start[i] < ' ' || slice.start[i] == '\x7f')
            return true;
    }
    return false;
}

bool nt_slice_is_one_of(nt_slice slice, const char *const *words)
{
    while (*words && !nt_slice_is(slice, *words))
        words++;
    return *words;
}

bool nt_slice_copy(nt_slice slice, char *into, size_t size)
{
    size_t length = slice.length < size ? slice.length : 0;
    memcpy(into, slice.start, length);
    into[length] = '\0';
    return length == slice.length;
}

char *nt_slice_dup(nt_slice slice)
{
    return nt_text_format("%.*s", NT_SLICE_ARGS(slice));
}
