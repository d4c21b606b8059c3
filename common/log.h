/* Lines on standard error. No stdio and no heap: the thread that we serve may be inside either. */
#ifndef NT_COMMON_LOG_H
#define NT_COMMON_LOG_H

#include <stdatomic.h>

#include "common/util.h"

/* In the order of NT_LOG's choices. */
typedef enum nt_log_level {
    NT_LOG_REPORT = -1, /* always too, but the user asked for it: it is no failure */
    NT_LOG_ALWAYS,
    NT_LOG_WARN,
    NT_LOG_INFO,
    NT_LOG_DEBUG
} nt_log_level;

/* Writes one line, with control characters escaped. Keeps errno. */
void nt_log(nt_log_level level, const char *format, ...) NT_PRINTF(2, 3);

#define nt_warn(...) nt_log(NT_LOG_WARN, __VA_ARGS__)
#define nt_info(...) nt_log(NT_LOG_INFO, __VA_ARGS__)
#define nt_debug(...) nt_log(NT_LOG_DEBUG, __VA_ARGS__)

/* Warns the first time that this line of code is reached after nt_init. */
#define nt_warn_once(...)                                                                          \
    do {                                                                                           \
        static _Atomic unsigned warned;                                                            \
        if (nt_log_is_first_time(&warned))                                                         \
            nt_warn(__VA_ARGS__);                                                                  \
    } while (0)

bool nt_log_is_first_time(_Atomic unsigned *seen);

typedef void nt_log_sink(const char *line, size_t length);

/* Writes to descriptor 2. */
void nt_log_write(const char *line, size_t length);

/* Sends this thread's lines, and those of threads that it starts, to `sink`. For threads whose
 * descriptor 2 is not the program's. */
void nt_log_set_sink(nt_log_sink *sink);
nt_log_sink *nt_log_get_sink(void);

#endif
