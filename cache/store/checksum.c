#include "cache/store/checksum.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#ifdef NT_HAVE_XXH_DISPATCH
#include <xxh_x86dispatch.h> /* the same hashes, on the widest vectors that this processor has */
#else
#include <xxhash.h>
#endif

uint64_t nt_checksum(const void *bytes, size_t length, uint64_t seed)
{
    return XXH3_64bits_withSeed(bytes, length, seed);
}

nt_key nt_key_of(const char *text)
{
    XXH128_hash_t hash = XXH3_128bits(text, strlen(text));
    nt_key key;
    snprintf(key.hex, sizeof key.hex, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
    return key;
}

bool nt_key_parse(const char *text, nt_key *key)
{
    if (strspn(text, "0123456789abcdef") != NT_KEY_DIGITS)
        return false;
    memcpy(key->hex, text, NT_KEY_DIGITS);
    key->hex[NT_KEY_DIGITS] = '\0';
    return true;
}
