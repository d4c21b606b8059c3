/* A process as `nt top` and `nt report` see it, in JSON on one line. docs/reference/monitoring.md
 * lists the fields. Every text in it is printable UTF-8, and holds no secret.
 *
 * One thread at a time uses these, with no lock held, unless it says otherwise. */
#ifndef NT_MONITOR_PROC_STATUS_H
#define NT_MONITOR_PROC_STATUS_H

#include <jansson.h>

#include "cache/origin/policy/buffer.h"
#include "common/error_history.h"

typedef struct nt_detail {
    size_t max_files;
    size_t max_block_runs; /* see nt_coverage_collect */
    size_t max_tags;
} nt_detail;

/* Takes note of what only repeated looks can show: the tags' peaks, and the recent rates. */
void nt_proc_status_observe(bool is_last);

/* Each returns a weight: how much memory, and for a process status traffic, there is to see in it.
 * A sample opens a file. */
uint64_t nt_proc_status_write(nt_buffer *out, nt_detail detail, bool has_ended);
uint64_t nt_proc_status_write_sample(nt_buffer *out);

enum {
    NT_FAILURE_JSON_BYTES = 2 * NT_ERROR_BYTES + 160
};

/* From any thread, with no heap. Returns the length. */
size_t nt_proc_status_write_failure(char out[NT_FAILURE_JSON_BYTES],
                                    const nt_noted_failure *failure);

/* Any name as a JSON string, cut if it is long. */
json_t *nt_proc_status_text(const char *text);

/* Takes `value`. NULL makes the buffer fail. */
void nt_proc_status_dump(nt_buffer *out, json_t *value);

/* From any thread. The first tells this process from all others, its children and its exec
 * included. The second is the time since 1970, and does not jump when the clock is set. */
uint64_t nt_proc_status_owner(void);
uint64_t nt_proc_status_now_ms(void);
uint64_t nt_proc_status_age_ms(void);

#endif
