#include "model/formats/table/value.h"

#include <string.h>

/* What an array's value keeps in as.opaque. */
enum {
    NEXT_ITEM,
    ITEM_TYPE
};

size_t nt_packed_width(nt_packed_type type)
{
    static const uint8_t widths[NT_PACKED_TYPE_COUNT] = {
        [NT_PACKED_U8] = 1,  [NT_PACKED_I8] = 1,  [NT_PACKED_BOOL] = 1, [NT_PACKED_U16] = 2,
        [NT_PACKED_I16] = 2, [NT_PACKED_U32] = 4, [NT_PACKED_I32] = 4,  [NT_PACKED_F32] = 4,
        [NT_PACKED_U64] = 8, [NT_PACKED_I64] = 8, [NT_PACKED_F64] = 8};
    return widths[type];
}

uint8_t *nt_pack_text(uint8_t *out, const void *text, uint32_t length)
{
    memcpy(out, &length, sizeof length);
    out += sizeof length;
    memcpy(out, text, length);
    out[length] = '\0';
    return out + length + 1;
}

void nt_pack_array_head(uint8_t *head, nt_packed_type item_type, uint32_t count, const uint8_t *end)
{
    uint32_t sizes[] = {count, (uint32_t)(end - head - NT_PACKED_ARRAY_HEAD_BYTES)};
    head[0] = (uint8_t)item_type;
    memcpy(head + 1, sizes, sizeof sizes);
}

static const uint8_t *unpack_text(const uint8_t *in, nt_value *value)
{
    uint32_t length;
    memcpy(&length, in, sizeof length);
    in += sizeof length;
    *value = (nt_value){.kind = NT_VALUE_TEXT, .length = length, .as.text = (const char *)in};
    return in + length + 1;
}

static const uint8_t *unpack_array(const uint8_t *in, nt_value *value)
{
    uint32_t sizes[2];
    memcpy(sizes, in + 1, sizeof sizes);
    const uint8_t *items = in + NT_PACKED_ARRAY_HEAD_BYTES;
    *value = (nt_value){.kind = NT_VALUE_ARRAY, .length = sizes[0]};
    value->as.opaque[NEXT_ITEM] = (uintptr_t)items;
    value->as.opaque[ITEM_TYPE] = in[0];
    return items + sizes[1];
}

static nt_value integer(int64_t number)
{
    return (nt_value){.kind = NT_VALUE_INTEGER, .as.integer = number};
}

static nt_value unpack_number(const uint8_t *in, nt_packed_type type)
{
    union {
        uint8_t u8;
        int8_t i8;
        uint16_t u16;
        int16_t i16;
        uint32_t u32;
        int32_t i32;
        uint64_t u64;
        int64_t i64;
        float f32;
        double f64;
    } n = {.u64 = 0};
    memcpy(&n, in, nt_packed_width(type));
    switch (type) {
    case NT_PACKED_BOOL:
        return (nt_value){.kind = NT_VALUE_BOOL, .as.integer = n.u8 != 0};
    case NT_PACKED_F32:
    case NT_PACKED_F64:
        return (nt_value){.kind = NT_VALUE_REAL, .as.real = type == NT_PACKED_F32 ? n.f32 : n.f64};
    case NT_PACKED_U8:
        return integer(n.u8);
    case NT_PACKED_I8:
        return integer(n.i8);
    case NT_PACKED_U16:
        return integer(n.u16);
    case NT_PACKED_I16:
        return integer(n.i16);
    case NT_PACKED_U32:
        return integer(n.u32);
    case NT_PACKED_I32:
        return integer(n.i32);
    default:
        if (type == NT_PACKED_U64 && n.u64 > INT64_MAX)
            return (nt_value){.kind = NT_VALUE_LARGE, .as.large = n.u64};
        return integer(n.i64);
    }
}

const uint8_t *nt_unpack(const uint8_t *in, nt_packed_type type, nt_value *value)
{
    if (type == NT_PACKED_TEXT)
        return unpack_text(in, value);
    if (type == NT_PACKED_ARRAY)
        return unpack_array(in, value);
    *value = unpack_number(in, type);
    return in + nt_packed_width(type);
}

int nt_value_next(nt_value *array, nt_value *item)
{
    if (!array || !item || array->kind != NT_VALUE_ARRAY || array->length == 0)
        return 0;
    nt_value first;
    const uint8_t *next = (const uint8_t *)(uintptr_t)array->as.opaque[NEXT_ITEM];
    next = nt_unpack(next, (nt_packed_type)array->as.opaque[ITEM_TYPE], &first);
    array->as.opaque[NEXT_ITEM] = (uintptr_t)next;
    array->length--;
    *item = first;
    return 1;
}
