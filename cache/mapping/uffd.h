/* The userfaultfd back end of faults.h. */
#ifndef NT_CACHE_MAPPING_UFFD_H
#define NT_CACHE_MAPPING_UFFD_H

#include "common/error.h"

nt_status nt_uffd_start(void);

/* Nothing may be covered any more: it would read as zeros. */
void nt_uffd_stop(void);

bool nt_uffd_cover(void *address, size_t bytes);
void nt_uffd_wake(const void *address);

#endif
