#include "cache/origin/credential_access.h"

#include "cache/origin/credential_renewal.h"
#include "cache/origin/policy/retry.h"
#include "cache/origin/state.h"

/* An open can report a failure to its caller. A read may be serving a page fault, and cannot. */
static bool is_opening(const nt_transfer *transfer)
{
    return transfer->job->kind == NT_JOB_PROBE || transfer->job->kind == NT_JOB_LIST;
}

static bool gives_up(const nt_transfer *transfer, const nt_provider_state *state)
{
    if (!state->failures || !is_opening(transfer))
        return false;
    if (state->is_unreachable)
        return nt_now_ms() - transfer->progress.at_ms >= NT_DEAD_HOST_MS;
    return state->failure.status != NT_ERR_NETWORK && state->failure.status != NT_ERR_TIMEOUT;
}

nt_step nt_access_await(nt_transfer *transfer)
{
    const nt_locator *locator = transfer->locator;
    nt_access_state *access = &transfer->access;
    if (!locator->provider)
        return NT_STEP_USUAL;
    nt_provider_state state;
    nt_provider_get(locator->provider, &state, NULL);
    uint64_t now_unix_ms = nt_wall_us() / 1000;
    bool is_usable = state.loads > access->refused_load && now_unix_ms < state.expires_unix_ms;
    if (!is_usable && gives_up(transfer, &state))
        return nt_step_with(NT_STEP_FAIL, state.failure.status, "%s", state.failure.message);
    if ((!is_usable || now_unix_ms >= state.renew_unix_ms) && nt_now_ms() >= state.retry_ms)
        nt_renewal_start(transfer->origin->net, transfer->thread, locator->provider,
                         &locator->route);

    if (is_usable && access->is_waiting)
        transfer->cause.status = NT_OK;
    access->is_waiting = !is_usable;
    if (is_usable)
        return NT_STEP_USUAL;
    if (state.failures)
        transfer->cause = state.failure;
    else
        nt_error_save(&transfer->cause, nt_fail(NT_ERR_TIMEOUT, "%s has not answered",
                                                nt_provider_source(locator->provider)->name));
    transfer->resume_ms = nt_now_ms() + NT_RENEWAL_POLL_MS;
    return NT_STEP_WAIT;
}

bool nt_access_take(nt_transfer *transfer, nt_credentials *credentials)
{
    if (!transfer->locator->provider)
        return false;
    nt_provider_state state;
    nt_provider_get(transfer->locator->provider, &state, credentials);
    transfer->access.load = state.loads;
    transfer->access.version = state.version;
    transfer->access.has_credentials = credentials->id[0] || credentials->token[0];
    return transfer->access.has_credentials;
}

/* Some sources make new credentials each time, so that they differ proves little. And a store
 * refuses an absent object to those who may not list it: opens must not each pay for a renewal. */
static bool is_final(const nt_transfer *transfer, const nt_provider_state *state)
{
    const nt_access_state *access = &transfer->access;
    if (access->renewals == 0)
        return is_opening(transfer) && nt_now_ms() < state->futile_until_ms;
    bool is_futile =
        access->version == access->refused_version || is_opening(transfer) || access->renewals > 1;
    if (is_futile)
        nt_provider_note_futile_renewal(transfer->locator->provider);
    return is_futile;
}

bool nt_access_renew(nt_transfer *transfer)
{
    nt_credential_provider *provider = transfer->locator->provider;
    nt_access_state *access = &transfer->access;
    const nt_credential_source *source = provider ? nt_provider_source(provider) : NULL;
    if (!source || !access->load || (!source->read && !source->parse))
        return false;

    /* Files cost nothing to read, and then it is known at once whether they have changed. */
    bool has_read = source->read && nt_provider_read(provider) == NT_OK;
    nt_provider_state state;
    nt_provider_get(provider, &state, NULL);
    if (has_read ? state.version == access->version : is_final(transfer, &state))
        return false;
    if (state.loads == access->load) {
        access->renewals++;
        access->refused_version = access->version;
    }
    access->refused_load = access->load;
    transfer->is_retry = true;
    return true;
}
