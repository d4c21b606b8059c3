/* Memory for many small things that are all freed together. All zero is an empty arena. */
#ifndef NT_MODEL_FORMATS_TABLE_ARENA_H
#define NT_MODEL_FORMATS_TABLE_ARENA_H

#include "common/error.h"

typedef struct nt_arena {
    struct nt_arena_chunk *chunks; /* the one being filled comes first */
} nt_arena;

/* Aligned to 8 bytes. Each returns NULL, with the error set, if there is no memory. */
void *nt_arena_take(nt_arena *arena, size_t bytes);
char *nt_arena_text(nt_arena *arena, const void *text, size_t length); /* adds the NUL */

/* Moves all that `other` holds into `arena`. */
void nt_arena_adopt(nt_arena *arena, nt_arena *other);

void nt_arena_free(nt_arena *arena);

#endif
