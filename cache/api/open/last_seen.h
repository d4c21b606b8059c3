/* What a URL named when its origin was last asked: a file's version, or a listing. Recalling gives
 * text for free(), or NULL. Remembering is best effort. The lifecycle must have been entered. */
#ifndef NT_CACHE_API_OPEN_LAST_SEEN_H
#define NT_CACHE_API_OPEN_LAST_SEEN_H

#include "cache/origin/origin.h"
#include "cache/store/store.h"

/* Gives a new locator its key in this cache. The rest need that. */
nt_status nt_last_seen_prepare(nt_locator *locator);

/* A version token from our own cache. */
char *nt_last_seen_version(const nt_locator *locator);

/* One from the user's Hub cache, where nothing tells that the file is whole. */
char *nt_last_seen_download(const nt_locator *locator);

/* Empty if the locator is known to name a file. One from the Hub cache is not complete. */
char *nt_last_seen_listing(const nt_locator *locator, bool *is_complete);

/* A hash of the locator's version or listing as noted now, or on the Hub of its branch's commit.
 * Take it before asking: if it has moved by the time of the answer, the answer may be the older. */
nt_key nt_last_seen_stamp(const nt_locator *locator, nt_store_file kind);
bool nt_last_seen_has_moved(const nt_locator *locator, nt_store_file kind, nt_key stamp);

/* Both take what the origin has just said. */
void nt_last_seen_remember_version(const nt_locator *locator, const nt_version_facts *facts);
void nt_last_seen_remember_listing(const nt_locator *locator, const char *listing);

/* Whether a failure is one after which the past may stand in. If so, says that it does. */
bool nt_last_seen_falls_back(const nt_locator *locator, nt_status status);

/* Whether that has just happened to this process. */
bool nt_last_seen_has_fallen_back(void);

/* The failure for a locator of which nothing is recalled, when its origin cannot be asked. */
nt_status nt_last_seen_fail(const nt_locator *locator);

#endif
