#include "model/formats/npy_type.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "model/formats/table/dtype.h"
#include "model/formats/table/header.h"

enum {
    MAX_SPELLING_BYTES = 32
};

/* A code, and the letters and names that stand for it. Some of these only NumPy 1 has. */
static const struct {
    const char *code;
    const char *aliases; /* each between spaces */
} spellings[] = {
    {"b1", " ? bool bool_ bool8 "},
    {"i1", " b int8 byte "},
    {"i2", " h int16 short "},
    {"i4", " i int32 intc "},
    {"i8", " l q n p int64 int int_ int0 intp long longlong "},
    {"u1", " B uint8 ubyte "},
    {"u2", " H uint16 ushort "},
    {"u4", " I uint32 uintc "},
    {"u8", " L Q N P uint64 uint uint0 uintp ulong ulonglong "},
    {"f2", " e float16 half "},
    {"f4", " f float32 single "},
    {"f8", " d float64 float float_ double "},
    {"f16", " g float128 longdouble longfloat "},
    {"c8", " F complex64 csingle singlecomplex "},
    {"c16", " D complex128 complex complex_ cdouble cfloat "},
    {"c32", " G complex256 clongdouble clongfloat longcomplex "},
    {"M8", " M datetime64 "},
    {"m8", " m timedelta64 "},
    {"S1", " c "},
    {"O", " object object_ "},
};

static const char *code_of(const char *spelling)
{
    char word[MAX_SPELLING_BYTES + 2];
    (void)snprintf(word, sizeof word, " %s ", spelling);
    for (size_t i = 0; i < NT_COUNT_OF(spellings) && !strchr(spelling, ' '); i++) {
        if (strstr(spellings[i].aliases, word))
            return spellings[i].code;
    }
    return spelling;
}

static char *skip_order(char *text, char *order)
{
    if (*text != '<' && *text != '>' && *text != '|' && *text != '=')
        return text;
    if (*text == '<' || *text == '>')
        *order = *text;
    return text + 1;
}

/* "1f4" is an array of one, which np.load reshapes to the element itself. */
static char *skip_count_of_one(char *text)
{
    static const char *const counts[] = {"1", "()", "(1,)"};
    for (size_t i = 0; i < NT_COUNT_OF(counts); i++) {
        if (nt_text_starts_with(text, counts[i]))
            return text + strlen(counts[i]);
    }
    return text;
}

nt_status nt_npy_type_scale(nt_npy_type *type, uint64_t factor)
{
    if (__builtin_mul_overflow(type->bytes, factor, &type->bytes) || type->bytes > INT32_MAX)
        return nt_fail_limit("bytes in one element", INT32_MAX);
    return NT_OK;
}

/* A byte order, a kind with a size or an alias of those, and for times a unit in brackets. */
nt_status nt_npy_type_parse(const char *text, size_t length, nt_npy_type *type)
{
    char written[MAX_SPELLING_BYTES];
    char bare[MAX_SPELLING_BYTES];
    (void)snprintf(written, sizeof written, "%.*s", (int)length, text);
    const nt_dtype *extension = strlen(written) == length ? nt_dtype_of_ml_dtypes(written) : NULL;
    if (extension) {
        *type = (nt_npy_type){.kind = 'V', .bytes = extension->block_bytes};
        memcpy(type->name, written, sizeof written);
        return NT_OK;
    }

    char order = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? '<' : '>';
    const char *spelling = skip_order(skip_count_of_one(skip_order(written, &order)), &order);
    const char *unit = spelling + strcspn(spelling, "[");
    (void)snprintf(bare, sizeof bare, "%.*s", (int)(unit - spelling), spelling);

    const char *code = code_of(bare);
    char kind = (char)(code[0] == 'a' ? 'S' : code[0]);
    if (kind == 'O')
        return nt_fail(NT_ERR_FORMAT, "it holds Python objects, as a pickle, which can run code "
                                      "when loaded and is never read");
    char *end = NULL;
    long long size = kind && code[1] ? strtoll(code + 1, &end, 10) : -1;
    bool is_time = kind == 'M' || kind == 'm';
    if (size < 0 || *end || !strchr("biufcSUVMm", kind) || (*unit && !is_time) ||
        strlen(written) != length)
        return nt_fail(NT_ERR_FORMAT, "it has the unknown dtype '%s'", written);

    *type = (nt_npy_type){.kind = kind, .bytes = (uint64_t)size};
    nt_status status = nt_npy_type_scale(type, kind == 'U' ? 4 : 1);
    bool has_order = kind != 'S' && kind != 'V' && type->bytes != 1;
    (void)snprintf(type->name, sizeof type->name, "%c%c%d%s", has_order ? order : '|', kind,
                   (int)size, unit);
    return status;
}
