#include "cache/api/open/version_set.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cache/api/open/last_seen.h"
#include "cache/api/snapshot.h"
#include "cache/fetch/remote_file.h"
#include "cache/origin/identity.h"
#include "cache/pager/lifecycle.h"
#include "cache/store/names.h"
#include "common/array.h"
#include "common/log.h"
#include "common/text.h"

enum {
    PROBES_AT_ONCE = 128
};

struct nt_set_member {
    char *url;   /* may hold a secret; a local file's is its path */
    char *token; /* NULL for a local file, and for one with no validator */
    nt_key identity;
    const void *address;
    bool is_local;
    bool is_storable;
};

/* Any part of a split GGUF opens them all, so its number is left out. */
static void blank_part_number(char *key)
{
    const size_t length = strlen("00002-of-00005");
    for (char *end = key; (end = strstr(end, ".gguf")); end++) {
        if ((size_t)(end - key) >= length && nt_text_starts_with(end - length + 5, "-of-"))
            memset(end - length, '0', 5);
    }
}

char *nt_version_set_recall(nt_version_set *set, const nt_locator *locator, bool is_alone)
{
    if (!set->key) {
        set->key = nt_text_format("%s %s", is_alone ? "with" : "from", nt_locator_key(locator));
        if (!set->key)
            return NULL;
        blank_part_number(set->key);
        set->record = nt_names_recall_text(&nt_open_files.store, set->key);
    }
    if (!set->record)
        return nt_last_seen_version(locator);
    nt_slice rest = nt_slice_of(strstr(set->record, nt_key_of(nt_locator_key(locator)).hex));
    nt_slice_next(&rest, " ");
    return rest.length ? nt_slice_dup(nt_slice_next(&rest, "\n")) : NULL;
}

nt_status nt_version_set_add(nt_version_set *set, const char *url, const nt_locator *locator,
                             const nt_version_facts *facts)
{
    if (nt_array_reserve(&set->members, sizeof *set->members, set->count) != NT_OK)
        return nt_failure();
    nt_set_member *member = &set->members[set->count++];
    *member = (nt_set_member){.url = strdup(url), .is_local = !facts};
    if (!facts || !facts->identity)
        return member->url ? NT_OK : nt_fail_heap();

    member->token = strdup(facts->version_token);
    member->identity = nt_key_of(facts->identity);
    member->is_storable = !facts->is_unstorable;
    nt_buffer_format(&set->lines, "%s %s\n", nt_key_of(nt_locator_key(locator)).hex,
                     facts->version_token);
    return member->url && member->token && !set->lines.failed ? NT_OK : nt_fail_heap();
}

void nt_version_set_place(nt_version_set *set, const void *address)
{
    set->members[set->count - 1].address = address;
}

static nt_status fail_replaced(const char *name)
{
    return nt_fail(NT_ERR_CHANGED, "%s was replaced while its model was being opened", name);
}

static nt_status confirm_local(const nt_set_member *member)
{
    nt_region region;
    struct stat about;
    if (!nt_regions_find(member->address, &region))
        return NT_OK;
    bool is_same = stat(member->url, &about) == 0 && about.st_dev == region.local.device &&
                   about.st_ino == region.local.inode;
    return is_same ? NT_OK : fail_replaced(member->url);
}

static nt_status send_probe(const nt_set_member *member, nt_net_job *probe)
{
    nt_status status = nt_locator_new(member->url, &probe->locator);
    if (status == NT_OK)
        status = nt_last_seen_prepare(probe->locator);
    probe->job.known_token = member->token;
    if (status == NT_OK)
        nt_net_job_send(probe, NT_JOB_PROBE, false);
    return status;
}

static bool shows(const nt_net_job *probe, nt_key identity)
{
    const char *found = nt_origin_facts(probe->origin)->identity;
    return found && !strcmp(nt_key_of(found).hex, identity.hex);
}

static bool has_same_validator(const char *one_token, const char *other_token)
{
    nt_file_version one;
    nt_file_version other;
    return other_token && nt_version_recall(&one, one_token) &&
           nt_version_recall(&other, other_token) && nt_version_has_same_validator(&one, &other);
}

/* A redirect that leads somewhere else each time says nothing by having done so. */
static bool is_redirected_anew(const nt_set_member *member, const nt_net_job *second)
{
    nt_net_job third = {0};
    bool is_new = send_probe(member, &third) == NT_OK && nt_net_job_wait(&third) == NT_OK &&
                  !shows(&third, nt_key_of(nt_origin_facts(second->origin)->identity)) &&
                  !shows(&third, member->identity);
    nt_net_job_end(&third);
    return is_new;
}

static nt_status judge_probe(const nt_set_member *member, nt_net_job *probe, bool *targets_vary)
{
    nt_region region;
    const char *name = nt_locator_name(probe->locator);
    nt_status status = nt_net_job_wait(probe);
    if (status != NT_OK)
        return status == NT_ERR_NOT_FOUND ? fail_replaced(name) : status;
    if (!member->token) {
        bool has_bytes = nt_regions_find(member->address, &region) && region.snapshot;
        return has_bytes ? nt_snapshot_confirm(region.snapshot, probe) : NT_OK;
    }
    /* The entry of an old token has another identity, though it may be the same version. */
    if (shows(probe, member->identity) || nt_identity_matches_old(probe->origin, member->token))
        return NT_OK;
    if (!has_same_validator(member->token, nt_origin_facts(probe->origin)->version_token))
        return fail_replaced(name);
    *targets_vary = *targets_vary || is_redirected_anew(member, probe);
    return *targets_vary ? NT_OK : fail_replaced(name);
}

static nt_status ask_again(const nt_set_member *members, size_t count, bool *targets_vary)
{
    nt_net_job *probes = calloc(count, sizeof *probes);
    nt_status status = probes ? nt_lifecycle_enter() : nt_fail_heap();
    if (status != NT_OK) {
        free(probes);
        return status;
    }
    size_t sent = 0;
    while (sent < count && (status = send_probe(&members[sent], &probes[sent])) == NT_OK)
        sent++;
    for (size_t i = 0; status == NT_OK && i < count; i++)
        status = judge_probe(&members[i], &probes[i], targets_vary);
    for (size_t i = 0; i < count; i++) {
        if (i < sent)
            nt_net_job_cancel(&probes[i]);
        nt_net_job_end(&probes[i]);
    }
    nt_lifecycle_leave();
    free(probes);
    return status;
}

static void write_record(const nt_version_set *set)
{
    const nt_store *store = &nt_open_files.store;
    bool is_storable = set->count > 1;
    for (size_t i = 0; i < set->count; i++)
        is_storable &= set->members[i].is_storable;
    if (!is_storable && set->record)
        nt_names_forget(store, set->key, NT_FILE_LISTING);
    if (is_storable && set->key && nt_store_is_wanted() && nt_store_prepare(store) == NT_OK)
        nt_names_remember_text(store, set->key, set->lines.bytes);
}

static size_t count_lines(const char *text)
{
    size_t count = 0;
    for (; (text = strchr(text, '\n')); text++)
        count++;
    return count;
}

/* Whether another set was recorded while this one was being opened. It may be the newer. */
static bool is_overtaken(nt_version_set *set)
{
    char *now = set->key ? nt_names_recall_text(&nt_open_files.store, set->key) : NULL;
    if (!now)
        return false;
    bool is_other = (!set->record || strcmp(now, set->record) != 0) &&
                    strcmp(now, nt_buffer_text(&set->lines)) != 0;
    free(set->record);
    set->record = now;
    return is_other;
}

static nt_status ask_about_all(const nt_version_set *set)
{
    bool targets_vary = false;
    nt_status status = NT_OK;
    for (size_t at = 0; status == NT_OK && set->count > 1 && at < set->count; at += PROBES_AT_ONCE)
        status =
            ask_again(set->members + at, nt_min(set->count - at, PROBES_AT_ONCE), &targets_vary);
    return status;
}

static nt_status confirm_at_origin(nt_version_set *set)
{
    bool is_as_recorded = set->record && !strcmp(set->record, nt_buffer_text(&set->lines)) &&
                          count_lines(set->record) == set->count;
    nt_status status = is_as_recorded ? NT_OK : ask_about_all(set);
    if (status == NT_OK && !is_as_recorded && is_overtaken(set))
        status = ask_about_all(set);
    set->lost_origin = status == NT_ERR_NETWORK || status == NT_ERR_TIMEOUT;
    if (status == NT_OK && !is_as_recorded)
        write_record(set);
    return status;
}

/* Release 0.1.0 recorded no sets. What it left is used for as long as none of it is replaced. */
static nt_status confirm_in_cache(const nt_version_set *set)
{
    bool is_old = true;
    for (size_t i = 0; i < set->count; i++)
        is_old &= nt_version_is_inherited(set->members[i].token);
    if (set->record ? count_lines(set->record) == set->count : set->count == 1 || is_old)
        return NT_OK;
    return nt_fail(NT_ERR_OFFLINE,
                   "the model's cached files were never opened together, so they may be of "
                   "different versions (open it once while its origin can be reached)");
}

nt_status nt_version_set_confirm(nt_version_set *set)
{
    if (set->count == 0)
        return NT_OK;
    if (!set->members[0].is_local)
        return set->source == NT_SET_FROM_CACHE ? confirm_in_cache(set) : confirm_at_origin(set);
    nt_status status = NT_OK;
    for (size_t i = 0; status == NT_OK && set->count > 1 && i < set->count; i++)
        status = confirm_local(&set->members[i]);
    return status;
}

bool nt_version_set_fall_back(nt_version_set *set)
{
    if (!set->lost_origin || !set->record)
        return false;
    nt_warn("%s; using the whole model as it was when last seen", nt_last_error());
    nt_version_set_clear(set);
    set->source = NT_SET_FROM_CACHE;
    return true;
}

void nt_version_set_clear(nt_version_set *set)
{
    for (size_t i = 0; i < set->count; i++) {
        free(set->members[i].url);
        free(set->members[i].token);
    }
    free(set->members);
    free(set->key);
    free(set->record);
    nt_buffer_clear(&set->lines);
    *set = (nt_version_set){0};
}
