/* Arrays from malloc that grow. */
#ifndef NT_ALLOCATOR_ARRAY_H
#define NT_ALLOCATOR_ARRAY_H

#include "common/error.h"

/* Makes room for one more item in the array at *items_pointer, which holds `count`. */
nt_status nt_array_reserve(void *items_pointer, size_t item_bytes, size_t count, size_t *capacity);

#endif
