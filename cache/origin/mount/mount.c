#include "cache/origin/mount/mount.h"

#include <string.h>

#include "cache/origin/identity.h"
#include "cache/origin/mount/file.h"
#include "cache/origin/mount/worker.h"
#include "cache/origin/state.h"

static nt_step start(nt_transfer *transfer, nt_step (*run)(nt_work *))
{
    return nt_worker_start(transfer, transfer->locator->name + strlen(NT_MOUNT_PREFIX), run);
}

/* Probing. */

static nt_step probe(nt_work *work)
{
    nt_mounted_file file;
    nt_step step = nt_mounted_file_open(&file, work->path);
    if (step == NT_STEP_DONE)
        step = nt_mounted_file_learn(&file, &work->version);
    nt_mounted_file_close(&file);
    return step;
}

static nt_step attempt_probe(nt_transfer *transfer)
{
    return start(transfer, probe);
}

/* As with a host that refuses, an open soon gives up on a file system that fails. */
static nt_step poll_opening(nt_transfer *transfer)
{
    nt_step step = nt_worker_poll(transfer);
    return step == NT_STEP_RETRY ? NT_STEP_DOUBT : step;
}

static nt_step poll_probe(nt_transfer *transfer)
{
    nt_step step = poll_opening(transfer);
    if (step != NT_STEP_DONE)
        return step;
    nt_file_version version = transfer->work->version;
    if (!transfer->locator->is_immutable)
        step = nt_identity_await_settled(transfer, &version);
    if (step != NT_STEP_DONE)
        return step;
    return nt_origin_set_version(transfer->origin, &version) == NT_OK ? NT_STEP_DONE : NT_STEP_FAIL;
}

/* Reading. */

static nt_step read_range(nt_work *work, nt_mounted_file *file)
{
    uint64_t end = nt_min(work->end, work->version.size);
    nt_step step = NT_STEP_DONE;
    while (step == NT_STEP_DONE && work->position < end) {
        nt_slice bytes;
        step = nt_mounted_file_read(file, &work->version, work->position, end, &bytes);
        if (step == NT_STEP_DONE)
            step = nt_worker_deliver(work, bytes);
    }
    return step;
}

/* With a descriptor of its own, since some file systems keep one stream for each. */
static nt_step read_file(nt_work *work)
{
    nt_mounted_file file;
    nt_step step = nt_mounted_file_open(&file, work->path);
    if (step == NT_STEP_DONE)
        step = read_range(work, &file);
    nt_mounted_file_close(&file);
    return step;
}

static nt_step attempt_read(nt_transfer *transfer)
{
    return start(transfer, read_file);
}

/* Listing. */

static nt_step list(nt_work *work)
{
    return nt_local_list_model(NT_MOUNT_PREFIX, work->path, &work->listing) == NT_OK ? NT_STEP_DONE
                                                                                     : NT_STEP_FAIL;
}

static nt_step attempt_list(nt_transfer *transfer)
{
    return start(transfer, list);
}

static nt_step poll_list(nt_transfer *transfer)
{
    nt_step step = poll_opening(transfer);
    if (step != NT_STEP_DONE)
        return step;
    transfer->listing = transfer->work->listing;
    transfer->work->listing = (nt_listing){0};
    return nt_transfer_turn_page(transfer, NULL);
}

static const nt_task probe_task = {
    .attempt = attempt_probe, .poll = poll_probe, .stop = nt_worker_stop};
static const nt_task read_task = {
    .attempt = attempt_read, .poll = nt_worker_poll, .stop = nt_worker_stop};
static const nt_task list_task = {
    .attempt = attempt_list, .poll = poll_list, .stop = nt_worker_stop};

const nt_service nt_mount_service = {
    .tasks = {[NT_JOB_PROBE] = &probe_task,
              [NT_JOB_READ] = &read_task,
              [NT_JOB_WHOLE] = &read_task,
              [NT_JOB_LIST] = &list_task},
    .is_mounted = true,
};
