/* conda-forge builds mimalloc without malloc itself, so preloading it alone would time glibc. This
 * is preloaded beside it, and costs one jump. */
#include <malloc.h>
#include <stdlib.h>

#define OVERRIDE(type, name, parameters, arguments)                                                \
    __typeof__(name) mi_##name;                                                                    \
    __attribute__((visibility("default"))) type name parameters                                    \
    {                                                                                              \
        return mi_##name arguments;                                                                \
    }

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

/* clang-format off */
OVERRIDE(void *, malloc, (size_t bytes), (bytes))
OVERRIDE(void *, calloc, (size_t count, size_t bytes), (count, bytes))
OVERRIDE(void *, realloc, (void *block, size_t bytes), (block, bytes))
OVERRIDE(void *, memalign, (size_t alignment, size_t bytes), (alignment, bytes))
OVERRIDE(void *, aligned_alloc, (size_t alignment, size_t bytes), (alignment, bytes))
OVERRIDE(int, posix_memalign, (void **block, size_t alignment, size_t bytes), (block, alignment, bytes))
OVERRIDE(size_t, malloc_usable_size, (void *block), (block))
/* clang-format on */

void mi_free(void *block);

__attribute__((visibility("default"))) void free(void *block)
{
    mi_free(block);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
