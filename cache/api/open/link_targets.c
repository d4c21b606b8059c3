/* What the symlinks that `nt link` makes should point at. */
#include <stdlib.h>
#include <string.h>

#include "cache/api/cache.h"
#include "cache/origin/policy/secret.h"
#include "cache/origin/policy/url.h"
#include "cache/pager/lifecycle.h"
#include "cache/pager/net_job.h"
#include "common/array.h"
#include "private/cli.h"

/* Takes over both. */
static nt_status add(ntx_links *links, char *name, char *target)
{
    if (!target || nt_array_reserve(&links->all, sizeof *links->all, links->count) != NT_OK) {
        free(name);
        free(target);
        return nt_fail_heap();
    }
    links->all[links->count++] = (ntx_link){name, target};
    return NT_OK;
}

static nt_status add_listing(ntx_links *links, char *listing)
{
    links->directory = strdup(strsep(&listing, "\n"));
    nt_status status = links->directory ? NT_OK : nt_fail_heap();
    for (const char *line; status == NT_OK && (line = strsep(&listing, "\n")) && *line;) {
        char *target = NULL;
        status = nt_url_below(links->directory, line, &target);
        char *name = status == NT_OK ? strdup(line) : NULL;
        if (name) {
            status = add(links, name, target);
        } else if (status == NT_OK) {
            free(target);
            status = nt_fail_heap();
        }
    }
    return status;
}

/* Not by mapping it: a file with no validator would be downloaded whole. */
static nt_status probe(nt_net_job *net_job, char **pinned_url)
{
    nt_status status = nt_lifecycle_enter();
    if (status != NT_OK)
        return status;
    nt_net_job_send(net_job, NT_JOB_PROBE, false);
    status = nt_net_job_wait(net_job);
    const char *pinned = status == NT_OK ? nt_origin_facts(net_job->origin)->pinned_url : NULL;
    if (pinned && !(*pinned_url = strdup(pinned)))
        status = nt_fail_heap();
    nt_net_job_end(net_job);
    nt_lifecycle_leave();
    return status;
}

static nt_status recall(const char *url, char **pinned_url)
{
    nt_map_request request = {.url = url, .length = NT_TO_END, .pinned_url = pinned_url};
    nt_status status = nt_cache_map(&request, 1);
    if (status == NT_OK)
        nt_cache_unmap(request.address);
    return status;
}

/* The last part of the URL's path, for free(); or NULL. */
static char *suggest_name(const char *url, bool is_web)
{
    nt_slice path = {url, is_web ? strcspn(url, "?#") : strlen(url)};
    const char *slash = memrchr(path.start, '/', path.length);
    nt_slice last = slash ? (nt_slice){slash + 1, (size_t)(url + path.length - slash - 1)} : path;
    nt_buffer name = {0};
    if (is_web)
        nt_url_decode(&name, last);
    else
        nt_buffer_add(&name, last.start, last.length);
    nt_slice text = {nt_buffer_text(&name), name.length};
    if (nt_url_is_safe_name(text) && !nt_slice_holds(text, "/"))
        return nt_buffer_take(&name);
    nt_buffer_clear(&name);
    return NULL;
}

static bool has_secret_query(const char *clean)
{
    char *masked = strdup(clean);
    if (masked)
        nt_secret_mask_url(masked, clean);
    bool has_secret = !masked || nt_secret_is_signed(clean) || strcmp(masked, clean) != 0;
    free(masked);
    return has_secret;
}

static nt_status add_file(ntx_links *links, const char *url)
{
    /* The preload knows a scheme only in lower case. */
    char *target = nt_slice_dup(nt_slice_trim(nt_slice_of(url)));
    for (char *at = target; at && *at && *at != ':'; at++)
        *at = nt_lower(*at);

    char *clean = NULL;
    nt_slice user = {0};
    bool is_web = target && nt_url_clean(nt_slice_of(target), &clean, &user) == NT_OK;
    links->has_secret = is_web && (user.length > 0 || has_secret_query(clean));
    char *name = target ? suggest_name(is_web ? clean : target, is_web) : NULL;
    free(clean);
    return add(links, name, target);
}

static nt_status find_file(ntx_links *links, const char *url, nt_net_job *net_job)
{
    char *pinned_url = NULL;
    bool is_offline = nt_locator_is_offline(net_job->locator);
    /* A path may end in a space, which other URLs lose. */
    char *mounted = NULL;
    if (nt_locator_is_mounted(net_job->locator) &&
        !(mounted = strdup(nt_locator_name(net_job->locator))))
        return nt_fail_heap();
    nt_status status = is_offline ? recall(url, &pinned_url) : probe(net_job, &pinned_url);
    if (status == NT_OK && mounted)
        status = add(links, suggest_name(mounted, false), strdup(mounted));
    else if (status == NT_OK)
        status = add_file(links, pinned_url ? pinned_url : url);
    free(mounted);
    free(pinned_url);
    return status;
}

nt_status ntx_links_find(const char *url, ntx_links *links)
{
    *links = (ntx_links){0};
    nt_net_job net_job = {0};
    nt_status status = nt_locator_new(url, &net_job.locator);
    if (status != NT_OK)
        return status;
    char *listing = NULL;
    if (nt_locator_path(net_job.locator))
        status = nt_fail(
            NT_ERR_INVALID,
            "%s is a path of this machine, not a URL (use ln -s, or put cached:// before it)",
            nt_locator_path(net_job.locator));
    else
        status = nt_cache_list(url, &listing);
    if (status == NT_OK)
        status = *listing ? add_listing(links, listing) : find_file(links, url, &net_job);
    free(listing);
    nt_net_job_end(&net_job);
    return status;
}

void ntx_links_clear(ntx_links *links)
{
    for (size_t i = 0; i < links->count; i++) {
        free(links->all[i].name);
        free(links->all[i].target);
    }
    free(links->all);
    free(links->directory);
    *links = (ntx_links){0};
}
