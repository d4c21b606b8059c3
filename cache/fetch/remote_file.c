#include "cache/fetch/remote_file.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "cache/fetch/inbox.h"
#include "cache/store/blocks.h"
#include "common/os.h"

static void *by_version; /* a tree of the files that have a key */

nt_remote_files nt_open_files = {.all = {&nt_open_files.all, &nt_open_files.all}};

nt_status nt_remote_files_net(nt_net **net)
{
    nt_status status = nt_open_files.net ? NT_OK : nt_net_start(&nt_open_files.net);
    *net = nt_open_files.net;
    return status;
}

const char *nt_remote_file_name(const nt_remote_file *file)
{
    return file->whole ? file->whole->name : nt_locator_name(file->locator);
}

static int compare_versions(const void *left, const void *right)
{
    const nt_remote_file *a = left;
    const nt_remote_file *b = right;
    int order = strcmp(a->key.hex, b->key.hex);
    return order ? order : (a->size > b->size) - (a->size < b->size);
}

static nt_remote_file *find_version(nt_key key, uint64_t size)
{
    nt_remote_file *const *found =
        tfind(&(nt_remote_file){.key = key, .size = size}, &by_version, compare_versions);
    return found ? *found : NULL;
}

static nt_remote_file *new_file(nt_key key, const nt_version_facts *facts, const char *name)
{
    nt_remote_file *file = calloc(1, sizeof *file);
    char *sha256 = facts->sha256 ? strdup(facts->sha256) : NULL;
    if (file && (sha256 || !facts->sha256))
        file->site = nt_site_join(name);
    if (file && file->site) {
        file->key = key;
        file->size = facts->size;
    }
    if (!file || !file->site || (key.hex[0] && !tsearch(file, &by_version, compare_versions))) {
        if (file && file->site)
            nt_site_leave(file->site);
        free(file);
        free(sha256);
        return NULL;
    }
    nt_list_init(&file->viewers);
    nt_list_init(&file->attached_link);
    nt_list_init(&file->queue.link);
    nt_list_init(&file->queue.requests);
    file->blocks = nt_div_up(facts->size, NT_BLOCK_BYTES);
    file->sha256 = sha256;
    file->is_unstorable = facts->is_unstorable;
    file->memory.fd = -1;
    nt_list_append(&nt_open_files.all, &file->link);
    return file;
}

static void unreserve_if_none_is_open(void)
{
    if (nt_list_is_empty(&nt_open_files.all))
        nt_memory_blocks_unreserve();
}

static void drop_origin(nt_remote_file *file)
{
    if (file->origin)
        nt_origin_free(file->origin);
    if (file->locator)
        nt_locator_free(file->locator);
    free(file->version_token);
    free(file->index_key);
}

nt_status nt_remote_file_open(nt_locator **locator, nt_origin **origin, nt_viewer *viewer,
                              nt_remote_file **out)
{
    const nt_version_facts *facts = nt_origin_facts(*origin);
    nt_key key = nt_key_of(facts->identity);
    nt_remote_file *file = find_version(key, facts->size);
    nt_status status = file ? NT_OK : nt_attachment_budget(nt_locator_name(*locator));
    if (status != NT_OK || nt_memory_blocks_reserve() != NT_OK)
        return nt_failure();
    char *version_token = strdup(facts->version_token);
    if (version_token && !file)
        file = new_file(key, facts, nt_locator_name(*locator));
    if (!version_token || !file) {
        free(version_token);
        unreserve_if_none_is_open();
        return nt_fail_heap();
    }
    nt_list_append(&file->viewers, &viewer->link);
    if (nt_origin_wait_ns(*origin) > 0)
        nt_congestion_note_wait(&file->site->congestion, (double)nt_origin_wait_ns(*origin) / 1e9);

    /* The newer way to the file is the better one: the older one's signature may have expired. */
    if (nt_list_is_empty(&file->queue.requests)) {
        drop_origin(file);
        file->version_token = version_token;
        file->index_key = facts->index_key ? strdup(facts->index_key) : NULL;
        file->locator = *locator;
        file->origin = *origin;
        *locator = NULL;
        *origin = NULL;
    } else {
        free(version_token);
    }
    if (file->entry || nt_attachment_has_room())
        nt_remote_file_attach(file);
    else
        file->is_dormant = true;
    nt_fetch_queue_schedule(&file->queue, false); /* an origin that ignores Range is read at once */
    *out = file;
    return NT_OK;
}

nt_status nt_remote_file_open_whole(nt_whole_file *whole, nt_viewer *viewer, nt_remote_file **out)
{
    nt_remote_file *file = NULL;
    NT_EACH_FILE (open) {
        if (open->whole == whole)
            file = open;
    }
    if (!file) {
        file = new_file((nt_key){0}, &(nt_version_facts){.size = whole->size}, whole->name);
        if (!file)
            return nt_fail_heap();
        file->whole = whole;
        whole->retain(whole);
        nt_error_save(&file->no_entry, nt_fail(NT_ERR_UNSUPPORTED, "it has no validator"));
    }
    nt_list_append(&file->viewers, &viewer->link);
    *out = file;
    return NT_OK;
}

static void clear_fetching(nt_remote_file *file)
{
    nt_fetch_queue_clear(&file->queue);
    nt_profile_file_clear(&file->profile_file);
    nt_usage_clear(file);
}

void (*nt_remote_file_on_close)(const nt_remote_file *file);

void nt_remote_file_close(nt_remote_file *file)
{
    if (nt_remote_file_on_close)
        nt_remote_file_on_close(file);
    nt_list_remove(&file->link);
    if (!file->whole)
        tdelete(file, &by_version, compare_versions);
    nt_memory_blocks_close(file);
    nt_remote_file_detach(file, true);
    clear_fetching(file);
    drop_origin(file);
    nt_site_leave(file->site);
    if (file->whole)
        file->whole->release(file->whole);
    free(file->readahead.boundaries);
    free(file->sha256);
    free(file);
    unreserve_if_none_is_open();
}

void nt_remote_file_forget(nt_remote_file *file, bool inherited)
{
    file->is_dormant |= file->entry != NULL;
    nt_remote_file_detach(file, inherited);
    nt_memory_blocks_forget(file, inherited);
    file->attach_ms = 0;
    file->origin = NULL;
    file->queue.swept = false;
    clear_fetching(file);
}

static bool acquire_from_entry(nt_remote_file *file, uint64_t block, nt_block_source *source)
{
    nt_span leased;
    nt_blocks_lease(file->entry, block, &source->span, &leased);
    source->fd = file->entry->data_fd;
    source->offset = 0;
    if (nt_span_is_empty(source->span)) {
        /* A bad block in a read-only store keeps its mark. */
        if (!nt_span_is_empty(leased) && !file->entry->writable)
            nt_spans_add(&file->queue.taken_over, nt_span_of(block, 1));
        nt_remote_file_release(file, leased);
        return false;
    }
    nt_remote_file_release(file, (nt_span){leased.first, source->span.first});
    nt_remote_file_release(file, (nt_span){source->span.end, leased.end});
    nt_blocks_stamp(file->entry, source->span, false);
    return true;
}

bool nt_remote_file_acquire(nt_remote_file *file, uint64_t block, nt_span within,
                            nt_block_source *source)
{
    if (file->whole) {
        *source = (nt_block_source){nt_span_meet(within, nt_span_of(0, file->blocks)), -1, 0};
        return true;
    }
    nt_remote_file_attach(file);
    if (file->entry && file->entry->damaged)
        return false;
    source->span = nt_spans_around(&file->memory.copied, block, within);
    if (nt_spans_has(&file->memory.copied, block)) {
        source->fd = file->memory.fd;
        source->offset = file->memory.offset;
        nt_spans_add(&file->memory.copied_and_read, source->span);
        return true;
    }
    return file->entry && acquire_from_entry(file, block, source);
}

bool nt_remote_file_read(nt_remote_file *file, uint64_t block, void *into)
{
    if (file->whole) {
        size_t bytes = nt_span_bytes_in(nt_span_of(block, 1), file->size);
        memcpy(into, file->whole->bytes + block * NT_BLOCK_BYTES, bytes);
        memset((char *)into + bytes, 0, NT_BLOCK_BYTES - bytes);
        return true;
    }
    if (nt_spans_has(&file->memory.copied, block))
        return nt_read_at(file->memory.fd, into, NT_BLOCK_BYTES,
                          file->memory.offset + block * NT_BLOCK_BYTES) == (ssize_t)NT_BLOCK_BYTES;
    /* By its checksum: what is mapped may be of an entry that has since been deleted. */
    return file->entry && nt_blocks_read(file->entry, block, into) > 0;
}

nt_span nt_remote_file_first_unseen(const nt_remote_file *file, nt_span within)
{
    /* Each viewer narrows the run. One that moves its start sends us round again. */
    nt_span run = within;
    for (bool moved = true; moved && !nt_span_is_empty(run);) {
        moved = false;
        run.end = within.end;
        NT_LIST_FOR_EACH (nt_viewer, viewer, &file->viewers, link) {
            nt_span gap = nt_spans_first_gap(&viewer->mapped, (nt_span){run.first, within.end});
            moved |= gap.first != run.first;
            run = (nt_span){gap.first, moved ? within.end : nt_min(run.end, gap.end)};
        }
    }
    return run;
}

void nt_remote_file_release(nt_remote_file *file, nt_span span)
{
    if (!file->entry)
        return;
    NT_EACH_SPAN_BY (nt_remote_file_first_unseen, unseen, file, span)
        nt_blocks_unlease(file->entry, unseen);
}

void nt_remote_file_fail(nt_remote_file *file, nt_span span, nt_status status)
{
    nt_error_save(&file->queue.failure, status);
    nt_spans_add(&file->queue.failed, span);
    nt_spans_clear(&file->queue.wanted[NT_AHEAD]);
    nt_spans_clear(&file->queue.deferred);
    nt_fetch_queue_schedule(&file->queue, true);
    nt_inbox_alarm(0);
}

void nt_remote_file_let_go(nt_remote_file *file, nt_span span, bool all)
{
    NT_LIST_FOR_EACH (nt_viewer, viewer, &file->viewers, link)
        viewer->ops->let_go(viewer, span, all);
}
