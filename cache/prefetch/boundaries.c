#include "cache/prefetch/boundaries.h"

#include <stdlib.h>
#include <string.h>

typedef struct boundary {
    uint64_t offset;    /* at which a tensor starts */
    uint64_t group_end; /* the first from here on at which a group does; or UINT64_MAX */
} boundary;

struct nt_boundaries {
    size_t count;
    boundary items[];
};

bool nt_is_same_group(const char *name, const char *other_name)
{
    size_t length = strcspn(name, ".");
    return name[length] ? !strncmp(name, other_name, length + 1) : !strchr(other_name, '.');
}

nt_boundaries *nt_boundaries_new(const nt_tensor *tensors, size_t count)
{
    nt_boundaries *self = calloc(1, sizeof *self + count * sizeof *self->items);
    if (!self)
        return NULL;
    const nt_tensor *last = NULL;
    for (const nt_tensor *tensor = tensors; tensor < tensors + count; tensor++) {
        if (tensor->bytes == 0 || (last && last->offset == tensor->offset))
            continue;
        bool starts_group = last && !nt_is_same_group(last->name, tensor->name);
        self->items[self->count++] =
            (boundary){tensor->offset, starts_group ? tensor->offset : UINT64_MAX};
        last = tensor;
    }
    for (size_t i = self->count; i > 1; i--)
        self->items[i - 2].group_end =
            nt_min(self->items[i - 2].group_end, self->items[i - 1].group_end);
    return self;
}

uint64_t nt_boundaries_limit(const nt_boundaries *boundaries, uint64_t start, uint64_t position)
{
    size_t low = 0;
    for (size_t high = boundaries->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (boundaries->items[middle].offset <= start)
            low = middle + 1;
        else
            high = middle;
    }
    if (low == boundaries->count)
        return UINT64_MAX;
    boundary next = boundaries->items[low];
    if (position < next.offset)
        return next.offset;
    return position < next.group_end ? next.group_end : UINT64_MAX;
}
