#include "cache/origin/policy/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool make_room(nt_buffer *buffer, size_t more)
{
    if (buffer->failed || (buffer->bytes && buffer->length + more < buffer->capacity))
        return !buffer->failed;
    size_t capacity = nt_max(buffer->length + more + 64, 2 * buffer->capacity);
    char *bytes = realloc(buffer->bytes, capacity);
    buffer->failed = !bytes;
    if (bytes) {
        buffer->bytes = bytes;
        buffer->capacity = capacity;
    }
    return bytes;
}

void nt_buffer_add(nt_buffer *buffer, const void *bytes, size_t length)
{
    if (!make_room(buffer, length))
        return;
    memcpy(buffer->bytes + buffer->length, bytes, length);
    buffer->length += length;
    buffer->bytes[buffer->length] = '\0';
}

void nt_buffer_add_text(nt_buffer *buffer, const char *text)
{
    nt_buffer_add(buffer, text, strlen(text));
}

void nt_buffer_format(nt_buffer *buffer, const char *format, ...)
{
    va_list args;
    va_list again;
    va_start(args, format);
    va_copy(again, args);
    int length = vsnprintf(NULL, 0, format, args);
    buffer->failed |= length < 0;
    if (make_room(buffer, (size_t)length))
        buffer->length +=
            (size_t)vsnprintf(buffer->bytes + buffer->length, (size_t)length + 1, format, again);
    va_end(again);
    va_end(args);
}

void nt_buffer_cut(nt_buffer *buffer, size_t length)
{
    if (length < buffer->length) {
        buffer->length = length;
        buffer->bytes[length] = '\0';
    }
}

const char *nt_buffer_text(const nt_buffer *buffer)
{
    return buffer->bytes ? buffer->bytes : "";
}

char *nt_buffer_take(nt_buffer *buffer)
{
    nt_buffer_add(buffer, "", 0);
    char *text = buffer->bytes;
    if (buffer->failed) {
        free(text);
        text = NULL;
        (void)nt_fail_heap();
    }
    *buffer = (nt_buffer){0};
    return text;
}

void nt_buffer_clear(nt_buffer *buffer)
{
    free(buffer->bytes);
    *buffer = (nt_buffer){0};
}
