/* The heap's entry points, for the allocator's other parts. */
#ifndef NT_ALLOCATOR_ALLOC_H
#define NT_ALLOCATOR_ALLOC_H

#include "allocator/core/point.h"
#include "allocator/host/huge_pages.h"

typedef struct nt_heap_request {
    size_t bytes;
    size_t alignment; /* a power of two, of at least 64 */
    const char *tag;  /* from nt_tag_intern */
    bool is_zeroed;
} nt_heap_request;

/* An unpromoted point, in a file if it had to spill. Initialises the library if need be. NULL with
 * the error set. */
nt_point *nt_heap_alloc(const nt_heap_request *request);

/* Frees a point of any kind, or fails and leaves it as it was. */
nt_status nt_point_free(nt_point *point);

/* False if the point would have to move. */
bool nt_point_resize_in_place(nt_point *point, size_t bytes, nt_expected_use use);

/* Takes one owner from a shared point. True if that was the last: it is then shared no more, and
 * the caller's to free. */
bool nt_constant_disown(nt_point *point);

#endif
