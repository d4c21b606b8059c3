#include "cache/api/open/lookup.h"

#include <stdlib.h>
#include <string.h>

#include "cache/api/open/last_seen.h"
#include "cache/api/open/upgrade.h"
#include "cache/origin/identity.h"
#include "cache/origin/locator.h"

enum {
    MAX_PROBES = 3
};

static nt_set_source source_of(const nt_lookup *self)
{
    return self->set ? self->set->source : NT_SET_UNDECIDED;
}

static void decide(nt_lookup *self, nt_set_source source)
{
    if (self->set && self->set->source == NT_SET_UNDECIDED)
        self->set->source = source;
}

/* Returns whether the origin has to be asked. */
static bool recall(nt_lookup *self)
{
    const nt_locator *locator = self->net_job.locator;
    self->token = self->is_member ? nt_version_set_recall(self->set, locator, self->is_alone)
                                  : nt_last_seen_version(locator);
    /* A commit's files never change. But only the Hub can tell that a download is whole. */
    bool is_final = locator->is_pinned && (self->token || nt_last_seen_has_fallen_back());
    if (!self->token)
        self->token = nt_last_seen_download(locator);
    self->can_use_token = self->token && nt_identity_check_reuse(locator, self->token) == NT_OK;

    if (source_of(self) == NT_SET_FROM_CACHE && (self->is_member || self->can_use_token))
        return false;
    return !locator->is_offline && !(is_final && self->can_use_token);
}

static bool has_fallback(const nt_lookup *self)
{
    if (!self->can_use_token || (self->is_member && source_of(self) == NT_SET_FROM_ORIGIN))
        return false;
    return (self->set && self->set->record) ||
           !nt_identity_has_replaced_sibling(self->net_job.locator);
}

static void send_probe(nt_lookup *self)
{
    self->stamp = nt_last_seen_stamp(self->net_job.locator, NT_FILE_NAME);
    nt_net_job_send(&self->net_job, NT_JOB_PROBE, has_fallback(self));
}

nt_status nt_lookup_begin(nt_lookup *lookup)
{
    nt_locator *locator = lookup->net_job.locator;
    nt_status status = nt_last_seen_prepare(locator);
    lookup->can_use_token = lookup->token;
    if (status != NT_OK || lookup->token)
        return status;
    nt_upgrade_profile(locator);
    lookup->is_member = lookup->set && !locator->family;
    lookup->is_probing = recall(lookup);
    lookup->net_job.job.known_token = lookup->token;
    if (lookup->is_probing)
        send_probe(lookup);
    return NT_OK;
}

static nt_status use_token(nt_lookup *self)
{
    const nt_locator *locator = self->net_job.locator;
    if (self->is_member || self->is_probing)
        decide(self, NT_SET_FROM_CACHE);
    if (!self->token)
        return nt_last_seen_fail(locator);
    if (!self->can_use_token && nt_identity_check_reuse(locator, self->token) != NT_OK)
        return nt_fail(locator->is_offline ? NT_ERR_OFFLINE : NT_ERR_NETWORK,
                       "cannot open %s while %s: %s", locator->name,
                       locator->is_offline ? "we are offline" : "its origin is down",
                       nt_last_error());
    return nt_net_job_recall(&self->net_job, self->token);
}

/* Whether another answer was noted while this one was on its way. */
static bool is_overtaken(const nt_lookup *self)
{
    const nt_version_facts *facts = nt_origin_facts(self->net_job.origin);
    const char *answer = facts->branch_commit ? facts->branch_commit : facts->version_token;
    nt_key noted = nt_last_seen_stamp(self->net_job.locator, NT_FILE_NAME);
    return strcmp(noted.hex, self->stamp.hex) != 0 &&
           strcmp(noted.hex, nt_key_of(answer ? answer : "").hex) != 0;
}

/* A file of the Hub is not asked about again: this process now keeps to its commit. */
static nt_status await_answer(nt_lookup *self)
{
    nt_status status = nt_net_job_wait(&self->net_job);
    for (int probes = 1; status == NT_OK && probes < MAX_PROBES && !self->net_job.locator->family &&
                         is_overtaken(self);
         probes++) {
        send_probe(self);
        status = nt_net_job_wait(&self->net_job);
    }
    return status;
}

static nt_status use_answer(nt_lookup *self)
{
    nt_net_job *probe = &self->net_job;
    nt_version_facts facts = *nt_origin_facts(probe->origin);
    if (facts.branch_commit && is_overtaken(self))
        facts.branch_commit = NULL;
    decide(self, NT_SET_FROM_ORIGIN);
    /* Not `token`: a set's record may be older than the file's own note. */
    char *noted = probe->locator->family ? NULL : nt_last_seen_version(probe->locator);
    nt_upgrade upgrade = NT_UPGRADE_DONE;
    if (noted && nt_version_is_old(noted))
        upgrade = facts.identity ? nt_upgrade_file(probe->locator, probe->origin, noted)
                                 : NT_UPGRADE_NEEDLESS; /* until the download shows otherwise */
    if (upgrade == NT_UPGRADE_DONE)
        nt_last_seen_remember_version(probe->locator, &facts);
    nt_status status = upgrade == NT_UPGRADE_PUT_OFF ? nt_net_job_recall(probe, noted) : NT_OK;
    free(noted);
    return status;
}

nt_status nt_lookup_finish(nt_lookup *lookup)
{
    if (!lookup->is_probing)
        return use_token(lookup);
    nt_status status = await_answer(lookup);
    if (status == NT_OK)
        return use_answer(lookup);
    if (has_fallback(lookup) && nt_last_seen_falls_back(lookup->net_job.locator, status))
        return use_token(lookup);
    if (lookup->is_member && source_of(lookup) == NT_SET_FROM_ORIGIN)
        lookup->set->lost_origin = status == NT_ERR_NETWORK || status == NT_ERR_TIMEOUT;
    return status;
}

/* Release 0.1.0 cached some such files. Its copy stays, for offline use, while it is right. */
void nt_lookup_note_download(const nt_lookup *lookup, const char *bytes, uint64_t size)
{
    const nt_net_job *probe = &lookup->net_job;
    char *noted = nt_last_seen_version(probe->locator);
    if (noted && nt_version_is_old(noted) &&
        !nt_upgrade_entry_agrees(probe->locator, noted, bytes, size)) {
        nt_upgrade_file(probe->locator, probe->origin, noted);
        nt_last_seen_remember_version(probe->locator, nt_origin_facts(probe->origin));
    }
    free(noted);
}

void nt_lookup_end(nt_lookup *lookup)
{
    if (lookup->is_probing)
        nt_net_job_cancel(&lookup->net_job);
    nt_net_job_end(&lookup->net_job);
    free(lookup->token);
}
