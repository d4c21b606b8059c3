/* Files that must be of one version: a model's index and shards. On the Hub a commit sees to that.
 * Elsewhere:
 *
 * 1. The first answer decides for all. If the origin gave it, no file falls back on the cache. If
 *    the origin is down, no file asks it.
 * 2. Once all are open, the origin is asked about each again. If none has changed, there was a
 *    moment between the two rounds at which all were current.
 * 3. Such a set is recorded as one, and only a recorded set is fallen back on. */
#ifndef NT_CACHE_API_OPEN_VERSION_SET_H
#define NT_CACHE_API_OPEN_VERSION_SET_H

#include "cache/origin/origin.h"
#include "cache/origin/policy/buffer.h"

typedef enum nt_set_source {
    NT_SET_UNDECIDED,
    NT_SET_FROM_ORIGIN,
    NT_SET_FROM_CACHE
} nt_set_source;

typedef struct nt_set_member nt_set_member;

/* Start with {0}, and pass it to each listing and mapping of one open. */
typedef struct nt_version_set {
    nt_set_source source;
    bool lost_origin; /* it went down after it had answered */
    char *key;        /* of the record; NULL until a file is recalled */
    char *record;     /* a line for each file: the hash of its key, and its version token */
    nt_buffer lines;  /* the same, for the members */
    nt_set_member *members;
    size_t count;
} nt_version_set;

/* When all the files are open, and still mapped. Fails with NT_ERR_CHANGED if one was replaced. */
nt_status nt_version_set_confirm(nt_version_set *set);

/* After a failure: whether the recorded set can stand in. If so, says so, and starts the set afresh
 * from the cache. */
bool nt_version_set_fall_back(nt_version_set *set);

void nt_version_set_clear(nt_version_set *set);

/* The rest are for open.c. */

/* The token that a file has in the set as last seen, for free(); or NULL. `is_alone` tells an index
 * from the first of many files that a listing gave. */
char *nt_version_set_recall(nt_version_set *set, const nt_locator *locator, bool is_alone);

/* Before the file is mapped. `facts` is NULL for a local file. */
nt_status nt_version_set_add(nt_version_set *set, const char *url, const nt_locator *locator,
                             const nt_version_facts *facts);

/* Says where the last one was mapped. */
void nt_version_set_place(nt_version_set *set, const void *address);

#endif
