/* What the front ends tell read-ahead about a model's tensors. */
#include <stdlib.h>
#include <string.h>

#include "cache/api/hints.h"
#include "common/options.h"
#include "model/model.h"
#include "model/read_headers.h"
#include "private/preload.h"
#include "private/python.h"

/* Only then is it worth holding up mmap for the header, which the loader has read anyway. */
static bool is_named_as_checkpoint(const char *name)
{
    static const char *const marks[] = {".safetensors", ".pt", ".bin", ".ckpt"};
    for (size_t i = 0; i < NT_COUNT_OF(marks); i++) {
        if (strstr(basename(name), marks[i]))
            return true;
    }
    return false;
}

void ntx_hint_tensors(const char *file, uint64_t size, const char *name, const void *mapping)
{
    nt_header header = {0};
    nt_header_totals totals = {0};
    nt_header_source source = {file, size, name, .header = &header};
    if (is_named_as_checkpoint(name) && nt_read_headers(&source, 1, &totals) == NT_OK)
        (void)nt_hint_tensors(mapping, header.tensors, header.tensor_count,
                              header.format == NT_FORMAT_ZIP ? NT_TENSORS_IN_ZIP
                                                             : NT_TENSORS_TAKEN_FIRST);
    free(totals.ranges);
    nt_header_free(&header);
}

void ntx_hint_tensor_read(nt_model *model, size_t index)
{
    if (index >= model->count)
        return;
    nt_hint_tensor_taken(&model->in_file_order, index);
    nt_hint_tensor_taken(&model->in_name_order,
                         nt_model_place_by_name(model, model->tensors[index]->name));
}

void ntx_hint_tensors_from(nt_model *model, size_t index)
{
    uint64_t window_bytes = nt_option(NT_OPT_READ_AHEAD)->number;
    nt_span fresh = nt_tensor_scan_expect(&model->in_file_order, index, window_bytes);
    for (uint64_t i = fresh.first; i < fresh.end; i++) {
        const nt_tensor *tensor = model->tensors[i];
        ntx_tensor_prefetch(
            (ntx_tensor_range){tensor, 0, nt_min(tensor->bytes, window_bytes), NULL});
    }
}
