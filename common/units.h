/* Quantities as people type and read them, in any locale. */
#ifndef NT_COMMON_UNITS_H
#define NT_COMMON_UNITS_H

#include "common/util.h"

/* A number of bytes, or a share of something that the reader of the option knows. */
typedef struct nt_size {
    uint64_t bytes;
    double share; /* in (0, 1], or 0 if `bytes` holds */
} nt_size;

/* "4096", "512M", "8GiB", "1.5 GB", "80%". K and KiB are 1024, and KB is 1000, in either case. */
bool nt_parse_size(const char *text, nt_size *size);

/* "60", "0.5", "250ms", "30 s", "2m", "1h", "7d". A bare number is seconds. */
bool nt_parse_duration(const char *text, uint64_t *ms);

/* A decimal number with no sign and no exponent. */
bool nt_parse_number(const char *text, double *number);

uint64_t nt_size_resolve(nt_size size, uint64_t whole_bytes);

typedef struct nt_size_text {
    char text[16];
} nt_size_text;

/* "812 B", "9.4 GiB". NT_SIZE(bytes) is a string that lasts to the end of its statement. */
nt_size_text nt_format_size(uint64_t bytes);
#define NT_SIZE(bytes) (nt_format_size(bytes).text)

#endif
