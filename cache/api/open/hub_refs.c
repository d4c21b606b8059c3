#include "cache/api/open/hub_refs.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "cache/fetch/remote_file.h"
#include "cache/origin/hub/hub.h"
#include "cache/origin/hub/user_cache.h"
#include "cache/origin/identity.h"
#include "cache/store/names.h"
#include "common/text.h"

/* Its note is a line for each of the first five. The time is the note's own. */
typedef struct ref {
    char commit[NT_HASH_BYTES];
    char theirs[NT_HASH_BYTES]; /* what the Hub cache said then, and so is no newer; or empty */
    bool has_model;             /* we have opened more of that commit than its small files */
    uint64_t largest_size;      /* of the files that we have opened of it */
    char largest[PATH_MAX];     /* that file's path; or empty */
    uint64_t seen_ns;
} ref;

bool nt_hub_refs_of_listing(const char *listing, char commit[NT_HASH_BYTES])
{
    nt_slice lines = nt_slice_of(listing);
    nt_slice url = nt_slice_next(&lines, "\n");
    nt_slice_next(&url, "@");
    nt_slice hash = nt_slice_next(&url, "/");
    return nt_hub_is_hash(hash) && nt_slice_copy(hash, commit, NT_HASH_BYTES);
}

static bool names_model_file(const nt_locator *locator)
{
    const nt_hub *hub = locator->details;
    return nt_hub_is_model_file(nt_slice_of(hub->name.path));
}

static void consider_file(ref *ours, const nt_locator *locator, uint64_t size)
{
    const nt_hub *hub = locator->details;
    ours->has_model |= names_model_file(locator);
    if (size >= ours->largest_size &&
        nt_slice_copy(nt_slice_of(hub->name.path), ours->largest, sizeof ours->largest))
        ours->largest_size = size;
}

static void take_if_newer(ref *ours, const ref *other)
{
    bool is_same = !strcmp(ours->commit, other->commit);
    bool had_model = is_same && (ours->has_model || other->has_model);
    if (other->seen_ns >= ours->seen_ns)
        *ours = *other;
    ours->has_model |= had_model;
}

static void consider_old_listing(ref *ours, const char *name)
{
    const nt_store *store = &nt_open_files.store;
    char *listing = name ? nt_names_recall_text(store, name) : NULL;
    ref old = {.has_model = true};
    if (listing && nt_hub_refs_of_listing(listing, old.commit)) {
        old.seen_ns = nt_names_seen_ns(store, name, NT_FILE_LISTING);
        take_if_newer(ours, &old);
    }
    free(listing);
}

/* Release 0.1.0 noted each file and each listing under its branch, with a commit of its own. */
static void recall_old(const nt_locator *locator, ref *ours)
{
    const nt_store *store = &nt_open_files.store;
    char *token = nt_names_recall_version(store, locator->name);
    nt_file_version version;
    if (token && nt_version_recall(&version, token)) {
        memcpy(ours->commit, version.commit, NT_HASH_BYTES);
        consider_file(ours, locator, version.size);
        ours->seen_ns = nt_names_seen_ns(store, locator->name, NT_FILE_NAME);
    }
    char *repository = nt_hub_repository_name(locator);
    consider_old_listing(ours, locator->name);
    consider_old_listing(ours, repository);
    free(repository);
    free(token);
}

static ref recall(const nt_locator *locator)
{
    const nt_store *store = &nt_open_files.store;
    char *key = nt_identity_key(locator, locator->family);
    char *note = key ? nt_names_recall_text(store, key) : NULL;
    ref ours = {0};
    if (note) {
        nt_slice lines = nt_slice_of(note);
        nt_slice_copy(nt_slice_next(&lines, "\n"), ours.commit, sizeof ours.commit);
        nt_slice_copy(nt_slice_next(&lines, "\n"), ours.theirs, sizeof ours.theirs);
        ours.has_model = nt_slice_equals(nt_slice_next(&lines, "\n"), "model");
        if (nt_slice_number(&lines, &ours.largest_size) && nt_slice_skip(&lines, "\n"))
            nt_slice_copy(lines, ours.largest, sizeof ours.largest);
        ours.seen_ns = nt_names_seen_ns(store, key, NT_FILE_LISTING);
    } else {
        recall_old(locator, &ours);
    }
    free(note);
    free(key);
    return ours;
}

static bool gives_way(const nt_locator *locator, const ref *ours, const ref *theirs)
{
    if (!ours->commit[0])
        return true;
    bool is_newer = theirs->seen_ns >= ours->seen_ns && strcmp(theirs->commit, ours->commit) != 0 &&
                    strcmp(theirs->commit, ours->theirs) != 0;
    if (!is_newer)
        return false;
    return (!ours->has_model && nt_hub_cache_has_file(locator, theirs->commit, ours->largest)) ||
           nt_hub_cache_has_whole_model(locator, theirs->commit);
}

bool nt_hub_refs_resolve(const nt_locator *locator, char commit[NT_HASH_BYTES])
{
    const nt_hub *hub = locator->details;
    if (locator->is_pinned)
        return nt_slice_copy(nt_slice_of(hub->name.revision), commit, NT_HASH_BYTES);
    ref ours = recall(locator);
    ref theirs = {0};
    bool is_theirs = nt_hub_cache_read_ref(locator, theirs.commit, &theirs.seen_ns) &&
                     gives_way(locator, &ours, &theirs);
    memcpy(commit, is_theirs ? theirs.commit : ours.commit, NT_HASH_BYTES);
    return commit[0];
}

void nt_hub_refs_update(const nt_locator *locator, const char *commit, uint64_t size)
{
    ref ours = recall(locator);
    ref theirs = {0};
    nt_hub_cache_read_ref(locator, theirs.commit, &theirs.seen_ns);
    if (strcmp(ours.commit, commit) != 0)
        ours = (ref){0};
    if (size == NT_SIZE_UNKNOWN)
        ours.has_model = true;
    else
        consider_file(&ours, locator, size);

    char *note = nt_text_format("%s\n%s\n%s\n%" PRIu64 "\n%s", commit, theirs.commit,
                                ours.has_model ? "model" : "", ours.largest_size, ours.largest);
    char *key = nt_identity_key(locator, locator->family);
    if (key && note)
        nt_names_remember_text(&nt_open_files.store, key, note);
    free(note);
    free(key);
}
