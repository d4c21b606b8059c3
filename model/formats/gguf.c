/* GGUF 2 and 3, in either byte order:
 *
 *     "GGUF", u32 version, u64 tensor count, u64 key count
 *     for each key:     string, u32 type, value
 *     for each tensor:  string, u32 rank, u64 dimensions (innermost first), u32 type, u64 offset
 *     padding to general.alignment, and the data, from which the offsets count
 *
 * Nothing says how long the header is. So when the input runs out we ask for what is certain to
 * follow: the bytes at hand, and the least that every item which has been promised can take. */
#include <inttypes.h>
#include <string.h>

#include "model/formats/formats.h"
#include "model/formats/table/value.h"

enum {
    DEFAULT_ALIGNMENT = 32,
    MIN_STRING_BYTES = 8,
    MIN_ARRAY_BYTES = 4 + 8,
    MIN_KEY_BYTES = MIN_STRING_BYTES + 4 + 1,
    MIN_TENSOR_BYTES = MIN_STRING_BYTES + 4 + 4 + 8
};

/* Once it has stopped, every read gives zero and does nothing, so callers check only where they
 * would loop or keep something. */
typedef struct reader {
    const nt_input *input;
    nt_header *header;
    uint64_t at;
    uint64_t promised_bytes; /* the least that the items not yet begun can take */
    bool big_endian;
    nt_status status;
} reader;

static bool is_running(const reader *r)
{
    return r->status == NT_OK && !r->header->wanted_bytes;
}

/* Checks that the header can hold `count` more things of `size` bytes, beyond those promised. */
static bool has_room(reader *r, uint64_t count, uint64_t size)
{
    if (!is_running(r))
        return false;
    uint64_t end = r->at + r->promised_bytes + nt_min(count, NT_MAX_HEADER_BYTES) * size;
    if (end > NT_MAX_HEADER_BYTES)
        r->status = nt_fail_limit("bytes in a header", NT_MAX_HEADER_BYTES);
    else if (end > r->input->length)
        r->status = nt_input_need(r->input, end, r->header);
    return is_running(r);
}

static void promise(reader *r, uint64_t count, uint64_t min_bytes)
{
    if (has_room(r, count, min_bytes))
        r->promised_bytes += count * min_bytes;
}

/* Begins one of the items that were promised. */
static bool begin(reader *r, uint64_t min_bytes)
{
    if (is_running(r))
        r->promised_bytes -= min_bytes;
    return is_running(r);
}

static const uint8_t *take(reader *r, uint64_t count, uint64_t size)
{
    if (!has_room(r, count, size))
        return NULL;
    r->at += count * size;
    return r->input->bytes + r->at - count * size;
}

static uint64_t take_number(reader *r, size_t width)
{
    const uint8_t *bytes = take(r, 1, width);
    return bytes ? nt_load_number(bytes, width, r->big_endian) : 0;
}

static const char *take_name(reader *r, const char *what)
{
    const char *name = NULL;
    uint64_t length = take_number(r, 8);
    const uint8_t *text = take(r, nt_min(length, NT_MAX_NAME_BYTES), 1);
    if (text)
        r->status = nt_header_keep_name(r->header, what, text, length, &name);
    return name;
}

static nt_packed_type take_type(reader *r)
{
    uint64_t type = take_number(r, 4);
    if (type < NT_PACKED_TYPE_COUNT)
        return (nt_packed_type)type;
    r->status =
        nt_fail(NT_ERR_FORMAT, "its metadata has the unknown type %" PRIu64 " at byte %" PRIu64,
                type, r->at - 4);
    return NT_PACKED_U8;
}

/* Each copy_ function packs what it reads at `out` and returns the new end. With NULL, it only
 * reads, and returns NULL. */
static uint8_t *copy_numbers(reader *r, uint64_t count, size_t width, uint8_t *out)
{
    const uint8_t *in = take(r, count, width);
    if (!in || !out)
        return NULL;
    if (r->big_endian == (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__)) {
        memcpy(out, in, count * width);
    } else {
        for (size_t i = 0; i < count * width; i++)
            out[i] = in[i ^ (width - 1)];
    }
    return out + count * width;
}

/* NOLINTBEGIN(misc-no-recursion): arrays nest, to at most NT_MAX_NESTING */
static uint8_t *copy_value(reader *r, nt_packed_type type, unsigned depth, uint8_t *out);

static uint8_t *copy_array(reader *r, unsigned depth, uint8_t *head)
{
    nt_packed_type type = take_type(r);
    uint64_t count = take_number(r, 8);
    if (is_running(r) && depth > NT_MAX_NESTING)
        r->status = nt_fail_limit("levels of nested arrays", NT_MAX_NESTING);

    uint8_t *out = head ? head + NT_PACKED_ARRAY_HEAD_BYTES : NULL;
    if (nt_packed_width(type)) {
        out = copy_numbers(r, count, nt_packed_width(type), out);
    } else {
        uint64_t min_bytes = type == NT_PACKED_TEXT ? MIN_STRING_BYTES : MIN_ARRAY_BYTES;
        promise(r, count, min_bytes);
        for (uint64_t i = 0; i < count && begin(r, min_bytes); i++)
            out = copy_value(r, type, depth, out);
    }
    if (head && out)
        nt_pack_array_head(head, type, (uint32_t)count, out);
    return out;
}

static uint8_t *copy_value(reader *r, nt_packed_type type, unsigned depth, uint8_t *out)
{
    if (type == NT_PACKED_ARRAY)
        return copy_array(r, depth + 1, out);
    if (type != NT_PACKED_TEXT)
        return copy_numbers(r, 1, nt_packed_width(type), out);
    uint64_t length = take_number(r, 8);
    const uint8_t *text = take(r, length, 1);
    return text && out ? nt_pack_text(out, text, (uint32_t)length) : NULL;
}
/* NOLINTEND(misc-no-recursion) */

/* Reads the value twice: to learn its size in the file, which its packed form never exceeds, and
 * then to pack it. */
static void take_key(reader *r)
{
    const char *key = take_name(r, "metadata key");
    nt_packed_type type = take_type(r);
    uint64_t start = r->at;
    (void)copy_value(r, type, 0, NULL);
    if (!is_running(r))
        return;
    uint8_t *packed = nt_arena_take(&r->header->arena, r->at - start);
    if (!packed) {
        r->status = nt_failure();
        return;
    }
    nt_value value;
    r->at = start;
    (void)copy_value(r, type, 0, packed);
    (void)nt_unpack(packed, type, &value);
    r->status = nt_header_add_metadata(r->header, key, value);
}

static nt_status add_tensor(const reader *r, const nt_tensor *read, uint64_t type)
{
    const nt_dtype *dtype = nt_dtype_of_ggml(type);
    if (!dtype)
        return nt_fail(NT_ERR_FORMAT, "tensor '%.200s' has the unknown GGML type %" PRIu64,
                       read->name, type);
    uint64_t innermost = read->rank ? read->shape[read->rank - 1] : 1;
    if (innermost % dtype->block_elements)
        return nt_fail(NT_ERR_FORMAT,
                       "tensor '%.200s' has rows of %" PRIu64
                       " elements, but %s packs them by %" PRIu32,
                       read->name, innermost, dtype->name, dtype->block_elements);
    nt_tensor *tensor = NULL;
    nt_status status =
        nt_header_add_tensor(r->header, read->name, dtype, read->shape, read->rank, &tensor);
    if (status == NT_OK) {
        tensor->offset = read->offset;
        tensor->flags = r->big_endian ? NT_TENSOR_BIG_ENDIAN : 0;
    }
    return status;
}

static void take_tensor(reader *r, uint64_t alignment)
{
    uint64_t shape[NT_MAX_RANK];
    nt_tensor read = {.name = take_name(r, "tensor's name"), .shape = shape};
    read.rank = take_number(r, 4);
    if (read.rank > NT_MAX_RANK) {
        r->status = nt_fail_rank(read.name);
        return;
    }
    for (size_t i = read.rank; i > 0; i--)
        shape[i - 1] = take_number(r, 8);
    uint64_t type = take_number(r, 4);
    read.offset = take_number(r, 8);
    if (!is_running(r))
        return;
    if (read.offset % alignment)
        r->status = nt_fail(
            NT_ERR_FORMAT, "tensor '%.200s' has an offset that is not aligned to %" PRIu64 " bytes",
            read.name, alignment);
    else
        r->status = add_tensor(r, &read, type);
}

/* A version is small, so its bytes show the order of all the others. */
static void take_version(reader *r)
{
    const uint8_t *start = take(r, 8, 1);
    if (!start)
        return;
    r->big_endian = start[4] == 0 && start[5] == 0;
    uint64_t version = nt_load_number(start + 4, 4, r->big_endian);
    if (version != 2 && version != 3)
        r->status = nt_fail(NT_ERR_FORMAT,
                            "it is GGUF version %" PRIu64 ", and only 2 and 3 are read", version);
}

static uint64_t take_count(reader *r, const char *what, uint64_t most)
{
    uint64_t count = take_number(r, 8);
    if (count > most)
        r->status = nt_fail_limit(what, most);
    return count;
}

static uint64_t find_alignment(reader *r)
{
    const nt_value *value = is_running(r) ? nt_header_find(r->header, "general.alignment") : NULL;
    if (!value)
        return DEFAULT_ALIGNMENT;
    int64_t alignment = value->kind == NT_VALUE_INTEGER ? value->as.integer : 0;
    if (alignment > 0 && alignment <= UINT32_MAX && (alignment & (alignment - 1)) == 0)
        return (uint64_t)alignment;
    r->status = nt_fail(NT_ERR_FORMAT, "its general.alignment is not a 32-bit power of two");
    return DEFAULT_ALIGNMENT;
}

static uint64_t count_elements(const nt_tensor *tensor)
{
    uint64_t elements = 1;
    for (size_t i = 0; i < tensor->rank; i++)
        elements *= tensor->shape[i];
    return elements;
}

/* A tensor whose type has no known size is one block, and takes all the space that it has. */
static nt_status give_space(nt_tensor *tensor, uint64_t space)
{
    uint64_t elements = count_elements(tensor);
    if (space == 0 || space > UINT32_MAX || elements > UINT32_MAX || elements == 1)
        return nt_fail(NT_ERR_FORMAT,
                       "tensor '%.200s' has the retired GGML type %u, and its size cannot be told",
                       tensor->name, nt_dtype_retired_number(tensor->dtype));
    tensor->block_elements = (uint32_t)elements;
    tensor->block_bytes = (uint32_t)space;
    tensor->bytes = space;
    return NT_OK;
}

/* The file does not give sizes, and forks of ggml give its numbers other meanings. So the size that
 * we work out is held against the `space` up to the next tensor, or to the end of the file. */
static nt_status fit_tensor(nt_tensor *tensor, uint64_t space, uint64_t alignment)
{
    unsigned retired = nt_dtype_retired_number(tensor->dtype);
    if (tensor->block_bytes == 0)
        return give_space(tensor, space);
    if (retired && (tensor->bytes > space || space - tensor->bytes >= alignment))
        return nt_fail(NT_ERR_FORMAT,
                       "tensor '%.200s' has the retired GGML type %u, and its %" PRIu64
                       " bytes are not those of %s, which that once was",
                       tensor->name, retired, space, tensor->dtype);
    if (tensor->bytes > space)
        return nt_fail(NT_ERR_FORMAT,
                       "tensor '%.200s' would take %zu bytes as %s, but the next begins after "
                       "%" PRIu64 ": it is damaged, or made for a fork of ggml",
                       tensor->name, tensor->bytes, tensor->dtype, space);
    return NT_OK;
}

/* Goes from the last. Two names for the very same bytes are no overlap. */
static nt_status fit_tensors(nt_header *header, uint64_t alignment, uint64_t file_bytes)
{
    const nt_tensor *next = NULL;
    for (size_t i = header->tensor_count; i-- > 0;) {
        nt_tensor *tensor = &header->tensors[i];
        bool is_alias = next && next->offset == tensor->offset && next->bytes == tensor->bytes;
        if (count_elements(tensor) == 0) {
            if (tensor->block_bytes == 0)
                tensor->block_elements = tensor->block_bytes = 2; /* packed, like the others */
        } else if (!is_alias) {
            uint64_t end = next ? next->offset : file_bytes;
            if (fit_tensor(tensor, end - tensor->offset, alignment) != NT_OK)
                return nt_failure();
            next = tensor;
        }
    }
    return NT_OK;
}

nt_status nt_parse_gguf(const nt_input *input, nt_header *header)
{
    reader r = {.input = input, .header = header};
    take_version(&r);
    uint64_t tensors = take_count(&r, "tensors", NT_MAX_TENSORS);
    uint64_t keys = take_count(&r, "metadata keys", NT_MAX_METADATA_KEYS);
    promise(&r, tensors, MIN_TENSOR_BYTES);
    promise(&r, keys, MIN_KEY_BYTES);

    for (uint64_t i = 0; i < keys && begin(&r, MIN_KEY_BYTES); i++)
        take_key(&r);
    uint64_t alignment = find_alignment(&r);
    for (uint64_t i = 0; i < tensors && begin(&r, MIN_TENSOR_BYTES); i++)
        take_tensor(&r, alignment);

    if (!is_running(&r))
        return r.status;
    nt_status status =
        nt_header_place_tensors(header, nt_round_up(r.at, alignment), input->file_bytes);
    return status == NT_OK ? fit_tensors(header, alignment, input->file_bytes) : status;
}
