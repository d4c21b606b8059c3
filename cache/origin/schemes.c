/* From the text of a URL to a locator: which kind of origin each scheme names. */
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cache/origin/hub/hub.h"
#include "cache/origin/mount/mount.h"
#include "cache/origin/policy/secret.h"
#include "cache/origin/policy/url.h"
#include "cache/origin/s3/s3.h"
#include "cache/origin/state.h"
#include "common/options.h"
#include "common/text.h"

static char *web_file_url(const nt_origin *origin)
{
    return nt_text_format("%s", origin->locator->url);
}

static nt_step list_nothing(nt_transfer *transfer)
{
    (void)transfer;
    return NT_STEP_DONE;
}

static const nt_service web_service = {
    .tasks = {[NT_JOB_PROBE] = &nt_probe_task,
              [NT_JOB_READ] = &nt_read_task,
              [NT_JOB_WHOLE] = &nt_whole_task,
              [NT_JOB_LIST] = &(const nt_task){.attempt = list_nothing}},
    .file_url = web_file_url,
};

static void add_segments(nt_buffer *out, const char *path)
{
    for (nt_slice rest = nt_slice_of(path); rest.length;) {
        nt_slice segment = nt_slice_next(&rest, "/");
        if (segment.length && !nt_slice_equals(segment, "."))
            nt_buffer_format(out, "/%.*s", NT_SLICE_ARGS(segment));
    }
}

static nt_status set_path(nt_locator *locator, const char *path)
{
    char here[PATH_MAX] = "";
    if (path[0] != '/' && !getcwd(here, sizeof here))
        return nt_fail_errno(errno, "the current directory is unknown");
    nt_buffer absolute = {0};
    add_segments(&absolute, here);
    add_segments(&absolute, path);
    nt_buffer_add_text(&absolute, absolute.length ? "" : "/");

    *locator = (nt_locator){.service = &nt_local_service, .path = nt_buffer_take(&absolute)};
    locator->name = locator->path ? nt_text_format("%s", locator->path) : NULL;
    return locator->name ? NT_OK : nt_failure();
}

static nt_status locate_file_url(nt_locator *locator, nt_slice text)
{
    nt_slice_skip(&text, "file:");
    if (nt_slice_skip(&text, "//"))
        nt_slice_skip(&text, "localhost");
    if (text.start[0] != '/' || !text.length)
        return nt_fail(NT_ERR_INVALID, "a file URL must read as in file:///directory/file");
    nt_buffer path = {0};
    nt_url_decode(&path, text);
    nt_status status = NT_OK;
    if (path.failed)
        status = nt_fail_heap();
    else if (strlen(nt_buffer_text(&path)) != path.length)
        status = nt_fail(NT_ERR_INVALID, "it holds a NUL");
    else
        status = set_path(locator, nt_buffer_text(&path));
    nt_buffer_clear(&path);
    return status;
}

/* The path is literal, to its last byte. Path libraries fold its three slashes into one. A mount is
 * no network of ours, so it is read offline too. */
static nt_status locate_mounted(nt_locator *locator, const char *url)
{
    const char *path = strchr(url, ':') + 1;
    if (strspn(path, "/") == 2)
        return nt_fail(NT_ERR_INVALID, "it must hold an absolute path, as in cached:///mnt/model");
    nt_buffer name = {0};
    nt_buffer_add_text(&name, NT_MOUNT_PREFIX);
    add_segments(&name, path);
    nt_buffer_add_text(&name, name.length > strlen(NT_MOUNT_PREFIX) ? "" : "/");
    locator->service = &nt_mount_service;
    locator->is_offline = false;
    locator->name = nt_buffer_take(&name);
    return locator->name ? NT_OK : nt_failure();
}

static nt_status locate_web_url(nt_locator *locator, nt_slice text)
{
    nt_status status = nt_locator_set_url(locator, text);
    if (status == NT_OK)
        status = nt_hub_adopt(locator);
    if (status != NT_OK || locator->service)
        return status;
    locator->service = &web_service;
    locator->name = nt_secret_free_name(locator->url);
    locator->old_name = nt_secret_old_name(locator->url);
    if (!locator->name || !locator->old_name)
        return nt_failure();
    if (!strcmp(locator->name, locator->old_name)) {
        free(locator->old_name);
        locator->old_name = NULL;
    }
    return NT_OK;
}

/* Errors show a path whole, so a mistyped URL must not pass for one. */
static nt_status locate_path(nt_locator *locator, const char *path)
{
    nt_slice rest = nt_slice_of(path);
    nt_slice first = nt_slice_next(&rest, "/");
    const char *query = strchr(path, '?');
    bool looks_like_url = strstr(path, "://") || (query && strchr(query, '=')) ||
                          (nt_slice_holds(first, ":") && strchr(path, '@'));
    if (looks_like_url && access(path, F_OK) < 0)
        return nt_fail(NT_ERR_INVALID,
                       "it is no local file, and does not start with a scheme such as https://");
    return set_path(locator, path);
}

static nt_status locate(nt_locator *locator, const char *url)
{
    nt_slice rest;
    nt_slice text = nt_slice_trim(nt_slice_of(url));
    nt_slice scheme = nt_url_scheme(text, &rest);
    if (!scheme.length)
        return locate_path(locator, url);
    if (nt_slice_is(scheme, "file"))
        return locate_file_url(locator, text);
    if (nt_slice_is(scheme, "http") || nt_slice_is(scheme, "https"))
        return locate_web_url(locator, text);
    if (nt_slice_is(scheme, "cached"))
        return locate_mounted(locator, url);
    if (nt_slice_is(scheme, "hf"))
        return nt_hub_locate(locator, rest);
    if (nt_slice_is(scheme, "s3"))
        return nt_s3_locate(locator, rest);
    return nt_fail(NT_ERR_INVALID,
                   "its scheme, %.*s, is none of https, http, hf, s3, file and cached",
                   NT_SLICE_ARGS(scheme));
}

nt_status nt_locator_new(const char *url, nt_locator **locator)
{
    if (!url || !*url)
        return nt_fail(NT_ERR_INVALID, "the URL is empty");
    nt_locator *self = calloc(1, sizeof *self);
    if (!self)
        return nt_fail_heap();
    self->is_offline = nt_option(NT_OPT_OFFLINE)->number;
    self->is_immutable = nt_option(NT_OPT_IMMUTABLE)->number;

    nt_status status = locate(self, url);
    bool speaks_http = status == NT_OK && self->service->file_url;
    if (speaks_http)
        status = nt_route_load(&self->route);
    if (status == NT_OK && speaks_http && !self->is_offline)
        status = nt_http_load();
    if (status != NT_OK) {
        nt_locator_free(self);
        return nt_fail(status, "cannot use the URL %.*s: %s",
                       NT_SLICE_ARGS(nt_secret_free_part(nt_slice_of(url))), nt_last_error());
    }
    *locator = self;
    return NT_OK;
}
