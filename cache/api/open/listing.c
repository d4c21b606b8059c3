/* nt_cache_list: a directory's listing from its origin, or as it was last seen. */
#include <stdlib.h>
#include <sys/stat.h>

#include "cache/api/cache.h"
#include "cache/api/open/last_seen.h"
#include "cache/api/open/version_set.h"
#include "cache/pager/lifecycle.h"
#include "cache/pager/net_job.h"

typedef struct listing {
    nt_net_job net_job;
    nt_buffer text;
} listing;

/* On the net's thread. */
static nt_status on_data(nt_job *job, const void *bytes, size_t length)
{
    listing *l = NT_CONTAINER_OF(job, listing, net_job.job);
    nt_buffer_add(&l->text, bytes, length);
    return l->text.failed ? nt_fail_heap() : NT_OK;
}

static nt_status ask(listing *l, bool has_fallback)
{
    nt_net_job_send(&l->net_job, NT_JOB_LIST, has_fallback);
    return nt_net_job_wait(&l->net_job);
}

/* Asks again if another listing was noted meanwhile, since that may be the newer one. */
static nt_status ask_remote(listing *l, bool has_fallback)
{
    const nt_locator *locator = l->net_job.locator;
    nt_key stamp = nt_last_seen_stamp(locator, NT_FILE_LISTING);
    nt_status status = ask(l, has_fallback);
    if (status != NT_OK || !nt_last_seen_has_moved(locator, NT_FILE_LISTING, stamp))
        return status;
    nt_buffer_clear(&l->text);
    return ask(l, has_fallback);
}

static nt_status list_remote(listing *l, nt_version_set *set)
{
    const nt_locator *locator = l->net_job.locator;
    bool is_complete = false;
    char *seen = nt_last_seen_listing(locator, &is_complete);
    bool is_final =
        nt_locator_is_pinned(locator) && (is_complete || nt_last_seen_has_fallen_back());
    bool uses_seen =
        seen && (is_final || set->source == NT_SET_FROM_CACHE || nt_locator_is_offline(locator));

    /* Offline too: the origin may know the answer with no request. */
    bool has_fallback = seen && set->source != NT_SET_FROM_ORIGIN;
    nt_status status = uses_seen ? NT_OK : ask_remote(l, has_fallback);
    if (set->source == NT_SET_FROM_ORIGIN)
        set->lost_origin = status == NT_ERR_NETWORK || status == NT_ERR_TIMEOUT;
    if (has_fallback && nt_last_seen_falls_back(locator, status)) {
        set->source = NT_SET_FROM_CACHE;
        uses_seen = true;
    }
    if (uses_seen) {
        nt_buffer_clear(&l->text);
        nt_buffer_add_text(&l->text, seen);
        status = NT_OK;
    } else if (status == NT_OK && (l->text.length || (seen && *seen))) {
        nt_last_seen_remember_listing(locator, nt_buffer_text(&l->text));
        set->source = l->text.length ? NT_SET_FROM_ORIGIN : set->source;
    }
    free(seen);
    return status == NT_ERR_OFFLINE ? nt_last_seen_fail(locator) : status;
}

static nt_status list(listing *l, nt_version_set *set)
{
    if (nt_locator_path(l->net_job.locator) || nt_locator_is_mounted(l->net_job.locator))
        return ask(l, false);
    nt_status status = nt_last_seen_prepare(l->net_job.locator);
    return status == NT_OK ? list_remote(l, set) : status;
}

static bool is_local_file(const nt_locator *locator)
{
    const char *path = nt_locator_path(locator);
    struct stat status;
    return path && stat(path, &status) == 0 && !S_ISDIR(status.st_mode);
}

nt_status nt_cache_list_in(nt_version_set *set, const char *url, char **out)
{
    listing l = {.net_job.job.data = on_data};
    nt_status status = nt_locator_new(url, &l.net_job.locator);
    bool entered = false;
    if (status == NT_OK && !is_local_file(l.net_job.locator)) {
        status = nt_lifecycle_enter();
        entered = status == NT_OK;
    }
    if (entered)
        status = list(&l, set);
    nt_net_job_end(&l.net_job);
    if (entered)
        nt_lifecycle_leave();

    if (status != NT_OK) {
        nt_buffer_clear(&l.text);
        return status;
    }
    *out = nt_buffer_take(&l.text);
    return *out ? NT_OK : nt_failure();
}

nt_status nt_cache_list(const char *url, char **out)
{
    return nt_cache_list_in(&(nt_version_set){0}, url, out);
}
