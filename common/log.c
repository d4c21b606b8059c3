#include "common/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/error_history.h"
#include "common/options.h"
#include "common/text.h"
#include "private/common.h"

static _Thread_local nt_log_sink *thread_sink;

void nt_log_write(const char *line, size_t length)
{
    while (write(STDERR_FILENO, line, length) < 0 && errno == EINTR)
        continue;
}

void nt_log_set_sink(nt_log_sink *sink)
{
    thread_sink = sink;
}

nt_log_sink *nt_log_get_sink(void)
{
    return thread_sink ? thread_sink : nt_log_write;
}

bool nt_log_is_first_time(_Atomic unsigned *seen)
{
    unsigned generation = nt_options_load_count() + 1;
    return atomic_exchange(seen, generation) != generation;
}

void nt_log(nt_log_level level, const char *format, ...)
{
    const nt_option_value *option = nt_option(NT_OPT_LOG);
    bool is_wanted = level <= (option->text ? (nt_log_level)option->number : NT_LOG_WARN);
    if (!is_wanted && level > NT_LOG_WARN)
        return;

    int saved_errno = errno;
    char raw[NT_ERROR_BYTES + 512];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(raw, sizeof raw, format, args);
    va_end(args);

    char line[sizeof raw] = "nettensors: ";
    size_t length = strlen(line);
    nt_text_escape(line + length, sizeof line - length, raw);
    if (level == NT_LOG_ALWAYS || level == NT_LOG_WARN)
        nt_error_history_note_text(line + length, level == NT_LOG_WARN);
    length = strlen(line);
    line[length] = '\n';
    if (is_wanted)
        nt_log_get_sink()(line, length + 1);
    errno = saved_errno;
}

NT_EXPORT_AS(ntx_log, nt_log);
