/* The table that a model file's header describes, and how the parsers fill it. */
#ifndef NT_MODEL_FORMATS_TABLE_HEADER_H
#define NT_MODEL_FORMATS_TABLE_HEADER_H

#include "model/formats/bounds.h"
#include "model/formats/table/arena.h"
#include "model/formats/table/dtype.h"
#include "nettensors/model.h"

typedef enum nt_format {
    NT_FORMAT_OTHER,    /* a file of some other kind, and none the worse for that */
    NT_FORMAT_STAND_IN, /* what one gets instead of a file: an LFS pointer, a login page */
    NT_FORMAT_SAFETENSORS,
    NT_FORMAT_INDEX,
    NT_FORMAT_GGUF,
    NT_FORMAT_NPY,
    NT_FORMAT_ZIP, /* PyTorch's, or npz */
    NT_FORMAT_TORCH_LEGACY,
    NT_FORMAT_DCP /* the .metadata of a torch.distributed.checkpoint directory */
} nt_format;

typedef struct nt_metadata {
    const char *key;
    nt_value value;
} nt_metadata;

/* One line of a shard index. */
typedef struct nt_shard_entry {
    const char *tensor;
    const char *shard; /* a relative path that stays within the index's directory */
} nt_shard_entry;

/* A part of a distributed checkpoint: a range of a file, which holds what torch.save wrote. */
typedef struct nt_tensor_chunk {
    const char *key;
    const char *file; /* as a shard's name */
    uint64_t offset;
    uint64_t bytes;
    const char *address; /* of those bytes, once the file is mapped */
    size_t rank;
    const uint64_t *origin;
    const uint64_t *shape; /* NULL unless it holds elements of a tensor */
    bool is_metadata;      /* it holds a value that is not a tensor */
} nt_tensor_chunk;

typedef struct nt_deflated {
    uint64_t stored_bytes;
    uint64_t bytes;         /* once inflated */
    uint64_t skipped_bytes; /* of those, before the tensor's */
    uint32_t crc;
    struct nt_inflater *_Atomic idle; /* where the last read ended; or NULL */
} nt_deflated;

/* Where a tensor with no `data` is. Its flags choose within the union. */
typedef struct nt_tensor_storage {
    const char *address; /* of the tensor's `offset`, once the file is mapped */
    union {
        uint64_t span_bytes; /* from a strided tensor's first element to the end of its last */
        nt_deflated deflated;
        struct {
            const nt_tensor_chunk *chunks;
            size_t chunk_count;
        };
    };
} nt_tensor_storage;

typedef struct nt_file_range {
    uint64_t offset;
    uint64_t length;
} nt_file_range;

/* All zero is an empty one. Nothing in it points into the bytes that were parsed. */
typedef struct nt_header {
    nt_format format;
    uint64_t wanted_bytes; /* above 0 while the parser needs more of the file's start */
    nt_file_range *wanted; /* other ranges that it needs */
    size_t wanted_count;
    nt_tensor *tensors; /* by offset, all within the file; `data` and `file` are NULL */
    size_t tensor_count;
    nt_metadata *metadata;
    size_t metadata_count;
    bool has_metadata_table;    /* safetensors tells an empty one from none */
    nt_shard_entry *placements; /* by tensor, each named once */
    size_t placement_count;
    nt_tensor_chunk *chunks; /* by key and origin */
    size_t chunk_count;
    const char **skipped; /* "name (class)", for the first of the values that are left out */
    size_t skipped_count;
    nt_arena arena;
} nt_header;

void nt_header_free(nt_header *header);

static inline bool nt_header_is_waiting(const nt_header *header)
{
    return header->wanted_bytes > 0 || header->wanted_count > 0;
}

/* How many bytes of its own file a tensor takes, from its offset. */
uint64_t nt_tensor_stored_bytes(const nt_tensor *tensor);

/* NULL if there is no such key. */
const nt_value *nt_header_find(const nt_header *header, const char *key);

/* The line of a shard index for that tensor; or NULL. */
const nt_shard_entry *nt_header_find_placement(const nt_header *header, const char *tensor);

/* Copies a name, unless it is too long or holds a NUL. `what` is "tensor's name" or the like. */
nt_status nt_header_keep_name(nt_header *header, const char *what, const void *text,
                              uint64_t length, const char **name);

/* Adds a tensor whose name is already kept, at offset 0, and works out its size. *added lasts until
 * the next call. */
nt_status nt_header_add_tensor(nt_header *header, const char *name, const nt_dtype *dtype,
                               const uint64_t *shape, size_t rank, nt_tensor **added);

/* Sets the flag, and gives the tensor an empty storage. NULL, with the error set, on failure. */
nt_tensor_storage *nt_header_add_storage(nt_header *header, nt_tensor *tensor, uint32_t flag);

/* Notes a value that is left out. `what` is its class, or NULL if `name` has that in it. */
nt_status nt_header_add_skipped(nt_header *header, const char *name, const char *what);

/* Puts those notes in the metadata, if there are any. */
nt_status nt_header_list_skipped(nt_header *header);

/* The key, and what the value points to, are already kept. */
nt_status nt_header_add_metadata(nt_header *header, const char *key, nt_value value);

/* Moves each tensor's offset on by `data_offset`, checks that it lies in the file, and sorts. */
nt_status nt_header_place_tensors(nt_header *header, uint64_t data_offset, uint64_t file_bytes);

/* Fails unless it is a relative path that stays within its directory. */
nt_status nt_check_shard_name(const char *name);

/* Failures that several parsers share. */
nt_status nt_fail_cut_short(const char *what, uint64_t needed_bytes, uint64_t file_bytes);
nt_status nt_fail_limit(const char *what, uint64_t most);
nt_status nt_fail_rank(const char *name);

#endif
