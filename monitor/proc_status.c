#include "monitor/proc_status.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "cache/admin/coverage.h"
#include "common/fork.h"
#include "common/os.h"
#include "common/stats/stats.h"
#include "common/text.h"
#include "monitor/proc_status_command.h"
#include "monitor/proc_status_tags.h"
#include "nettensors/stats.h"

enum {
    RANK_PROC_STATUS = NT_RANK_LEAF + 7, /* only for its turn at a fork */
    RECENT_MS = 1000,
    NAME_BYTES = 320
};

/* Totals, from two of which a rate follows. */
typedef struct mark {
    uint64_t ms;
    uint64_t fetched_bytes;
    uint64_t waited_ns;
    uint64_t user_ns;
    uint64_t system_ns;
} mark;

static char **arguments;
static uint64_t began_wall_us;
static mark began;
static mark older; /* between one and two times RECENT_MS ago */
static mark newer;
static mark heard; /* when the origin last sent something, or owed nothing */

static uint64_t nanoseconds(struct timeval time)
{
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_usec * 1000;
}

static mark mark_times(void)
{
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    return (mark){.ms = nt_now_ms(),
                  .user_ns = nanoseconds(usage.ru_utime),
                  .system_ns = nanoseconds(usage.ru_stime)};
}

static mark mark_now(void)
{
    mark now = mark_times();
    now.fetched_bytes = nt_stats_get(NT_STAT_FETCH_BYTES);
    now.waited_ns = nt_stats_get(NT_STAT_MAP_STALLED_NS) + nt_stats_get(NT_STAT_READS_CALL_NS) +
                    nt_stats_get(NT_STAT_READS_ACQUIRE_NS);
    return now;
}

static void begin(void)
{
    began_wall_us = nt_wall_us();
    began = older = newer = heard = mark_times();
    nt_proc_status_tags_forget();
}

/* The C library gives a constructor the arguments of main, under dlopen too. */
__attribute__((constructor(101))) static void hook(int argc, char **argv)
{
    arguments = argc > 0 ? argv : NULL;
    begin();
    nt_fork_register(RANK_PROC_STATUS, (nt_fork_hooks){.child = begin});
}

uint64_t nt_proc_status_owner(void)
{
    return began_wall_us ^ (uint64_t)getpid() << 42;
}

uint64_t nt_proc_status_age_ms(void)
{
    return nt_now_ms() - began.ms;
}

uint64_t nt_proc_status_now_ms(void)
{
    return began_wall_us / 1000 + nt_proc_status_age_ms();
}

void nt_proc_status_observe(bool is_last)
{
    nt_proc_status_tags_observe(is_last);
    mark now = mark_now();
    if (nt_coverage_flying_count() == 0 || now.fetched_bytes != heard.fetched_bytes)
        heard = now;
    if (now.ms < newer.ms + RECENT_MS)
        return;
    older = newer;
    newer = now;
}

/* `out` has twice the room of `printable`, and two more. Returns the length; adds no NUL. */
static size_t quote(char *out, const char *printable)
{
    size_t length = 0;
    out[length++] = '"';
    for (; *printable; printable++) {
        if (*printable == '"' || *printable == '\\')
            out[length++] = '\\';
        out[length++] = *printable;
    }
    out[length++] = '"';
    return length;
}

void nt_proc_status_write_text(nt_buffer *out, const char *text, size_t max_bytes)
{
    char printable[NT_ERROR_BYTES];
    char quoted[2 * sizeof printable + 2];
    nt_text_escape(printable, nt_min(max_bytes, sizeof printable), text);
    nt_buffer_add(out, quoted, quote(quoted, printable));
}

size_t nt_proc_status_write_failure(char out[NT_FAILURE_JSON_BYTES],
                                    const nt_noted_failure *failure)
{
    char printable[NT_ERROR_BYTES];
    nt_text_escape(printable, sizeof printable, failure->message);
    size_t length = (size_t)snprintf(out, NT_FAILURE_JSON_BYTES,
                                     "{\"pid\":%d,\"number\":%" PRIu64 ",\"ms\":%" PRIu64
                                     ",\"times\":%" PRIu64 ",\"warning\":%s,\"message\":",
                                     (int)getpid(), failure->number, failure->wall_us / 1000,
                                     failure->times, failure->is_warning ? "true" : "false");
    length += quote(out + length, printable);
    out[length++] = '}';
    return length;
}

/* Each member and item is written with a comma after it. This takes back the last. */
static void close_with(nt_buffer *out, const char *end)
{
    if (out->length > 0 && out->bytes[out->length - 1] == ',')
        nt_buffer_cut(out, out->length - 1);
    nt_buffer_add_text(out, end);
}

/* What is 0 is left out. */
static void write_number(nt_buffer *out, const char *name, uint64_t value)
{
    if (value > 0)
        nt_buffer_format(out, "\"%s\":%" PRIu64 ",", name, nt_min(value, INT64_MAX));
}

/* Not by nt_stats_walk, which scans the cache's directory each time. */
static void write_statistics(nt_buffer *out, int device)
{
    for (nt_stat_id id = 0; id < NT_STAT_COUNT; id++) {
        if (device != NT_NO_DEVICE && !nt_stat_is_by_device(id))
            continue;
        nt_reading reading = nt_stats_read(device, id);
        write_number(out, nt_stat_table[id].name, reading.value);
        if (nt_stat_table[id].kind >= NT_GAUGE && reading.peak > 0)
            nt_buffer_format(out, "\"%s.peak\":%" PRIu64 ",", nt_stat_table[id].name,
                             nt_min(reading.peak, INT64_MAX));
    }
}

static void write_devices(nt_buffer *out)
{
    nt_buffer_add_text(out, "\"devices\":[");
    for (int device = 0; device < NT_STAT_DEVICES; device++) {
        if (!nt_stats_has_device(device))
            continue;
        nt_buffer_format(out, "{\"number\":%d,", device);
        write_statistics(out, device);
        close_with(out, "},");
    }
    close_with(out, "],");
}

static void write_times(nt_buffer *out)
{
    mark now = mark_now();
    write_number(out, "began_ms", began_wall_us / 1000);
    write_number(out, "wall_ms", nt_wall_us() / 1000);
    write_number(out, "age_ms", now.ms - began.ms);
    write_number(out, "user_ns", nt_less(now.user_ns, began.user_ns));
    write_number(out, "system_ns", nt_less(now.system_ns, began.system_ns));
    write_number(out, "requests_under_way", nt_coverage_flying_count());
    write_number(out, "unanswered_ms", nt_coverage_flying_count() > 0 ? now.ms - heard.ms : 0);
    nt_buffer_add_text(out, "\"recent\":{");
    write_number(out, "ms", now.ms - older.ms);
    write_number(out, "fetched_bytes", nt_less(now.fetched_bytes, older.fetched_bytes));
    write_number(out, "waited_ns", nt_less(now.waited_ns, older.waited_ns));
    write_number(out, "cpu_ns",
                 nt_less(now.user_ns + now.system_ns, older.user_ns + older.system_ns));
    close_with(out, "},\"reads\":{");
    nt_reads reads = {0};
    (void)nt_recent_reads(NT_READS_ALL, &reads, sizeof reads);
    write_number(out, "count", reads.time_ns.count);
    write_number(out, "p50_ns", reads.time_ns.p50);
    write_number(out, "p99_ns", reads.time_ns.p99);
    write_number(out, "most_ns", reads.time_ns.most);
    close_with(out, "},");
}

static void write_tags(nt_buffer *out, size_t most)
{
    const nt_seen_tag *tags = NULL;
    size_t count = nt_min(nt_proc_status_tags(&tags), most);
    nt_buffer_add_text(out, "\"tags\":[");
    for (const nt_seen_tag *tag = tags; tag < tags + count; tag++) {
        nt_buffer_add_text(out, "{\"name\":");
        nt_proc_status_write_text(out, tag->name, NAME_BYTES);
        const nt_tag_sum *sums[] = {&tag->now, &tag->peak};
        for (size_t i = 0; i < NT_COUNT_OF(sums); i++) {
            nt_buffer_add_text(out, i == 0 ? ",\"now\":{" : ",\"peak\":{");
            write_number(out, "count", sums[i]->count);
            write_number(out, "heap", sums[i]->heap_bytes);
            write_number(out, "file", sums[i]->file_bytes);
            write_number(out, "remote", sums[i]->remote_bytes);
            write_number(out, "device", sums[i]->device_bytes);
            close_with(out, "}");
        }
        nt_buffer_add_text(out, "},");
    }
    close_with(out, "],");
}

static void write_block_run(nt_buffer *out, const nt_block_run *s)
{
    nt_buffer_format(out, "[%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 "],",
                     s->blocks, s->touched, s->ahead, s->earlier, s->cached);
}

static void write_files(nt_buffer *out, nt_detail detail)
{
    nt_coverage_list coverages;
    out->failed |=
        nt_coverage_collect(detail.max_files, detail.max_block_runs, &coverages) != NT_OK;
    write_number(out, "more_files", coverages.left_out);
    nt_buffer_add_text(out, "\"files\":[");
    for (size_t i = 0; !out->failed && i < coverages.count; i++) {
        const nt_coverage *coverage = &coverages.all[i];
        nt_buffer_add_text(out, "{\"name\":");
        nt_proc_status_write_text(out, coverage->name, NAME_BYTES);
        char *short_name = nt_coverage_short_name(coverage);
        nt_buffer_add_text(out, ",\"short_name\":");
        nt_proc_status_write_text(out, short_name ? short_name : "", NAME_BYTES);
        free(short_name);
        nt_buffer_format(out, ",\"key\":\"%s\",\"open\":%s,", coverage->key.hex,
                         coverage->is_open ? "true" : "false");
        write_number(out, "size", coverage->size);
        nt_buffer_add_text(out, "\"stretches\":[");
        for (size_t at = 0; at < coverage->block_run_count; at++)
            write_block_run(out, &coverage->block_runs[at]);
        close_with(out, "]},");
    }
    close_with(out, "],");
    nt_coverage_list_free(&coverages);
}

static void write_failures(nt_buffer *out)
{
    nt_noted_failure failures[NT_ERROR_HISTORY_LENGTH];
    size_t count = nt_error_history_copy(failures);
    nt_buffer_add_text(out, "\"failures\":[");
    for (size_t i = 0; i < count; i++) {
        char json[NT_FAILURE_JSON_BYTES];
        nt_buffer_add(out, json, nt_proc_status_write_failure(json, &failures[i]));
        nt_buffer_add_text(out, ",");
    }
    close_with(out, "],");
}

static uint64_t memory_bytes(void)
{
    return nt_stats_get(NT_STAT_HOST_BYTES) + nt_stats_get(NT_STAT_DEVICE_BYTES);
}

uint64_t nt_proc_status_write(nt_buffer *out, nt_detail detail, bool has_ended)
{
    nt_buffer command = {0};
    nt_proc_status_command(arguments, &command);
    nt_buffer_format(out, "{\"pid\":%d,\"ended\":%s,\"command\":", (int)getpid(),
                     has_ended ? "true" : "false");
    nt_proc_status_write_text(out, nt_buffer_text(&command), NAME_BYTES);
    nt_buffer_clear(&command);
    nt_buffer_add_text(out, ",");
    write_times(out);
    write_tags(out, detail.max_tags);
    write_files(out, detail);
    write_failures(out);
    write_devices(out);
    nt_buffer_add_text(out, "\"stats\":{");
    write_statistics(out, NT_NO_DEVICE);
    close_with(out, "}}");
    return memory_bytes() + nt_stats_get(NT_STAT_FETCH_BYTES) +
           nt_stats_get(NT_STAT_MAP_SHOWN_BYTES);
}

static uint64_t resident_bytes(void)
{
    char text[128];
    const char *second =
        nt_read_small_file("/proc/self/statm", text, sizeof text) ? strchr(text, ' ') : NULL;
    return second ? strtoull(second, NULL, 10) * nt_page_bytes() : 0;
}

uint64_t nt_proc_status_write_sample(nt_buffer *out)
{
    static const nt_stat_id sampled[] = {NT_STAT_HOST_BYTES,      NT_STAT_CHUNK_CACHED_BYTES,
                                         NT_STAT_PINNED_BYTES,    NT_STAT_DEVICE_BYTES,
                                         NT_STAT_MAP_SHOWN_BYTES, NT_STAT_CACHE_DISK_BYTES,
                                         NT_STAT_FETCH_BYTES};
    mark now = mark_now();
    nt_buffer_add_text(out, "{");
    for (size_t i = 0; i < NT_COUNT_OF(sampled); i++)
        write_number(out, nt_stat_table[sampled[i]].name, nt_stats_get(sampled[i]));
    write_number(out, "resident_bytes", resident_bytes());
    write_number(out, "waited_ns", now.waited_ns);
    write_number(out, "cpu_ns",
                 nt_less(now.user_ns + now.system_ns, began.user_ns + began.system_ns));
    close_with(out, "}");
    return memory_bytes();
}
