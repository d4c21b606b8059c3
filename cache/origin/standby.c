#include "cache/origin/standby.h"

#include <stdlib.h>
#include <string.h>

#include "cache/origin/state.h"

/* An exchange, and what its transfer knew of the request. One with no owner has been given up. */
struct nt_standby {
    nt_exchange *exchange;
    char *url;
    const nt_task *task;
    bool is_head;
    bool was_finder;
    uint64_t range_start;
    uint64_t range_end;
    unsigned redirects;
    uint64_t generation;
    nt_access_state access;
    nt_file_version found;
    char asked[NT_HASH_BYTES];
};

void nt_standby_keep(nt_transfer *transfer)
{
    nt_standby *self = transfer->standby ? NULL : malloc(sizeof *self);
    if (!self)
        return;
    *self = (nt_standby){.exchange = transfer->exchange,
                         .url = transfer->url,
                         .task = transfer->task,
                         .is_head = transfer->is_head,
                         .was_finder = transfer->origin->finder == transfer,
                         .range_start = transfer->range_start,
                         .range_end = transfer->range_end,
                         .redirects = transfer->redirects,
                         .generation = transfer->generation,
                         .access = transfer->access,
                         .found = transfer->found};
    memcpy(self->asked, transfer->asked, sizeof self->asked);
    self->exchange->is_over = false;
    self->exchange->stall = NT_STALL_NONE;
    transfer->standby = self;
    transfer->exchange = NULL;
    transfer->url = NULL;
}

void nt_standby_promote(nt_transfer *transfer)
{
    nt_standby *self = transfer->standby;
    nt_exchange *younger = transfer->exchange;
    char *its_url = transfer->url;
    if (younger)
        younger->owner = NULL;
    if (transfer->origin->finder == transfer && !self->was_finder)
        nt_origin_release_waiters(transfer->origin, NULL);
    transfer->exchange = self->exchange;
    transfer->url = self->url;
    transfer->task = self->task;
    transfer->is_head = self->is_head;
    transfer->range_start = self->range_start;
    transfer->range_end = self->range_end;
    transfer->redirects = self->redirects;
    transfer->generation = self->generation;
    transfer->access = self->access;
    transfer->found = self->found;
    memcpy(transfer->asked, self->asked, sizeof transfer->asked);
    transfer->resume_ms = 0;
    nt_list_remove(&transfer->waiting);
    *self = (nt_standby){.exchange = younger, .url = its_url};
}

void nt_standby_dismiss(nt_transfer *transfer, const nt_task *task)
{
    nt_standby *self = transfer->standby;
    if (self && self->exchange && (!task || task == self->task))
        self->exchange->owner = NULL;
}

void nt_standby_sweep(nt_transfer *transfer)
{
    nt_standby *self = transfer->standby;
    if (!self || (self->exchange && self->exchange->owner && !self->exchange->is_over))
        return;
    nt_exchange_close(self->exchange);
    free(self->url);
    free(self);
    transfer->standby = NULL;
}
