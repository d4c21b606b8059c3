#include "cache/fetch/request.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cache/fetch/disk_credit.h"
#include "cache/fetch/inbox.h"
#include "cache/fetch/memory_blocks.h"
#include "cache/fetch/plan.h"
#include "cache/fetch/usage_stats.h"
#include "cache/store/blocks.h"
#include "common/log.h"
#include "common/options.h"
#include "common/os.h"
#include "common/stats/stats.h"

/* Large aligned writes make large folios in the page cache, which map several times faster. */
#define STAGE_BYTES (512 * NT_KIB)
#define ALL_STAGES_BYTES (24 * NT_MIB)   /* so that many requests at once have smaller ones */
#define THREAD_STAGES_BYTES (4 * NT_MIB) /* the same, for each of many network threads */

enum {
    THREADS_A_FILE = 2, /* that can write it without waiting much for each other: see writer.h */
    MIN_TIMED_BYTES = 4096, /* a shorter reply says nothing of a network link's rate */
    NEXT_BLOCKS = 2, /* a reader of a block behind these is better off with a request of its own */
    LONGEST_STAGING_MS = 100 /* on a slow link, a reader should not wait for a whole stage */
};

typedef struct request {
    /* Fixed while the job runs. */
    nt_job job;
    nt_remote_file *file;
    nt_span span;
    nt_entry *entry; /* NULL for a request that goes to memory */
    nt_priority priority;
    size_t stage_bytes;
    uint64_t rivals; /* the network link's requests when it began, with itself */
    uint64_t link_began_bytes;

    /* The net's. The pager reads a checksum once `written_end` has passed its block. */
    char *stage; /* only while bytes flow, so that many small requests use the same few pages */
    size_t staged_bytes;
    nt_writer writer;
    uint64_t flushed_ms;
    uint64_t brought_ns; /* when bytes last came */
    _Atomic uint64_t written_end;
    atomic_bool progress_posted;
    nt_message progress;
    nt_message ended; /* the last that the net posts */
    nt_error error;
    bool write_failed;
    nt_timing timing;
    nt_sink sink; /* of an exact request */
    uint64_t sunk_bytes;

    /* The pager's. */
    nt_list link;
    uint64_t landed_end;
    uint64_t room_bytes; /* taken, and not yet settled */
    bool cancelled;
    bool was_preempted;
    bool brings_next; /* this turn, a reader waits for one of its next blocks */
    bool brings_late; /* or for a later one */

    uint64_t checksums[]; /* of each block of the span */
} request;

static uint64_t request_count;
static uint64_t all_stages_bytes;

uint64_t nt_requests_count(void)
{
    return request_count;
}

/* On the net's thread. */

static nt_status flush(request *p)
{
    uint64_t first = p->written_end;
    nt_status status = NT_OK;
    if (p->entry)
        status = nt_blocks_write(p->entry, &p->writer, p->stage, p->staged_bytes,
                                 p->checksums + (first - p->span.first));
    else if (!nt_writer_put(&p->writer, p->stage, p->staged_bytes))
        status = nt_fail_errno(errno, "cannot keep a fetched block in memory");
    if (status != NT_OK) {
        p->write_failed = true;
        return status;
    }
    p->written_end = first + nt_div_up(p->staged_bytes, NT_BLOCK_BYTES);
    p->staged_bytes = 0;
    p->flushed_ms = nt_now_ms();
    if (!atomic_exchange(&p->progress_posted, true))
        nt_inbox_post(&p->progress);
    return NT_OK;
}

static void note_arrival(request *p, size_t length)
{
    uint64_t now_ns = nt_now_ns();
    p->file->site->bringing_ns += now_ns - nt_max(p->brought_ns, p->job.story.answered_ns);
    p->file->site->brought_bytes += length;
    p->brought_ns = now_ns;
}

static nt_status on_exact_data(nt_job *job, const void *bytes, size_t length)
{
    request *p = NT_CONTAINER_OF(job, request, job);
    if (length > job->length - p->sunk_bytes)
        return nt_fail(NT_ERR_PROTOCOL, "the origin sent more than was asked for");
    if (job->length >= MIN_TIMED_BYTES)
        note_arrival(p, length);
    p->sink.take(&p->sink, bytes, length);
    p->sunk_bytes += length;
    return NT_OK;
}

static nt_status on_data(nt_job *job, const void *bytes, size_t length)
{
    request *p = NT_CONTAINER_OF(job, request, job);
    uint64_t end = job->offset + job->length;
    nt_status status = NT_OK;
    note_arrival(p, length);
    if (!p->stage)
        p->stage = malloc(p->stage_bytes);
    if (!p->stage)
        return nt_fail_heap();
    for (size_t done = 0; status == NT_OK && done < length;) {
        uint64_t at = nt_min(p->written_end * NT_BLOCK_BYTES + p->staged_bytes, end);
        size_t count =
            nt_min(length - done, nt_min(NT_BLOCK_BYTES - at % NT_BLOCK_BYTES, end - at));
        if (count == 0)
            return nt_fail(NT_ERR_PROTOCOL, "the origin sent more than was asked for");
        memcpy(p->stage + p->staged_bytes, (const char *)bytes + done, count);
        p->staged_bytes += count;
        done += count;
        at += count;
        if (at == end || at % p->stage_bytes == 0 ||
            (at % NT_BLOCK_BYTES == 0 && nt_now_ms() > p->flushed_ms + LONGEST_STAGING_MS))
            status = flush(p);
    }
    if (p->written_end == p->span.end) {
        free(p->stage);
        p->stage = NULL;
    }
    return status;
}

static void on_done(nt_job *job, const nt_error *error)
{
    request *p = NT_CONTAINER_OF(job, request, job);
    if (error && error->status != NT_OK)
        p->error = *error;
    p->timing =
        (nt_timing){.bytes = (double)job->length,
                    .wait_s = (double)(job->story.answered_ns - job->story.asked_ns) / 1e9,
                    .total_s = (double)(nt_now_ns() - job->story.asked_ns) / 1e9,
                    .link_bytes = (double)(p->file->site->brought_bytes - p->link_began_bytes)};

    /* Whole blocks that came before a failure are good. */
    p->staged_bytes = nt_round_down(p->staged_bytes, NT_BLOCK_BYTES);
    if (p->staged_bytes > 0 && !p->write_failed)
        flush(p);
    nt_writer_stop(&p->writer);
    nt_inbox_post(&p->ended);
}

/* On the pager. */

static void land(request *p)
{
    nt_span span = {p->landed_end, p->written_end};
    if (nt_span_is_empty(span))
        return;
    if (p->entry) {
        if (nt_blocks_mark(p->entry, span, p->checksums + (span.first - p->span.first)) != NT_OK)
            nt_disk_credit_back_off();
        nt_disk_credit_settle(nt_span_bytes(span));
        p->room_bytes -= nt_span_bytes(span);
    } else if (nt_spans_add(&p->file->memory.copied, span)) {
        nt_stats_add(NT_STAT_CACHE_READ_THROUGH_BYTES, nt_span_bytes_in(span, p->file->size));
    } else {
        nt_memory_blocks_return(p->file, span);
    }
    nt_usage_note_fetched(p->file, span, p->entry != NULL);
    p->landed_end = span.end;
    p->file->site->flying_blocks -= nt_span_count(span);
    nt_spans_remove(&p->file->queue.taken_over, span);
}

static void on_progress(nt_message *message)
{
    request *p = NT_CONTAINER_OF(message, request, progress);
    p->progress_posted = false;
    land(p);
}

static void free_request(request *p)
{
    nt_list_remove(&p->link);
    request_count--;
    all_stages_bytes -= p->stage_bytes;
    p->file->site->requests--;
    p->file->site->cancelled_requests -= p->cancelled;
    p->file->site->flying_blocks -= p->span.end - p->landed_end;
    free(p->stage);
    free(p);
}

static void give_back(nt_remote_file *file, nt_span claimed, nt_span unused, uint64_t room_bytes,
                      bool to_memory)
{
    if (to_memory) {
        nt_memory_blocks_return(file, unused);
        return;
    }
    nt_blocks_unclaim(file->entry, claimed);
    nt_disk_credit_settle(room_bytes);
    nt_disk_credit_request_ended();
}

/* Of a request that has ended without all of its bytes. */
static nt_status raise_failure(const request *p)
{
    if (p->error.status != NT_OK)
        return nt_error_raise(&p->error);
    return nt_fail(NT_ERR_PROTOCOL, "the reply for %s ended early", nt_remote_file_name(p->file));
}

static void report(request *p, nt_span missing)
{
    nt_remote_file *file = p->file;
    nt_status status = raise_failure(p);
    bool disk_failed = p->write_failed && p->entry;
    if (disk_failed && status == NT_ERR_FORMAT)
        file->entry->damaged = true;
    else if (disk_failed)
        nt_disk_credit_back_off();

    if (disk_failed || status == NT_ERR_BUSY || p->was_preempted) {
        nt_spans_add(&file->queue.wanted[p->priority], missing);
    } else if (status != NT_ERR_CANCELLED) {
        nt_debug("%s", p->error.message);
        nt_remote_file_fail(file, missing, status);
    }
}

static void tell_congestion(const request *p)
{
    const nt_job_story *story = &p->job.story;
    nt_congestion *congestion = &p->file->site->congestion;
    if (story->was_throttled)
        nt_congestion_note_refusal(congestion, p->rivals);
    else if (p->error.status == NT_OK && !story->was_retried && story->answered_ns != 0)
        nt_congestion_note(congestion, p->timing);
}

static void on_ended(nt_message *message)
{
    request *p = NT_CONTAINER_OF(message, request, ended);
    land(p);
    nt_span missing = {p->landed_end, p->span.end};
    give_back(p->file, p->span, missing, p->room_bytes, !p->entry);
    if (!nt_span_is_empty(missing))
        report(p, missing);
    tell_congestion(p);
    free_request(p);
}

static void on_exact_ended(nt_message *message)
{
    request *p = NT_CONTAINER_OF(message, request, ended);
    p->sink.end(&p->sink, p->sunk_bytes == p->job.length ? NT_OK : raise_failure(p));
    tell_congestion(p);
    free_request(p);
}

static nt_status find_origin(nt_remote_file *file)
{
    nt_net *net = NULL;
    nt_status status = file->origin ? NT_OK : nt_remote_files_net(&net);
    return net ? nt_origin_new(net, file->locator, file->version_token, &file->origin) : status;
}

static size_t choose_stage_bytes(nt_span span, unsigned threads)
{
    uint64_t most = nt_max(ALL_STAGES_BYTES, threads * THREAD_STAGES_BYTES);
    size_t bytes = STAGE_BYTES;
    while (bytes > NT_BLOCK_BYTES &&
           (bytes / 2 >= nt_span_bytes(span) || bytes * request_count > most ||
            all_stages_bytes + bytes > most))
        bytes /= 2;
    return bytes;
}

static request *new_request(nt_remote_file *file, nt_span span, nt_priority priority,
                            bool to_memory)
{
    unsigned threads = nt_net_threads(nt_open_files.net);
    request *p = calloc(1, sizeof *p + nt_span_count(span) * sizeof *p->checksums);
    if (!p)
        return NULL;
    p->job = (nt_job){.kind = NT_JOB_READ,
                      .origin = file->origin,
                      .offset = span.first * NT_BLOCK_BYTES,
                      .length = nt_span_bytes_in(span, file->size),
                      .timeout_ms = nt_option(NT_OPT_TIMEOUT)->number,
                      .data = on_data,
                      .done = on_done};
    p->file = file;
    p->span = span;
    p->entry = to_memory ? NULL : file->entry;
    p->writer.fd = to_memory ? file->memory.fd : file->entry->data_fd;
    p->writer.offset = (to_memory ? file->memory.offset : 0) + p->job.offset;
    p->writer.end = p->writer.offset + p->job.length;
    p->writer.is_crowded = threads > THREADS_A_FILE;
    p->priority = priority;
    p->stage_bytes = choose_stage_bytes(span, threads);
    p->rivals = ++file->site->requests;
    p->link_began_bytes = file->site->brought_bytes;
    p->flushed_ms = nt_now_ms();
    p->written_end = span.first;
    p->progress.run = on_progress;
    p->ended.run = on_ended;
    p->landed_end = span.first;
    p->room_bytes = nt_disk_credit_cost(span);
    nt_list_append(&file->queue.requests, &p->link);
    request_count++;
    all_stages_bytes += p->stage_bytes;
    file->site->flying_blocks += nt_span_count(span);
    return p;
}

nt_status nt_request_start(nt_remote_file *file, nt_span span, nt_priority priority, bool to_memory)
{
    nt_status status = find_origin(file);
    request *p = status == NT_OK ? new_request(file, span, priority, to_memory) : NULL;
    if (status == NT_OK)
        status = p ? nt_job_start(&p->job) : nt_fail_heap();
    if (status == NT_OK) {
        if (priority == NT_AHEAD)
            nt_stats_add(NT_STAT_AHEAD_BYTES, nt_span_bytes_in(span, file->size));
        return NT_OK;
    }
    if (p)
        free_request(p);
    give_back(file, span, span, nt_disk_credit_cost(span), to_memory);
    return status;
}

nt_status nt_request_start_exact(nt_remote_file *file, uint64_t offset, uint64_t length,
                                 nt_sink sink)
{
    if (find_origin(file) != NT_OK)
        return nt_failure();
    /* As urgent as a page fault, so that it is never preempted. */
    request *p = new_request(file, NT_NO_BLOCKS, NT_TOUCHED, true);
    if (!p)
        return nt_fail_heap();
    p->job.offset = offset;
    p->job.length = length;
    p->job.data = on_exact_data;
    p->ended.run = on_exact_ended;
    p->sink = sink;
    nt_status status = nt_job_start(&p->job);
    if (status != NT_OK)
        free_request(p);
    return status;
}

static request *find_bringer(const nt_remote_file *file, uint64_t block)
{
    NT_LIST_FOR_EACH (request, p, &file->queue.requests, link) {
        if (nt_span_has((nt_span){p->landed_end, p->span.end}, block))
            return p;
    }
    return NULL;
}

bool nt_requests_bring(const nt_remote_file *file, uint64_t block)
{
    return find_bringer(file, block) != NULL;
}

bool nt_requests_await(nt_remote_file *file, uint64_t block)
{
    request *p = find_bringer(file, block);
    if (!p)
        return false;
    /* Read-ahead may have spent most of its timeout before the first reader came. */
    if (p->job.awaited_ms == 0)
        p->job.awaited_ms = nt_now_ms();
    if (block < p->landed_end + NEXT_BLOCKS)
        p->brings_next = true;
    else
        p->brings_late = true;
    return true;
}

static void cancel(request *p)
{
    if (p->cancelled)
        return;
    nt_job_cancel(&p->job);
    p->cancelled = true;
    p->file->site->cancelled_requests++;
}

void nt_requests_preempt(nt_remote_file *file)
{
    const nt_site *site = file->site;
    uint64_t bearable = site->slow_link.requests;
    /* The youngest first: it has brought the least, and is the furthest from a reader. */
    for (nt_list *node = file->queue.requests.prev; node != &file->queue.requests;
         node = node->prev) {
        request *p = NT_CONTAINER_OF(node, request, link);
        bool is_crowded = site->requests - site->cancelled_requests > bearable + bearable / 4;
        /* A long one leaves the others only blocks that its reader is far from. */
        bool is_long = bearable > 1 && p->span.end - p->landed_end > 2 * NT_BULK_BLOCKS;
        bool is_spare = !p->brings_next && (is_crowded || p->brings_late);
        if (bearable > 0 && !p->cancelled && p->priority != NT_TOUCHED && (is_long || is_spare)) {
            p->was_preempted = true;
            cancel(p);
        }
        p->brings_next = p->brings_late = false;
    }
}

static uint64_t releasable_bytes(const request *p)
{
    bool can_release = !p->entry && (p->cancelled || p->priority == NT_AHEAD);
    return can_release ? nt_span_bytes((nt_span){p->landed_end, p->span.end}) : 0;
}

bool nt_requests_release_memory(uint64_t bytes)
{
    uint64_t all_bytes = 0;
    NT_EACH_FILE (file) {
        NT_LIST_FOR_EACH (request, p, &file->queue.requests, link)
            all_bytes += releasable_bytes(p);
    }
    if (all_bytes < bytes)
        return false;

    /* The oldest are nearest to a reader, so they stay if they can. */
    uint64_t spare_bytes = all_bytes - bytes;
    NT_EACH_FILE (file) {
        NT_LIST_FOR_EACH (request, p, &file->queue.requests, link) {
            if (p->cancelled)
                continue;
            if (releasable_bytes(p) <= spare_bytes) {
                spare_bytes -= releasable_bytes(p);
            } else {
                p->was_preempted = true;
                cancel(p);
            }
        }
    }
    return true;
}

bool nt_requests_add_spans(const nt_remote_file *file, nt_span within, nt_spans *spans)
{
    NT_LIST_FOR_EACH (request, p, &file->queue.requests, link) {
        if (!nt_spans_add(spans, nt_span_meet(p->span, within)))
            return false;
    }
    return true;
}

void nt_requests_cancel(nt_remote_file *file)
{
    NT_LIST_FOR_EACH (request, p, &file->queue.requests, link) {
        cancel(p);
        p->was_preempted = false;
    }
}

void nt_requests_cancel_reader(const void *reader)
{
    NT_EACH_FILE (file) {
        NT_LIST_FOR_EACH (request, p, &file->queue.requests, link) {
            if (p->sink.reader == reader)
                cancel(p);
        }
    }
}

void nt_requests_forget(nt_remote_file *file)
{
    int parents_memory = file->memory.fd;
    file->memory.fd = -1; /* not ours to punch */
    NT_LIST_FOR_EACH (request, p, &file->queue.requests, link) {
        if (!p->entry && !p->sink.reader)
            nt_memory_blocks_return(file, (nt_span){p->landed_end, p->span.end});
        free_request(p);
    }
    file->memory.fd = parents_memory;
}
