/* One open file on a mount: its version, and its bytes. Each call may block for good.
 *
 * Each returns NT_STEP_DONE; or with the error set, NT_STEP_RETRY or NT_STEP_DOUBT for
 * trouble that may pass, and
 * NT_STEP_FAIL for the rest. */
#ifndef NT_CACHE_ORIGIN_MOUNT_FILE_H
#define NT_CACHE_ORIGIN_MOUNT_FILE_H

#include "cache/origin/mount/kind.h"
#include "cache/origin/transfer.h"

typedef struct nt_mounted_file {
    int fd;
    uint64_t place; /* a hash of its path, with symlinks resolved */
    nt_mount_kind kind;
    char *buffer;
    size_t piece_bytes; /* of the next piece */
} nt_mounted_file;

/* Close it whatever happens. */
nt_step nt_mounted_file_open(nt_mounted_file *file, const char *path);
void nt_mounted_file_close(nt_mounted_file *file);

/* The version is the file's size, its two dates, its real path, and its inode number where that
 * outlasts a mount. The tag is set whatever the version's strength. */
nt_step nt_mounted_file_learn(const nt_mounted_file *file, nt_file_version *version);

/* Reads a piece of [offset, end), or fails with NT_ERR_CHANGED if the file is no longer `version`
 * afterwards. `bytes` last until the next call. */
nt_step nt_mounted_file_read(nt_mounted_file *file, const nt_file_version *version, uint64_t offset,
                             uint64_t end, nt_slice *bytes);

#endif
