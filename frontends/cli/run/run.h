/* The parts of `nt run`. */
#ifndef NT_FRONTENDS_CLI_RUN_RUN_H
#define NT_FRONTENDS_CLI_RUN_RUN_H

#include "common/util.h"

/* Puts the preload that belongs to this `nt` first in LD_PRELOAD. False once it has said why not.
 */
bool cli_run_set_preload(bool with_heap);

/* Warns if the program that execvp would run for `name` is out of a preload's reach. */
void cli_run_check_reach(const char *name);

/* Becomes the program; or says why not, and returns the status that a shell would give. */
int cli_run_exec(char *const *arguments);

/* Runs the program as a child, prints what its processes did, and ends as it ended. Returns only
 * if it could not begin. */
int cli_run_with_summary(char *const *arguments);

/* As asprintf, but ends the program if there is no memory. */
char *cli_run_format(const char *format, ...) NT_PRINTF(1, 2);

#endif
