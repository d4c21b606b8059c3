/* How much a reply's ETag and Last-Modified can prove, and what its Cache-Control allows. */
#ifndef NT_CACHE_ORIGIN_POLICY_VALIDATOR_H
#define NT_CACHE_ORIGIN_POLICY_VALIDATOR_H

#include "cache/origin/policy/reply.h"

typedef enum nt_strength {
    NT_STRENGTH_FULL,

    /* The file may still change within the second that its date names. The validator holds if it is
     * the same once a second has passed. */
    NT_STRENGTH_RECENT,

    /* Its date is one that reproducible builds give to every version of a file. */
    NT_STRENGTH_NONE
} nt_strength;

/* Whether an ETag, without its quotes, has the form of a hash of the content. */
bool nt_validator_is_digest(nt_slice tag);

/* The date that a web server's ETag spells out, for when there is no Last-Modified. */
bool nt_validator_date_in_tag(nt_slice tag, uint64_t size, uint64_t *modified);

/* Whether reproducible builds give that date to every file. */
bool nt_validator_is_fixed_date(uint64_t modified);

/* Of the reply's strong ETag, or with an empty `tag`, of its Last-Modified alone. Web servers make
 * their ETags of a date and a size, in many spellings, so any but a digest is taken to be one. */
nt_strength nt_validator_strength(const nt_reply *reply, nt_slice tag, uint64_t size);

/* Of a date with no ETag, at the time `now`. Both are in seconds, and may be by two clocks. */
nt_strength nt_validator_date_strength(uint64_t modified, uint64_t now);

/* From the most lenient to the strictest. The values are written into version tokens. */
typedef enum nt_reuse {
    NT_REUSE_ALWAYS,
    NT_REUSE_CONFIRMED, /* only once the origin has said that it is current */
    NT_REUSE_NEVER      /* and it is not to be stored */
} nt_reuse;

nt_reuse nt_validator_reuse(const nt_reply *reply);

#endif
