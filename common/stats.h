/* This process's statistics. They are listed in stats.def. Nothing here takes a lock. */
#ifndef NT_COMMON_STATS_H
#define NT_COMMON_STATS_H

#include "common/error.h"

typedef enum nt_stat_id {
#define NT_STAT(id, ...) NT_STAT_##id,
#include "common/stats.def"
#undef NT_STAT
    NT_STAT_COUNT
} nt_stat_id;

typedef enum nt_stat_kind {
    NT_COUNTER, /* only grows */
    NT_GAUGE    /* goes up and down, and has a peak */
} nt_stat_kind;

typedef struct nt_stat_info {
    const char *name;
    nt_stat_kind kind;
    const char *meaning;
} nt_stat_info;

extern const nt_stat_info nt_stat_table[NT_STAT_COUNT];

void nt_stats_add(nt_stat_id id, uint64_t amount);
void nt_stats_sub(nt_stat_id id, uint64_t amount);
void nt_stats_set(nt_stat_id id, uint64_t value);
uint64_t nt_stats_get(nt_stat_id id);

/* For a path too hot for a shared counter: what `reader` returns is added whenever `id` is read. */
void nt_stats_set_reader(nt_stat_id id, uint64_t (*reader)(nt_stat_id id));

/* Writes every statistic to the file that NT_STATS names, if any. A failure is a warning. */
void nt_stats_save(void);

#endif
