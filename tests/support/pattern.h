/* Test data that is a function of a seed and the offset. No aligned 8-byte word is zero, no two of
 * one seed are equal, and every word changes with the seed: holes, shifts and mixes all show. */
#ifndef NT_TESTS_SUPPORT_PATTERN_H
#define NT_TESTS_SUPPORT_PATTERN_H

#include "common/util.h"

void nt_pattern_fill(void *into, uint64_t seed, uint64_t offset, size_t length);

/* Reads each of `bytes` once, in rising order, and stops soon after a wrong one. */
bool nt_pattern_matches(const void *bytes, uint64_t seed, uint64_t offset, size_t length);

unsigned char nt_pattern_byte(uint64_t seed, uint64_t offset);

#endif
