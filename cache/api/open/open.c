/* nt_cache_map and open.h: from the version that a URL names to a region. */

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cache/api/cache.h"
#include "cache/api/open/lookup.h"
#include "cache/api/snapshot.h"
#include "cache/fetch/remote_file.h"
#include "cache/mapping/segv_host.h"
#include "cache/mapping/vm.h"
#include "cache/pager/lifecycle.h"
#include "common/os.h"
#include "common/text.h"
#include "private/preload.h"

enum {
    MAX_AT_ONCE = 128 /* each probe takes a socket */
};

typedef struct opening {
    nt_lookup lookup;
    nt_map_request *request;
    nt_region region;
    ntx_opened *opened; /* gets the version, if it is not NULL */
    bool entered;
} opening;

static const char *name_of(const opening *o)
{
    return nt_locator_name(o->lookup.net_job.locator);
}

static nt_status fit_range(opening *o, uint64_t size)
{
    const nt_map_request *request = o->request;
    if (request->offset > size)
        return nt_fail(NT_ERR_RANGE,
                       "cannot map %s from offset %" PRIu64 ": it has %" PRIu64 " bytes",
                       name_of(o), request->offset, size);
    if (request->length != NT_TO_END && request->length > size - request->offset)
        return nt_fail(NT_ERR_RANGE,
                       "cannot map %zu bytes of %s from offset %" PRIu64 ": it has %" PRIu64
                       " bytes",
                       request->length, name_of(o), request->offset, size);
    if (size > NT_MAX_BLOCKS * NT_BLOCK_BYTES)
        return nt_fail(NT_ERR_RANGE,
                       "cannot map %s: no file has the %" PRIu64 " bytes that it claims",
                       name_of(o), size);
    o->region.offset = request->offset;
    o->region.length = request->length == NT_TO_END ? size - request->offset : request->length;
    return NT_OK;
}

/* With no descriptor, an address that can be told from others and cannot be accessed. */
static nt_status map_pages(opening *o, int fd)
{
    uint64_t page_offset = nt_region_count_pages(&o->region);
    int protection = PROT_READ | (o->request->writable ? PROT_WRITE : 0);
    void *pages =
        fd >= 0 && o->region.length > 0
            ? mmap(NULL, o->region.page_bytes, protection, MAP_PRIVATE | MAP_NORESERVE, fd,
                   (off_t)page_offset)
            : mmap(NULL, o->region.page_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return nt_fail_errno(errno, "cannot map %s", name_of(o));
    o->region.pages = pages;
    return NT_OK;
}

static nt_key version_of_local(const struct stat *file)
{
    char text[64];
    snprintf(text, sizeof text, "%jd %jd.%ld", (intmax_t)file->st_size,
             (intmax_t)file->st_mtim.tv_sec, file->st_mtim.tv_nsec);
    return nt_key_of(text);
}

static nt_status map_local(opening *o, const char *path)
{
    struct stat file;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    nt_status status = NT_OK;
    if (fd < 0 || fstat(fd, &file) < 0)
        status = nt_fail_errno(errno, "cannot open %s", path);
    else if (!S_ISREG(file.st_mode))
        status = nt_fail(NT_ERR_INVALID, "cannot map %s: it is %s", path,
                         S_ISDIR(file.st_mode) ? "a directory" : "not a regular file");
    else
        status = fit_range(o, (uint64_t)file.st_size);
    if (status == NT_OK) {
        o->region.local = (nt_local_file){realpath(path, NULL), file.st_dev, file.st_ino};
        status = map_pages(o, fd);
    }
    if (status == NT_OK && !o->request->version.hex[0])
        o->request->version = version_of_local(&file);
    if (fd >= 0)
        close(fd);
    return status;
}

static nt_status map_snapshot(opening *o)
{
    nt_status status = nt_snapshot_take(&o->lookup.net_job, &o->region.snapshot);
    if (status != NT_OK)
        return status;
    const nt_whole_file *file = nt_snapshot_file(o->region.snapshot);
    nt_lookup_note_download(&o->lookup, file->bytes, file->size);
    status = fit_range(o, file->size);
    if (status != NT_OK)
        return status;
    if (o->region.length == 0)
        return map_pages(o, -1);
    return nt_snapshot_view(o->region.snapshot, nt_region_count_pages(&o->region),
                            o->request->writable, &o->region);
}

static void on_map(nt_message *message)
{
    opening *o = NT_CONTAINER_OF(message, opening, lookup.net_job.call.message);
    nt_mapping *mapping = NULL;
    nt_map_params map_params = nt_region_map_params(&o->region, o->request->writable);
    nt_status status =
        nt_vm_map(&o->lookup.net_job.locator, &o->lookup.net_job.origin, &map_params, &mapping);
    if (status == NT_OK)
        o->region.address = mapping->address;
    nt_call_answer(&o->lookup.net_job.call, status);
}

static nt_status tell_pinned_url(opening *o, const char *url)
{
    if (!url || !o->request->pinned_url)
        return NT_OK;
    *o->request->pinned_url = strdup(url);
    return *o->request->pinned_url ? NT_OK : nt_fail_heap();
}

static bool copy_text(const char *text, char **copy)
{
    *copy = text ? strdup(text) : NULL;
    return *copy || !text;
}

static nt_status name_version(ntx_opened *opened, const char *identity)
{
    char *both = nt_text_format("%s\n%s", opened->name, identity);
    if (!both)
        return nt_failure();
    opened->version = nt_key_of(both);
    free(both);
    return NT_OK;
}

/* Before the mapping, which takes over the locator and the origin. */
static nt_status tell_version(opening *o, const nt_version_facts *facts)
{
    ntx_opened *opened = o->opened;
    if (!opened)
        return NT_OK;
    opened->is_pinned = nt_locator_is_pinned(o->lookup.net_job.locator);
    opened->needs_confirming = facts->needs_confirming;
    if (!copy_text(name_of(o), &opened->name) ||
        !copy_text(facts->version_token, &opened->version_token) ||
        !copy_text(facts->path, &opened->path))
        return nt_fail_heap();
    return facts->identity ? name_version(opened, facts->identity) : NT_OK;
}

static nt_status map_path(opening *o, const char *path)
{
    nt_status status = tell_version(o, &(nt_version_facts){.path = path});
    if (status == NT_OK && o->request->set)
        status = nt_version_set_add(o->request->set, path, o->lookup.net_job.locator, NULL);
    return status == NT_OK ? map_local(o, path) : status;
}

static nt_status map_version(opening *o)
{
    const nt_version_facts *facts = nt_origin_facts(o->lookup.net_job.origin);
    nt_status status = tell_pinned_url(o, facts->pinned_url);
    if (status == NT_OK)
        status = tell_version(o, facts);
    if (status == NT_OK && o->lookup.is_member)
        status =
            nt_version_set_add(o->request->set, o->request->url, o->lookup.net_job.locator, facts);
    if (status != NT_OK)
        return status;
    if (facts->identity)
        o->request->version = nt_key_of(facts->public_identity);
    if (facts->path)
        return map_local(o, facts->path);
    if (!facts->identity)
        return map_snapshot(o);
    status = fit_range(o, facts->size);
    if (status != NT_OK)
        return status;
    if (o->region.length == 0)
        return map_pages(o, -1);
    status = nt_call_make(&o->lookup.net_job.call, on_map);
    o->entered = status != NT_OK; /* the mapping stays entered */
    if (status == NT_OK)
        nt_segv_host_start();
    return status;
}

static nt_status begin(opening *o)
{
    nt_status status = nt_locator_new(o->request->url, &o->lookup.net_job.locator);
    if (status != NT_OK || nt_locator_path(o->lookup.net_job.locator))
        return status;
    status = nt_lifecycle_enter();
    o->entered = status == NT_OK;
    o->lookup.set = o->request->set;
    return status == NT_OK ? nt_lookup_begin(&o->lookup) : status;
}

static nt_status finish(opening *o)
{
    const char *path = nt_locator_path(o->lookup.net_job.locator);
    nt_status status = path ? map_path(o, path) : nt_lookup_finish(&o->lookup);
    if (status == NT_OK && !path)
        status = map_version(o);
    if (o->region.pages)
        o->region.address = (char *)o->region.pages + o->region.offset % nt_page_bytes();
    if (status == NT_OK)
        status = nt_regions_add(&o->region);
    if (status != NT_OK) {
        nt_region_free(&o->region);
        return status;
    }
    o->request->address = o->region.address;
    o->request->length = o->region.length;
    if (o->request->set && (path || o->lookup.is_member))
        nt_version_set_place(o->request->set, o->region.address);
    return NT_OK;
}

static void end(opening *o)
{
    nt_lookup_end(&o->lookup);
    if (o->entered)
        nt_lifecycle_leave();
}

static nt_status map_together(nt_map_request *requests, size_t count)
{
    opening *openings = calloc(count, sizeof *openings);
    if (!openings)
        return nt_fail_heap();
    nt_status status = NT_OK;
    for (size_t i = 0; status == NT_OK && i < count; i++) {
        openings[i].request = &requests[i];
        openings[i].lookup.is_alone = count == 1;
        status = begin(&openings[i]);
    }
    for (size_t i = 0; status == NT_OK && i < count; i++)
        status = finish(&openings[i]);
    for (size_t i = 0; i < count; i++)
        end(&openings[i]);
    free(openings);
    return status;
}

nt_status nt_cache_map(nt_map_request *requests, size_t count)
{
    for (size_t i = 0; i < count; i++)
        requests[i].address = NULL;
    nt_status status = NT_OK;
    for (size_t done = 0; status == NT_OK && done < count; done += MAX_AT_ONCE)
        status = map_together(requests + done, nt_min(count - done, MAX_AT_ONCE));
    for (size_t i = 0; status != NT_OK && i < count; i++) {
        if (requests[i].address)
            nt_cache_unmap(requests[i].address);
        requests[i].address = NULL;
    }
    return status;
}

struct ntx_opening {
    opening opening;
    nt_map_request request;
};

nt_status ntx_opening_begin(const char *url, const char *version_token, ntx_opening **out)
{
    ntx_opening *self = calloc(1, sizeof *self);
    if (!self)
        return nt_fail_heap();
    self->request = (nt_map_request){.url = url, .length = NT_TO_END};
    self->opening.request = &self->request;
    nt_status status = copy_text(version_token, &self->opening.lookup.token) ? begin(&self->opening)
                                                                             : nt_fail_heap();
    self->request.url = NULL; /* the caller's */
    if (status == NT_OK)
        *out = self;
    else
        ntx_opening_abandon(self);
    return status;
}

bool ntx_opening_asks(const ntx_opening *self)
{
    return self->opening.lookup.is_probing;
}

nt_status ntx_opening_finish(ntx_opening *self, ntx_opened *opened)
{
    *opened = (ntx_opened){0};
    self->opening.opened = opened;
    nt_status status = finish(&self->opening);
    opened->address = self->request.address;
    opened->size = self->request.length;
    if (status == NT_OK && self->opening.region.snapshot) {
        /* With no validator, only the bytes themselves tell one version from another. */
        char sum[sizeof "0123456789abcdef"];
        snprintf(sum, sizeof sum, "%" PRIx64, nt_checksum(opened->address, opened->size, 0));
        status = name_version(opened, sum);
    }
    ntx_opening_abandon(self);
    if (status != NT_OK) {
        if (opened->address)
            nt_cache_unmap(opened->address);
        ntx_opened_clear(opened);
    }
    return status;
}

void ntx_opening_abandon(ntx_opening *self)
{
    end(&self->opening);
    free(self);
}

void ntx_opened_clear(ntx_opened *opened)
{
    free(opened->name);
    free(opened->version_token);
    free(opened->path);
    opened->name = opened->version_token = opened->path = NULL;
}

void ntx_unmap(void *address)
{
    nt_cache_unmap(address);
}
