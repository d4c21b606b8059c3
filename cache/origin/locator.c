#include "cache/origin/locator.h"

#include <stdlib.h>
#include <string.h>

#include "cache/origin/policy/secret.h"
#include "cache/origin/policy/url.h"
#include "cache/origin/state.h"
#include "common/module.h"
#include "common/text.h"

static const nt_http_api *_Atomic http_api;

const nt_http_api *nt_http(void)
{
    return http_api;
}

nt_status nt_http_load(void)
{
    if (http_api)
        return NT_OK;
    const void *table = NULL;
    nt_status status = nt_module_load("curl", NT_HTTP_SYMBOL, &table);
    if (status != NT_OK)
        return status;
    if (!((const nt_http_api *)table)->initialize())
        return nt_fail(NT_ERR_SYSTEM, "libcurl or OpenSSL failed to start");
    http_api = table;
    return NT_OK;
}

nt_status nt_locator_set_url(nt_locator *locator, nt_slice text)
{
    char *url = NULL;
    nt_slice user;
    nt_status status = nt_url_clean(text, &url, &user);
    if (status != NT_OK)
        return status;
    if (locator->url && !nt_url_same_site(url, locator->url)) {
        free(locator->user);
        locator->user = NULL;
    }
    free(locator->url);
    locator->url = url;
    if (!user.length || locator->user)
        return NT_OK;
    nt_buffer decoded = {0};
    nt_url_decode(&decoded, user);
    locator->user = nt_buffer_take(&decoded);
    return locator->user ? NT_OK : nt_failure();
}

nt_status nt_locator_set_endpoint(nt_locator *locator, const char *text, const char *source)
{
    nt_slice bare = nt_slice_trim_end(nt_slice_trim(nt_slice_of(text)), '/');
    char *directory = nt_text_format("%.*s/", NT_SLICE_ARGS(bare));
    nt_status status =
        directory ? nt_locator_set_url(locator, nt_slice_of(directory)) : nt_failure();
    if (status == NT_OK && strpbrk(directory, "?#"))
        status = nt_fail(NT_ERR_INVALID, "it has a query or a fragment");
    free(directory);
    if (status == NT_ERR_INVALID)
        return nt_fail(status, "%s is not a valid endpoint: %s", source, nt_last_error());
    return status;
}

void nt_locator_free(nt_locator *locator)
{
    if (!locator)
        return;
    if (locator->service && locator->service->free_details)
        locator->service->free_details(locator->details);
    free(locator->name);
    free(locator->path);
    free(locator->url);
    free(locator->user);
    free(locator->family);
    free(locator->key);
    free(locator->old_name);
    nt_route_clear(&locator->route);
    nt_provider_release(locator->provider);
    free(locator);
}

const char *nt_locator_name(const nt_locator *locator)
{
    return locator->name;
}

const char *nt_locator_path(const nt_locator *locator)
{
    return locator->path;
}

bool nt_locator_is_mounted(const nt_locator *locator)
{
    return locator->service->is_mounted;
}

bool nt_locator_is_offline(const nt_locator *locator)
{
    return locator->is_offline;
}

bool nt_locator_is_pinned(const nt_locator *locator)
{
    return locator->is_pinned;
}

const char *nt_locator_key(const nt_locator *locator)
{
    return locator->key ? locator->key : locator->name;
}

const char *nt_locator_old_key(const nt_locator *locator)
{
    return locator->old_name ? locator->old_name : locator->name;
}

void nt_locator_mask(const nt_locator *locator, char *text)
{
    for (nt_slice user = nt_slice_of(locator->user); user.length;)
        nt_secret_mask(text, nt_slice_next(&user, ":"));
    if (locator->user)
        nt_secret_mask_basic(text);
    if (locator->url)
        nt_secret_mask_url(text, locator->url);
    nt_route_mask(&locator->route, text);
    if (locator->provider)
        nt_provider_mask(locator->provider, text);
}
