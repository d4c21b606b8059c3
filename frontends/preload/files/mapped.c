#include "frontends/preload/files/mapped.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/list.h"
#include "frontends/preload/files/descriptor.h"
#include "frontends/preload/files/guard.h"
#include "private/preload.h"

enum {
    MAX_IDLE = 64, /* each may take two of the pager's descriptors */
    PIN_BITS = 20
};

/* Never freed, only used again, so that a stale handle can still be checked. */
typedef struct mapped {
    preload_file file;
    nt_list link;      /* the lock of guard.h */
    size_t references; /* the same */
    preload_record *record;
    _Atomic uint64_t pins; /* their number, below its serial; 0 unless it is in `all` */
} mapped;

static nt_list all = {&all, &all}; /* the last used is last */
static nt_list spare = {&spare, &spare};
static size_t idle_count;
static uint64_t last_serial;

static mapped *mapped_of(const preload_file *file)
{
    return NT_CONTAINER_OF((preload_file *)file, mapped, file);
}

static mapped *create(void)
{
    preload_lock_files();
    mapped *m = nt_list_is_empty(&spare) ? NULL : NT_CONTAINER_OF(spare.next, mapped, link);
    if (m)
        nt_list_remove(&m->link);
    preload_unlock_files();
    return m ? m : calloc(1, sizeof *m);
}

static void destroy(mapped *m)
{
    ntx_unmap((void *)m->file.address);
    free((void *)m->file.name);
    free((void *)m->file.path);
    free(m->record);
    preload_lock_files();
    nt_list_append(&spare, &m->link);
    preload_unlock_files();
}

/* These two are called under the lock. */
static mapped *refer_to(mapped *m)
{
    idle_count -= m->references++ == 0;
    nt_list_remove(&m->link);
    nt_list_append(&all, &m->link);
    return m;
}

static mapped *take(const preload_record *record)
{
    for (nt_list *node = all.prev; node != &all; node = node->prev) {
        mapped *m = NT_CONTAINER_OF(node, mapped, link);
        if (preload_record_equals(m->record, record))
            return refer_to(m);
    }
    return NULL;
}

preload_handle preload_file_handle(preload_file *file)
{
    return (preload_handle){file, mapped_of(file)->pins >> PIN_BITS};
}

bool preload_file_retake(preload_handle handle)
{
    mapped *m = mapped_of(handle.file);
    preload_lock_files();
    bool is_taken = m->pins >> PIN_BITS == handle.serial && refer_to(m);
    preload_unlock_files();
    return is_taken;
}

bool preload_file_pin(preload_handle handle)
{
    mapped *m = mapped_of(handle.file);
    for (uint64_t pins = m->pins; pins >> PIN_BITS == handle.serial;) {
        if (atomic_compare_exchange_weak(&m->pins, &pins, pins + 1))
            return true;
    }
    return false;
}

void preload_file_unpin(preload_handle handle)
{
    mapped_of(handle.file)->pins--;
}

const char *preload_file_url(const preload_file *file)
{
    return preload_record_url(mapped_of(file)->record);
}

/* Makes its handles stale, unless it is pinned. */
static bool retire(mapped *m)
{
    uint64_t unpinned = m->pins >> PIN_BITS << PIN_BITS;
    return atomic_compare_exchange_strong(&m->pins, &unpinned, 0);
}

/* Unmaps the oldest idle file that is not pinned, if more than `kept` are idle. */
static bool shed(size_t kept)
{
    mapped *oldest = NULL;
    preload_lock_files();
    for (nt_list *node = all.next; node != &all && idle_count > kept && !oldest;
         node = node->next) {
        mapped *m = NT_CONTAINER_OF(node, mapped, link);
        if (m->references == 0 && retire(m))
            oldest = m;
    }
    if (oldest) {
        nt_list_remove(&oldest->link);
        idle_count--;
    }
    preload_unlock_files();
    if (!oldest)
        return false;
    destroy(oldest);
    return true;
}

void preload_file_release(preload_file *file)
{
    int saved_errno = errno;
    preload_step step = preload_step_in();
    preload_lock_files();
    idle_count += --mapped_of(file)->references == 0;
    preload_unlock_files();
    shed(MAX_IDLE);
    preload_step_out(step);
    errno = saved_errno;
}

nt_status preload_file_finish_opening(ntx_opening *opening, const char *url,
                                      const char *version_token, ntx_opened *opened)
{
    nt_status status = ntx_opening_finish(opening, opened);
    if ((status != NT_ERR_NO_MEMORY && status != NT_ERR_SYSTEM) || !shed(0))
        return status;
    while (shed(0))
        continue;
    status = ntx_opening_begin(url, version_token, &opening);
    return status == NT_OK ? ntx_opening_finish(opening, opened) : status;
}

preload_file *preload_file_adopt(const preload_record *record, ntx_opened *opened)
{
    preload_record *copy = preload_record_copy(record);
    mapped *fresh = copy ? create() : NULL;
    if (!fresh) {
        free(copy);
        ntx_unmap(opened->address);
        errno = ENOMEM;
        return NULL;
    }
    fresh->file = (preload_file){opened->address, opened->size, opened->name, opened->path};
    fresh->references = 1;
    fresh->record = copy;
    opened->name = opened->path = NULL;

    preload_lock_files();
    mapped *known = take(record);
    if (!known) {
        fresh->pins = ++last_serial << PIN_BITS;
        nt_list_append(&all, &fresh->link);
    }
    preload_unlock_files();
    if (known)
        destroy(fresh);
    return known ? &known->file : &fresh->file;
}

static preload_file *fail_to_reopen(void)
{
    bool is_interrupted = nt_last_status() == NT_ERR_CANCELLED;
    if (!is_interrupted)
        ntx_log(NT_LOG_ALWAYS, "cannot read an open remote file: %s", nt_last_error());
    errno = is_interrupted ? EINTR : EIO;
    return NULL;
}

/* For a descriptor that came from another program, or has lain idle. */
static preload_file *reopen(const preload_record *record)
{
    ntx_opening *opening = NULL;
    ntx_opened opened;
    const char *url = preload_record_url(record);
    const char *version_token = preload_record_version_token(record);
    if (ntx_opening_begin(url, version_token, &opening) != NT_OK ||
        preload_file_finish_opening(opening, url, version_token, &opened) != NT_OK)
        return fail_to_reopen();

    preload_file *file = NULL;
    if (strcmp(opened.version.hex, record->version.hex) == 0) {
        file = preload_file_adopt(record, &opened);
    } else {
        ntx_unmap(opened.address);
        ntx_error_set(NT_ERR_CHANGED, "%s is no longer the version that was opened", opened.name);
        fail_to_reopen();
    }
    ntx_opened_clear(&opened);
    return file;
}

static preload_file *file_of_record(const preload_record *record)
{
    if (!preload_can_serve())
        return fail_to_reopen();
    preload_lock_files();
    mapped *known = take(record);
    preload_unlock_files();
    return known ? &known->file : reopen(record);
}

preload_file *preload_file_take(int fd)
{
    preload_record *record = preload_descriptor_record(fd);
    preload_file *file = record ? file_of_record(record) : NULL;
    free(record);
    return file;
}

/* mmap has no EINTR, so this goes on whatever the handler's flags. */
preload_file *preload_file_of(int fd)
{
    preload_file *file = NULL;
    do {
        preload_step step = preload_step_in();
        file = preload_file_take(fd);
        preload_step_out(step);
    } while (!file && errno == EINTR);
    return file;
}
