/* What `nt doctor` tries out with the library's own code. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cache/api/cache.h"
#include "cache/fetch/attachment.h"
#include "cache/mapping/uffd.h"
#include "cache/origin/mount/kind.h"
#include "cache/origin/policy/version.h"
#include "cache/pager/lifecycle.h"
#include "cache/pager/net_job.h"
#include "cache/store/evict.h"
#include "common/machine.h"
#include "common/options.h"
#include "common/os.h"
#include "common/private_fds.h"
#include "common/stats/budget.h"
#include "common/stats/stats.h"
#include "monitor/live.h"
#include "private/cli.h"

void ntx_probe_settings(ntx_settings *settings)
{
    *settings = (ntx_settings){.faults = nt_option(NT_OPT_FAULTS)->text,
                               .device = nt_option(NT_OPT_DEVICE)->text,
                               .connections = nt_option(NT_OPT_CONNECTIONS)->number,
                               .open_files = nt_attachment_entries_within(nt_machine_descriptors()),
                               .mount_streams = nt_option(NT_OPT_MOUNT_STREAMS)->number,
                               .timeout_ms = nt_option(NT_OPT_TIMEOUT)->number,
                               .bandwidth_bytes = nt_option(NT_OPT_BANDWIDTH)->number,
                               .machine_bytes = nt_machine_memory_bytes(),
                               .host_limit_bytes = nt_host_limit_bytes(),
                               .pinned_limit_bytes = nt_stats_get(NT_STAT_PINNED_LIMIT_BYTES),
                               .wants_cache = nt_store_is_wanted()};
}

static nt_status note_table(void *answer)
{
    *(bool *)answer = nt_take_private_fds(STDERR_FILENO + 1, 0);
    return NT_OK;
}

nt_status ntx_probe_uffd(bool *has_private_table, bool *serves_system_calls)
{
    int privileged = (int)syscall(SYS_userfaultfd, O_CLOEXEC);
    *serves_system_calls = privileged >= 0;
    if (privileged >= 0)
        close(privileged);
    nt_status status = nt_run_with_private_fds("nt-probe", note_table, has_private_table);
    if (status == NT_OK)
        status = nt_uffd_start();
    if (status == NT_OK)
        nt_uffd_stop();
    return status;
}

nt_status ntx_probe_cache(bool *can_punch)
{
    nt_store store;
    nt_status status = nt_store_locate(&store);
    if (status == NT_OK)
        status = nt_store_prepare(&store);
    *can_punch = status == NT_OK && nt_evict_can_punch(&store);
    return status;
}

nt_status ntx_probe_live(void)
{
    nt_status status = nt_live_publish("");
    nt_live_withdraw();
    return status;
}

const char *ntx_probe_file_system(const char *path)
{
    struct statfs system;
    return statfs(path, &system) == 0 ? nt_mount_kind_of(&system).network_name : NULL;
}

/* ---- Origins */

static bool is_weights(const char *name)
{
    static const char *const endings[] = {".safetensors", ".gguf", ".npy", ".bin", ".pt"};
    const char *ending = strrchr(name, '.');
    for (size_t i = 0; ending && i < NT_COUNT_OF(endings); i++) {
        if (!strcmp(ending, endings[i]))
            return true;
    }
    return false;
}

/* Leaves `*file_url` alone if `url` names a file. */
static nt_status choose_file(const char *url, char **file_url)
{
    char *listing = NULL;
    char *rest = NULL;
    nt_status status = nt_cache_list(url, &listing);
    const char *directory = status == NT_OK ? strtok_r(listing, "\n", &rest) : NULL;
    const char *chosen = NULL;
    for (const char *name; directory && (name = strtok_r(NULL, "\n", &rest));) {
        if (!chosen || (is_weights(name) && !is_weights(chosen)))
            chosen = name;
    }
    if (chosen)
        status = nt_url_below(directory, chosen, file_url);
    free(listing);
    return status;
}

static ntx_validator validator_of(const nt_version_facts *facts)
{
    nt_file_version version;
    if (!facts->identity || !nt_version_recall(&version, facts->version_token))
        return NTX_NO_VALIDATOR;
    if (version.hash[0] || version.commit[0])
        return NTX_BY_HASH;
    if (version.proof == NT_PROOF_DECLARED)
        return NTX_BY_DECLARATION;
    return version.proof == NT_PROOF_DATE ? NTX_BY_DATE : NTX_BY_TAG;
}

static nt_status locate(const char *url, ntx_trial *trial)
{
    nt_net_job_end(trial->net_job);
    trial->name = trial->mounted_path = NULL;
    nt_status status = nt_locator_new(url, &trial->net_job->locator);
    if (status != NT_OK)
        return status;
    const char *path = nt_locator_path(trial->net_job->locator);
    trial->name = path ? path : nt_locator_name(trial->net_job->locator);
    trial->is_local = path != NULL;
    if (nt_locator_is_mounted(trial->net_job->locator))
        trial->mounted_path = trial->name + strlen(NT_MOUNT_PREFIX);
    if (!path && nt_locator_is_offline(trial->net_job->locator))
        return nt_fail(NT_ERR_OFFLINE, "%s cannot be tried: we are offline", trial->name);
    return NT_OK;
}

static nt_status probe(ntx_trial *trial)
{
    nt_net_job_send(trial->net_job, NT_JOB_PROBE, false);
    nt_status status = nt_net_job_wait(trial->net_job);
    if (status != NT_OK)
        return status;
    const nt_version_facts *facts = nt_origin_facts(trial->net_job->origin);
    trial->size = facts->size;
    trial->validator = validator_of(facts);
    if (trial->mounted_path && trial->validator)
        trial->validator = NTX_BY_STAT;
    return NT_OK;
}

nt_status ntx_trial_open(const char *url, ntx_trial *trial)
{
    *trial = (ntx_trial){.net_job = calloc(1, sizeof *trial->net_job)};
    nt_status status = trial->net_job ? nt_lifecycle_enter() : nt_fail_heap();
    if (status != NT_OK) {
        free(trial->net_job);
        trial->net_job = NULL;
        return status;
    }
    char *file_url = NULL;
    status = locate(url, trial);
    if (status == NT_OK && !trial->is_local)
        status = choose_file(url, &file_url);
    if (status == NT_OK && file_url)
        status = locate(file_url, trial);
    free(file_url);
    return status == NT_OK && !trial->is_local ? probe(trial) : status;
}

void ntx_trial_close(ntx_trial *trial)
{
    if (!trial->net_job)
        return;
    nt_net_job_end(trial->net_job);
    free(trial->net_job);
    nt_lifecycle_leave();
}

/* One connection's share of a read. */
typedef struct stream {
    nt_net_job net_job;
    ntx_timing timing;
    uint64_t began_ns;
    uint64_t max_ms;
    uint64_t left_bytes;
} stream;

static nt_status on_data(nt_job *job, const void *bytes, size_t length)
{
    (void)bytes;
    stream *s = NT_CONTAINER_OF(job, stream, net_job.job);
    s->timing.last_s = (double)(nt_now_ns() - s->began_ns) / 1e9;
    if (s->timing.bytes == 0)
        s->timing.first_s = s->timing.last_s;
    s->timing.bytes += length;
    if (length > s->left_bytes || s->timing.last_s * 1000 > (double)s->max_ms)
        return nt_fail(NT_ERR_CANCELLED, "that is enough to measure by");
    s->left_bytes -= length;
    return NT_OK;
}

static void add_timing(ntx_timing *sum, ntx_timing part)
{
    if (part.bytes > 0 && (sum->bytes == 0 || part.first_s < sum->first_s))
        sum->first_s = part.first_s;
    if (part.last_s > sum->last_s)
        sum->last_s = part.last_s;
    sum->bytes += part.bytes;
}

nt_status ntx_trial_read(ntx_trial *trial, uint64_t offset, uint64_t length, size_t connections,
                         uint64_t max_ms, ntx_timing *timing)
{
    *timing = (ntx_timing){0};
    stream *streams = calloc(connections, sizeof *streams);
    if (!streams)
        return nt_fail_heap();
    uint64_t began_ns = nt_now_ns();
    uint64_t share = length / connections;
    for (size_t i = 0; i < connections; i++) {
        nt_net_job net_job = {
            .origin = trial->net_job->origin,
            .job = {.offset = offset + i * share, .length = share, .data = on_data}};
        streams[i] = (stream){net_job, {0}, began_ns, max_ms, share};
        nt_net_job_send(&streams[i].net_job, trial->validator ? NT_JOB_READ : NT_JOB_WHOLE, false);
    }
    nt_status status = NT_OK;
    for (size_t i = 0; i < connections; i++) {
        nt_call_wait(&streams[i].net_job.call, NT_NEVER);
        add_timing(timing, streams[i].timing);
        if (status == NT_OK && streams[i].net_job.call.error.status != NT_ERR_CANCELLED)
            status = nt_net_job_wait(&streams[i].net_job);
    }
    free(streams);
    trial->ignores_range = nt_origin_ignores_range(trial->net_job->origin);
    return status;
}
