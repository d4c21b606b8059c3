/* Working memory, and what is known of each allocation. Include <nettensors.h>. */
#ifndef NETTENSORS_ALLOC_H
#define NETTENSORS_ALLOC_H

#include "core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- The heap */

/* Host memory, 64-byte aligned and not cleared; NULL on failure. A size of 0 gives a pointer of its
 * own. At NT_HOST_LIMIT it makes room, and may wait for frees that a stream still holds back. */
NT_API void *nt_alloc(size_t bytes);

/* Bits of nt_alloc_with's flags. */
enum {
    NT_ALLOC_ZEROED = 1,
    NT_ALLOC_PROMOTED = 2 /* take its room on this thread's device now, not at the first acquire */
};

/* As nt_alloc. `alignment` is a power of two, or 0. `tag` (or NULL) names the allocation in errors
 * and reports: it has at most 255 bytes, and a copy of each distinct one is kept for good. */
NT_API void *nt_alloc_with(size_t bytes, size_t alignment, const char *tag, unsigned flags);

/* Resizes a heap allocation that nobody holds, in place if it can. Keeps the newest bytes, the tag
 * and the alignment; the result is unpromoted. A NULL `ptr` is nt_alloc. On failure it returns
 * NULL, and `ptr` stays as it was. */
NT_API void *nt_realloc(void *ptr, size_t bytes);

/* A read-only copy of `bytes`, which is never written back from a device, and which the host may
 * read at any time. Equal constants of up to 64 KiB are one allocation, with the first one's tag:
 * each call gives the same pointer, and needs an nt_free of its own. */
NT_API const void *nt_alloc_constant(const void *from, size_t bytes, const char *tag);

/* Frees what any nt_alloc*, nt_realloc, nt_open_file or nt_load returned; NULL is ignored. It does
 * not wait for streams, except to bring a named file's bytes back: the memory is reused only once
 * those that it was released on have got past the release. Any other pointer, or one that is still
 * acquired, is left alone: that logs a warning and sets nt_last_error. */
NT_API void nt_free(void *ptr);

/* Gives the allocation that holds `ptr` another tag, or none. */
NT_API nt_status nt_set_tag(const void *ptr, const char *tag);

/* ---- What is known of an allocation. Later releases may add kinds and states. */

typedef enum nt_kind {
    NT_HEAP_MEMORY = 1,
    NT_FILE_MEMORY = 2,
    NT_REMOTE_MEMORY = 3
} nt_kind;

typedef enum nt_state {
    NT_ON_HOST = 1,     /* no device has a copy */
    NT_ON_BOTH = 2,     /* every copy is current */
    NT_HOST_NEWER = 3,  /* some copy lacks bytes that the host has */
    NT_DEVICE_NEWER = 4 /* the host lacks bytes that some copy has */
} nt_state;

typedef struct nt_info {
    uint64_t id; /* never 0, and never used twice in a process */
    void *base;
    size_t bytes;
    const char *tag; /* "" if it has none; lasts for good */
    nt_kind kind;
    nt_state state;
    void *device_ptr; /* of the byte asked about, on this thread's device; `ptr` until promoted */
    size_t device_bytes; /* of its copies on all devices */
    size_t holds;        /* acquires not yet released */
    uint64_t idle_ms;    /* since it was made, acquired or released */
} nt_info;

/* Describes the allocation that holds `ptr`, or fails with NT_ERR_NOT_FOUND. Pass sizeof *info:
 * later releases may add fields. Only an acquire keeps `device_ptr` valid. */
NT_API nt_status nt_query(const void *ptr, nt_info *info, size_t info_bytes);

/* ---- Files. These are mapped shared, so a forked child writes to the same bytes as its parent.
 * They do not count against NT_HOST_LIMIT, and all their disk space is taken at once. */

/* Bits of the flags below. */
enum {
    NT_FILE_REPLACE = 1,  /* else a file that exists is NT_ERR_EXISTS */
    NT_FILE_READ_ONLY = 2 /* for nt_open_file */
};

/* Zeroed memory in a nameless file in NT_SPILL_DIR, which goes with it or with the process. */
NT_API void *nt_alloc_temporary(size_t bytes);

/* A zeroed, row-major array in a new .npy file. `dtype` is NumPy's code for a number, such as
 * "<f4", "i8" or "u1"; or ml_dtypes' name for "bfloat16" or an 8-bit float. The file has its name
 * only once it has its space. */
NT_API void *nt_alloc_file(const char *path, const char *dtype, const uint64_t *shape, size_t rank,
                           unsigned flags);

/* Maps the array of a .npy file of numbers. It is as aligned as it is in the file: to 64 bytes, if
 * we or a recent NumPy wrote it. nt_query tells its size, and nt_model_open its dtype and shape. */
NT_API void *nt_open_file(const char *path, unsigned flags);

/* Puts the newest bytes of the file-backed allocation that holds `ptr` on the disk. nt_free also
 * brings them back from a device, but leaves the writing to the kernel. */
NT_API nt_status nt_flush(const void *ptr);

/* Writes the array that starts at `ptr`, in an allocation of any kind, to a .npy file, wherever its
 * newest bytes are. The file appears whole or not at all. */
NT_API nt_status nt_save(const void *ptr, const char *path, const char *dtype,
                         const uint64_t *shape, size_t rank, unsigned flags);

/* Reads the array of a .npy file of numbers into a new, unpromoted heap allocation. */
NT_API void *nt_load(const char *path);

/* ---- Workspaces: arenas for the tensors of one step of a loop. One thread at a time may use one.
 */

typedef struct nt_workspace nt_workspace;

/* `bytes` is a first size, or 0. Whenever its outermost scope has needed more, it grows to that. */
NT_API nt_workspace *nt_workspace_new(size_t bytes, const char *tag);

/* Ends any open scopes, and frees it; NULL is ignored. Fails as nt_workspace_leave does. */
NT_API nt_status nt_workspace_free(nt_workspace *workspace);

/* Scopes nest. Leaving one frees all that was allocated in it, with no copy back from a device. It
 * waits for streams that still read or write the host's side. While any of it is acquired, it fails
 * with NT_ERR_BUSY and the scope stays open. */
NT_API nt_status nt_workspace_enter(nt_workspace *workspace);
NT_API nt_status nt_workspace_leave(nt_workspace *workspace);

/* Memory for the open scope, 256-byte aligned. Acquire it like any other, but with its length: a
 * workspace does not keep that, and refuses NT_TO_END. Do not free it. What the arena has no room
 * for comes from the heap. NULL on failure. */
NT_API void *nt_workspace_alloc(nt_workspace *workspace, size_t bytes);

#ifdef __cplusplus
}
#endif
#endif
