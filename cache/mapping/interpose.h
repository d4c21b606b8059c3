/* Taking the place of a shared library's function in a running process, as LD_PRELOAD would have at
 * its start. No code is changed, only what the loader reads and what it has written:
 *
 *   1. the value of each symbol that names it, in the library that defines it. That serves dlsym,
 *      lazy binding, and every library that is loaded later;
 *   2. each address that the loader has already resolved to it.
 *
 * A pointer that the program has copied stays as it is, and so do the library's calls of itself. */
#ifndef NT_CACHE_MAPPING_INTERPOSE_H
#define NT_CACHE_MAPPING_INTERPOSE_H

#include "common/util.h"

typedef void nt_function(void);

typedef struct nt_interposer {
    const char *name;
    nt_function *replacement; /* must stay loaded for good */
    nt_function *original;
} nt_interposer;

/* Sets each `original` that is NULL to the first definition of its name, if there is one. */
void nt_interpose_find(nt_interposer *all, size_t count);

/* Interposes on those that were found, and may be called again for them. Takes the loader's lock.
 * False if the system would not let some of it be written. */
bool nt_interpose(const nt_interposer *all, size_t count);

#endif
