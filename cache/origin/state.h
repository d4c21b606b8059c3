/* The inside of an origin. Unless a field says otherwise, it is under the net's state lock. */
#ifndef NT_CACHE_ORIGIN_STATE_H
#define NT_CACHE_ORIGIN_STATE_H

#include "cache/origin/cookies.h"
#include "cache/origin/locator.h"

enum {
    NT_REGION_BYTES = 64
};

struct nt_origin {
    nt_list node; /* among the net's live or retired origins; under the net's inbox lock */
    nt_net *net;
    const nt_locator *locator; /* may be gone once the origin is retired */

    nt_file_version version;
    nt_version_facts facts;
    char *identity;
    char *public_identity;
    char *version_token;
    char *path;
    char *pinned_url;
    char *pinned_key;

    /* Where reads go. While an indirect origin has no target, one transfer looks for it and the
     * others wait. */
    bool is_indirect;
    char *target;        /* clean; as a rule a secret */
    uint64_t generation; /* of the target */
    nt_transfer *finder;
    nt_list waiters;
    nt_cookie_jar *cookies;
    char region[NT_REGION_BYTES]; /* of an S3 bucket, once it has corrected us */

    /* How it has behaved. The first two are estimates, which may lose an update to a race. */
    _Atomic uint64_t usual_wait_ms; /* for a head, or the next bytes: the longest of late, or 0 */
    _Atomic uint64_t last_served_made_ms; /* when the youngest request that it served was made */
    _Atomic uint64_t wait_ns;             /* any thread */
    bool is_uneven;                       /* so a request that is overtaken may still be served */
    uint64_t quiet_until_ms;              /* by its own wish */
    unsigned forgivable_wholes; /* 200s in a row that may be strays, going by what it has shown */

    /* Once it is known to ignore Range, all its jobs go to the thread that has its reply open. */
    nt_net_thread *_Atomic streamer; /* or NULL; any thread */
    nt_exchange *parked;             /* that reply, between two reads */
};

/* Fixes the version and the facts. */
nt_status nt_origin_set_version(nt_origin *origin, const nt_file_version *version);

/* Notes what a probe's reply says about ranges. */
void nt_origin_note_ranges(nt_origin *origin, const nt_reply *reply);

/* Sends reads to a copy of `url`, or with NULL to the file's own URL, and lets waiters go on. */
nt_status nt_origin_set_target(nt_origin *origin, const char *url);

/* Makes the next read find the target again, unless one has since `generation`. */
void nt_origin_forget_target(nt_origin *origin, uint64_t generation);

/* Lets the waiters go on; or, given a `refusal`, ends them with it. */
void nt_origin_release_waiters(nt_origin *origin, const nt_error *refusal);

void nt_origin_destroy(nt_origin *origin);

#endif
