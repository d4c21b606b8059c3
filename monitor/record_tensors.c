#include "monitor/record_tensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/spans.h"
#include "model/formats/formats.h"
#include "monitor/proc_status.h"

#define SETTLED UINT64_MAX

enum {
    REMEMBERED_FILES = 1024,
    MAX_HEADER_BLOCKS = 2048
};

/* It is not worth looking again until the file has more blocks. */
typedef struct attempt {
    uint64_t file;
    uint64_t known_blocks; /* or SETTLED */
} attempt;

static attempt attempts[REMEMBERED_FILES];
static size_t attempt_count;

static attempt *attempt_at(const nt_coverage *coverage)
{
    uint64_t file = nt_checksum(coverage->key.hex, NT_KEY_DIGITS, 0);
    for (size_t i = 0; i < nt_min(attempt_count, REMEMBERED_FILES); i++) {
        if (attempts[i].file == file)
            return &attempts[i];
    }
    attempt *fresh = &attempts[attempt_count++ % REMEMBERED_FILES];
    *fresh = (attempt){.file = file};
    return fresh;
}

/* NT_ERR_BUSY while some of the header is not at hand. */
static nt_status parse(const nt_coverage *coverage, const char *name, nt_header *header)
{
    nt_input input = {.file_bytes = coverage->size, .name = name};
    uint64_t wanted_bytes = 1;
    while (wanted_bytes > 0) {
        size_t blocks = nt_div_up(nt_max(wanted_bytes, 4 * input.length), NT_BLOCK_BYTES);
        uint8_t *bytes = blocks <= MAX_HEADER_BLOCKS ? malloc(blocks * NT_BLOCK_BYTES) : NULL;
        if (!bytes)
            return nt_fail_heap();
        input.bytes = bytes;
        input.length = nt_coverage_read_start(coverage, bytes, blocks);
        nt_header_free(header);
        nt_status status =
            input.length < wanted_bytes ? NT_ERR_BUSY : nt_header_parse(&input, header);
        free(bytes);
        if (status != NT_OK)
            return status;
        wanted_bytes = header->wanted_bytes;
    }
    return NT_OK;
}

static json_t *describe_tensor(const nt_tensor *tensor)
{
    nt_buffer shape = {0};
    for (size_t i = 0; i < tensor->rank; i++)
        nt_buffer_format(&shape, "%s%" PRIu64, i > 0 ? " " : "", tensor->shape[i]);
    json_t *row =
        json_pack("[oIIos]", nt_proc_status_text(tensor->name), tensor->offset, tensor->bytes,
                  nt_proc_status_text(tensor->dtype), nt_buffer_text(&shape));
    nt_buffer_clear(&shape);
    return row;
}

bool nt_record_tensors(const nt_coverage *coverage, nt_buffer *out)
{
    attempt *last = attempt_at(coverage);
    uint64_t known_blocks =
        coverage->whole.touched + coverage->whole.ahead + coverage->whole.earlier;
    if (last->known_blocks == SETTLED || last->known_blocks == known_blocks)
        return false;
    nt_header header = {0};
    char *name = nt_coverage_short_name(coverage);
    nt_status status = name ? parse(coverage, name, &header) : nt_failure();
    free(name);
    last->known_blocks = status == NT_ERR_BUSY ? known_blocks : SETTLED;
    bool has_table = status == NT_OK && header.tensor_count > 0 && header.format != NT_FORMAT_DCP;
    if (has_table) { /* row by row, since there may be a million */
        nt_buffer_format(out, "{\"key\":\"%s\",\"tensors\":[", coverage->key.hex);
        for (size_t i = 0; i < header.tensor_count; i++) {
            nt_buffer_add_text(out, i > 0 ? "," : "");
            nt_proc_status_dump(out, describe_tensor(&header.tensors[i]));
        }
        nt_buffer_add_text(out, "]}");
    }
    nt_header_free(&header);
    return has_table;
}

void nt_record_tensors_forget(void)
{
    attempt_count = 0;
}
