#include "bench/allocator/trace.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Noreturn void refuse(const char *path, size_t line, const char *why)
{
    fprintf(stderr, "%s:%zu: %s\n", path, line, why);
    exit(1);
}

static int compare(const void *left, const void *right)
{
    const trace_event *a = left;
    const trace_event *b = right;
    if (a->moment != b->moment)
        return a->moment < b->moment ? -1 : 1;
    return (a->buffer > b->buffer) - (a->buffer < b->buffer);
}

/* Reads the three numbers after the id. */
static bool parse(const char *line, uint64_t numbers[3])
{
    char *at = strchr(line, ',');
    for (int i = 0; i < 3; i++) {
        if (!at || *at != ',' || at[1] < '0' || at[1] > '9')
            return false;
        numbers[i] = strtoull(at + 1, &at, 10);
    }
    return numbers[0] <= numbers[1] && numbers[1] < UINT64_MAX / 4;
}

trace trace_read(const char *path)
{
    trace self = {0};
    char line[1024];
    FILE *file = fopen(path, "re");
    if (!file)
        refuse(path, 0, strerror(errno));
    if (!fgets(line, sizeof line, file) || !strstr(line, "id,lower,upper,size"))
        refuse(path, 1, "the header must be id,lower,upper,size");
    for (size_t number = 2; fgets(line, sizeof line, file); number++) {
        uint64_t row[3];
        size_t i = self.buffer_count;
        if (!line[strspn(line, " \r\n")])
            continue;
        if (!parse(line, row))
            refuse(path, number, "expected id,lower,upper,size, with lower <= upper");
        if ((i & (i + 1)) == 0 &&
            !(self.events = reallocarray(self.events, 4 * i + 2, sizeof *self.events)))
            refuse(path, number, "out of memory");

        /* In each step: the deaths, the births, and then the deaths of what lives for no time. */
        self.events[2 * i] = (trace_event){3 * row[0] + 1, i, row[2], true};
        self.events[2 * i + 1] =
            (trace_event){3 * row[1] + (row[0] == row[1] ? 2 : 0), i, row[2], false};
        self.buffer_count++;
    }
    fclose(file);
    if (self.buffer_count == 0)
        refuse(path, 2, "the trace has no buffers");
    qsort(self.events, 2 * self.buffer_count, sizeof *self.events, compare);
    return self;
}
