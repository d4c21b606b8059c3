/* From parts of a file to the table of its tensors. Nothing in this directory does I/O.
 *
 * A failure's sentence calls the file "it", for the caller to put its name in front. */
#ifndef NT_MODEL_FORMATS_FORMATS_H
#define NT_MODEL_FORMATS_FORMATS_H

#include "model/formats/table/header.h"

typedef struct nt_input_piece {
    nt_file_range range;
    uint8_t *bytes;
} nt_input_piece;

typedef struct nt_input {
    const uint8_t *bytes; /* the start of the file */
    size_t length;
    uint64_t file_bytes;
    const char *name; /* npy gives its one tensor no name, so it takes this one, less ".npy" */
    const char *key;  /* if not NULL, PyTorch's state is named as if it stood under this key */
    const nt_input_piece *pieces; /* other parts of the file, by rising start and rising end */
    size_t piece_count;
} nt_input;

/* Tells the format by content, and fills the empty `header`, which must be freed whatever happens.
 *
 * Success with header->wanted_bytes above 0 means: call again with at least that much of the file,
 * which has it. For GGUF and PyTorch's legacy form that is only a lower bound, and each call starts
 * anew, so grow the input by a factor. Success with header->wanted_count above 0 means: call again
 * with those pieces too. Less input than there might be only delays the outcome. */
nt_status nt_header_parse(const nt_input *input, nt_header *header);

/* What follows is for the parsers. */

/* Sets header->format; and fails, saying what the file is, unless that is one that we parse. */
nt_status nt_sniff(const nt_input *input, nt_header *header);

nt_status nt_parse_safetensors(const nt_input *input, nt_header *header);
nt_status nt_parse_index(const nt_input *input, nt_header *header);
nt_status nt_parse_gguf(const nt_input *input, nt_header *header);
nt_status nt_parse_npy(const nt_input *input, nt_header *header);
nt_status nt_parse_zip(const nt_input *input, nt_header *header);
nt_status nt_parse_torch_legacy(const nt_input *input, nt_header *header);
nt_status nt_parse_dcp(const nt_input *input, nt_header *header);

/* Says that the header takes at least `bytes`. Fails if the file is shorter than that, and sets
 * header->wanted_bytes if the input is. */
nt_status nt_input_need(const nt_input *input, uint64_t bytes, nt_header *header);

/* Sets *bytes to that range of the file; or to NULL, and adds it to header->wanted, if the input
 * lacks it. Fails if the file does. */
nt_status nt_input_at(const nt_input *input, uint64_t offset, uint64_t length, nt_header *header,
                      const uint8_t **bytes);

/* The length of the byte order mark that the input starts with, if any. */
size_t nt_input_bom_bytes(const nt_input *input);

static inline uint64_t nt_load_number(const uint8_t *bytes, size_t width, bool big_endian)
{
    uint64_t number = 0;
    for (size_t i = 0; i < width; i++)
        number = number << 8 | bytes[big_endian ? i : width - 1 - i];
    return number;
}

#endif
