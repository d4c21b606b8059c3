#include "bench/origin/state.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "bench/origin/shape.h"

enum {
    LOG_LINES = 256
};

counters counted;

/* `lock` guards all that follows it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static settings current = {.ranges = 1, .head = 1, .status = 503};
static uint64_t requests_since_fault_set;
static uint64_t in_progress;
static char *log_lines[LOG_LINES];
static uint64_t log_count;

static const char *const validators[] = {"strong", "weak", "date", "fresh", "none", NULL};
static const char *const faults[] = {"none",  "cut",     "stall",  "drop",     "silent",
                                     "short", "shifted", "early",  "overlong", "compressed",
                                     "whole", "page",    "status", "loop",     NULL};

static const struct field {
    const char *name;
    size_t offset;
    bool is_text;
    const char *const *choices;
} fields[] = {
/* clang-format off */
#define NUMBER(name) {#name, offsetof(settings, name), false, NULL}
#define CHOICE(name, choices) {#name, offsetof(settings, name), false, choices}
#define TEXT(name) {#name, offsetof(settings, name), true, NULL}
    NUMBER(delay_ms), NUMBER(connection_rate), NUMBER(total_rate),
    NUMBER(ranges), NUMBER(head), NUMBER(chunked), CHOICE(validator, validators), NUMBER(version),
    NUMBER(hold), NUMBER(down), NUMBER(oldest_key),
    CHOICE(fault, faults), NUMBER(skip), NUMBER(every), NUMBER(times), NUMBER(status),
    TEXT(retry_after), TEXT(root), TEXT(redirect), TEXT(signature), TEXT(header), TEXT(certificate),
    /* clang-format on */
};

static bool set_field(settings *into, const struct field *field, const char *value)
{
    void *place = (char *)into + field->offset;
    if (field->is_text)
        return snprintf(place, SETTING_BYTES, "%s", value) < SETTING_BYTES;
    uint64_t *number = place;
    if (field->choices) {
        for (*number = 0; field->choices[*number]; ++*number) {
            if (strcmp(field->choices[*number], value) == 0)
                return true;
        }
        return false;
    }
    char *end = NULL;
    *number = strtoull(value, &end, 10);
    return end != value && *end == '\0';
}

static bool set_pair(settings *into, const char *pair)
{
    bool shaped = strcmp(pair, "shaped=1") == 0;
    if (shaped || strcmp(pair, "shaped=0") == 0) {
        into->delay_ms = shaped ? SHAPED_DELAY_MS : 0;
        into->connection_rate = shaped ? SHAPED_CONNECTION_RATE : 0;
        into->total_rate = shaped ? SHAPED_TOTAL_RATE : 0;
        return true;
    }
    for (size_t i = 0; i < NT_COUNT_OF(fields); i++) {
        size_t length = strlen(fields[i].name);
        if (strncmp(pair, fields[i].name, length) != 0 || pair[length] != '=')
            continue;
        if (fields[i].choices == faults) {
            requests_since_fault_set = 0;
            into->skip = 0;
            into->every = 1;
            into->times = UINT64_MAX;
        }
        return set_field(into, &fields[i], pair + length + 1);
    }
    return false;
}

const char *state_set(char *const *pairs, size_t count)
{
    const char *wrong = NULL;
    pthread_mutex_lock(&lock);
    settings next = current;
    for (size_t i = 0; i < count && !wrong; i++)
        wrong = set_pair(&next, pairs[i]) ? NULL : pairs[i];
    if (!wrong)
        current = next;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    return wrong;
}

settings state_get(void)
{
    pthread_mutex_lock(&lock);
    settings copy = current;
    pthread_mutex_unlock(&lock);
    return copy;
}

static bool take_fault(void)
{
    uint64_t turn = nt_less(++requests_since_fault_set, current.skip);
    if (current.fault == FAULT_NONE || current.times == 0 || turn == 0 ||
        turn % nt_max(current.every, 1) != 0)
        return false;
    current.times--;
    counted.faults++;
    return true;
}

settings state_begin_request(const char *head)
{
    pthread_mutex_lock(&lock);
    char **line = &log_lines[log_count++ % LOG_LINES];
    free(*line);
    *line = strdup(head);
    counted.requests++;
    counted.most_at_once = nt_max(counted.most_at_once, ++in_progress);
    while (current.hold) {
        counted.held++;
        pthread_cond_wait(&changed, &lock);
        counted.held--;
    }
    settings copy = current;
    if (!take_fault())
        copy.fault = FAULT_NONE;
    pthread_mutex_unlock(&lock);
    return copy;
}

void state_end_request(void)
{
    pthread_mutex_lock(&lock);
    in_progress--;
    pthread_mutex_unlock(&lock);
}

void state_print_log(FILE *out)
{
    pthread_mutex_lock(&lock);
    for (uint64_t i = nt_less(log_count, LOG_LINES); i < log_count; i++) {
        for (const char *c = log_lines[i % LOG_LINES]; c && *c; c++) {
            if (*c != '\r')
                fputc(*c == '\n' ? '\t' : *c, out);
        }
        fputc('\n', out);
    }
    pthread_mutex_unlock(&lock);
}

void state_reset(void)
{
    pthread_mutex_lock(&lock);
    log_count = 0;
    counted.requests = 0;
    counted.bytes = 0;
    counted.connections = 0;
    counted.faults = 0;
    counted.expired_keys = 0;
    counted.expired_tokens = 0;
    counted.most_at_once = 0;
    pthread_mutex_unlock(&lock);
}
