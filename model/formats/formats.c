#include "model/formats/formats.h"

#include <string.h>

nt_status nt_input_need(const nt_input *input, uint64_t bytes, nt_header *header)
{
    if (bytes > input->file_bytes)
        return nt_fail_cut_short("header", bytes, input->file_bytes);
    if (bytes > input->length)
        header->wanted_bytes = bytes;
    return NT_OK;
}

size_t nt_input_bom_bytes(const nt_input *input)
{
    return input->length >= 3 && !memcmp(input->bytes, "\xef\xbb\xbf", 3) ? 3 : 0;
}

nt_status nt_header_parse(const nt_input *input, nt_header *header)
{
    nt_status status = nt_sniff(input, header);
    if (status != NT_OK || header->wanted_bytes)
        return status;
    switch (header->format) {
    case NT_FORMAT_SAFETENSORS:
        return nt_parse_safetensors(input, header);
    case NT_FORMAT_INDEX:
        return nt_parse_index(input, header);
    case NT_FORMAT_GGUF:
        return nt_parse_gguf(input, header);
    default:
        return nt_parse_npy(input, header);
    }
}
