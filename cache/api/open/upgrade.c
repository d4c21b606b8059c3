#include "cache/api/open/upgrade.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cache/fetch/remote_file.h"
#include "cache/origin/identity.h"
#include "cache/origin/locator.h"
#include "cache/store/blocks.h"
#include "cache/store/filelock.h"
#include "cache/store/names.h"
#include "cache/store/pins.h"
#include "common/log.h"
#include "common/text.h"

static const nt_store *const store = &nt_open_files.store;

static nt_status remove_if_named(const nt_found *found, void *old_name)
{
    nt_entry *entry = NULL;
    bool is_named = found->kind == NT_FILE_MAP &&
                    nt_entry_inspect(store, found->key, &entry) == NT_OK &&
                    !strcmp(entry->header.name, old_name);
    nt_entry_close(entry);
    if (is_named && nt_entry_remove(store, found->key) == NT_OK)
        nt_pins_drop(store, found->key);
    return NT_OK;
}

static nt_upgrade move_entry(const nt_locator *locator, const nt_version_facts *facts,
                             const char *old_identity)
{
    if (!strcmp(old_identity, facts->identity))
        return facts->needs_confirming || locator->scope[0] ? NT_UPGRADE_DONE : NT_UPGRADE_NEEDLESS;
    nt_status status =
        nt_entry_rename(store, nt_key_of(old_identity), nt_key_of(facts->identity), locator->name);
    if (status != NT_ERR_BUSY && status != NT_ERR_DENIED)
        return NT_UPGRADE_DONE;
    nt_info("%s keeps its old key for now: %s", locator->name, nt_last_error());
    return NT_UPGRADE_PUT_OFF;
}

nt_upgrade nt_upgrade_file(const nt_locator *locator, const nt_origin *origin,
                           const char *old_token)
{
    const nt_version_facts *facts = nt_origin_facts(origin);
    const char *old_key = nt_locator_old_key(locator);
    char *old_identity = nt_text_format("%s %s", old_key, old_token);
    nt_upgrade outcome = NT_UPGRADE_DONE;
    if (old_identity && facts->index_key && nt_identity_matches_old(origin, old_token))
        outcome = move_entry(locator, facts, old_identity);
    free(old_identity);
    if (outcome != NT_UPGRADE_DONE)
        return outcome;

    /* Whatever else has the old name is of versions that have been replaced. */
    if (locator->old_name)
        nt_store_walk(store, remove_if_named, locator->old_name);
    if (strcmp(old_key, locator->key) != 0)
        nt_names_forget(store, old_key, NT_FILE_NAME);
    return NT_UPGRADE_DONE;
}

/* Under a lease, or a block that is being evicted would pass for a bad one. */
static bool block_agrees(const nt_entry *entry, uint64_t block, const char *bytes, char *buffer)
{
    nt_span one = nt_span_of(block, 1);
    if (!nt_filelock_try(entry->map_fd, NT_ZONE_LEASE, one, NT_SHARED))
        return true;
    ssize_t length = nt_blocks_read(entry, block, buffer);
    nt_blocks_unlease(entry, one);
    return length <= 0 || !memcmp(buffer, bytes + block * NT_BLOCK_BYTES, (size_t)length);
}

bool nt_upgrade_entry_agrees(const nt_locator *locator, const char *old_token, const char *bytes,
                             uint64_t size)
{
    nt_entry *entry = NULL;
    char *old_identity = nt_text_format("%s %s", nt_locator_old_key(locator), old_token);
    char *buffer = malloc(NT_BLOCK_BYTES);
    bool agrees = old_identity && buffer &&
                  nt_entry_inspect(store, nt_key_of(old_identity), &entry) == NT_OK &&
                  entry->header.size == size;
    for (uint64_t block = 0; agrees && block < entry->blocks; block++)
        agrees = block_agrees(entry, block, bytes, buffer);
    nt_entry_close(entry);
    free(buffer);
    free(old_identity);
    return agrees;
}

void nt_upgrade_profile(const nt_locator *locator)
{
    const char *directory = nt_profile_file_directory(store);
    if (locator->old_name && *directory)
        (void)rename(
            nt_store_path(directory, nt_key_of(locator->old_name), NT_FILE_PROFILE, 0).text,
            nt_store_path(directory, nt_key_of(locator->name), NT_FILE_PROFILE, 0).text);
}
