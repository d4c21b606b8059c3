#include "bench/origin/request.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench/origin/tls.h"

static bool read_head(request *self)
{
    size_t used = 0;
    char *end = NULL;
    while (!end) {
        ssize_t got = tls_receive(self->socket, self->head + used, sizeof self->head - 1 - used);
        if (got <= 0)
            return false;
        used += (size_t)got;
        self->head[used] = '\0';
        end = strstr(self->head, "\r\n\r\n");
    }
    *end = '\0';
    return true;
}

bool request_read(request *self)
{
    if (!read_head(self))
        return false;
    self->is_head = strncmp(self->head, "HEAD ", 5) == 0;
    if (!self->is_head && strncmp(self->head, "GET ", 4) != 0)
        return false;

    /* AWS's client names the whole URL, as one does to a proxy. */
    const char *target = strchr(self->head, ' ') + 1;
    if (strncmp(target, "http://", 7) == 0 || strncmp(target, "https://", 8) == 0)
        target += 8 + strcspn(target + 8, "/ \r");
    if (*target != '/')
        return false;
    size_t length = strcspn(target, " \r");
    snprintf(self->path, sizeof self->path, "%.*s", (int)length, target);
    self->query = strchrnul(self->path, '?');
    if (*self->query)
        *self->query++ = '\0';

    const char *connection = request_header(self, "Connection");
    self->is_last = strncmp(target + length, " HTTP/1.1", 9) != 0 ||
                    (connection && strncasecmp(connection, "close", 5) == 0);
    return true;
}

const char *request_header(const request *self, const char *name)
{
    size_t length = strlen(name);
    for (const char *line = strchr(self->head, '\n'); line; line = strchr(line, '\n')) {
        line++;
        if (strncasecmp(line, name, length) == 0 && line[length] == ':')
            return line + length + 1 + strspn(line + length + 1, " ");
    }
    return NULL;
}

void percent_decode(char *text)
{
    char *out = text;
    for (const char *in = text; *in; in++) {
        if (*in == '%' && isxdigit((unsigned char)in[1]) && isxdigit((unsigned char)in[2])) {
            *out++ = (char)strtol((char[]){in[1], in[2], '\0'}, NULL, 16);
            in += 2;
        } else {
            *out++ = *in;
        }
    }
    *out = '\0';
}

size_t send_bytes(int socket, const void *bytes, size_t length, int flags)
{
    size_t sent = 0;
    while (sent < length) {
        ssize_t put = tls_send(socket, (const char *)bytes + sent, length - sent, flags);
        if (put <= 0)
            break;
        sent += (size_t)put;
    }
    return sent;
}

bool send_text(int socket, int flags, const char *format, ...)
{
    char *text = NULL;
    va_list args;
    va_start(args, format);
    int length = vasprintf(&text, format, args);
    va_end(args);
    if (length < 0)
        return false;
    bool sent = send_bytes(socket, text, (size_t)length, flags) == (size_t)length;
    free(text);
    return sent;
}

bool request_answer(const request *self, uint64_t status, const char *headers, const char *body)
{
    return send_text(self->socket, 0, "HTTP/1.1 %" PRIu64 " \r\n%sContent-Length: %zu\r\n\r\n%s",
                     status, headers, strlen(body), self->is_head ? "" : body);
}
