/* Errors, options, start and end, and statistics. Include <nettensors.h>. */
#ifndef NETTENSORS_CORE_H
#define NETTENSORS_CORE_H

#include <stddef.h>
#include <stdint.h>

#define NT_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* Later releases may add values: treat one that you do not know as a failure. */
typedef enum nt_status {
    NT_OK = 0,
    NT_ERR_INVALID = 1,     /* a bad argument, URL or option, or a call out of turn */
    NT_ERR_NOT_FOUND = 2,   /* no such file, tensor, device or statistic */
    NT_ERR_DENIED = 3,      /* the origin or the file system refused access */
    NT_ERR_RANGE = 4,       /* past the end of a file or an allocation */
    NT_ERR_NO_MEMORY = 5,   /* a memory limit, ours or the system's */
    NT_ERR_NO_SPACE = 6,    /* a disk, or the cache's limit */
    NT_ERR_NETWORK = 7,     /* the origin cannot be reached, or keeps failing */
    NT_ERR_TIMEOUT = 8,     /* no progress for NT_TIMEOUT seconds */
    NT_ERR_PROTOCOL = 9,    /* a reply that cannot be trusted, or a bad certificate */
    NT_ERR_CHANGED = 10,    /* the file is no longer the version that was opened */
    NT_ERR_OFFLINE = 11,    /* not cached, and NT_OFFLINE is set */
    NT_ERR_FORMAT = 12,     /* not a valid file of its kind */
    NT_ERR_CANCELLED = 13,  /* a callback asked to stop */
    NT_ERR_BUSY = 14,       /* still in use */
    NT_ERR_EXISTS = 15,     /* would overwrite a file */
    NT_ERR_DEVICE = 16,     /* the device or its runtime failed */
    NT_ERR_SYSTEM = 17,     /* a system call failed */
    NT_ERR_UNSUPPORTED = 18 /* not on this system, in this build or in this release */
} nt_status;

/* This thread's last failure: one sentence that names the cause, and its status. A success clears
 * neither. The text holds no secret and no control character, and lasts until this thread's next
 * call into the library. */
NT_API const char *nt_last_error(void);
NT_API nt_status nt_last_status(void);

/* The library's version, as "major.minor.patch". */
NT_API const char *nt_version(void);

/* Options that override the environment. One thread at a time may use a config. */
typedef struct nt_config nt_config;

NT_API nt_config *nt_config_new(void);
NT_API void nt_config_free(nt_config *config);

/* Sets an option by its variable's name, to a value as the variable would take it:
 * nt_config_set(config, "NT_CACHE_LIMIT", "8GiB"). An unknown name or a bad value fails here. */
NT_API nt_status nt_config_set(nt_config *config, const char *name, const char *value);

/* Fixes the options: `config` (may be NULL) over the environment over the defaults. Optional: the
 * first call that needs the options does nt_init(NULL). After that, a config is refused until
 * nt_shutdown. Starts no thread and opens no socket. */
NT_API nt_status nt_init(const nt_config *config);

/* Finishes background work, gives back cached memory and writes NT_STATS. Live allocations stay
 * valid, and the threads that serve remote ones end when the last is freed. Optional, even with
 * fetches in flight at exit. Must not race with other calls; the library may be used again. */
NT_API void nt_shutdown(void);

/* Reads one statistic of this process by name, such as "fetch.bytes". */
NT_API nt_status nt_stat(const char *name, uint64_t *value);

#ifdef __cplusplus
}
#endif
#endif
