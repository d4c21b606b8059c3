/* The checks of `nt doctor`. Each tries the real thing, and reports what it finds. */
#ifndef NT_FRONTENDS_CLI_VIEWS_DOCTOR_CHECKS_H
#define NT_FRONTENDS_CLI_VIEWS_DOCTOR_CHECKS_H

#include "frontends/cli/views/style.h"
#include "nettensors.h"
#include "private/cli.h"

typedef enum cli_verdict {
    CLI_WELL,
    CLI_NOTED,  /* worth knowing, and usual */
    CLI_AILING, /* works, but slowly or only up to a point */
    CLI_BROKEN,
    CLI_VERDICTS
} cli_verdict;

typedef struct cli_checkup {
    ntx_settings settings;
    cli_style style;
    bool as_json;
    size_t counts[CLI_VERDICTS];
} cli_checkup;

/* Prints a finding at once. `advice` says what to do, and is NULL only for what is well. */
void cli_finding(cli_checkup *checkup, cli_verdict verdict, const char *check, const char *advice,
                 const char *format, ...) NT_PRINTF(5, 6);

/* The same for the library's last error, whose own advice, if it has any, comes before ours. */
void cli_finding_of_error(cli_checkup *checkup, cli_verdict verdict, const char *check,
                          const char *advice);

void cli_check_machine(cli_checkup *checkup);
void cli_check_origin(cli_checkup *checkup, const char *url);

/* 0, or why the path cannot be read: ETIMEDOUT if its file system does not answer. Sets
 * `file_system` as ntx_probe_file_system does. */
int cli_try_path(const cli_checkup *checkup, const char *path, const char **file_system);

/* Whether the trial's cached:// URL is faster than its path. */
void cli_check_mount(cli_checkup *checkup, ntx_trial *trial, bool was_given_as_path);

/* Starts the library anew for each runtime, so it comes after all that has read its options. */
void cli_check_devices(cli_checkup *checkup);

#endif
