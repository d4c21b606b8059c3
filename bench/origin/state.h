/* What the connections share: settings, counters and the request log. README.md explains each. */
#ifndef NT_BENCH_ORIGIN_STATE_H
#define NT_BENCH_ORIGIN_STATE_H

#include <stdatomic.h>
#include <stdio.h>

#include "common/util.h"

enum {
    VALIDATOR_STRONG,
    VALIDATOR_WEAK,
    VALIDATOR_DATE,
    VALIDATOR_FRESH,
    VALIDATOR_NONE
};

enum {
    FAULT_NONE,
    FAULT_CUT,
    FAULT_STALL,
    FAULT_DROP,
    FAULT_SILENT,
    FAULT_SHORT,
    FAULT_SHIFTED,
    FAULT_EARLY,
    FAULT_OVERLONG,
    FAULT_COMPRESSED,
    FAULT_WHOLE,
    FAULT_PAGE,
    FAULT_STATUS,
    FAULT_LOOP
};

enum {
    SETTING_BYTES = 512
};

typedef struct settings {
    uint64_t delay_ms, connection_rate, total_rate;
    uint64_t ranges, head, chunked, validator, version;
    uint64_t hold, down, oldest_key;
    uint64_t fault, skip, every, times, status;
    char retry_after[SETTING_BYTES];
    char root[SETTING_BYTES];
    char redirect[SETTING_BYTES];
    char signature[SETTING_BYTES];
    char header[SETTING_BYTES];
    char certificate[SETTING_BYTES];
} settings;

typedef struct counters {
    _Atomic uint64_t requests, bytes, connections, faults, expired_keys, expired_tokens, held,
        most_at_once;
} counters;

extern counters counted;

/* Applies "name=value" pairs, all or none. Returns the one that is wrong, or NULL. */
const char *state_set(char *const *pairs, size_t count);
settings state_get(void);

/* Counts and logs a request, waits while replies are held, and returns the settings for its reply:
 * their fault is FAULT_NONE unless this request is due one. */
settings state_begin_request(const char *head);
void state_end_request(void);

void state_print_log(FILE *out);
void state_reset(void);

#endif
