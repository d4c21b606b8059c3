#include "cache/origin/policy/validator.h"

#include <stdlib.h>
#include <string.h>

enum {
    MIN_DIGEST_LENGTH = 27, /* SHA-1 in base64; a date in nanoseconds and a size are shorter */
    MIN_DIGEST_SYMBOLS = 8, /* MinIO gives 32 zeros where it has no hash */
    MD5_DIGITS = 32,

    /* How far before the reply's Date a date must lie to need no second look. A server that makes
     * an ETag reads the file's date itself. A bare date gets RFC 7232's margin for two clocks. */
    TAG_MARGIN_S = 3,
    DATE_MARGIN_S = 60,

    /* Nix, ko and Jib use the first seconds of 1970, and ZIP and buildpacks the start of 1980. */
    START_OF_1981 = 347155200,
    BAZEL_DATE = 946684800
};

static bool is_varied(nt_slice word)
{
    size_t symbols = 0;
    for (size_t i = 0; i < word.length; i++)
        symbols += !memchr(word.start, word.start[i], i);
    return symbols >= MIN_DIGEST_SYMBOLS;
}

bool nt_validator_is_digest(nt_slice tag)
{
    while (tag.length) {
        nt_slice word = nt_slice_next(&tag, "-:._");
        if (word.length >= MIN_DIGEST_LENGTH && is_varied(word) &&
            nt_slice_is_made_of(word, NT_ALPHANUMERIC "+/="))
            return true;
    }
    return false;
}

static bool read_hex(nt_slice word, uint64_t *number)
{
    char digits[sizeof "0123456789abcdef"];
    if (!nt_slice_is_made_of(word, NT_DIGITS "abcdef") ||
        !nt_slice_copy(word, digits, sizeof digits))
        return false;
    *number = strtoull(digits, NULL, 16);
    return true;
}

/* nginx writes "SECONDS-SIZE", and Apache "[INODE-]SIZE-MICROSECONDS". */
bool nt_validator_date_in_tag(nt_slice tag, uint64_t size, uint64_t *modified)
{
    uint64_t numbers[3];
    size_t count = 0;
    while (tag.length) {
        if (count == NT_COUNT_OF(numbers) || !read_hex(nt_slice_next(&tag, "-"), &numbers[count++]))
            return false;
    }
    if (count == 2 && numbers[1] == size)
        *modified = numbers[0];
    else if (count >= 2 && numbers[count - 2] == size)
        *modified = numbers[count - 1] / 1000000;
    else
        return false;
    return true;
}

bool nt_validator_is_fixed_date(uint64_t modified)
{
    return modified < START_OF_1981 || modified == BAZEL_DATE;
}

nt_strength nt_validator_date_strength(uint64_t modified, uint64_t now)
{
    if (nt_validator_is_fixed_date(modified))
        return NT_STRENGTH_NONE;
    return nt_less(now, modified) >= DATE_MARGIN_S ? NT_STRENGTH_FULL : NT_STRENGTH_RECENT;
}

nt_strength nt_validator_strength(const nt_reply *reply, nt_slice tag, uint64_t size)
{
    uint64_t modified = 0;
    uint64_t now = 0;
    if (size == 0 || !(nt_reply_date(reply, "Last-Modified", &modified) ||
                       nt_validator_date_in_tag(tag, size, &modified)))
        return NT_STRENGTH_FULL;
    bool is_placeholder = nt_validator_is_fixed_date(modified);
    /* Starlette's ETag is an MD5 of the date and the size. An object store has true dates. */
    bool may_hash_date = tag.length == MD5_DIGITS && nt_slice_is_made_of(tag, NT_DIGITS "abcdef");
    if (nt_validator_is_digest(tag) && !(is_placeholder && may_hash_date))
        return NT_STRENGTH_FULL;
    bool has_clock = nt_reply_date(reply, "Date", &now);
    if (is_placeholder || !tag.length)
        return nt_validator_date_strength(modified, has_clock ? now : 0);
    return has_clock && nt_less(now, modified) >= TAG_MARGIN_S ? NT_STRENGTH_FULL
                                                               : NT_STRENGTH_RECENT;
}

nt_reuse nt_validator_reuse(const nt_reply *reply)
{
    static const char *const confirming[] = {"no-cache", "must-revalidate", NULL};
    nt_reuse reuse = NT_REUSE_ALWAYS;
    for (nt_slice lines = nt_slice_of(reply->fields.bytes); lines.length;) {
        nt_slice directives = nt_slice_next(&lines, "\n");
        if (!nt_slice_skip(&directives, "Cache-Control:"))
            continue;
        while (directives.length) {
            nt_slice directive = nt_slice_trim(nt_slice_next(&directives, ","));
            if (nt_slice_is(directive, "no-store"))
                return NT_REUSE_NEVER;
            if (nt_slice_is_one_of(directive, confirming))
                reuse = NT_REUSE_CONFIRMED;
        }
    }
    return reuse;
}
