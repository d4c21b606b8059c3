#include "common/units.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define BLANKS " \t\r\n"

typedef struct quantity {
    long double number;
    char unit[8];
} quantity;

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* Not strtod: that follows the locale, and takes signs, hex and "nan". */
static bool parse_quantity(const char *text, quantity *out)
{
    long double digits = 0;
    long double scale = 1;
    text += strspn(text, BLANKS);
    if (!is_digit(text[text[0] == '.']))
        return false;
    for (; is_digit(*text); text++)
        digits = digits * 10 + (*text - '0');
    if (*text == '.') {
        for (text++; is_digit(*text); text++) {
            digits = digits * 10 + (*text - '0');
            scale *= 10;
        }
    }
    text += strspn(text, BLANKS);
    size_t length = strcspn(text, BLANKS);
    if (length >= sizeof out->unit || text[length + strspn(text + length, BLANKS)] != '\0')
        return false;
    memcpy(out->unit, text, length);
    out->unit[length] = '\0';
    out->number = digits / scale;
    return true;
}

static bool scale_to_integer(long double number, uint64_t unit, uint64_t *out)
{
    long double scaled = number * (long double)unit + 0.5L;
    if (unit == 0 || !(scaled < 0x1p63L))
        return false;
    *out = (uint64_t)scaled;
    return true;
}

/* 0 if `unit` is none. */
static uint64_t bytes_in(const char *unit)
{
    static const char prefixes[] = "kmgtp";
    if (!*unit || !strcasecmp(unit, "b"))
        return 1;
    const char *prefix = strchr(prefixes, unit[0] | 0x20);
    bool decimal = !strcasecmp(unit + 1, "b");
    bool binary = !unit[1] || !strcasecmp(unit + 1, "i") || !strcasecmp(unit + 1, "ib");
    if (!prefix || !(decimal || binary))
        return 0;
    uint64_t bytes = 1;
    for (const char *p = prefixes; p <= prefix; p++)
        bytes *= decimal ? 1000 : 1024;
    return bytes;
}

bool nt_parse_size(const char *text, nt_size *size)
{
    quantity q;
    *size = (nt_size){0};
    if (!parse_quantity(text, &q))
        return false;
    if (strcmp(q.unit, "%") != 0)
        return scale_to_integer(q.number, bytes_in(q.unit), &size->bytes);
    size->share = (double)(q.number / 100);
    return q.number <= 100;
}

bool nt_parse_duration(const char *text, uint64_t *ms)
{
    static const struct {
        const char *name;
        uint64_t ms;
    } units[] = {{"", 1000},     {"ms", 1},      {"s", 1000},    {"m", 60000},
                 {"min", 60000}, {"h", 3600000}, {"d", 86400000}};
    quantity q;
    if (!parse_quantity(text, &q))
        return false;
    for (size_t i = 0; i < NT_COUNT_OF(units); i++) {
        if (!strcasecmp(q.unit, units[i].name))
            return scale_to_integer(q.number, units[i].ms, ms);
    }
    return false;
}

bool nt_parse_number(const char *text, double *number)
{
    quantity q;
    if (!parse_quantity(text, &q) || q.unit[0] || !(q.number < 0x1p53L))
        return false;
    *number = (double)q.number;
    return true;
}

uint64_t nt_size_resolve(nt_size size, uint64_t whole_bytes)
{
    return size.share > 0 ? (uint64_t)((long double)whole_bytes * size.share) : size.bytes;
}

nt_size_text nt_format_size(uint64_t bytes)
{
    nt_size_text out;
    if (bytes < 1024) {
        (void)snprintf(out.text, sizeof out.text, "%" PRIu64 " B", bytes);
        return out;
    }
    const char *prefix = "KMGTPE";
    double scaled = (double)bytes / 1024;
    for (; scaled >= 1023.95; prefix++)
        scaled /= 1024;
    unsigned tenths = (uint16_t)lround(scaled * 10);
    if (tenths % 10)
        (void)snprintf(out.text, sizeof out.text, "%u.%u %ciB", tenths / 10, tenths % 10, *prefix);
    else
        (void)snprintf(out.text, sizeof out.text, "%u %ciB", tenths / 10, *prefix);
    return out;
}
