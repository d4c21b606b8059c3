/* Text that grows. Start with {0}. A lack of memory sticks, so only the end needs a check. */
#ifndef NT_CACHE_ORIGIN_POLICY_BUFFER_H
#define NT_CACHE_ORIGIN_POLICY_BUFFER_H

#include "common/error.h"

typedef struct nt_buffer {
    char *bytes; /* NULL, or followed by a NUL */
    size_t length;
    size_t capacity;
    bool failed;
} nt_buffer;

void nt_buffer_add(nt_buffer *buffer, const void *bytes, size_t length);
void nt_buffer_add_text(nt_buffer *buffer, const char *text);
void nt_buffer_format(nt_buffer *buffer, const char *format, ...) NT_PRINTF(2, 3);
void nt_buffer_cut(nt_buffer *buffer, size_t length);

/* Never NULL. */
const char *nt_buffer_text(const nt_buffer *buffer);

/* Each leaves the buffer empty. Taking gives the text for free(), or NULL with the error set. */
char *nt_buffer_take(nt_buffer *buffer);
void nt_buffer_clear(nt_buffer *buffer);

#endif
