#include "cache/origin/policy/url.h"

#include <stdlib.h>
#include <string.h>

#include "cache/origin/origin.h"

#define UNRESERVED NT_ALPHANUMERIC "-._~"
#define RESERVED "!$&'()*+,/:;=?@[]"

enum {
    MAX_URL_BYTES = 16384
};

/* The byte that the escape at `at` stands for, or -1 if there is none. */
static int escape_at(nt_slice text, size_t at)
{
    if (at + 3 > text.length || text.start[at] != '%' ||
        !nt_slice_is_made_of((nt_slice){text.start + at + 1, 2}, NT_DIGITS "abcdefABCDEF"))
        return -1;
    return (int)strtol((char[]){text.start[at + 1], text.start[at + 2], '\0'}, NULL, 16);
}

static void encode_byte(nt_buffer *out, char c, const char *keep)
{
    static const char hex[] = "0123456789ABCDEF";
    unsigned char byte = (unsigned char)c;
    if (c && (strchr(UNRESERVED, c) || strchr(keep, c)))
        nt_buffer_add(out, &c, 1);
    else
        nt_buffer_add(out, (char[]){'%', hex[byte >> 4], hex[byte & 15]}, 3);
}

void nt_url_encode(nt_buffer *out, nt_slice text, const char *keep)
{
    for (size_t i = 0; i < text.length; i++)
        encode_byte(out, text.start[i], keep);
}

void nt_url_decode(nt_buffer *out, nt_slice text)
{
    for (size_t i = 0; i < text.length; i++) {
        int byte = escape_at(text, i);
        nt_buffer_add(out, byte < 0 ? text.start + i : &(char){(char)byte}, 1);
        i += byte < 0 ? 0 : 2;
    }
}

void nt_url_normalize(nt_buffer *out, nt_slice text)
{
    for (size_t i = 0; i < text.length; i++) {
        int byte = escape_at(text, i);
        encode_byte(out, (char)(byte < 0 ? text.start[i] : byte), byte < 0 ? RESERVED : "");
        i += byte < 0 ? 0 : 2;
    }
}

/* Encodes only what cannot be sent, since a signature covers the rest as it is spelled. */
static void add_sendable(nt_buffer *out, nt_slice text)
{
    for (size_t i = 0; i < text.length; i++)
        encode_byte(out, text.start[i], escape_at(text, i) < 0 ? RESERVED "{|}^" : "%");
}

nt_slice nt_url_scheme(nt_slice text, nt_slice *rest)
{
    *rest = text;
    nt_slice scheme = nt_slice_next(rest, ":");
    if (!nt_slice_is_made_of(scheme, NT_ALPHANUMERIC "+") || !nt_slice_skip(rest, "/")) {
        *rest = text;
        return nt_slice_of(NULL);
    }
    nt_slice_skip(rest, "/");
    return scheme;
}

static bool is_host(nt_slice host)
{
    if (nt_slice_ends_with(host, "]") && nt_slice_skip(&host, "["))
        return nt_slice_is_made_of((nt_slice){host.start, host.length - 1},
                                   NT_DIGITS "abcdefABCDEF:.");
    for (size_t i = 0; i < host.length; i++) {
        if ((unsigned char)host.start[i] < 0x80 && !strchr(NT_ALPHANUMERIC "-._", host.start[i]))
            return false;
    }
    return true;
}

static nt_status add_host(nt_buffer *out, nt_slice host, uint64_t default_port)
{
    uint64_t port = default_port;
    const char *colon = memrchr(host.start, ':', host.length);
    if (colon && !nt_slice_ends_with(host, "]")) {
        nt_slice digits = {colon + 1, host.length - (size_t)(colon + 1 - host.start)};
        host.length -= digits.length + 1;
        if (digits.length &&
            (!nt_slice_number(&digits, &port) || digits.length || port < 1 || port > 65535))
            return nt_fail(NT_ERR_INVALID, "its port is not a number from 1 to 65535");
    }
    if (!host.length)
        return nt_fail(NT_ERR_INVALID, "it has no host");
    if (!is_host(host))
        return nt_fail(NT_ERR_INVALID, "its host is not a valid name or address");
    for (size_t i = 0; i < host.length; i++)
        nt_buffer_add(out, &(char){nt_lower(host.start[i])}, 1);
    if (port != default_port)
        nt_buffer_format(out, ":%u", (unsigned)port);
    return NT_OK;
}

/* `path` lacks its first slash. Resolves "." and "..". */
static void add_path(nt_buffer *out, nt_slice path)
{
    size_t root = out->length;
    const char *end = path.start + path.length;
    for (bool last = false; !last;) {
        nt_slice segment = nt_slice_next(&path, "/");
        last = segment.start + segment.length == end;
        bool up = nt_slice_equals(segment, "..");
        bool dots = up || nt_slice_equals(segment, ".");
        if (up && out->length > root)
            nt_buffer_cut(out, (size_t)(strrchr(out->bytes, '/') - out->bytes));
        if (!dots || last)
            nt_buffer_add_text(out, "/");
        if (!dots)
            add_sendable(out, segment);
    }
}

nt_status nt_url_clean(nt_slice text, char **clean, nt_slice *user)
{
    nt_slice rest;
    nt_slice scheme = nt_url_scheme(nt_slice_trim(text), &rest);
    bool secure = nt_slice_is(scheme, "https");
    if (!secure && !nt_slice_is(scheme, "http"))
        return nt_fail(NT_ERR_INVALID, "it does not start with https:// or http://");
    if (nt_slice_has_control(rest))
        return nt_fail(NT_ERR_INVALID, "it holds a control character");
    if (rest.length > MAX_URL_BYTES)
        return nt_fail(NT_ERR_INVALID, "it is longer than %d bytes", MAX_URL_BYTES);

    nt_slice query = nt_slice_next(&rest, "#");
    nt_slice path = nt_slice_next(&query, "?");
    nt_slice host = nt_slice_next(&path, "/");
    const char *at = memrchr(host.start, '@', host.length);
    size_t user_length = at ? (size_t)(at - host.start) : 0;
    if (user)
        *user = (nt_slice){host.start, user_length};
    if (at)
        host = (nt_slice){at + 1, host.length - user_length - 1};

    nt_buffer out = {0};
    nt_buffer_add_text(&out, secure ? "https://" : "http://");
    nt_status status = add_host(&out, host, secure ? 443 : 80);
    if (status != NT_OK) {
        nt_buffer_clear(&out);
        return status;
    }
    add_path(&out, path);
    nt_buffer_add_text(&out, query.length ? "?" : "");
    add_sendable(&out, query);
    *clean = nt_buffer_take(&out);
    return *clean ? NT_OK : nt_failure();
}

/* How much of `base` goes before `reference`. */
static size_t shared_length(const char *base, nt_slice reference)
{
    nt_slice scan = reference;
    nt_slice first = nt_slice_next(&scan, "/?#");
    nt_slice path = nt_url_path(base);
    size_t site_length = nt_url_site(base).length;
    if (nt_slice_holds(first, ":"))
        return 0;
    if (nt_slice_skip(&reference, "//"))
        return strcspn(base, "/");
    if (nt_slice_skip(&reference, "/"))
        return site_length;
    if (nt_slice_skip(&reference, "?"))
        return site_length + path.length;
    return (size_t)((const char *)memrchr(path.start, '/', path.length) + 1 - base);
}

nt_status nt_url_follow(const char *base, nt_slice reference, char **clean)
{
    nt_buffer joined = {0};
    nt_buffer_add(&joined, base, shared_length(base, reference));
    nt_buffer_add(&joined, reference.start, reference.length);
    nt_status status =
        joined.failed ? nt_fail_heap() : nt_url_clean(nt_slice_of(joined.bytes), clean, NULL);
    nt_buffer_clear(&joined);
    if (status == NT_ERR_INVALID)
        return nt_fail(NT_ERR_PROTOCOL, "the origin points to a URL that cannot be used: %s",
                       nt_last_error());
    if (status == NT_OK && nt_url_is_secure(base) && !nt_url_is_secure(*clean)) {
        status = nt_fail(NT_ERR_PROTOCOL, "the origin points from https to %.*s, which is not safe",
                         NT_SLICE_ARGS(nt_url_site(*clean)));
        free(*clean);
        *clean = NULL;
    }
    return status;
}

nt_slice nt_url_host(const char *url)
{
    const char *host = strchr(url, '/') + 2;
    return (nt_slice){host, strcspn(host, "/")};
}

nt_slice nt_url_site(const char *url)
{
    nt_slice host = nt_url_host(url);
    return (nt_slice){url, (size_t)(host.start - url) + host.length};
}

nt_slice nt_url_path(const char *url)
{
    const char *path = url + nt_url_site(url).length;
    return (nt_slice){path, strcspn(path, "?")};
}

nt_slice nt_url_query(const char *url)
{
    const char *mark = strchr(url, '?');
    return nt_slice_of(mark ? mark + 1 : NULL);
}

bool nt_url_is_secure(const char *url)
{
    return strncmp(url, "https:", 6) == 0;
}

bool nt_url_same_site(const char *one, const char *other)
{
    size_t length = nt_url_site(one).length;
    return length == nt_url_site(other).length && memcmp(one, other, length) == 0;
}

bool nt_url_is_safe_name(nt_slice name)
{
    if (!name.length || nt_slice_has_control(name) || nt_slice_ends_with(name, "/"))
        return false;
    while (name.length) {
        /* Some servers take a backslash for a slash. */
        nt_slice segment = nt_slice_next(&name, "/\\");
        if (!segment.length || nt_slice_equals(segment, ".") || nt_slice_equals(segment, ".."))
            return false;
    }
    return true;
}

static nt_status join(const char *url, bool beside, const char *name, char **joined)
{
    if (!nt_url_is_safe_name(nt_slice_of(name)))
        return nt_fail(NT_ERR_FORMAT, "the name \"%.200s\" leads out of its directory", name);

    nt_slice rest;
    nt_slice query = nt_slice_of(NULL);
    nt_slice directory = nt_slice_of(url);
    nt_slice scheme = nt_url_scheme(nt_slice_trim(directory), &rest);
    bool encoded = nt_slice_is_one_of(scheme, (const char *[]){"http", "https", "file", NULL});
    if (scheme.length && !nt_slice_is(scheme, "cached"))
        directory = nt_slice_trim(directory);
    if (encoded) {
        query = nt_slice_next(&directory, "#");
        directory = nt_slice_next(&query, "?");
    }
    directory = nt_slice_trim_end(directory, '/');
    const char *slash = memrchr(directory.start, '/', directory.length);
    bool is_only_host = scheme.length && (!slash || slash < rest.start);
    if (beside && !is_only_host)
        directory.length = slash ? (size_t)(slash - directory.start) : 0;

    nt_buffer out = {0};
    nt_buffer_format(&out, "%.*s/", NT_SLICE_ARGS(directory));
    if (!directory.length && url[0] != '/') {
        /* Keeps a name such as "http:/host/x" a path. */
        nt_buffer_cut(&out, 0);
        nt_buffer_add_text(&out, strchr(name, ':') ? "./" : "");
    }
    if (encoded)
        nt_url_encode(&out, nt_slice_of(name), "/");
    else
        nt_buffer_add_text(&out, name);
    nt_buffer_format(&out, "%s%.*s", query.length ? "?" : "", NT_SLICE_ARGS(query));
    *joined = nt_buffer_take(&out);
    return *joined ? NT_OK : nt_failure();
}

nt_status nt_url_beside(const char *url, const char *name, char **sibling)
{
    return join(url, true, name, sibling);
}

nt_status nt_url_below(const char *directory, const char *name, char **child)
{
    return join(directory, false, name, child);
}
