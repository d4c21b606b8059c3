/* Metadata as we keep it: packed, so that it never takes more memory than it did in its file.
 *
 * All is unaligned and in the host's byte order. A number takes its own width. A text is a uint32
 * length, the bytes and a NUL. An array is its items' type in one byte, their uint32 count, their
 * uint32 size in bytes, and the items. */
#ifndef NT_MODEL_FORMATS_TABLE_VALUE_H
#define NT_MODEL_FORMATS_TABLE_VALUE_H

#include "common/util.h"
#include "nettensors/model.h"

/* GGUF's numbers. */
typedef enum nt_packed_type {
    NT_PACKED_U8,
    NT_PACKED_I8,
    NT_PACKED_U16,
    NT_PACKED_I16,
    NT_PACKED_U32,
    NT_PACKED_I32,
    NT_PACKED_F32,
    NT_PACKED_BOOL,
    NT_PACKED_TEXT,
    NT_PACKED_ARRAY,
    NT_PACKED_U64,
    NT_PACKED_I64,
    NT_PACKED_F64,
    NT_PACKED_TYPE_COUNT
} nt_packed_type;

enum {
    NT_PACKED_ARRAY_HEAD_BYTES = 9
};

/* The width of a number; 0 for a text or an array. */
size_t nt_packed_width(nt_packed_type type);

/* Returns the end of what it wrote. */
uint8_t *nt_pack_text(uint8_t *out, const void *text, uint32_t length);

/* Fills in the head of an array whose items have been packed after it, up to `end`. */
void nt_pack_array_head(uint8_t *head, nt_packed_type item_type, uint32_t count,
                        const uint8_t *end);

/* Returns the end of what it read. */
const uint8_t *nt_unpack(const uint8_t *in, nt_packed_type type, nt_value *value);

#endif
