#include "tests/cache/origin/client.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/log.h"
#include "common/options.h"
#include "tests/support/pattern.h"
#include "tests/support/process.h"

fixture the;

static const char *const statistics[] = {"fetch.requests", "fetch.retries", "fetch.bytes"};
static uint64_t counts_before[NT_COUNT_OF(statistics)];

static struct {
    nt_locator *locator;
    nt_origin *origin;
} opened[256];
static size_t opened_count;

static nt_config *config;
static nt_buffer log_text;
static nt_buffer last_listing;

static void keep_line(const char *line, size_t length)
{
    nt_buffer_add(&log_text, line, length);
}

void set_option(const char *name, const char *value)
{
    assert_ok(nt_config_set(config, name, value));
    assert_ok(nt_options_load(config));
}

static void start_net(const char *threads)
{
    set_option("NT_NET_THREADS", threads);
    nt_log_set_sink(keep_line);
    assert_ok(nt_net_start(&the.net));
    nt_log_set_sink(NULL);
}

void restart_net(const char *threads)
{
    nt_net_stop(the.net);
    start_net(threads);
}

int set_up(void **state)
{
    (void)state;
    the = (fixture){.home = nt_test_directory_new(), .timeout_ms = 1200000};
    nt_test_isolate_environment(the.home.text);
    the.server = nt_test_server_start(NT_TEXT("root=%s", the.home.text));
    the.other = nt_test_server_start(NT_TEXT("root=%s", the.home.text));
    config = nt_config_new();
    set_option("NT_LOG", "debug");
    for (size_t i = 0; i < NT_COUNT_OF(statistics); i++)
        assert_ok(nt_stat(statistics[i], &counts_before[i]));
    start_net("1");
    return 0;
}

int tear_down(void **state)
{
    (void)state;
    while (opened_count > 0) {
        nt_origin_free(opened[--opened_count].origin);
        nt_locator_free(opened[opened_count].locator);
    }
    nt_net_stop(the.net);
    nt_test_server_stop(&the.server);
    nt_test_server_stop(&the.other);
    nt_test_directory_remove(the.home.text);
    nt_buffer_clear(&log_text);
    nt_buffer_clear(&last_listing);
    nt_config_free(config);
    return 0;
}

const char *logged(void)
{
    return nt_buffer_text(&log_text);
}

uint64_t counted(const char *statistic)
{
    uint64_t now = 0;
    assert_ok(nt_stat(statistic, &now));
    for (size_t i = 0; i < NT_COUNT_OF(statistics); i++)
        now -= strcmp(statistics[i], statistic) == 0 ? counts_before[i] : 0;
    return now;
}

static nt_status make_origin(const char *url, const char *version_token, nt_origin **origin)
{
    nt_locator *locator = NULL;
    nt_status status = nt_locator_new(url, &locator);
    if (status != NT_OK)
        return status;
    assert_true(opened_count < NT_COUNT_OF(opened));
    assert_ok(nt_origin_new(the.net, locator, version_token, origin));
    opened[opened_count].locator = locator;
    opened[opened_count++].origin = *origin;
    return NT_OK;
}

nt_status open_origin(const char *url, nt_origin **origin)
{
    nt_origin *made = NULL;
    nt_status status = make_origin(url, NULL, &made);
    if (status != NT_OK)
        return status;
    if (origin)
        *origin = made;
    net_job probe = {0};
    net_job_start(&probe, NT_JOB_PROBE, made, 0, 0);
    status = net_job_wait(&probe);
    assert_null(probe.bytes.bytes);
    return status;
}

nt_origin *must_open(const char *url)
{
    nt_origin *origin = NULL;
    assert_ok(open_origin(url, &origin));
    return origin;
}

nt_origin *recall_origin(const char *url, const char *version_token)
{
    nt_origin *origin = NULL;
    assert_ok(make_origin(url, version_token, &origin));
    return origin;
}

void close_origin(nt_origin *origin)
{
    for (size_t i = 0; i < opened_count; i++) {
        if (opened[i].origin == origin)
            opened[i].origin = NULL;
    }
    nt_origin_free(origin);
}

static nt_status take_bytes(nt_job *job, const void *bytes, size_t length)
{
    net_job *self = NT_CONTAINER_OF(job, net_job, job);
    if (self->refusal != NT_OK)
        return nt_fail(self->refusal, "the caller refuses");
    nt_buffer_add(&self->bytes, bytes, length);
    return NT_OK;
}

static void take_end(nt_job *job, const nt_error *error)
{
    net_job *self = NT_CONTAINER_OF(job, net_job, job);
    self->error = *error;
    sem_post(&self->ended);
}

void net_job_start(net_job *self, nt_job_kind kind, nt_origin *origin, uint64_t offset,
                   uint64_t length)
{
    self->job = (nt_job){.kind = kind,
                         .origin = origin,
                         .offset = offset,
                         .length = length,
                         .timeout_ms = the.timeout_ms,
                         .data = take_bytes,
                         .done = take_end};
    sem_init(&self->ended, 0, 0);
    assert_ok(nt_job_start(&self->job));
}

nt_status net_job_wait(net_job *self)
{
    assert_int_equal(TEMP_FAILURE_RETRY(sem_wait(&self->ended)), 0);
    return nt_error_raise(&self->error);
}

nt_status net_job_check(net_job *self, uint64_t seed)
{
    nt_status status = net_job_wait(self);
    const nt_buffer *bytes = &self->bytes;
    assert_true(nt_pattern_matches(bytes->bytes, seed, self->job.offset, bytes->length));
    if (status == NT_OK)
        assert_int_equal(bytes->length, self->job.length);
    nt_buffer_clear(&self->bytes);
    return status;
}

nt_status read_pattern(nt_origin *origin, uint64_t seed, uint64_t offset, uint64_t length)
{
    net_job read = {0};
    net_job_start(&read, NT_JOB_READ, origin, offset, length);
    return net_job_check(&read, seed);
}

size_t read_parts(nt_origin *origin, uint64_t seed, size_t count, uint64_t part_bytes)
{
    net_job *parts = calloc(count, sizeof *parts);
    assert_non_null(parts);
    /* Paused, so that all of them start in one turn. */
    nt_net_pause(the.net);
    for (size_t i = 0; i < count; i++)
        net_job_start(&parts[i], NT_JOB_READ, origin, i * part_bytes, part_bytes);
    nt_net_resume(the.net);
    size_t failures = 0;
    for (size_t i = 0; i < count; i++)
        failures += net_job_check(&parts[i], seed) != NT_OK;
    free(parts);
    return failures;
}

nt_status list(const char *url, const char **listing)
{
    nt_origin *origin = NULL;
    nt_status status = make_origin(url, NULL, &origin);
    if (status != NT_OK)
        return status;
    net_job job = {0};
    net_job_start(&job, NT_JOB_LIST, origin, 0, 0);
    status = net_job_wait(&job);
    nt_buffer_clear(&last_listing);
    last_listing = job.bytes;
    if (listing)
        *listing = nt_buffer_text(&last_listing);
    return status;
}

nt_test_text name_of(const char *url)
{
    nt_locator *locator = NULL;
    assert_ok(nt_locator_new(url, &locator));
    nt_test_text name = nt_test_format("%s", nt_locator_name(locator));
    nt_locator_free(locator);
    return name;
}

size_t occurrences(const char *text, const char *words)
{
    size_t count = 0;
    for (; (text = strstr(text, words)); text++)
        count++;
    return count;
}

size_t requested(const nt_test_server *server, const char *words)
{
    char *log = nt_test_server_log(server);
    size_t count = occurrences(log, words);
    free(log);
    return count;
}
