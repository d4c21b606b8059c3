#include "cache/mapping/hold.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "cache/fetch/block_wait.h"
#include "cache/fetch/fetcher.h"
#include "cache/fetch/plan.h"
#include "cache/fetch/usage_stats.h"
#include "common/log.h"

typedef struct hold {
    nt_list link;         /* in its mapping */
    nt_list waiting_link; /* while not all its blocks are mapped */
    nt_list thread_link;  /* unless it is a pin or a lock */
    nt_mapping *mapping;
    nt_hold_name name;
    nt_spans blocks;
    uint64_t mapped_end; /* its blocks before this one are mapped */
    nt_call *call;       /* NULL once it has been answered */
    nt_block_wait block_wait;
} hold;

static nt_list waiting = {&waiting, &waiting};
static nt_list of_threads = {&of_threads, &of_threads};

static void answer(hold *h, nt_status status)
{
    nt_list_remove(&h->waiting_link);
    if (h->call)
        nt_call_answer(h->call, status);
    h->call = NULL;
}

/* If its call still waits, `status` is the answer. */
static void drop(hold *h, nt_status status)
{
    /* Others who wait for these blocks will ask again. */
    if (!nt_list_is_empty(&h->waiting_link)) {
        NT_EACH_RUN (run, &h->blocks, NT_ALL_BLOCKS)
            nt_spans_remove(&h->mapping->file->queue.wanted[NT_AWAITED], run);
    }
    answer(h, status);
    nt_list_remove(&h->link);
    nt_list_remove(&h->thread_link);
    nt_spans_clear(&h->blocks);
    free(h);
}

static void cancel(hold *h)
{
    drop(h, h->call ? nt_fail(NT_ERR_CANCELLED, "the fetch of %s was called off",
                              nt_remote_file_name(h->mapping->file))
                    : NT_OK);
}

static hold *find_pin(nt_hold_name name)
{
    nt_mapping *mapping = nt_mapping_find(name.ptr);
    if (!mapping)
        return NULL;
    NT_LIST_FOR_EACH (hold, h, &mapping->holds, link) {
        if (h->name.kind == NT_HOLD_PINNED && h->name.ptr == name.ptr &&
            h->name.length == name.length && !h->call)
            return h;
    }
    return NULL;
}

static hold *find(nt_hold_name name)
{
    if (name.kind == NT_HOLD_PINNED)
        return find_pin(name);
    NT_LIST_FOR_EACH (hold, h, &of_threads, thread_link) {
        if (h->name.kind == name.kind && h->name.thread == name.thread &&
            (name.kind == NT_HOLD_FETCHED || h->name.ptr == name.ptr))
            return h;
    }
    return NULL;
}

bool nt_hold_release(nt_hold_name name)
{
    hold *h = find(name);
    if (h)
        cancel(h);
    return h != NULL;
}

/* One that waits is left until it is answered: our caller may be advancing it. */
static void drop_those_of_dead_threads(void)
{
    pid_t process = getpid();
    NT_LIST_FOR_EACH (hold, h, &of_threads, thread_link) {
        if (nt_list_is_empty(&h->waiting_link) && tgkill(process, h->name.thread, 0) < 0 &&
            errno == ESRCH)
            cancel(h);
    }
}

static void wait_from_the_start(hold *h)
{
    h->mapped_end = 0;
    h->block_wait = (nt_block_wait){0};
    nt_list_remove(&h->waiting_link);
    nt_list_append(&waiting, &h->waiting_link);
    nt_inbox_alarm(0);
}

void nt_hold_begin(nt_mapping *mapping, nt_hold_name name, nt_spans *blocks, nt_call *call)
{
    /* Only a new thread adds to the list, so that is when to look for those that have ended. */
    bool is_of_thread = name.kind != NT_HOLD_PINNED && name.kind != NT_HOLD_LOCKED;
    if (is_of_thread && name.kind != NT_HOLD_LENT && !nt_hold_release(name))
        drop_those_of_dead_threads();
    hold *h = malloc(sizeof *h);
    if (!h) {
        nt_spans_clear(blocks);
        nt_call_answer(call, nt_fail_heap());
        return;
    }
    if (call->read && blocks->count > 0) {
        nt_usage_sight(mapping->file, blocks->items[0].first, call->read);
        NT_EACH_RUN (run, blocks, NT_ALL_BLOCKS)
            nt_usage_count(mapping->file, run);
    }
    *h = (hold){.mapping = mapping, .name = name, .blocks = *blocks, .call = call};
    *blocks = (nt_spans){0};
    nt_list_append(&mapping->holds, &h->link);
    nt_list_init(&h->thread_link);
    if (is_of_thread)
        nt_list_append(&of_threads, &h->thread_link);
    nt_list_append(&waiting, &h->waiting_link);
}

void nt_holds_shrink(nt_mapping *mapping, nt_span blocks, bool only_locks)
{
    NT_LIST_FOR_EACH (hold, h, &mapping->holds, link) {
        bool is_lock = h->name.kind == NT_HOLD_LOCKED;
        /* A lock that still waits comes after this: its caller counts on every block. */
        if (!only_locks || (is_lock && !h->call))
            nt_spans_remove(&h->blocks, blocks);
        if (is_lock && h->blocks.count == 0)
            drop(h, NT_OK);
    }
}

uint64_t nt_holds_locked_blocks(void)
{
    uint64_t blocks = 0;
    NT_EACH_MAPPING (mapping) {
        NT_LIST_FOR_EACH (hold, h, &mapping->holds, link)
            blocks += h->name.kind == NT_HOLD_LOCKED ? h->blocks.blocks : 0;
    }
    return blocks;
}

uint64_t nt_holds_reading_blocks(void)
{
    uint64_t blocks = 0;
    NT_LIST_FOR_EACH (hold, h, &of_threads, thread_link)
        blocks += h->name.kind == NT_HOLD_READING ? h->blocks.blocks : 0;
    return blocks;
}

static nt_span first_absent(const hold *h, nt_span within)
{
    NT_EACH_RUN (run, &h->blocks, within) {
        nt_span absent = nt_mapping_first_absent(h->mapping, run);
        if (!nt_span_is_empty(absent))
            return absent;
    }
    return NT_NO_BLOCKS;
}

/* Maps what it can, in order. `*missing` is where it had to stop. */
static nt_status map_what_is_here(hold *h, nt_span *missing)
{
    for (;;) {
        *missing = first_absent(h, (nt_span){h->mapped_end, NT_MAX_BLOCKS});
        nt_span mapped = *missing;
        h->mapped_end = mapped.first;
        nt_status status = nt_span_is_empty(mapped)
                               ? NT_OK
                               : nt_mapping_map_blocks(h->mapping, mapped.first, &mapped);
        if (status != NT_OK || nt_span_is_empty(mapped))
            return status;
        nt_fetcher_observe(h->mapping->file, mapped);
    }
}

static nt_status advance(hold *h)
{
    nt_remote_file *file = h->mapping->file;
    nt_span missing;
    nt_status status = map_what_is_here(h, &missing);
    if (status != NT_OK)
        return status;
    if (nt_span_is_empty(missing)) {
        answer(h, NT_OK);
        return NT_OK;
    }
    if (h->call && h->call->read)
        h->call->read->missed = true;
    if (h->block_wait.hopeful_ms == 0) {
        NT_EACH_SPAN_BY (first_absent, absent, h, NT_ALL_BLOCKS)
            nt_fetcher_want(file, absent, NT_AWAITED);
    }
    return nt_block_wait_poll(&h->block_wait, file, nt_span_head(missing, NT_REQUEST_MAX_BLOCKS),
                              NT_AWAITED, NT_NO_BLOCKS);
}

void nt_holds_poll(void)
{
    /* Advancing one may put others back in the list, so the list is taken over first. */
    nt_list turn;
    nt_list_init(&turn);
    NT_LIST_FOR_EACH (hold, h, &waiting, waiting_link) {
        nt_list_remove(&h->waiting_link);
        nt_list_append(&turn, &h->waiting_link);
    }
    while (!nt_list_is_empty(&turn)) {
        hold *h = NT_CONTAINER_OF(turn.next, hold, waiting_link);
        nt_list_remove(&h->waiting_link);
        nt_list_append(&waiting, &h->waiting_link);
        nt_status status = advance(h);
        if (status != NT_OK && h->call) {
            drop(h, status);
        } else if (status != NT_OK) {
            nt_warn("cannot bring back blocks that were held: %s", nt_last_error());
            answer(h, status);
        }
    }
}

bool nt_holds_add_blocks(const nt_mapping *mapping, nt_span within, nt_spans *held)
{
    drop_those_of_dead_threads();
    NT_LIST_FOR_EACH (hold, h, &mapping->holds, link) {
        if (!nt_spans_add_all(held, &h->blocks, within))
            return false;
    }
    return true;
}

void nt_holds_restore(nt_mapping *mapping)
{
    NT_LIST_FOR_EACH (hold, h, &mapping->holds, link)
        wait_from_the_start(h);
}

bool nt_holds_are_restoring(void)
{
    NT_LIST_FOR_EACH (hold, h, &waiting, waiting_link) {
        if (!h->call)
            return true;
    }
    return false;
}

void nt_holds_drop_fetched(void)
{
    NT_LIST_FOR_EACH (hold, h, &of_threads, thread_link) {
        if (h->name.kind == NT_HOLD_FETCHED && !h->call)
            cancel(h);
    }
}

void nt_holds_drop_all(nt_mapping *mapping)
{
    NT_LIST_FOR_EACH (hold, h, &mapping->holds, link)
        cancel(h);
}

void nt_holds_forget(nt_mapping *mapping)
{
    NT_LIST_FOR_EACH (hold, h, &mapping->holds, link) {
        if (h->name.kind == NT_HOLD_PINNED && !h->call)
            continue;
        h->call = NULL;
        drop(h, NT_OK);
    }
}
