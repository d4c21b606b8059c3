/* npy 1 to 3: "\x93NUMPY", two bytes of version, a length (16 bits in version 1, else 32), that
 * many bytes of a Python literal, and the data:
 *
 *     {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
 *
 * A record's descr is a list of (name, descr) or (name, descr, shape), padding included. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "model/formats/formats.h"
#include "model/formats/npy_type.h"

enum {
    VERSION_AT = 6,
    LENGTH_AT = 8
};

typedef struct literal {
    const char *text;
    size_t length;
    size_t at;
} literal;

typedef struct word {
    const char *text;
    size_t length;
} word;

typedef struct dimensions {
    uint64_t sizes[NT_MAX_RANK];
    size_t rank;
} dimensions;

typedef struct description {
    word descr; /* as written */
    nt_npy_type type;
    dimensions shape;
    bool fortran_order;
    unsigned seen; /* a bit for each key */
} description;

static nt_status fail_expected(const literal *l, const char *what)
{
    return nt_fail(NT_ERR_FORMAT, "its npy header is invalid at character %zu: %s was expected",
                   l->at + 1, what);
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static char peek(literal *l)
{
    for (; l->at < l->length; l->at++) {
        char c = l->text[l->at];
        if (c != ' ' && c != '\n' && c != '\r' && c != '\t')
            return c;
    }
    return '\0';
}

static bool accept(literal *l, const char *token)
{
    size_t length = strlen(token);
    (void)peek(l);
    if (length > l->length - l->at || memcmp(l->text + l->at, token, length) != 0)
        return false;
    l->at += length;
    return true;
}

/* After an item of a tuple, a list or a dict, which may end in a comma. */
static nt_status end_item(literal *l, char closer)
{
    return accept(l, ",") || peek(l) == closer ? NT_OK : fail_expected(l, "a comma");
}

/* Escapes are left as they are. Python 2 wrote a `u` before some strings. */
static nt_status take_string(literal *l, word *string)
{
    (void)accept(l, "u");
    char quote = peek(l);
    if (quote != '\'' && quote != '"')
        return fail_expected(l, "a string");
    for (size_t end = l->at + 1; end < l->length; end += l->text[end] == '\\' ? 2 : 1) {
        if (l->text[end] == quote) {
            *string = (word){l->text + l->at + 1, end - l->at - 1};
            l->at = end + 1;
            return NT_OK;
        }
    }
    return fail_expected(l, "a closed string");
}

static bool take_digits(literal *l, uint64_t *number)
{
    size_t start = l->at;
    for (*number = 0; l->at < l->length && is_digit(l->text[l->at]); l->at++) {
        if (__builtin_mul_overflow(*number, 10, number) ||
            __builtin_add_overflow(*number, l->text[l->at] - '0', number))
            return false;
    }
    return l->at > start;
}

static nt_status take_shape(literal *l, dimensions *shape)
{
    if (!accept(l, "("))
        return fail_expected(l, "a shape");
    nt_status status = NT_OK;
    for (shape->rank = 0; status == NT_OK && !accept(l, ")"); shape->rank++) {
        if (shape->rank == NT_MAX_RANK)
            return nt_fail_limit("dimensions", NT_MAX_RANK);
        if (!is_digit(peek(l)) || !take_digits(l, &shape->sizes[shape->rank]))
            return fail_expected(l, "a dimension of 0 or more, within 64 bits,");
        (void)accept(l, "L"); /* Python 2's long */
        status = end_item(l, ')');
    }
    return status;
}

/* A string, or a (title, name) pair. */
static nt_status skip_field_name(literal *l)
{
    word ignored;
    if (!accept(l, "("))
        return take_string(l, &ignored);
    nt_status status = NT_OK;
    while (status == NT_OK && !accept(l, ")")) {
        status = take_string(l, &ignored);
        if (status == NT_OK)
            status = end_item(l, ')');
    }
    return status;
}

/* NOLINTBEGIN(misc-no-recursion): records nest, to at most NT_MAX_NESTING */
static nt_status take_type(literal *l, unsigned depth, nt_npy_type *type);

static nt_status take_field(literal *l, unsigned depth, uint64_t *bytes)
{
    nt_npy_type type = {0};
    dimensions shape = {0};
    nt_status status = accept(l, "(") ? skip_field_name(l) : fail_expected(l, "a field");
    if (status == NT_OK)
        status = accept(l, ",") ? take_type(l, depth, &type) : fail_expected(l, "a comma");
    if (status == NT_OK && accept(l, ",") && peek(l) == '(') {
        status = take_shape(l, &shape);
        (void)accept(l, ",");
    }
    if (status == NT_OK && !accept(l, ")"))
        status = fail_expected(l, "the end of a field");
    for (size_t i = 0; status == NT_OK && i < shape.rank; i++)
        status = nt_npy_type_scale(&type, shape.sizes[i]);
    *bytes = type.bytes;
    return status;
}

static nt_status take_type(literal *l, unsigned depth, nt_npy_type *type)
{
    word name = {0};
    if (!accept(l, "["))
        return take_string(l, &name) == NT_OK ? nt_npy_type_parse(name.text, name.length, type)
                                              : nt_failure();
    if (depth == NT_MAX_NESTING)
        return nt_fail_limit("levels of nested records", NT_MAX_NESTING);
    *type = (nt_npy_type){.kind = 'V'};
    while (!accept(l, "]")) {
        uint64_t field_bytes = 0;
        nt_status status = take_field(l, depth + 1, &field_bytes);
        if (status == NT_OK)
            status = end_item(l, ']');
        if (status != NT_OK)
            return status;
        type->bytes += field_bytes; /* cannot wrap: there are under 2^20 fields of under 2^31 */
    }
    (void)snprintf(type->name, sizeof type->name, "|V%" PRIu64, type->bytes);
    return nt_npy_type_scale(type, 1);
}
/* NOLINTEND(misc-no-recursion) */

/* A descr may also be (descr, shape). np.load takes that only where the shape holds one element. */
static nt_status take_descr(literal *l, nt_npy_type *type)
{
    if (!accept(l, "("))
        return take_type(l, 0, type);
    dimensions shape = {0};
    nt_status status = take_type(l, 0, type);
    if (status == NT_OK && accept(l, ",") && !accept(l, "1"))
        status = take_shape(l, &shape);
    for (size_t i = 0; status == NT_OK && i < shape.rank; i++)
        status = shape.sizes[i] == 1 ? NT_OK : fail_expected(l, "a type of one element");
    (void)accept(l, ",");
    return status != NT_OK || accept(l, ")") ? status : fail_expected(l, "the end of the type");
}

static bool is_key(word key, const char *name, unsigned bit, description *d)
{
    if (key.length != strlen(name) || memcmp(key.text, name, key.length) != 0 || d->seen & bit)
        return false;
    d->seen |= bit;
    return true;
}

static nt_status take_entry(literal *l, description *d)
{
    word key = {0};
    nt_status status = take_string(l, &key);
    if (status != NT_OK)
        return status;
    if (!accept(l, ":"))
        return fail_expected(l, "a colon");
    if (is_key(key, "shape", 1, d))
        return take_shape(l, &d->shape);
    if (is_key(key, "fortran_order", 2, d)) {
        d->fortran_order = accept(l, "True");
        return d->fortran_order || accept(l, "False") ? NT_OK : fail_expected(l, "True or False");
    }
    if (!is_key(key, "descr", 4, d))
        return nt_fail(NT_ERR_FORMAT, "its npy header has the unknown or repeated key '%.*s'",
                       (int)nt_min(key.length, 40), key.text);
    (void)peek(l);
    size_t start = l->at;
    status = take_descr(l, &d->type);
    d->descr = (word){l->text + start, l->at - start};
    return status;
}

static nt_status take_description(literal *l, description *d)
{
    nt_status status = accept(l, "{") ? NT_OK : fail_expected(l, "'{'");
    while (status == NT_OK && !accept(l, "}")) {
        status = take_entry(l, d);
        if (status == NT_OK)
            status = end_item(l, '}');
    }
    if (status == NT_OK && (peek(l) || l->at < l->length))
        return fail_expected(l, "the end");
    if (status == NT_OK && d->seen != (1 | 2 | 4))
        return nt_fail(NT_ERR_FORMAT, "its npy header lacks descr, fortran_order or shape");
    return status;
}

static nt_status add_tensor(nt_header *header, const char *file, const description *d)
{
    const nt_dtype *known = d->type.kind == 'V' ? nt_dtype_of_ml_dtypes(d->type.name)
                                                : nt_dtype_of_numpy(d->type.kind, d->type.bytes);
    nt_dtype own = {nt_arena_text(&header->arena, d->type.name, strlen(d->type.name)), 1,
                    (uint32_t)d->type.bytes};
    nt_value descr = {.kind = NT_VALUE_TEXT, .length = d->descr.length};
    descr.as.text = nt_arena_text(&header->arena, d->descr.text, d->descr.length);
    size_t length = strlen(file);
    bool has_suffix = length > 4 && !strcmp(file + length - 4, ".npy");
    const char *name = nt_arena_text(&header->arena, file, has_suffix ? length - 4 : length);
    if (!own.name || !descr.as.text || !name)
        return nt_failure();

    nt_tensor *tensor = NULL;
    nt_status status = nt_header_add_tensor(header, name, known ? known : &own, d->shape.sizes,
                                            d->shape.rank, &tensor);
    if (status != NT_OK)
        return status;
    if (d->type.name[0] == '>')
        tensor->flags |= NT_TENSOR_BIG_ENDIAN;
    if (d->fortran_order && d->shape.rank > 1)
        tensor->flags |= NT_TENSOR_COLUMN_MAJOR;
    return nt_header_add_metadata(header, "descr", descr);
}

nt_status nt_parse_npy(const nt_input *input, nt_header *header)
{
    nt_status status = nt_input_need(input, LENGTH_AT + 4, header);
    if (status != NT_OK || header->wanted_bytes)
        return status;
    const uint8_t *version = input->bytes + VERSION_AT;
    if (version[0] < 1 || version[0] > 3 || version[1] != 0)
        return nt_fail(NT_ERR_FORMAT, "it is npy version %d.%d, and only 1.0 to 3.0 are read",
                       version[0], version[1]);
    size_t width = version[0] == 1 ? 2 : 4;
    uint64_t length = nt_load_number(input->bytes + LENGTH_AT, width, false);
    if (length > NT_MAX_NPY_HEADER_BYTES)
        return nt_fail_limit("bytes in an npy header", NT_MAX_NPY_HEADER_BYTES);
    uint64_t data_offset = LENGTH_AT + width + length;
    status = nt_input_need(input, data_offset, header);
    if (status != NT_OK || header->wanted_bytes)
        return status;

    literal text = {(const char *)input->bytes + LENGTH_AT + width, length, 0};
    description d = {0};
    status = take_description(&text, &d);
    if (status == NT_OK)
        status = add_tensor(header, input->name, &d);
    return status == NT_OK ? nt_header_place_tensors(header, data_offset, input->file_bytes)
                           : status;
}
