/* Carrying what release 0.1.0 cached over to today's keys. Its keys left out a redirect's host and
 * most of its parameters, and NT_HEADERS, and they held an unsalted hash of a URL's secrets. Only
 * the URL, with its secrets, and the origin's answer give the new key. So each file is carried over
 * when it is next opened online, and until then it is used where it lies. */
#ifndef NT_CACHE_API_OPEN_UPGRADE_H
#define NT_CACHE_API_OPEN_UPGRADE_H

#include "cache/origin/origin.h"

typedef enum nt_upgrade {
    NT_UPGRADE_DONE,     /* the entry has its new key, or is of no more use */
    NT_UPGRADE_NEEDLESS, /* the old note and the old entry are right as they are */
    NT_UPGRADE_PUT_OFF   /* the entry is in use or read-only: open it by the old token */
} nt_upgrade;

/* For an origin that has just been probed, and of which 0.1.0 noted `old_token`. */
nt_upgrade nt_upgrade_file(const nt_locator *locator, const nt_origin *origin,
                           const char *old_token);

/* Whether all that the entry of `old_token` holds is the same as in these bytes of the whole file.
 */
bool nt_upgrade_entry_agrees(const nt_locator *locator, const char *old_token, const char *bytes,
                             uint64_t size);

/* Renames a profile that is named by an unsalted hash of the locator's secrets. */
void nt_upgrade_profile(const nt_locator *locator);

#endif
