/* Which commit a branch of the Hub means while the Hub cannot be asked. It is one commit for all of
 * a repository's files: the newer of what our cache and the user's Hub cache last saw. But a Hub
 * cache with only a part of its commit does not hide a model that we hold, or else our
 * largest file. */
#ifndef NT_CACHE_API_OPEN_HUB_REFS_H
#define NT_CACHE_API_OPEN_HUB_REFS_H

#include "cache/origin/locator.h"

/* Both take a locator of the Hub. One that names a commit means that commit. */
bool nt_hub_refs_resolve(const nt_locator *locator, char commit[NT_HASH_BYTES]);

/* The Hub has just said that the branch is at `commit`, of a file of that size, or with
 * NT_SIZE_UNKNOWN, in a listing. */
void nt_hub_refs_update(const nt_locator *locator, const char *commit, uint64_t size);

/* The commit that a listing of the Hub is of. */
bool nt_hub_refs_of_listing(const char *listing, char commit[NT_HASH_BYTES]);

#endif
