/* What an open model answers. Nothing here fetches. A NULL model is an empty one. */
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "model/formats/table/dtype.h"
#include "model/model.h"
#include "private/cli.h"

size_t nt_model_count(const nt_model *model)
{
    return model ? model->count : 0;
}

const nt_tensor *nt_model_tensor(const nt_model *model, size_t index)
{
    return index < nt_model_count(model) ? model->tensors[index] : NULL;
}

static int to_name(const void *name, const void *tensor)
{
    return strcmp(name, (*(const nt_tensor *const *)tensor)->name);
}

size_t nt_model_place_by_name(const nt_model *model, const char *name)
{
    const nt_tensor **found =
        bsearch(name, model->by_name, model->count, sizeof(const nt_tensor *), to_name);
    return found ? (size_t)(found - model->by_name) : model->count;
}

const nt_tensor *nt_model_find(const nt_model *model, const char *name)
{
    if (!model || !name) {
        nt_error_set(NT_ERR_INVALID, "nt_model_find needs a model and a name");
        return NULL;
    }
    size_t place = nt_model_place_by_name(model, name);
    if (place < model->count)
        return model->by_name[place];
    const nt_model_file *first = &model->files.all[0];
    const nt_shard_entry *stale = nt_header_find_placement(&first->header, name);
    if (stale)
        nt_error_set(NT_ERR_NOT_FOUND, "%s puts tensor '%s' in %s, which does not have it",
                     first->name, name, stale->shard);
    else
        nt_error_set(NT_ERR_NOT_FOUND, "%s has no tensor named '%s'", first->name, name);
    return NULL;
}

const nt_tensor *nt_model_match(const nt_model *model, const char *pattern, size_t *cursor)
{
    while (pattern && cursor && *cursor < nt_model_count(model)) {
        const nt_tensor *tensor = model->tensors[(*cursor)++];
        if (!strcmp(pattern, tensor->name) || !fnmatch(pattern, tensor->name, 0))
            return tensor;
    }
    return NULL;
}

static nt_status fail_rows(const nt_tensor *tensor, const char *why)
{
    return nt_fail(NT_ERR_INVALID, "cannot take rows of tensor '%s': %s", tensor->name, why);
}

nt_status ntx_tensor_rows(const nt_tensor *tensor, uint64_t first, uint64_t count,
                          ntx_tensor_range *range)
{
    if (tensor->rank == 0)
        return fail_rows(tensor, "it is a scalar");
    uint64_t rows = tensor->shape[0];
    if (first > rows || count > rows - first)
        return nt_fail(NT_ERR_RANGE,
                       "cannot take %" PRIu64 " rows from row %" PRIu64 " of tensor '%s': it has "
                       "%" PRIu64,
                       count, first, tensor->name, rows);

    /* No product overflows: the parser has checked the largest. */
    uint64_t row_elements = 1;
    for (size_t i = 1; i < tensor->rank; i++)
        row_elements *= tensor->shape[i];
    if (tensor->flags & NT_TENSOR_COLUMN_MAJOR && row_elements > 1 && count != rows)
        return fail_rows(tensor, "it is stored by columns (Fortran order)");
    uint64_t skipped = first * row_elements;
    uint64_t taken = count * row_elements;
    if (skipped % tensor->block_elements || taken % tensor->block_elements)
        return fail_rows(tensor, "they begin or end inside one of its packed blocks");

    *range = (ntx_tensor_range){tensor, skipped / tensor->block_elements * tensor->block_bytes,
                                taken / tensor->block_elements * tensor->block_bytes, NULL};
    return NT_OK;
}

nt_status nt_tensor_rows(const nt_tensor *tensor, uint64_t first, uint64_t count, nt_range *range)
{
    if (!tensor || !range)
        return nt_fail(NT_ERR_INVALID, "nt_tensor_rows needs a tensor and a range");
    if (!tensor->data)
        return fail_rows(tensor, "it is not one run of its file, so copy them with nt_tensor_read");
    ntx_tensor_range rows;
    nt_status status = ntx_tensor_rows(tensor, first, count, &rows);
    if (status == NT_OK)
        *range = (nt_range){(const char *)tensor->data + rows.offset, rows.length, NULL};
    return status;
}

const char *nt_model_metadata_at(const nt_model *model, size_t index, nt_value *value)
{
    if (!model)
        return NULL;
    const nt_header *header = &model->files.all[0].header;
    if (header->format == NT_FORMAT_INDEX && index >= header->metadata_count) {
        index -= header->metadata_count;
        header = &model->files.all[1].header;
    }
    if (index >= header->metadata_count)
        return NULL;
    if (value)
        *value = header->metadata[index].value;
    return header->metadata[index].key;
}

nt_status nt_model_metadata(const nt_model *model, const char *key, nt_value *value)
{
    if (!model || !key || !value)
        return nt_fail(NT_ERR_INVALID, "nt_model_metadata needs a model, a key and a value");
    nt_value own;
    const char *own_key;
    for (size_t i = 0; (own_key = nt_model_metadata_at(model, i, &own)); i++) {
        if (!strcmp(own_key, key)) {
            *value = own;
            return NT_OK;
        }
    }
    return nt_fail(NT_ERR_NOT_FOUND, "%s has no metadata key '%s'", model->files.all[0].name, key);
}

nt_range ntx_model_file(const nt_model *model, size_t index)
{
    if (index >= model->files.count)
        return (nt_range){0};
    const nt_model_file *file = &model->files.all[index];
    return (nt_range){.ptr = file->address, .length = file->bytes};
}

const nt_range *ntx_model_headers(const nt_model *model, size_t *count)
{
    *count = model->files.headers.range_count;
    return model->files.headers.ranges;
}

bool ntx_dtype_is_of_safetensors(const char *dtype)
{
    return nt_dtype_of_safetensors(dtype) != NULL;
}
