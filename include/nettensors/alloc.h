/* Working memory. Include <nettensors.h>. */
#ifndef NETTENSORS_ALLOC_H
#define NETTENSORS_ALLOC_H

#include "core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Host memory, 64-byte aligned and not cleared. NULL on failure. A size of 0 gives a pointer of its
 * own. */
NT_API void *nt_alloc(size_t bytes);

/* Frees what any nt_alloc* returned; NULL is ignored. */
NT_API void nt_free(void *ptr);

#ifdef __cplusplus
}
#endif
#endif
