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
    /* Else Jansson would open /dev/urandom, and might take a descriptor that the program expects.
     */
    json_object_seed(nt_random());

    nt_proc_status_tags_observe(is_last);
    mark now = mark_now();
    if (nt_coverage_flying_count() == 0 || now.fetched_bytes != heard.fetched_bytes)
        heard = now;
    if (now.ms < newer.ms + RECENT_MS)
        return;
    older = newer;
    newer = now;
}

json_t *nt_proc_status_text(const char *text)
{
    char printable[NAME_BYTES];
    nt_text_escape(printable, sizeof printable, text);
    return json_string_nocheck(printable);
}

static int add_bytes(const char *bytes, size_t length, void *out)
{
    nt_buffer_add(out, bytes, length);
    return 0;
}

void nt_proc_status_dump(nt_buffer *out, json_t *value)
{
    out->failed |= json_dump_callback(value, add_bytes, out, JSON_COMPACT) != 0;
    json_decref(value);
}

/* Not by Jansson, which needs the heap. */
size_t nt_proc_status_write_failure(char out[NT_FAILURE_JSON_BYTES],
                                    const nt_noted_failure *failure)
{
    char printable[NT_ERROR_BYTES];
    nt_text_escape(printable, sizeof printable, failure->message);
    size_t length = (size_t)snprintf(out, NT_FAILURE_JSON_BYTES,
                                     "{\"pid\":%d,\"number\":%" PRIu64 ",\"ms\":%" PRIu64
                                     ",\"times\":%" PRIu64 ",\"warning\":%s,\"message\":\"",
                                     (int)getpid(), failure->number, failure->wall_us / 1000,
                                     failure->times, failure->is_warning ? "true" : "false");
    for (const char *at = printable; *at; at++) {
        if (*at == '"' || *at == '\\')
            out[length++] = '\\';
        out[length++] = *at;
    }
    out[length++] = '"';
    out[length++] = '}';
    return length;
}

/* What is 0 is left out. */
static void set_number(json_t *object, const char *name, uint64_t value)
{
    if (value > 0)
        json_object_set_new(object, name, json_integer((json_int_t)nt_min(value, INT64_MAX)));
}

/* Not by nt_stats_walk, which scans the cache's directory each time. */
static json_t *with_statistics(json_t *object, int device)
{
    for (nt_stat_id id = 0; id < NT_STAT_COUNT; id++) {
        if (device != NT_NO_DEVICE && !nt_stat_is_by_device(id))
            continue;
        nt_reading reading = nt_stats_read(device, id);
        set_number(object, nt_stat_table[id].name, reading.value);
        if (nt_stat_table[id].kind >= NT_GAUGE) {
            char name[NAME_BYTES];
            (void)snprintf(name, sizeof name, "%s.peak", nt_stat_table[id].name);
            set_number(object, name, reading.peak);
        }
    }
    return object;
}

static json_t *describe_devices(void)
{
    json_t *devices = json_array();
    for (int device = 0; device < NT_STAT_DEVICES; device++) {
        if (nt_stats_has_device(device))
            json_array_append_new(devices,
                                  with_statistics(json_pack("{si}", "number", device), device));
    }
    return devices;
}

static void set_times(json_t *process)
{
    mark now = mark_now();
    set_number(process, "began_ms", began_wall_us / 1000);
    set_number(process, "wall_ms", nt_wall_us() / 1000);
    set_number(process, "age_ms", now.ms - began.ms);
    set_number(process, "user_ns", nt_less(now.user_ns, began.user_ns));
    set_number(process, "system_ns", nt_less(now.system_ns, began.system_ns));
    set_number(process, "requests_under_way", nt_coverage_flying_count());
    set_number(process, "unanswered_ms", nt_coverage_flying_count() > 0 ? now.ms - heard.ms : 0);

    json_t *recent = json_object();
    set_number(recent, "ms", now.ms - older.ms);
    set_number(recent, "fetched_bytes", nt_less(now.fetched_bytes, older.fetched_bytes));
    set_number(recent, "waited_ns", nt_less(now.waited_ns, older.waited_ns));
    set_number(recent, "cpu_ns",
               nt_less(now.user_ns + now.system_ns, older.user_ns + older.system_ns));
    json_object_set_new(process, "recent", recent);
}

static json_t *describe_reads(void)
{
    nt_reads reads = {0};
    (void)nt_recent_reads(NT_READS_ALL, &reads, sizeof reads);
    json_t *object = json_object();
    set_number(object, "count", reads.time_ns.count);
    set_number(object, "p50_ns", reads.time_ns.p50);
    set_number(object, "p99_ns", reads.time_ns.p99);
    set_number(object, "most_ns", reads.time_ns.most);
    return object;
}

static json_t *describe_sum(const nt_tag_sum *sum)
{
    json_t *object = json_object();
    set_number(object, "count", sum->count);
    set_number(object, "heap", sum->heap_bytes);
    set_number(object, "file", sum->file_bytes);
    set_number(object, "remote", sum->remote_bytes);
    set_number(object, "device", sum->device_bytes);
    return object;
}

static json_t *describe_tags(size_t most)
{
    const nt_seen_tag *tags = NULL;
    size_t count = nt_min(nt_proc_status_tags(&tags), most);
    json_t *all = json_array();
    for (const nt_seen_tag *tag = tags; tag < tags + count; tag++)
        json_array_append_new(all,
                              json_pack("{so so so}", "name", nt_proc_status_text(tag->name), "now",
                                        describe_sum(&tag->now), "peak", describe_sum(&tag->peak)));
    return all;
}

static json_t *describe_file(const nt_coverage *coverage)
{
    json_t *runs = json_array();
    for (size_t i = 0; i < coverage->block_run_count; i++) {
        const nt_block_run *run = &coverage->block_runs[i];
        json_array_append_new(runs, json_pack("[IIIII]", run->blocks, run->touched, run->ahead,
                                              run->earlier, run->cached));
    }
    char *short_name = nt_coverage_short_name(coverage);
    json_t *file =
        json_pack("{so so ss sb so}", "name", nt_proc_status_text(coverage->name), "short_name",
                  short_name ? nt_proc_status_text(short_name) : NULL, "key", coverage->key.hex,
                  "open", coverage->is_open, "stretches", runs);
    free(short_name);
    set_number(file, "size", coverage->size);
    return file;
}

static bool set_files(json_t *process, nt_detail detail)
{
    nt_coverage_list coverages;
    bool is_whole =
        nt_coverage_collect(detail.max_files, detail.max_block_runs, &coverages) == NT_OK;
    json_t *files = json_array();
    for (size_t i = 0; is_whole && i < coverages.count; i++)
        is_whole = json_array_append_new(files, describe_file(&coverages.all[i])) == 0;
    set_number(process, "more_files", coverages.left_out);
    nt_coverage_list_free(&coverages);
    return json_object_set_new(process, "files", files) == 0 && is_whole;
}

static json_t *describe_failures(void)
{
    nt_noted_failure failures[NT_ERROR_HISTORY_LENGTH];
    size_t count = nt_error_history_copy(failures);
    json_t *all = json_array();
    for (size_t i = 0; i < count; i++) {
        char text[NT_FAILURE_JSON_BYTES];
        size_t length = nt_proc_status_write_failure(text, &failures[i]);
        json_array_append_new(all, json_loadb(text, length, 0, NULL));
    }
    return all;
}

static uint64_t memory_bytes(void)
{
    return nt_stats_get(NT_STAT_HOST_BYTES) + nt_stats_get(NT_STAT_DEVICE_BYTES);
}

uint64_t nt_proc_status_write(nt_buffer *out, nt_detail detail, bool has_ended)
{
    nt_buffer command = {0};
    nt_proc_status_command(arguments, &command);
    json_t *process =
        json_pack("{si sb so so so so so so}", "pid", (int)getpid(), "ended", has_ended, "command",
                  nt_proc_status_text(nt_buffer_text(&command)), "reads", describe_reads(), "tags",
                  describe_tags(detail.max_tags), "failures", describe_failures(), "devices",
                  describe_devices(), "stats", with_statistics(json_object(), NT_NO_DEVICE));
    nt_buffer_clear(&command);
    set_times(process);
    out->failed |= !set_files(process, detail);
    nt_proc_status_dump(out, process);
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
    json_t *sample = json_object();
    for (size_t i = 0; i < NT_COUNT_OF(sampled); i++)
        set_number(sample, nt_stat_table[sampled[i]].name, nt_stats_get(sampled[i]));
    set_number(sample, "resident_bytes", resident_bytes());
    set_number(sample, "waited_ns", now.waited_ns);
    set_number(sample, "cpu_ns",
               nt_less(now.user_ns + now.system_ns, began.user_ns + began.system_ns));
    nt_proc_status_dump(out, sample);
    return memory_bytes();
}
