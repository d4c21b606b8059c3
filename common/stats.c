#include "common/stats.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/log.h"
#include "common/options.h"
#include "common/text.h"

const nt_stat_info nt_stat_table[NT_STAT_COUNT] = {
#define NT_STAT(id, name, kind, meaning) {name, NT_##kind, meaning},
#include "common/stats.def"
#undef NT_STAT
};

typedef uint64_t reader_fn(nt_stat_id id);

static struct {
    alignas(64) _Atomic uint64_t value;
    _Atomic uint64_t peak;
    reader_fn *_Atomic reader;
} cells[NT_STAT_COUNT];

static void raise_peak(nt_stat_id id, uint64_t value)
{
    /* With a reader, the shared part alone may be below zero. */
    if (nt_stat_table[id].kind != NT_GAUGE || value > INT64_MAX)
        return;
    uint64_t peak = atomic_load_explicit(&cells[id].peak, memory_order_relaxed);
    while (value > peak && !atomic_compare_exchange_weak(&cells[id].peak, &peak, value))
        continue;
}

void nt_stats_add(nt_stat_id id, uint64_t amount)
{
    uint64_t before = atomic_fetch_add_explicit(&cells[id].value, amount, memory_order_relaxed);
    raise_peak(id, before + amount);
}

void nt_stats_sub(nt_stat_id id, uint64_t amount)
{
    atomic_fetch_sub_explicit(&cells[id].value, amount, memory_order_relaxed);
}

void nt_stats_set(nt_stat_id id, uint64_t value)
{
    atomic_store_explicit(&cells[id].value, value, memory_order_relaxed);
    raise_peak(id, value);
}

uint64_t nt_stats_get(nt_stat_id id)
{
    reader_fn *reader = cells[id].reader;
    uint64_t value = cells[id].value + (reader ? reader(id) : 0);
    if (value > INT64_MAX) /* its parts were read an instant apart */
        return 0;
    raise_peak(id, value);
    return value;
}

void nt_stats_set_reader(nt_stat_id id, reader_fn *reader)
{
    cells[id].reader = reader;
}

static uint64_t peak_of(nt_stat_id id)
{
    (void)nt_stats_get(id);
    return cells[id].peak;
}

nt_status nt_stat(const char *name, uint64_t *value)
{
    if (!name || !value)
        return nt_fail(NT_ERR_INVALID, "nt_stat needs a name and a place for the value");
    for (nt_stat_id id = 0; id < NT_STAT_COUNT; id++) {
        const nt_stat_info *info = &nt_stat_table[id];
        size_t length = strlen(info->name);
        if (strncmp(name, info->name, length) != 0)
            continue;
        bool peak = info->kind == NT_GAUGE && !strcmp(name + length, ".peak");
        if (peak || !name[length]) {
            *value = peak ? peak_of(id) : nt_stats_get(id);
            return NT_OK;
        }
    }
    return nt_fail(NT_ERR_NOT_FOUND, "there is no statistic named \"%s\"", name);
}

static bool write_json(int fd)
{
    bool ok = true;
    for (nt_stat_id id = 0; ok && id < NT_STAT_COUNT; id++) {
        const char *name = nt_stat_table[id].name;
        ok = dprintf(fd, "%c\n  \"%s\": %" PRIu64, id ? ',' : '{', name, nt_stats_get(id)) > 0;
        if (ok && nt_stat_table[id].kind == NT_GAUGE)
            ok = dprintf(fd, ",\n  \"%s.peak\": %" PRIu64, name, peak_of(id)) > 0;
    }
    return ok && dprintf(fd, "\n}\n") > 0;
}

void nt_stats_save(void)
{
    const char *pattern = nt_option(NT_OPT_STATS)->text;
    if (!pattern)
        return;
    const char *mark = strstr(pattern, "%p");
    char *path =
        mark ? nt_text_format("%.*s%d%s", (int)(mark - pattern), pattern, getpid(), mark + 2)
             : strdup(pattern);
    int fd = path ? open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666) : -1;
    if (fd < 0 || !write_json(fd)) {
        nt_error_set_errno(errno, "cannot write the statistics to %s (NT_STATS)", pattern);
        nt_warn("%s", nt_last_error());
    }
    if (fd >= 0)
        close(fd);
    free(path);
}
