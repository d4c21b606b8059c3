/* Origins: from a URL to the bytes of one version of a file.
 *
 * This directory knows schemes, credentials, redirects, validators and retries, and nothing of
 * blocks or disks. All its I/O runs on the threads of an nt_net. A job is handed to one of them
 * and ends with exactly one call of its `done`, on that thread, after which the net no longer
 * touches it. The `data` of different jobs may run at the same time. Starting or cancelling a job
 * never blocks and never calls back.
 *
 * Stop a net, free its origins, and start and cancel its jobs only on threads that share its
 * descriptor table. Callbacks may do all but the first; they may run under NT_RANK_NET + 1. */
#ifndef NT_CACHE_ORIGIN_ORIGIN_H
#define NT_CACHE_ORIGIN_ORIGIN_H

#include "common/error.h"

/* The URL, for free(), of the file `name` (not encoded; it may have directories) in the directory
 * that holds `url`, or in `directory` itself. A name that leads out of it fails with NT_ERR_FORMAT.
 */
nt_status nt_url_beside(const char *url, const char *name, char **sibling);
nt_status nt_url_below(const char *directory, const char *name, char **child);

/* A URL as the user gave it, checked and made canonical, with the credentials and the settings of
 * the environment that it needs. Holds no descriptor and never changes, so it survives a fork. */
typedef struct nt_locator nt_locator;

/* Runs on a thread of the program: may read the environment and files, run a credential helper
 * and load the curl module (but not for a local file, nor when offline). */
nt_status nt_locator_new(const char *url, nt_locator **locator);
void nt_locator_free(nt_locator *locator);

/* The canonical URL, with no secret in it: for messages. */
const char *nt_locator_name(const nt_locator *locator);

/* What the cache knows it by: its name, and a hash of what else chooses the file (identity.h). */
const char *nt_locator_key(const nt_locator *locator);

/* The absolute path, if the locator names a local file or directory; else NULL. */
const char *nt_locator_path(const nt_locator *locator);

/* Whether its bytes come from a mounted file system. Its name is then this prefix and a path. */
#define NT_MOUNT_PREFIX "cached://"
bool nt_locator_is_mounted(const nt_locator *locator);

/* Whether the network is forbidden for it, by NT_OFFLINE or by its service's own variable. */
bool nt_locator_is_offline(const nt_locator *locator);

/* Whether it names a commit, and so the same bytes for good: a version token of it needs no probe.
 */
bool nt_locator_is_pinned(const nt_locator *locator);

/* One version of a file. With no validator, the four texts after its size are NULL. */
typedef struct nt_version_facts {
    uint64_t size;               /* NT_SIZE_UNKNOWN only without an identity */
    const char *identity;        /* equal only for equal bytes */
    const char *public_identity; /* the part of it that is the same for all users and caches */
    const char *version_token;   /* text from which nt_origin_new remakes this version */
    const char *index_key;       /* under which to remember it; NULL too if it is not to be */
    const char *sha256;          /* of the whole file, in hex; NULL if not known */
    const char *path;            /* a local file of the user's that holds these bytes; or NULL */

    /* By the origin's Cache-Control. */
    bool needs_confirming;
    bool is_unstorable;

    const char *pinned_url;    /* on the Hub, names this file at its commit; else NULL */
    const char *branch_commit; /* that commit, if the Hub has just said that the branch is there */
} nt_version_facts;            /* no secret in any of it */

#define NT_SIZE_UNKNOWN UINT64_MAX
#define NT_SALT_BYTES 16

typedef struct nt_net nt_net;
typedef struct nt_origin nt_origin;

/* The threads share the caller's descriptor table. Loads nothing: the locator did. */
nt_status nt_net_start(nt_net **net);

/* How many threads now take new jobs. That follows their load, or NT_NET_THREADS. Any thread. */
unsigned nt_net_threads(const nt_net *net);

/* Every job must have ended, and every origin been freed. */
void nt_net_stop(nt_net *net);

/* Around a fork: holds the threads outside libcurl (NT_RANK_NET). Both parent and child resume; the
 * child then abandons the net and its origins, and touches neither again. */
void nt_net_pause(nt_net *net);
void nt_net_resume(nt_net *net);

/* With a `version_token`, the origin is that version at once, with no request, and its reads find
 * the origin again when they must. With NULL, probe it first. `locator` must outlive it. */
nt_status nt_origin_new(nt_net *net, const nt_locator *locator, const char *version_token,
                        nt_origin **origin);

/* Its jobs must have ended. */
void nt_origin_free(nt_origin *origin);

/* Fixed once a probe has succeeded, or from the version token. */
const nt_version_facts *nt_origin_facts(const nt_origin *origin);

/* True once the origin is known to ignore Range. Any thread. */
bool nt_origin_ignores_range(const nt_origin *origin);

/* How long its latest reply took to begin; 0 if there has been none. Any thread. */
uint64_t nt_origin_wait_ns(const nt_origin *origin);

typedef enum nt_job_kind {
    /* Learns the facts, in one round trip where the origin allows, and fetches no data. */
    NT_JOB_PROBE,

    /* Delivers [offset, offset + length) of the probed version, or fails with NT_ERR_CHANGED.
     *
     * The first reply that shows that the origin ignores Range warns once, and ends the origin's
     * reads with NT_ERR_BUSY: plan again, one read at a time. The reply stays open, and a read
     * that starts at or after its position goes on with it; one before it starts anew. */
    NT_JOB_READ,

    /* Delivers the whole file from one reply, with no validator needed. A cut reply fails with
     * NT_ERR_NETWORK; it is never resumed. */
    NT_JOB_WHOLE,

    /* Delivers the listing of a repository, a prefix or a local directory, as text with no secret:
     * a first line with the directory's URL, pinned to one commit where there is such a thing and
     * ending in '/'; then a line for each file, with its path below that. Names are not encoded,
     * and those that hold a control character or lead out of the directory are left out. If the
     * locator names a file, the listing is empty; that takes no request where the URL shows it. */
    NT_JOB_LIST
} nt_job_kind;

/* How a job has fared. */
typedef struct nt_job_story {
    uint64_t asked_ns;    /* when the request that brought its first bytes was made */
    uint64_t answered_ns; /* and when the head of that reply came */
    bool was_retried;
    bool was_throttled; /* the origin said that it has too much to do */
} nt_job_story;

typedef struct nt_job nt_job;
struct nt_job {
    nt_job_kind kind;
    nt_origin *origin;
    uint64_t offset;
    uint64_t length;
    uint64_t timeout_ms;     /* give up after this long without progress, retries included */
    bool has_fallback;       /* so it gives up soon on an origin that refuses, or asks it to wait */
    const char *known_token; /* for a probe: a version that has had time to settle; or NULL */
    _Atomic uint64_t awaited_ms; /* any thread may set it to now, to start the timeout again */

    /* Gets each byte once and in order, across retries, and only from a reply that was checked. A
     * failure ends the job with that error. */
    nt_status (*data)(nt_job *job, const void *bytes, size_t length);

    /* NT_ERR_NETWORK and NT_ERR_TIMEOUT, and no others, mean "down or rate-limited". */
    void (*done)(nt_job *job, const nt_error *error);

    nt_job_story story; /* the net's, until `done` */
    void *transfer;     /* the net's */
};

/* Starts at once: the caller decides how many run together. On failure `done` is not called. */
nt_status nt_job_start(nt_job *job);

/* Ends the job soon with NT_ERR_CANCELLED. Harmless if it has just ended, so long as `job` and its
 * origin still exist during this call. */
void nt_job_cancel(nt_job *job);

#endif
