/* The store's hashes, all XXH3. */
#ifndef NT_CACHE_STORE_CHECKSUM_H
#define NT_CACHE_STORE_CHECKSUM_H

#include "common/util.h"

enum {
    NT_KEY_DIGITS = 32
};

typedef struct nt_key {
    char hex[NT_KEY_DIGITS + 1];
} nt_key;

uint64_t nt_checksum(const void *bytes, size_t length, uint64_t seed);

/* A name for a file of ours, from any text. */
nt_key nt_key_of(const char *text);

/* Whether `text` starts with a key, and that key. */
bool nt_key_parse(const char *text, nt_key *key);

#endif
