/* The checks of one file at its origin. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/units.h"
#include "frontends/cli/output.h"
#include "frontends/cli/views/doctor/checks.h"

#define ONE_CONNECTION_BYTES (16 * NT_MIB)
#define MANY_CONNECTIONS_BYTES (64 * NT_MIB)
#define SLOW_BYTES_PER_S (5 * NT_MIB)
#define SLOW_LATENCY_S 0.25

enum {
    LATENCY_ROUNDS = 5,
    MANY_CONNECTIONS = 16,
    MAX_READ_MS = 2000
};

static const char *advise(nt_status status)
{
    switch (status) {
    case NT_ERR_INVALID:
        return "write it as hf://owner/name[/file], s3://bucket/key, https://host/path or "
               "cached:///path";
    case NT_ERR_NOT_FOUND:
        return "check the name and the revision; a private file also needs credentials";
    case NT_ERR_DENIED:
        return "set HF_TOKEN or the AWS credentials, or get a newly signed URL";
    case NT_ERR_OFFLINE:
        return "unset NT_OFFLINE and HF_HUB_OFFLINE";
    case NT_ERR_NETWORK:
    case NT_ERR_TIMEOUT:
        return "check the host's name, that it is up, and https_proxy and no_proxy";
    case NT_ERR_CHANGED:
        return "name a version of the file that stays as it is";
    case NT_ERR_PROTOCOL:
        return "check the certificate, and any proxy that may change the replies";
    default:
        return "fix that, and run this again";
    }
}

static void report_failure(cli_checkup *checkup, const char *check)
{
    cli_finding_of_error(checkup, CLI_BROKEN, check, advise(nt_last_status()));
}

static void check_validator(cli_checkup *checkup, ntx_validator validator)
{
    static const char *const proofs[] = {[NTX_BY_TAG] = "a strong ETag",
                                         [NTX_BY_DATE] = "a Last-Modified date",
                                         [NTX_BY_HASH] = "a commit and the content's hash",
                                         [NTX_BY_STAT] =
                                             "the size and the dates that its file system gives"};
    if (validator == NTX_NO_VALIDATOR)
        cli_finding(checkup, CLI_AILING, "validator",
                    "have the server send a strong ETag, with the true date of the file; or, if "
                    "the file never changes, set "
                    "NT_IMMUTABLE=on",
                    "there is none, so each run downloads the whole file before it starts");
    else if (validator == NTX_BY_DECLARATION)
        cli_finding(checkup, CLI_NOTED, "validator", "after it changes, run 'nt cache rm' on it",
                    "there is none, but NT_IMMUTABLE says that the file never changes");
    else
        cli_finding(checkup, CLI_WELL, "validator", NULL, "%s", proofs[validator]);
}

/* A lone touch waits for one small range. The least of a few is the link's, and not our own. */
static void check_latency(cli_checkup *checkup, ntx_trial *trial, size_t rounds)
{
    double min_s = 0;
    for (size_t i = 0; i < rounds; i++) {
        ntx_timing timing;
        uint64_t offset = trial->validator ? trial->size / rounds * i : 0;
        if (ntx_trial_read(trial, offset, 1, 1, MAX_READ_MS, &timing) != NT_OK) {
            report_failure(checkup, "latency");
            return;
        }
        min_s = i == 0 || timing.first_s < min_s ? timing.first_s : min_s;
    }
    cli_finding(checkup, min_s > SLOW_LATENCY_S ? CLI_AILING : CLI_WELL, "latency",
                "run 'nt fetch' first, prefetch in the program, or use a nearer mirror",
                "%s for each read that is neither cached nor prefetched", CLI_DURATION(min_s));
}

static nt_status measure(ntx_trial *trial, uint64_t bytes, size_t connections, uint64_t *rate)
{
    ntx_timing timing;
    nt_status status =
        ntx_trial_read(trial, 0, nt_min(trial->size, bytes), connections, MAX_READ_MS, &timing);
    *rate = timing.last_s > 0 ? (uint64_t)((double)timing.bytes / timing.last_s) : 0;
    return status;
}

static void check_speed(cli_checkup *checkup, ntx_trial *trial, bool has_ranges)
{
    static const char advice[] = "run 'nt fetch' ahead of time, or use a nearer mirror";
    if (trial->size < NT_MIB) {
        cli_finding(checkup, CLI_NOTED, "speed", "name a file of 1 MiB or more",
                    "the file is too small to measure by");
        return;
    }
    size_t many = has_ranges ? nt_clamp(checkup->settings.connections, 1, MANY_CONNECTIONS) : 1;
    uint64_t alone = 0;
    uint64_t together = 0;
    if (measure(trial, ONE_CONNECTION_BYTES, 1, &alone) != NT_OK ||
        (many > 1 && measure(trial, MANY_CONNECTIONS_BYTES, many, &together) != NT_OK)) {
        report_failure(checkup, "speed");
        return;
    }
    uint64_t best = nt_max(alone, together);
    cli_verdict verdict = best < SLOW_BYTES_PER_S ? CLI_AILING : CLI_WELL;
    if (many > 1)
        cli_finding(checkup, verdict, "speed", advice, "%s/s on one connection, %s/s on %zu",
                    NT_SIZE(alone), NT_SIZE(together), many);
    else
        cli_finding(checkup, verdict, "speed", advice, "%s/s on one connection", NT_SIZE(alone));
    if (checkup->settings.bandwidth_bytes > 0 && checkup->settings.bandwidth_bytes < best)
        cli_finding(checkup, CLI_NOTED, "speed", "unset NT_BANDWIDTH to use the full bandwidth",
                    "NT_BANDWIDTH holds it to %s/s", NT_SIZE(checkup->settings.bandwidth_bytes));
}

static void check_reads(cli_checkup *checkup, ntx_trial *trial)
{
    ntx_timing timing;
    nt_status status = NT_OK;
    if (trial->validator)
        status = ntx_trial_read(trial, trial->size / 2, 1, 1, MAX_READ_MS, &timing);
    if (status != NT_OK && status != NT_ERR_BUSY) {
        report_failure(checkup, "ranges");
        return;
    }
    bool has_ranges = trial->validator && status == NT_OK && !trial->ignores_range;
    if (has_ranges)
        cli_finding(checkup, CLI_WELL, "ranges", NULL, "it sends the bytes that are asked for");
    else if (trial->validator)
        cli_finding(checkup, CLI_AILING, "ranges",
                    "serve the file with nginx, S3 or another server that honours Range",
                    "it ignores them, so a read waits for all of the file before it");
    check_latency(checkup, trial, has_ranges ? LATENCY_ROUNDS : 1);
    check_speed(checkup, trial, has_ranges);
}

static void check_mounted(cli_checkup *checkup, ntx_trial *trial, bool was_given_as_path)
{
    if (!trial->validator) {
        cli_finding(checkup, was_given_as_path ? CLI_NOTED : CLI_AILING, "validator",
                    "give the file its true date; or, if it never changes, set NT_IMMUTABLE=on",
                    "its date cannot show a change, so cached:// copies it whole for each run");
        return;
    }
    check_validator(checkup, trial->validator);
    cli_check_mount(checkup, trial, was_given_as_path);
}

static void try_as_cached(cli_checkup *checkup, const char *path)
{
    char *url = NULL;
    url = cli_require(asprintf(&url, "cached://%s", path) < 0 ? NULL : url);
    ntx_trial trial;
    if (ntx_trial_open(url, &trial) == NT_OK)
        check_mounted(checkup, &trial, true);
    else
        cli_finding_of_error(checkup, CLI_NOTED, "speed", "name a large file to measure by");
    ntx_trial_close(&trial);
    free(url);
}

static void check_local(cli_checkup *checkup, const char *path)
{
    const char *file_system = NULL;
    int code = cli_try_path(checkup, path, &file_system);
    if (code == ETIMEDOUT) {
        cli_finding(checkup, CLI_BROKEN, "origin", "check the mount and its server",
                    "cannot read %s: the file system does not answer", path);
    } else if (code != 0) {
        cli_finding(checkup, CLI_BROKEN, "origin", "check the path; a URL starts with its scheme",
                    "cannot read %s: %s", path, strerror(code));
    } else if (file_system) {
        cli_finding(checkup, CLI_WELL, "origin", NULL, "%s is on %s, and is mapped as it is", path,
                    file_system);
        try_as_cached(checkup, path);
    } else {
        cli_finding(checkup, CLI_WELL, "origin", NULL, "%s is local, and is mapped as it is", path);
    }
}

void cli_check_origin(cli_checkup *checkup, const char *url)
{
    ntx_trial trial;
    if (ntx_trial_open(url, &trial) != NT_OK) {
        bool is_refused = trial.mounted_path && nt_last_status() != NT_ERR_INVALID;
        cli_finding_of_error(
            checkup, CLI_BROKEN, "origin",
            is_refused ? "check the path, its permissions, and that its file system is mounted"
                       : advise(nt_last_status()));
    } else if (trial.is_local) {
        check_local(checkup, trial.name);
    } else if (trial.mounted_path) {
        cli_finding(checkup, CLI_WELL, "origin", NULL, "%s, %s", trial.name, NT_SIZE(trial.size));
        check_mounted(checkup, &trial, false);
    } else {
        cli_finding(checkup, CLI_WELL, "origin", NULL, "%s, %s", trial.name,
                    trial.size == UINT64_MAX ? "of unknown size" : NT_SIZE(trial.size));
        check_validator(checkup, trial.validator);
        if (trial.size > 0)
            check_reads(checkup, &trial);
    }
    ntx_trial_close(&trial);
}
