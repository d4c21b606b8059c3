/* nt_cache_map_duplicate and nt_cache_unmap: the calls that start from a region. */
#include "cache/api/cache.h"
#include "cache/api/snapshot.h"
#include "common/os.h"

/* No descriptor is kept, which the program might close. So the file is found by its name. */
static nt_status map_local_duplicate(const nt_local_file *file, const nt_region *wanted,
                                     bool writable, void **address)
{
    if (!file->path)
        return nt_fail(NT_ERR_UNSUPPORTED, "cannot map a file again that has no name");
    nt_map_request request = {.url = file->path,
                              .offset = wanted->offset,
                              .length = wanted->length,
                              .writable = writable};
    nt_region made;
    nt_status status = nt_cache_map(&request, 1);
    if (status != NT_OK)
        return status;
    if (nt_regions_find(request.address, &made) && made.local.device == file->device &&
        made.local.inode == file->inode) {
        *address = request.address;
        return NT_OK;
    }
    nt_cache_unmap(request.address);
    return nt_fail(NT_ERR_CHANGED, "cannot map %s again: it has been replaced", file->path);
}

static nt_status view_snapshot(nt_snapshot *snapshot, nt_region *region, bool writable)
{
    nt_snapshot_retain(snapshot);
    nt_status status = nt_snapshot_view(snapshot, nt_region_count_pages(region), writable, region);
    if (status == NT_OK)
        region->address = (char *)region->pages + region->offset % nt_page_bytes();
    return status;
}

nt_status nt_cache_map_duplicate(const void *ptr, size_t length, bool writable, void **address)
{
    nt_region of;
    if (length == 0 || !nt_regions_find(ptr, &of) ||
        length > of.length - (size_t)((const char *)ptr - of.address))
        return nt_fail(NT_ERR_INVALID, "cannot map %zu bytes at %p again: no mapping has them",
                       length, ptr);
    nt_region region = {.offset = of.offset + (size_t)((const char *)ptr - of.address),
                        .length = length};
    if (of.pages && !of.snapshot)
        return map_local_duplicate(&of.local, &region, writable, address);

    nt_map_params map_params = nt_region_map_params(&region, writable);
    nt_status status = of.snapshot ? view_snapshot(of.snapshot, &region, writable)
                                   : nt_mman_map(ptr, &map_params, &region.address);
    if (status == NT_OK)
        status = nt_regions_add(&region);
    if (status == NT_OK)
        *address = region.address;
    else
        nt_region_free(&region);
    return status;
}

void nt_cache_unmap(void *address)
{
    nt_region region;
    if (nt_regions_remove(address, &region))
        nt_region_free(&region);
}
