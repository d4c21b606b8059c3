#include "tests/support/pattern.h"

#include <endian.h>
#include <string.h>

/* Words start odd and grow by twice an odd number, so they stay odd and repeat only after 2^63. */
#define STEP (2 * UINT64_C(0x9e3779b97f4a7c15))

enum {
    WORD = sizeof(uint64_t),
    RUN_BYTES = 4096
};

static uint64_t word_at(uint64_t seed, uint64_t offset)
{
    uint64_t first = (seed + 1) * UINT64_C(0xbf58476d1ce4e5b9);
    first = (first ^ first >> 31) * UINT64_C(0x94d049bb133111eb);
    return (first | 1) + offset / WORD * STEP;
}

unsigned char nt_pattern_byte(uint64_t seed, uint64_t offset)
{
    return (unsigned char)(word_at(seed, offset) >> offset % WORD * 8);
}

void nt_pattern_fill(void *into, uint64_t seed, uint64_t offset, size_t length)
{
    unsigned char *out = into;
    size_t at = 0;
    for (; at < length && (offset + at) % WORD != 0; at++)
        out[at] = nt_pattern_byte(seed, offset + at);
    size_t words = (length - at) / WORD;
    uint64_t word = word_at(seed, offset + at);
    for (size_t i = 0; i < words; i++, word += STEP)
        memcpy(out + at + i * WORD, &(uint64_t){htole64(word)}, WORD);
    for (at += words * WORD; at < length; at++)
        out[at] = nt_pattern_byte(seed, offset + at);
}

/* The bits in which whole words differ from the pattern. */
static uint64_t difference(const unsigned char *in, uint64_t word, size_t words)
{
    uint64_t wrong = 0;
    for (size_t i = 0; i < words; i++, word += STEP) {
        uint64_t found = 0;
        memcpy(&found, in + i * WORD, WORD);
        wrong |= le64toh(found) ^ word;
    }
    return wrong;
}

bool nt_pattern_matches(const void *bytes, uint64_t seed, uint64_t offset, size_t length)
{
    const unsigned char *in = bytes;
    for (size_t at = 0; at < length;) {
        size_t words = (offset + at) % WORD ? 0 : nt_min(length - at, RUN_BYTES) / WORD;
        if (words ? difference(in + at, word_at(seed, offset + at), words) != 0
                  : in[at] != nt_pattern_byte(seed, offset + at))
            return false;
        at += words ? words * WORD : 1;
    }
    return true;
}
