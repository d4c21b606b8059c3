#include "allocator/file/npy.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/os.h"
#include "model/formats/formats.h"
#include "model/formats/table/dtype.h"

#define MAGIC "\x93NUMPY"
#define MAX_DATA_BYTES ((uint64_t)1 << 47)

enum {
    MAGIC_BYTES = sizeof MAGIC - 1,
    PREFIX_BYTES = MAGIC_BYTES + 4 /* in version 1: the version, and a length of two bytes */
};

/* The bytes of one element, or 0 if `dtype` is not NumPy's code for a number. */
static size_t element_bytes(const char *dtype)
{
    static const char *const codes[] = {"b1", "i1", "i2", "i4", "i8",  "u1", "u2",  "u4",
                                        "u8", "f2", "f4", "f8", "f16", "c8", "c16", "c32"};
    const nt_dtype *extension = nt_dtype_of_ml_dtypes(dtype);
    if (extension)
        return extension->block_bytes;
    size_t skip = dtype[0] && strchr("<>|=", dtype[0]);
    for (size_t i = 0; i < NT_COUNT_OF(codes); i++) {
        if (!strcmp(codes[i], dtype + skip))
            return strtoul(codes[i] + 1, NULL, 10);
    }
    return 0;
}

static bool multiply(size_t *bytes, uint64_t factor)
{
    return factor < MAX_DATA_BYTES && !__builtin_mul_overflow(*bytes, factor, bytes) &&
           *bytes < MAX_DATA_BYTES;
}

/* The mark of byte order that `dtype` lacks: the file must mean the same on any machine. */
static const char *order_for(const char *dtype, size_t bytes)
{
    if (nt_dtype_of_ml_dtypes(dtype)) /* NumPy takes no mark before a name */
        return "";
    if (strchr("<>", dtype[0]))
        return dtype[0] == '<' ? "<" : ">";
    if (bytes == 1)
        return "|";
    return __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? "<" : ">";
}

nt_status nt_npy_format(const char *dtype, const uint64_t *shape, size_t rank,
                        char header[NT_NPY_MAX_HEADER_BYTES], nt_npy_layout *layout)
{
    size_t bytes = dtype ? element_bytes(dtype) : 0;
    if (bytes == 0)
        return nt_fail(NT_ERR_INVALID,
                       "the dtype \"%.32s\" is not NumPy's code for a number, such "
                       "as \"<f4\", \"u1\" or \"bfloat16\"",
                       dtype ? dtype : "");
    if (rank > NT_MAX_RANK || (rank > 0 && !shape))
        return nt_fail(NT_ERR_INVALID, "a shape needs its sizes, and at most %d of them",
                       NT_MAX_RANK);

    char *end = header + PREFIX_BYTES;
    end += sprintf(end, "{'descr': '%s%s', 'fortran_order': False, 'shape': (",
                   order_for(dtype, bytes), dtype + strspn(dtype, "<>|="));
    for (size_t i = 0; i < rank; i++) {
        if (!multiply(&bytes, shape[i]))
            return nt_fail(NT_ERR_INVALID, "the shape's size overflows at its dimension %zu", i);
        end += sprintf(end, "%" PRIu64 ", ", shape[i]);
    }
    end += sprintf(end, ")}");

    size_t used = (size_t)(end - header);
    *layout = (nt_npy_layout){nt_round_up(used + 1, 64), bytes};
    size_t text_bytes = layout->header_bytes - PREFIX_BYTES;
    const unsigned char version_and_length[] = {1, 0, text_bytes & 0xff, text_bytes >> 8 & 0xff};
    memcpy(header, MAGIC, MAGIC_BYTES);
    memcpy(header + MAGIC_BYTES, version_and_length, sizeof version_and_length);
    memset(end, ' ', layout->header_bytes - used);
    header[layout->header_bytes - 1] = '\n';
    return NT_OK;
}

/* Reads as much of the file as the parser asks for. A failure's sentence calls the file "it". */
static nt_status parse(int fd, uint64_t file_bytes, nt_header *header)
{
    nt_status status = NT_OK;
    for (size_t length = nt_min(file_bytes, 4 * NT_KIB); status == NT_OK && length > 0;
         length = header->wanted_bytes) {
        uint8_t *bytes = malloc(length);
        ssize_t got = bytes ? nt_read_at(fd, bytes, length, 0) : -1;
        nt_header_free(header);
        if (!bytes || got != (ssize_t)length)
            status = nt_fail_errno(got < 0 ? errno : ENODATA, "its header cannot be read");
        else if (length >= MAGIC_BYTES && memcmp(bytes, MAGIC, MAGIC_BYTES) == 0)
            status =
                nt_header_parse(&(nt_input){bytes, length, file_bytes, .name = "array"}, header);
        free(bytes);
    }
    return status;
}

nt_status nt_npy_measure(int fd, const char *path, nt_npy_layout *layout)
{
    struct stat file;
    if (fstat(fd, &file) < 0)
        return nt_fail_errno(errno, "cannot read %s", path);
    nt_header header = {0};
    nt_status status = parse(fd, S_ISREG(file.st_mode) ? (uint64_t)file.st_size : 0, &header);
    const nt_tensor *array = header.tensors;
    if (status != NT_OK)
        status = nt_fail(status, "cannot read %s: %s", path, nt_last_error());
    else if (header.format != NT_FORMAT_NPY)
        status = nt_fail(NT_ERR_FORMAT, "%s is not a .npy file", path);
    else if (strchr("<>|", array->dtype[0]) && element_bytes(array->dtype) == 0) /* NumPy's own */
        status =
            nt_fail(NT_ERR_FORMAT, "the header of %s does not describe an array of numbers", path);
    else
        *layout = (nt_npy_layout){array->offset, array->bytes};
    nt_header_free(&header);
    return status;
}
