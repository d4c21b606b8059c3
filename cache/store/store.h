/* The cache's directory: where it is, whether it can be used, and which files in it are ours.
 *
 * An nt_store is only paths, so any thread may use it, and it still works after the directory has
 * been deleted and made again. */
#ifndef NT_CACHE_STORE_STORE_H
#define NT_CACHE_STORE_STORE_H

#include <limits.h>
#include <sys/stat.h>

#include "cache/store/checksum.h"
#include "common/error.h"

typedef struct nt_path {
    char text[PATH_MAX];
} nt_path;

typedef struct nt_store {
    nt_path root;    /* absolute; empty if there is no place for a cache */
    nt_path entries; /* leaves room for any name of ours */
} nt_store;

/* Finds the directory from the options and the environment. Makes nothing. On failure the root is
 * empty, and preparing the store fails. */
nt_status nt_store_locate(nt_store *store);

/* False where NT_CACHE_LIMIT is 0. */
bool nt_store_is_wanted(void);

/* Makes what is missing, and checks that the directory can be trusted. */
nt_status nt_store_prepare(const nt_store *store);

/* The same check, for a store that we may only be able to read. Makes and changes nothing. */
nt_status nt_store_check(const nt_store *store);

/* The random bytes, as many as the ledger has, that a prepared store hashes secrets with. */
bool nt_store_read_salt(const nt_store *store, uint8_t *salt);

typedef enum nt_store_file {
    NT_FILE_MAP,
    NT_FILE_DATA,
    NT_FILE_TEMPORARY,
    NT_FILE_PINS,
    NT_FILE_NAME,
    NT_FILE_LISTING,
    NT_FILE_PROFILE,
    NT_FILE_INDEX,
    NT_FILE_KINDS
} nt_store_file;

/* `nonce` counts only for data and temporary files. */
nt_path nt_store_path(const char *directory, nt_key key, nt_store_file kind, uint64_t nonce);
nt_path nt_store_ledger_path(const nt_store *store);

/* Opens a regular file, and nothing that a symlink points to. -1 with errno. */
int nt_store_open(const nt_path *path, int flags);

/* A hash of this boot's id; never 0. */
uint64_t nt_store_boot(void);

typedef struct nt_found {
    nt_key key;
    nt_store_file kind;
    uint64_t nonce;
    struct stat status;
} nt_found;

/* Calls `visit` for each regular file that has a name of ours, until it fails. */
nt_status nt_store_walk(const nt_store *store, nt_status (*visit)(const nt_found *, void *context),
                        void *context);

static inline uint64_t nt_disk_bytes(const struct stat *status)
{
    return (uint64_t)status->st_blocks * 512;
}

#endif
