/* Which version of a file to open: the one that its origin names, or if that cannot be asked, the
 * one last seen. In two steps, so that many can be asked for at once. */
#ifndef NT_CACHE_API_OPEN_LOOKUP_H
#define NT_CACHE_API_OPEN_LOOKUP_H

#include "cache/api/open/version_set.h"
#include "cache/pager/net_job.h"
#include "cache/store/store.h"

/* The caller sets the net job's locator, and may set the three fields after the net job. */
typedef struct nt_lookup {
    nt_net_job net_job;
    char *token; /* if set, the version to open; else the one last seen, or NULL. For free() */
    nt_version_set *set;
    bool is_alone; /* see nt_version_set_recall */

    bool is_member; /* of the set: a file of the Hub needs none */
    bool is_probing;
    bool can_use_token;
    nt_key stamp; /* from before the probe */
} nt_lookup;

/* Sends the probe, if there is to be one. The lifecycle must have been entered. */
nt_status nt_lookup_begin(nt_lookup *lookup);

/* Makes the net job's origin that version. */
nt_status nt_lookup_finish(nt_lookup *lookup);

/* For a version with no validator, once it has been downloaded. */
void nt_lookup_note_download(const nt_lookup *lookup, const char *bytes, uint64_t size);

/* At any point. */
void nt_lookup_end(nt_lookup *lookup);

#endif
