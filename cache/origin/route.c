#include "cache/origin/route.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cache/origin/curl/http.h"
#include "cache/origin/path.h"
#include "cache/origin/policy/secret.h"
#include "cache/origin/policy/url.h"
#include "common/options.h"
#include "common/text.h"
#include "private/python.h"

static _Thread_local const char *overrides;

void ntx_variables_override(const char *variables)
{
    overrides = variables;
}

const char *nt_variable(const char *name)
{
    const char *value = secure_getenv(name);
    size_t length = strlen(name);
    for (const char *each = overrides; each && *each; each += strlen(each) + 1) {
        if (strncmp(each, name, length) == 0 && each[length] == '=')
            value = each + length + 1;
    }
    return value && *value ? value : NULL;
}

const char *nt_first_variable_of(const char *const *names)
{
    while (*names && !nt_variable(*names))
        names++;
    return *names ? nt_variable(*names) : NULL;
}

/* Container images often point one variable at the system's bundle. That must not hide a bundle
 * that the user names in another. */
static bool is_system_bundle(const char *path)
{
    static const char *const system_bundles[] = {NT_HTTP_SYSTEM_BUNDLES, NULL};
    return nt_slice_is_one_of(nt_slice_of(path), system_bundles);
}

static const char *choose_ca_file(const char *preferred)
{
    static const char *const variables[] = {"CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE",
                                            "SSL_CERT_FILE"};
    const char *chosen = preferred;
    for (size_t i = 0; i < NT_COUNT_OF(variables); i++) {
        const char *value = nt_variable(variables[i]);
        if (value && (!chosen || is_system_bundle(chosen)))
            chosen = value;
    }
    return chosen;
}

/* Under CGI, a visitor can set HTTP_PROXY. */
static const char *choose_http_proxy(void)
{
    if (nt_variable("REQUEST_METHOD"))
        return nt_first_variable("http_proxy", "all_proxy", "ALL_PROXY");
    return nt_first_variable("http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY");
}

static nt_status add_header(nt_buffer *out, nt_slice line)
{
    static const char *const ours[] = {"Host", "Range", "Accept-Encoding", NULL};
    nt_slice site = nt_slice_next(&line, " \t");
    nt_slice name = nt_slice_trim(nt_slice_next(&line, ":"));
    nt_slice value = nt_slice_trim(line);
    if (!nt_slice_is_made_of(name, NT_ALPHANUMERIC "-_.") || !value.length ||
        nt_slice_has_control(value))
        return nt_fail(NT_ERR_INVALID, "it must read as in \"https://host X-Api-Key: 123\"");
    if (nt_slice_is_one_of(name, ours))
        return nt_fail(NT_ERR_INVALID, "%.*s cannot be replaced", NT_SLICE_ARGS(name));

    char *text = nt_text_format("%s%.*s", nt_slice_holds(site, "://") ? "" : "https://",
                                NT_SLICE_ARGS(site));
    char *url = NULL;
    nt_status status = text ? nt_url_clean(nt_slice_of(text), &url, NULL) : nt_failure();
    if (status == NT_OK && strcmp(nt_url_path(url).start, "/") != 0)
        status = nt_fail(NT_ERR_INVALID, "it must start with a site, with no path");
    if (status == NT_OK)
        nt_buffer_format(out, "%s %.*s: %.*s\n", url, NT_SLICE_ARGS(name), NT_SLICE_ARGS(value));
    free(text);
    free(url);
    return status;
}

static nt_status load_headers(nt_route *route)
{
    nt_buffer out = {0};
    nt_slice lines = nt_slice_of(nt_option(NT_OPT_HEADERS)->text);
    for (unsigned number = 1; lines.length; number++) {
        nt_slice line = nt_slice_trim(nt_slice_next(&lines, "\n"));
        if (line.length && add_header(&out, line) != NT_OK) {
            nt_buffer_clear(&out);
            return nt_fail(nt_failure(), "line %u of NT_HEADERS is wrong: %s", number,
                           nt_last_error());
        }
    }
    route->headers = nt_buffer_take(&out);
    return route->headers ? NT_OK : nt_failure();
}

static bool keep(char **into, const char *value)
{
    *into = value ? nt_slice_dup(nt_slice_of(value)) : NULL;
    return *into || !value;
}

/* A bundle may be a directory, as for Python's requests. */
static bool load_trust(nt_route *route)
{
    char *preferred = route->ca_file;
    const char *bundle = choose_ca_file(preferred);
    if (!bundle)
        return keep(&route->ca_directory, nt_variable("SSL_CERT_DIR"));
    char *path = nt_expand_path(bundle);
    struct stat about;
    bool is_directory = path && stat(path, &about) == 0 && S_ISDIR(about.st_mode);
    route->ca_file = is_directory ? NULL : path;
    route->ca_directory = is_directory ? path : NULL;
    free(preferred);
    return path;
}

nt_status nt_route_load(nt_route *route)
{
    bool kept = keep(&route->http_proxy, choose_http_proxy()) &&
                keep(&route->https_proxy,
                     nt_first_variable("https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY")) &&
                keep(&route->no_proxy, nt_first_variable("no_proxy", "NO_PROXY")) &&
                load_trust(route);
    return kept ? load_headers(route) : nt_failure();
}

void nt_route_clear(nt_route *route)
{
    free(route->http_proxy);
    free(route->https_proxy);
    free(route->no_proxy);
    free(route->ca_file);
    free(route->ca_directory);
    free(route->headers);
    *route = (nt_route){0};
}

void nt_route_add_headers(const nt_route *route, const char *url, nt_buffer *headers)
{
    for (nt_slice lines = nt_slice_of(route->headers); lines.length;) {
        nt_slice header = nt_slice_next(&lines, "\n");
        if (nt_url_same_site(nt_slice_next(&header, " ").start, url))
            nt_buffer_format(headers, "%.*s\n", NT_SLICE_ARGS(header));
    }
}

void nt_route_mask(const nt_route *route, char *text)
{
    for (nt_slice lines = nt_slice_of(route->headers); lines.length;) {
        nt_slice words = nt_slice_next(&lines, "\n");
        nt_slice_next(&words, " ");
        nt_slice_next(&words, " ");
        while (words.length)
            nt_secret_mask(text, nt_slice_next(&words, " ;,"));
    }
}
