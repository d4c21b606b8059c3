/* nt run */
#include "frontends/cli/run/run.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "frontends/cli/command.h"
#include "frontends/cli/output.h"
#include "private/cli.h"

enum {
    SUMMARY,
    RECORD,
    NO_HEAP
};

enum {
    STATUS_CANNOT_RUN = 126,
    STATUS_NOT_FOUND = 127
};

char *cli_run_format(const char *format, ...)
{
    char *text = NULL;
    va_list args;
    va_start(args, format);
    int length = vasprintf(&text, format, args);
    va_end(args);
    return cli_require(length < 0 ? NULL : text);
}

int cli_run_exec(char *const *arguments)
{
    execvp(arguments[0], arguments);
    int code = errno;
    (void)cli_fail("cannot run %s: %s", arguments[0], strerror(code));
    return code == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN;
}

/* Every process of the run adds itself to the file, from whichever directory it is in. */
static bool start_recording(const char *path)
{
    if (cli_holds_something_else(path, NT_RECORDING_MAGIC)) {
        (void)cli_fail("%s exists, and is not a recording (remove it, or choose another --record)",
                       path);
        return false;
    }
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    char *absolute = fd >= 0 ? realpath(path, NULL) : NULL;
    bool is_set = absolute && setenv("NT_RECORD", absolute, true) == 0;
    if (!is_set)
        (void)cli_fail("cannot record to %s: %s", path, strerror(errno));
    free(absolute);
    if (fd >= 0)
        close(fd);
    return is_set;
}

static int run(const cli_call *call)
{
    const char *recording = call->options[RECORD];
    if (!cli_run_set_preload(!call->options[NO_HEAP]) || (recording && !start_recording(recording)))
        return CLI_FAILED;
    (void)setenv("NT_LIVE", "1", false);
    cli_run_check_reach(call->arguments[0]);
    return (call->options[SUMMARY] ? cli_run_with_summary : cli_run_exec)(call->arguments);
}

const cli_command cli_run = {
    .name = "run",
    .arguments = "[--] COMMAND...",
    .min_arguments = 1,
    .max_arguments = SIZE_MAX,
    .summary = "run a program that reads URLs, and symlinks to them, as files",
    .details =
        "Runs a program, and all that it starts, under libnettensors_preload.so. A URL, or a\n"
        "symlink from 'nt link', is then a read-only file; large allocations come from the\n"
        "chunk cache; and the program shows in 'nt top'. The exit status is the program's, or 127\n"
        "if there is none of that name, or 126 if it cannot be run.",
    .examples = "  nt run -- cat hf://openai-community/gpt2/config.json\n"
                "  nt link hf://openai-community/gpt2 gpt2\n"
                "  nt run --summary -- python generate.py gpt2\n",
    .options = {[SUMMARY] = {"summary", NULL, "say at the end what was fetched and allocated"},
                [RECORD] = {"record", "FILE", "record the run, for 'nt report FILE'"},
                [NO_HEAP] = {"no-heap", NULL, "give the URLs, and leave malloc alone"}},
    .run = run,
};
