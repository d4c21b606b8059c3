#include "cache/api/open/last_seen.h"

#include <stdlib.h>
#include <string.h>

#include "cache/api/open/hub_refs.h"
#include "cache/fetch/remote_file.h"
#include "cache/origin/hub/hub.h"
#include "cache/origin/hub/user_cache.h"
#include "cache/origin/identity.h"
#include "cache/store/format.h"
#include "cache/store/names.h"
#include "common/log.h"

static_assert(sizeof((nt_ledger_page){0}.salt) == NT_SALT_BYTES, "the ledger holds the salt");

enum {
    OUTAGE_MS = 30000
};

static const nt_store *const store = &nt_open_files.store;
static _Atomic uint64_t outage_until_ms;

static bool is_on_hub(const nt_locator *locator)
{
    return locator->service == &nt_hub_service;
}

static bool can_write(void)
{
    return nt_store_is_wanted() && nt_store_prepare(store) == NT_OK;
}

nt_status nt_last_seen_prepare(nt_locator *locator)
{
    unsigned char salt[NT_SALT_BYTES] = {0};
    if (!nt_store_read_salt(store, salt) && !locator->is_offline && can_write())
        nt_store_read_salt(store, salt);
    return nt_identity_set_salt(locator, salt);
}

/* Release 0.1.0 had no scopes, so what it noted is there for any of them, until it is upgraded. */
static char *recall_version(const char *key, const char *old_key)
{
    char *token = nt_names_recall_version(store, key);
    if (token || !strcmp(key, old_key))
        return token;
    token = nt_names_recall_version(store, old_key);
    if (token && nt_version_is_old(token))
        return token;
    free(token);
    return NULL;
}

char *nt_last_seen_version(const nt_locator *locator)
{
    char commit[NT_HASH_BYTES];
    if (!is_on_hub(locator))
        return recall_version(locator->key, nt_locator_old_key(locator));
    char *name = nt_hub_refs_resolve(locator, commit) ? nt_hub_name_at(locator, commit) : NULL;
    char *key = name ? nt_identity_key(locator, name) : NULL;
    char *token = key ? recall_version(key, name) : NULL;
    free(key);
    free(name);
    return token;
}

char *nt_last_seen_download(const nt_locator *locator)
{
    char commit[NT_HASH_BYTES];
    bool has_commit = is_on_hub(locator) && nt_hub_refs_resolve(locator, commit);
    return has_commit ? nt_hub_cache_version(locator, commit) : NULL;
}

/* The commit was found in the locator's scope, and its listing is the same for all. */
static char *recall_listing_at(const char *name, const char *commit)
{
    char its_commit[NT_HASH_BYTES];
    char *listing = name ? nt_names_recall_text(store, name) : NULL;
    if (listing && nt_hub_refs_of_listing(listing, its_commit) && !strcmp(its_commit, commit))
        return listing;
    free(listing);
    return NULL;
}

static char *recall_hub_listing(const nt_locator *locator, bool *is_complete)
{
    char commit[NT_HASH_BYTES];
    if (!nt_hub_refs_resolve(locator, commit))
        return NULL;
    char *name = nt_hub_name_at(locator, commit);
    char *on_main = nt_hub_name_at(locator, "main");
    /* Release 0.1.0 noted a listing under its branch alone. */
    const char *names[] = {name, locator->name, on_main};
    char *listing = NULL;
    for (size_t i = 0; i < NT_COUNT_OF(names) && !listing; i++)
        listing = recall_listing_at(names[i], commit);
    free(on_main);
    free(name);
    *is_complete = listing;
    return listing ? listing : nt_hub_cache_listing(locator, commit);
}

char *nt_last_seen_listing(const nt_locator *locator, bool *is_complete)
{
    *is_complete = true;
    char *listing = is_on_hub(locator) ? recall_hub_listing(locator, is_complete)
                                       : nt_names_recall_text(store, locator->key);
    if (!listing && !is_on_hub(locator) && locator->scope[0])
        listing = nt_names_recall_text(store, locator->name); /* where release 0.1.0 put it */
    if (listing)
        return listing;
    char *token = nt_last_seen_version(locator);
    if (!token)
        token = nt_last_seen_download(locator);
    if (token)
        token[0] = '\0';
    *is_complete = true;
    return token;
}

nt_key nt_last_seen_stamp(const nt_locator *locator, nt_store_file kind)
{
    char commit[NT_HASH_BYTES];
    if (is_on_hub(locator))
        return nt_key_of(nt_hub_refs_resolve(locator, commit) ? commit : "");
    char *text = kind == NT_FILE_NAME ? nt_last_seen_version(locator)
                                      : nt_names_recall_text(store, locator->key);
    nt_key stamp = nt_key_of(text ? text : "");
    free(text);
    return stamp;
}

bool nt_last_seen_has_moved(const nt_locator *locator, nt_store_file kind, nt_key stamp)
{
    return strcmp(nt_last_seen_stamp(locator, kind).hex, stamp.hex) != 0;
}

void nt_last_seen_remember_version(const nt_locator *locator, const nt_version_facts *facts)
{
    if (!can_write())
        return;
    if (!facts->index_key) {
        nt_names_forget(store, locator->key, NT_FILE_NAME);
        return;
    }
    nt_key entry = nt_key_of(facts->identity);
    bool has_entry = !facts->path && facts->size > 0;
    nt_names_remember_version(store, facts->index_key, has_entry ? &entry : NULL,
                              facts->version_token);
    if (facts->branch_commit)
        nt_hub_refs_update(locator, facts->branch_commit, facts->size);
}

void nt_last_seen_remember_listing(const nt_locator *locator, const char *listing)
{
    char commit[NT_HASH_BYTES];
    if (!is_on_hub(locator)) {
        if (!*listing && nt_store_check(store) == NT_OK)
            nt_names_forget(store, locator->key, NT_FILE_LISTING);
        else if (*listing && can_write())
            nt_names_remember_text(store, locator->key, listing);
        return;
    }
    if (!nt_hub_refs_of_listing(listing, commit) || !can_write())
        return;
    char *name = nt_hub_name_at(locator, commit);
    if (name)
        nt_names_remember_text(store, name, listing);
    if (!locator->is_pinned)
        nt_hub_refs_update(locator, commit, NT_SIZE_UNKNOWN);
    free(name);
}

bool nt_last_seen_falls_back(const nt_locator *locator, nt_status status)
{
    if (status != NT_ERR_NETWORK && status != NT_ERR_TIMEOUT)
        return false;
    nt_warn("%s; using %s as it was when last seen", nt_last_error(), locator->name);
    outage_until_ms = nt_now_ms() + OUTAGE_MS;
    return true;
}

bool nt_last_seen_has_fallen_back(void)
{
    return nt_now_ms() < outage_until_ms;
}

nt_status nt_last_seen_fail(const nt_locator *locator)
{
    nt_status usable = nt_store_check(store);
    if (usable != NT_OK && usable != NT_ERR_NOT_FOUND)
        return nt_fail(locator->is_offline ? NT_ERR_OFFLINE : NT_ERR_NETWORK,
                       "cannot open %s: %s, and the cache cannot be used: %s", locator->name,
                       locator->is_offline ? "we are offline" : "its origin is down",
                       nt_last_error());
    if (!locator->is_offline)
        return nt_fail(NT_ERR_NETWORK, "%s is not in the cache in %s, and its origin is down",
                       locator->name, store->root.text);
    char commit[NT_HASH_BYTES] = "";
    bool has_commit =
        is_on_hub(locator) && !locator->is_pinned && nt_hub_refs_resolve(locator, commit);
    return nt_fail(NT_ERR_OFFLINE,
                   "%s is not in the cache in %s%s%s, and we are offline (unset NT_OFFLINE and "
                   "HF_HUB_OFFLINE to fetch it%s)",
                   locator->name, store->root.text,
                   has_commit ? " at its branch's last known commit, " : "", commit,
                   has_commit ? ", or name an older commit" : "");
}
