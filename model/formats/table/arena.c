#include "model/formats/table/arena.h"

#include <stdlib.h>
#include <string.h>

enum {
    MIN_CHUNK_BYTES = 512,
    MAX_CHUNK_BYTES = 256 << 10
};

typedef struct nt_arena_chunk {
    struct nt_arena_chunk *next;
    size_t used;
    size_t size;
    unsigned char bytes[];
} chunk;

/* Something large gets a chunk of its own, behind the first, whose free space is then not lost. */
static chunk *add_chunk(nt_arena *arena, size_t bytes)
{
    chunk *first = arena->chunks;
    size_t usual = nt_clamp(first ? 2 * first->size : 0, MIN_CHUNK_BYTES, MAX_CHUNK_BYTES);
    bool large = bytes > MAX_CHUNK_BYTES / 8;
    size_t size = large ? bytes : nt_max(usual, bytes);
    chunk *added = malloc(sizeof *added + size);
    if (!added) {
        (void)nt_fail_heap();
        return NULL;
    }
    chunk **link = large && first ? &first->next : &arena->chunks;
    *added = (chunk){.next = *link, .size = size};
    *link = added;
    return added;
}

void *nt_arena_take(nt_arena *arena, size_t bytes)
{
    bytes = nt_round_up(bytes, sizeof(uint64_t));
    chunk *from = arena->chunks;
    if (!from || bytes > from->size - from->used)
        from = add_chunk(arena, bytes);
    if (!from)
        return NULL;
    from->used += bytes;
    return from->bytes + from->used - bytes;
}

char *nt_arena_text(nt_arena *arena, const void *text, size_t length)
{
    char *copy = nt_arena_take(arena, length + 1);
    if (copy) {
        memcpy(copy, text, length);
        copy[length] = '\0';
    }
    return copy;
}

void nt_arena_adopt(nt_arena *arena, nt_arena *other)
{
    chunk **end = &other->chunks;
    while (*end)
        end = &(*end)->next;
    *end = arena->chunks;
    arena->chunks = other->chunks;
    other->chunks = NULL;
}

void nt_arena_free(nt_arena *arena)
{
    while (arena->chunks) {
        chunk *first = arena->chunks;
        arena->chunks = first->next;
        free(first);
    }
}
