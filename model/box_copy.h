/* Copies boxes of elements from remote memory, with any strides, in batches of requests. */
#ifndef NT_MODEL_BOX_COPY_H
#define NT_MODEL_BOX_COPY_H

#include "model/formats/table/header.h"

typedef struct nt_box {
    size_t rank;
    size_t element_bytes;
    const char *from; /* its first element */
    char *into;       /* NULL to fetch it only */
    uint64_t shape[NT_MAX_RANK];
    uint64_t from_strides[NT_MAX_RANK]; /* both in bytes */
    uint64_t into_strides[NT_MAX_RANK];
} nt_box;

/* All zero is an empty one. */
typedef struct nt_box_copy {
    nt_range *ranges;
    size_t range_count;
    nt_box *staged; /* their `from` is a copy, to be rearranged once it is there */
    size_t staged_count;
    nt_arena staging;
    size_t staging_bytes;
} nt_box_copy;

/* From its first element to the end of its last, at `from`; or 0 if that is mostly gaps. */
uint64_t nt_box_compact_span_bytes(const nt_box *box);

/* The box is not empty. It may be copied now, and is by nt_box_copy_finish. */
nt_status nt_box_copy_add(nt_box_copy *copy, const nt_box *box);

/* Frees what `copy` holds; before that, if `status` is NT_OK, copies what is left. */
nt_status nt_box_copy_finish(nt_box_copy *copy, nt_status status);

#endif
