#include "model/formats/table/dtype.h"

#include <string.h>

/* With NumPy's letter for each that it has. */
static const struct {
    nt_dtype dtype;
    char numpy_kind;
} plain_types[] = {
    {{"F32", 1, 4}, 'f'},       {{"BF16", 1, 2}, 0},    {{"F16", 1, 2}, 'f'},
    {{"F64", 1, 8}, 'f'},       {{"C64", 1, 8}, 'c'},   {{"BOOL", 1, 1}, 'b'},
    {{"I8", 1, 1}, 'i'},        {{"I16", 1, 2}, 'i'},   {{"I32", 1, 4}, 'i'},
    {{"I64", 1, 8}, 'i'},       {{"U8", 1, 1}, 'u'},    {{"U16", 1, 2}, 'u'},
    {{"U32", 1, 4}, 'u'},       {{"U64", 1, 8}, 'u'},   {{"F8_E4M3", 1, 1}, 0},
    {{"F8_E5M2", 1, 1}, 0},     {{"F8_E8M0", 1, 1}, 0}, {{"F8_E4M3FNUZ", 1, 1}, 0},
    {{"F8_E5M2FNUZ", 1, 1}, 0}, {{"F6_E2M3", 4, 3}, 0}, {{"F6_E3M2", 4, 3}, 0},
    {{"F4", 2, 1}, 0},
};

/* By ggml's numbers, with the sizes of its C structs. */
static const nt_dtype ggml_types[] = {
    [0] = {"F32", 1, 4},         [1] = {"F16", 1, 2},         [2] = {"Q4_0", 32, 18},
    [3] = {"Q4_1", 32, 20},      [6] = {"Q5_0", 32, 22},      [7] = {"Q5_1", 32, 24},
    [8] = {"Q8_0", 32, 34},      [9] = {"Q8_1", 32, 36},      [10] = {"Q2_K", 256, 84},
    [11] = {"Q3_K", 256, 110},   [12] = {"Q4_K", 256, 144},   [13] = {"Q5_K", 256, 176},
    [14] = {"Q6_K", 256, 210},   [15] = {"Q8_K", 256, 292},   [16] = {"IQ2_XXS", 256, 66},
    [17] = {"IQ2_XS", 256, 74},  [18] = {"IQ3_XXS", 256, 98}, [19] = {"IQ1_S", 256, 50},
    [20] = {"IQ4_NL", 32, 18},   [21] = {"IQ3_S", 256, 110},  [22] = {"IQ2_S", 256, 82},
    [23] = {"IQ4_XS", 256, 136}, [24] = {"I8", 1, 1},         [25] = {"I16", 1, 2},
    [26] = {"I32", 1, 4},        [27] = {"I64", 1, 8},        [28] = {"F64", 1, 8},
    [29] = {"IQ1_M", 256, 56},   [30] = {"BF16", 1, 2},       [34] = {"TQ1_0", 256, 54},
    [35] = {"TQ2_0", 256, 66},   [39] = {"MXFP4", 32, 17},    [40] = {"NVFP4", 64, 36},
    [41] = {"Q1_0", 128, 18},    [42] = {"Q2_0", 64, 18},
};

/* ggml has retired these numbers, but published files hold them. The last three mean other things
 * in BitNet's files than they did in ggml, so they have no size. */
static const struct {
    unsigned number;
    nt_dtype dtype;
} retired_ggml_types[] = {
    {31, {"Q4_0_4_4", 32, 18}},   {32, {"Q4_0_4_8", 32, 18}},   {33, {"Q4_0_8_8", 32, 18}},
    {36, {"GGML_TYPE_36", 1, 0}}, {37, {"GGML_TYPE_37", 1, 0}}, {38, {"GGML_TYPE_38", 1, 0}},
};

const nt_dtype *nt_dtype_of_safetensors(const char *name)
{
    for (size_t i = 0; i < NT_COUNT_OF(plain_types); i++) {
        if (!strcmp(plain_types[i].dtype.name, name))
            return &plain_types[i].dtype;
    }
    return NULL;
}

const nt_dtype *nt_dtype_of_ml_dtypes(const char *name)
{
    static const char *const names[][2] = {
        {"bfloat16", "BF16"},          {"float8_e4m3fn", "F8_E4M3"},
        {"float8_e5m2", "F8_E5M2"},    {"float8_e4m3fnuz", "F8_E4M3FNUZ"},
        {"float8_e8m0fnu", "F8_E8M0"}, {"float8_e5m2fnuz", "F8_E5M2FNUZ"},
    };
    for (size_t i = 0; i < NT_COUNT_OF(names); i++) {
        if (!strcmp(names[i][0], name))
            return nt_dtype_of_safetensors(names[i][1]);
    }
    return NULL;
}

const nt_dtype *nt_dtype_of_ggml(uint64_t number)
{
    for (size_t i = 0; i < NT_COUNT_OF(retired_ggml_types); i++) {
        if (retired_ggml_types[i].number == number)
            return &retired_ggml_types[i].dtype;
    }
    return number < NT_COUNT_OF(ggml_types) && ggml_types[number].name ? &ggml_types[number] : NULL;
}

unsigned nt_dtype_retired_number(const char *name)
{
    for (size_t i = 0; i < NT_COUNT_OF(retired_ggml_types); i++) {
        if (!strcmp(retired_ggml_types[i].dtype.name, name))
            return retired_ggml_types[i].number;
    }
    return 0;
}

const nt_dtype *nt_dtype_of_numpy(char kind, uint64_t item_bytes)
{
    static const nt_dtype complex128 = {"C128", 1, 16};
    for (size_t i = 0; kind && i < NT_COUNT_OF(plain_types); i++) {
        if (plain_types[i].numpy_kind == kind && plain_types[i].dtype.block_bytes == item_bytes)
            return &plain_types[i].dtype;
    }
    return kind == 'c' && item_bytes == complex128.block_bytes ? &complex128 : NULL;
}
