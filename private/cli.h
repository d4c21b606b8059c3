/* What `nt` needs of the library. See private/common.h. */
#ifndef NT_PRIVATE_CLI_H
#define NT_PRIVATE_CLI_H

#include <limits.h>
#include <sys/types.h>

#include "private/common.h"

/* ---- nt ls */

/* Visits each file of a directory and those below it that, by its name, may be a model or a part of
 * one. An index comes before the shards beside it. Visits none if `url` names a file. */
typedef void (*ntx_model_visitor)(const char *path, const char *url, void *context);
NT_API nt_status ntx_model_visit_files(const char *url, ntx_model_visitor visit, void *context);

/* ---- nt cat and nt fetch */

NT_API bool ntx_dtype_is_of_safetensors(const char *dtype);

/* As nt_model_open; but a single file of some other kind is no failure, and opens with no tensors.
 * A damaged model, an LFS pointer or an HTML page still fails. */
NT_API nt_status ntx_model_open_any(const char *url, nt_model **model);

/* The model's files, its index included. `ptr` is NULL past the last. */
NT_API nt_range ntx_model_file(const nt_model *model, size_t index);

/* The parts of them that opening it reads. */
NT_API const nt_range *ntx_model_headers(const nt_model *model, size_t *count);

/* As nt_tensor_rows, for any tensor. */
NT_API nt_status ntx_tensor_rows(const nt_tensor *tensor, uint64_t first, uint64_t count,
                                 ntx_tensor_range *range);

/* The parts of its files that hold a tensor: one, unless it is chunked. `ptr` is NULL past the
 * last. */
NT_API nt_range ntx_tensor_part(const nt_tensor *tensor, size_t index);

/* As nt_read_ranges, but to have the ranges on disk for later: anything older gives way, and it
 * fails with NT_ERR_NO_SPACE if they cannot all be kept. With `keep`, they are also pinned there,
 * for every process, until the entry is unpinned. */
NT_API nt_status ntx_fill(const nt_range *ranges, size_t count, bool keep, nt_progress_fn progress,
                          void *context);

/* ---- nt cache. Call nt_init first. These run on the calling thread, are safe while other
 * processes read, and delete only what we made. A directory that holds no cache is an empty cache.
 */

typedef struct ntx_cache_usage {
    char directory[PATH_MAX];
    uint64_t disk_bytes;     /* what our files take, metadata included */
    uint64_t reserved_bytes; /* set aside by running processes for their fetches */
    uint64_t limit_bytes;
    uint64_t free_bytes; /* of the file system */
} ntx_cache_usage;

NT_API nt_status ntx_cache_measure(ntx_cache_usage *usage);

/* One version of one file. */
typedef struct ntx_cached {
    const char *key;     /* 32 hex digits */
    const char *name;    /* the canonical URL that it was first opened by; outside text */
    const char *sha256;  /* of the whole file, in hex; NULL if not known */
    const char *profile; /* the path of its profile; NULL if it has none */
    uint64_t size;
    uint64_t held_bytes;
    uint64_t pinned_bytes;
    uint64_t last_use_us; /* since 1970; 0 if never */
    bool in_use;          /* some process has it open */
    bool damaged;         /* only `key` is known; removing it is all that is left to do */
} ntx_cached;

/* Calls `visit` for each entry, in no order, until it returns a failure. `cached` lasts for that
 * call, which may use the functions below. */
NT_API nt_status ntx_cache_each(nt_status (*visit)(const ntx_cached *cached, void *context),
                                void *context);

/* The canonical form of `url`, as in ntx_cached.name, for free(). Opens no socket. */
NT_API nt_status ntx_cache_name(const char *url, char **name);

typedef struct ntx_verdict {
    uint64_t good_blocks;
    uint64_t bad_blocks; /* now dropped */
    bool whole;          /* `good` was given every byte of the file, in order */
} ntx_verdict;

/* Checks each block against its checksum, and drops the bad. `good` (may be NULL) gets the rest. */
NT_API nt_status ntx_cache_verify(const char *key,
                                  void (*good)(const void *bytes, size_t length, void *context),
                                  void *context, ntx_verdict *verdict);

/* Removes an entry, pinned or not. Readers let go and fetch again; NT_ERR_BUSY if one would not,
 * and then only its blocks stay. The profile is kept. */
NT_API nt_status ntx_cache_remove(const char *key);

/* Pins the whole file against eviction, or drops all its pins. */
NT_API nt_status ntx_cache_set_pinned(const char *key, bool pinned);

/* Evicts what was used longest ago, until the cache takes at most `keep_bytes` (and at most its
 * limit), and whatever was not used in the last `unused_ms`; UINT64_MAX leaves either out. Also
 * clears away what crashes left. Pinned blocks stay. */
NT_API nt_status ntx_cache_prune(uint64_t keep_bytes, uint64_t unused_ms, uint64_t *freed_bytes);

/* ---- nt link */

typedef struct ntx_link {
    char *name;   /* stays below a directory; NULL for a lone file whose URL suggests none */
    char *target; /* pinned to a commit, where there is such a thing */
} ntx_link;

typedef struct ntx_links {
    char *directory; /* the URL that they lie below, ending in '/'; NULL for a lone file */
    bool has_secret; /* in a target: a password, a signature or a token */
    ntx_link *all;
    size_t count;
} ntx_links;

/* Asks the origin for the files of a repository or a prefix, or whether a lone file is there.
 * Clear `links` whatever this returns. */
NT_API nt_status ntx_links_find(const char *url, ntx_links *links);
NT_API void ntx_links_clear(ntx_links *links);

/* ---- nt top and nt report */

/* Visits the process status of each of this user's processes, in no order. It is NULL
 * for a process of a release with another format. */
NT_API nt_status ntx_live_each(void (*visit)(pid_t pid, const char *proc_status, void *context),
                               void *context);

#define NT_RECORDING_MAGIC "nettensors recording "

typedef enum nt_line_kind {
    NT_LINE_PROC_STATUS = 'p', /* of a process; the last one counts */
    NT_LINE_SAMPLE = 's',      /* a few of its statistics; it weighs what memory it shows */
    NT_LINE_FAILURE = 'f',
    NT_LINE_TENSORS = 't', /* of a file, which is then the owner */
    NT_LINE_GAP = 'g'      /* says that some owners were left out */
} nt_line_kind;

typedef struct nt_line {
    uint64_t owner;
    uint64_t time_ms; /* since 1970 */
    uint64_t weight;  /* the heavier is kept the longer */
    const char *text; /* of a line that was read: all of it, with its end */
    size_t length;
    nt_line_kind kind;
    bool is_kept;
} nt_line;

/* Visits the lines that count, in the order of the file, with the JSON of each.
 * Damage fails with NT_ERR_FORMAT, unless there is a place for the `damaged_count`. */
NT_API nt_status ntx_recording_read(const char *path, size_t max_samples, size_t *damaged_count,
                                    void (*visit)(const nt_line *line, const char *json,
                                                  size_t length, void *context),
                                    void *context);

/* ---- nt doctor. Call nt_init first. */

typedef struct ntx_settings {
    const char *faults; /* NT_FAULTS and NT_DEVICE, as typed */
    const char *device;
    uint64_t connections;
    uint64_t open_files; /* the remote files that RLIMIT_NOFILE lets be in use at once */
    uint64_t mount_streams;
    uint64_t timeout_ms;
    uint64_t bandwidth_bytes;
    uint64_t machine_bytes; /* the RAM, or the cgroup's limit */
    uint64_t host_limit_bytes;
    uint64_t pinned_limit_bytes;
    bool wants_cache;
} ntx_settings;

NT_API void ntx_probe_settings(ntx_settings *settings);

/* Starts and stops userfaultfd as the pager would, and fails as it would. Nothing may be mapped. */
NT_API nt_status ntx_probe_uffd(bool *has_private_table, bool *serves_system_calls);

/* Prepares the cache's directory, as a first run would. */
NT_API nt_status ntx_probe_cache(bool *can_punch);

/* Makes and drops the memory that `nt top` reads. Nothing may have been allocated yet. */
NT_API nt_status ntx_probe_live(void);

/* The name of the path's file system, if its files may lie on another machine; else NULL. It is a
 * constant. The call may block for good. */
NT_API const char *ntx_probe_file_system(const char *path);

typedef enum ntx_validator {
    NTX_NO_VALIDATOR,
    NTX_BY_TAG,
    NTX_BY_DATE,
    NTX_BY_HASH,
    NTX_BY_DECLARATION,
    NTX_BY_STAT
} ntx_validator;

/* One file at its origin, asked past the cache. */
typedef struct ntx_trial {
    struct nt_net_job *net_job;
    const char *name;         /* holds no secret; set as soon as the URL has parsed */
    bool is_local;            /* then nothing below is set */
    const char *mounted_path; /* of a cached:// URL; else NULL */
    uint64_t size;            /* UINT64_MAX if the origin does not say */
    ntx_validator validator;
    bool ignores_range; /* as far as the reads so far tell */
} ntx_trial;

/* Asks for the file's version. Of a repository or a prefix, it takes the first file of weights.
 * Close the trial whatever happens. */
NT_API nt_status ntx_trial_open(const char *url, ntx_trial *trial);
NT_API void ntx_trial_close(ntx_trial *trial);

typedef struct ntx_timing {
    uint64_t bytes;
    double first_s; /* until the first byte */
    double last_s;
} ntx_timing;

/* Reads a range over this many connections, and throws it away. It stops early after `max_ms`.
 * NT_ERR_BUSY means that the origin ignores Range. With no validator, it reads from the start. */
NT_API nt_status ntx_trial_read(ntx_trial *trial, uint64_t offset, uint64_t length,
                                size_t connections, uint64_t max_ms, ntx_timing *timing);

#endif
