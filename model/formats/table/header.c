#include "model/formats/table/header.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/array.h"
#include "model/formats/table/value.h"

void nt_header_free(nt_header *header)
{
    free(header->tensors);
    free(header->metadata);
    free(header->placements);
    free(header->wanted);
    free(header->chunks);
    free(header->skipped);
    nt_arena_free(&header->arena);
    *header = (nt_header){0};
}

uint64_t nt_tensor_stored_bytes(const nt_tensor *tensor)
{
    if (tensor->flags & NT_TENSOR_STRIDED)
        return tensor->storage->span_bytes;
    if (tensor->flags & NT_TENSOR_DEFLATED)
        return tensor->storage->deflated.stored_bytes;
    return tensor->flags & NT_TENSOR_CHUNKED ? 0 : tensor->bytes;
}

const nt_value *nt_header_find(const nt_header *header, const char *key)
{
    for (size_t i = 0; i < header->metadata_count; i++) {
        if (!strcmp(header->metadata[i].key, key))
            return &header->metadata[i].value;
    }
    return NULL;
}

static int to_placement(const void *tensor, const void *placement)
{
    return strcmp(tensor, ((const nt_shard_entry *)placement)->tensor);
}

const nt_shard_entry *nt_header_find_placement(const nt_header *header, const char *tensor)
{
    if (header->placement_count == 0)
        return NULL;
    return bsearch(tensor, header->placements, header->placement_count, sizeof *header->placements,
                   to_placement);
}

nt_status nt_fail_cut_short(const char *what, uint64_t needed_bytes, uint64_t file_bytes)
{
    return nt_fail(NT_ERR_FORMAT,
                   "it is truncated, as by an incomplete upload or download: it has %" PRIu64
                   " bytes, and needs at least %" PRIu64 " for its %s",
                   file_bytes, needed_bytes, what);
}

nt_status nt_fail_limit(const char *what, uint64_t most)
{
    return nt_fail(NT_ERR_FORMAT, "it is past the limit of %" PRIu64 " %s", most, what);
}

nt_status nt_fail_rank(const char *name)
{
    return nt_fail(NT_ERR_FORMAT, "tensor '%.200s' is past the limit of %d dimensions", name,
                   NT_MAX_RANK);
}

nt_status nt_header_keep_name(nt_header *header, const char *what, const void *text,
                              uint64_t length, const char **name)
{
    if (length > NT_MAX_NAME_BYTES)
        return nt_fail(NT_ERR_FORMAT, "a %s is past the limit of %d bytes", what,
                       NT_MAX_NAME_BYTES);
    if (memchr(text, '\0', length))
        return nt_fail(NT_ERR_FORMAT, "a %s holds a NUL, after '%.200s'", what, (const char *)text);
    *name = nt_arena_text(&header->arena, text, length);
    return *name ? NT_OK : nt_failure();
}

/* An empty tensor's other dimensions must multiply too, so that a user's strides cannot wrap. */
static nt_status measure(nt_tensor *tensor)
{
    int64_t elements = 1;
    int64_t bytes = 0;
    bool empty = false;
    bool overflow = false;
    for (size_t i = 0; i < tensor->rank; i++) {
        empty |= tensor->shape[i] == 0;
        overflow |= __builtin_mul_overflow(elements, nt_max(tensor->shape[i], 1), &elements);
    }
    if (overflow ||
        __builtin_mul_overflow(elements / tensor->block_elements, tensor->block_bytes, &bytes))
        return nt_fail(NT_ERR_FORMAT,
                       "tensor '%.200s' has a shape so large that its size overflows",
                       tensor->name);
    if (!empty && elements % tensor->block_elements)
        return nt_fail(NT_ERR_FORMAT,
                       "tensor '%.200s' has %" PRId64 " elements, but %s packs them by %" PRIu32,
                       tensor->name, elements, tensor->dtype, tensor->block_elements);
    tensor->bytes = empty ? 0 : (size_t)bytes;
    return NT_OK;
}

nt_status nt_header_add_tensor(nt_header *header, const char *name, const nt_dtype *dtype,
                               const uint64_t *shape, size_t rank, nt_tensor **added)
{
    if (header->tensor_count == NT_MAX_TENSORS)
        return nt_fail_limit("tensors", NT_MAX_TENSORS);
    if (nt_array_reserve(&header->tensors, sizeof *header->tensors, header->tensor_count) != NT_OK)
        return nt_failure();

    uint64_t *kept_shape = nt_arena_take(&header->arena, rank * sizeof *shape);
    if (!kept_shape)
        return nt_failure();
    memcpy(kept_shape, shape, rank * sizeof *shape);
    *added = &header->tensors[header->tensor_count++];
    **added = (nt_tensor){.name = name,
                          .dtype = dtype->name,
                          .block_elements = dtype->block_elements,
                          .block_bytes = dtype->block_bytes,
                          .rank = rank,
                          .shape = kept_shape};
    return measure(*added);
}

nt_tensor_storage *nt_header_add_storage(nt_header *header, nt_tensor *tensor, uint32_t flag)
{
    tensor->storage = nt_arena_take(&header->arena, sizeof *tensor->storage);
    if (!tensor->storage)
        return NULL;
    tensor->flags |= flag;
    return memset(tensor->storage, 0, sizeof *tensor->storage);
}

nt_status nt_header_add_skipped(nt_header *header, const char *name, const char *what)
{
    if (header->skipped_count == NT_MAX_SKIPPED_NAMES)
        return NT_OK;
    if (nt_array_reserve(&header->skipped, sizeof *header->skipped, header->skipped_count) != NT_OK)
        return nt_failure();
    char note[512];
    if (what && *name)
        snprintf(note, sizeof note, "%.250s (%.250s)", name, what);
    else
        snprintf(note, sizeof note, "%s", what ? what : name);
    const char *kept = nt_arena_text(&header->arena, note, strlen(note));
    if (!kept)
        return nt_failure();
    header->skipped[header->skipped_count++] = kept;
    return NT_OK;
}

nt_status nt_header_list_skipped(nt_header *header)
{
    if (header->skipped_count == 0)
        return NT_OK;
    size_t bytes = NT_PACKED_ARRAY_HEAD_BYTES;
    for (size_t i = 0; i < header->skipped_count; i++)
        bytes += sizeof(uint32_t) + strlen(header->skipped[i]) + 1;
    uint8_t *head = nt_arena_take(&header->arena, bytes);
    if (!head)
        return nt_failure();
    uint8_t *end = head + NT_PACKED_ARRAY_HEAD_BYTES;
    for (size_t i = 0; i < header->skipped_count; i++)
        end = nt_pack_text(end, header->skipped[i], (uint32_t)strlen(header->skipped[i]));
    nt_pack_array_head(head, NT_PACKED_TEXT, (uint32_t)header->skipped_count, end);
    nt_value list;
    nt_unpack(head, NT_PACKED_ARRAY, &list);
    return nt_header_add_metadata(header, "nettensors.skipped", list);
}

nt_status nt_header_add_metadata(nt_header *header, const char *key, nt_value value)
{
    if (header->metadata_count == NT_MAX_METADATA_KEYS)
        return nt_fail_limit("metadata keys", NT_MAX_METADATA_KEYS);
    if (nt_array_reserve(&header->metadata, sizeof *header->metadata, header->metadata_count) !=
        NT_OK)
        return nt_failure();
    header->metadata[header->metadata_count++] = (nt_metadata){key, value};
    return NT_OK;
}

static int by_place(const void *left, const void *right)
{
    const nt_tensor *a = left;
    const nt_tensor *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    if (a->bytes != b->bytes)
        return a->bytes < b->bytes ? -1 : 1;
    return strcmp(a->name, b->name);
}

nt_status nt_header_place_tensors(nt_header *header, uint64_t data_offset, uint64_t file_bytes)
{
    uint64_t last_end = 0;
    for (size_t i = 0; i < header->tensor_count; i++) {
        nt_tensor *tensor = &header->tensors[i];
        uint64_t end = 0;
        if (__builtin_add_overflow(tensor->offset, data_offset, &tensor->offset) ||
            __builtin_add_overflow(tensor->offset, nt_tensor_stored_bytes(tensor), &end))
            return nt_fail(NT_ERR_FORMAT, "tensor '%.200s' has an offset that overflows",
                           tensor->name);
        last_end = nt_max(last_end, end);
    }
    if (last_end > file_bytes)
        return nt_fail_cut_short("tensors", last_end, file_bytes);
    if (header->tensor_count)
        qsort(header->tensors, header->tensor_count, sizeof *header->tensors, by_place);
    return NT_OK;
}
