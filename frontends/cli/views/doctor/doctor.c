/* nt doctor: whether this machine, and an origin, are fit for nettensors. */
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "frontends/cli/command.h"
#include "frontends/cli/output.h"
#include "frontends/cli/views/doctor/checks.h"

enum {
    JSON,
    STRICT
};

enum {
    CHECK_COLUMNS = 13,
    MARGIN_COLUMNS = 6 + CHECK_COLUMNS,
    MIN_TEXT_COLUMNS = 20
};

static const struct {
    const char *word;
    cli_ink ink;
} verdicts[CLI_VERDICTS] = {
    {"ok", CLI_GREEN}, {"note", CLI_CYAN}, {"warn", CLI_YELLOW}, {"FAIL", CLI_RED}};

/* Breaks lines only for a terminal, and never within a word, so that a path can be copied. */
static void print_wrapped(const cli_style *style, size_t margin, const char *text)
{
    size_t room = nt_max(nt_less(style->columns, margin + 1), MIN_TEXT_COLUMNS);
    char *escaped = cli_escaped(text);
    char *rest = NULL;
    size_t used = 0;
    for (char *word = strtok_r(escaped, " ", &rest); word; word = strtok_r(NULL, " ", &rest)) {
        size_t width = cli_text_width(word);
        if (used > 0 && used + 1 + width > room && style->is_terminal) {
            printf("\n%*s", (int)margin, "");
            used = 0;
        }
        printf("%s%s", used > 0 ? " " : "", word);
        used += width + (used > 0);
    }
    putchar('\n');
    free(escaped);
}

static void print_text(const cli_style *style, cli_verdict verdict, const char *check,
                       const char *found, const char *advice)
{
    printf("%s%-6s%s%-*s%s", cli_ink_code(style, verdicts[verdict].ink), verdicts[verdict].word,
           cli_ink_code(style, CLI_BOLD), CHECK_COLUMNS, check, cli_ink_code(style, CLI_PLAIN));
    print_wrapped(style, MARGIN_COLUMNS, found);
    if (!advice)
        return;
    printf("%*s%s->%s ", MARGIN_COLUMNS, "", cli_ink_code(style, verdicts[verdict].ink),
           cli_ink_code(style, CLI_PLAIN));
    print_wrapped(style, MARGIN_COLUMNS + 3, advice);
}

static void print_json(bool is_first, cli_verdict verdict, const char *check, const char *found,
                       const char *advice)
{
    const char *word = verdict == CLI_BROKEN ? "fail" : verdicts[verdict].word;
    fputs(is_first ? "[\n  " : ",\n  ", stdout);
    cli_print_json(json_pack("{ss ss so so}", "check", check, "verdict", word, "found",
                             cli_json_text(found), "advice", cli_json_text(advice)),
                   0);
}

void cli_finding(cli_checkup *checkup, cli_verdict verdict, const char *check, const char *advice,
                 const char *format, ...)
{
    char found[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(found, sizeof found, format, args);
    va_end(args);

    size_t before = 0;
    for (size_t i = 0; i < CLI_VERDICTS; i++)
        before += checkup->counts[i];
    checkup->counts[verdict]++;
    if (verdict == CLI_WELL)
        advice = NULL;
    if (checkup->as_json)
        print_json(before == 0, verdict, check, found, advice);
    else
        print_text(&checkup->style, verdict, check, found, advice);
    fflush(stdout);
}

void cli_finding_of_error(cli_checkup *checkup, cli_verdict verdict, const char *check,
                          const char *advice)
{
    static const char *const openings[] = {" (set ",   " (unset ", " (upgrade ",
                                           " (raise ", " (chmod ", " (chown "};
    char *error = cli_require(strdup(nt_last_error()));
    size_t length = strlen(error);
    for (size_t i = 0; i < NT_COUNT_OF(openings); i++) {
        char *own = strstr(error, openings[i]);
        if (own && error[length - 1] == ')') {
            *own = error[length - 1] = '\0';
            advice = own + strlen(" (");
        }
    }
    cli_finding(checkup, verdict, check, advice, "%s", error);
    free(error);
}

static int run(const cli_call *call)
{
    cli_checkup checkup = {.style = cli_style_find(), .as_json = call->options[JSON]};
    signal(SIGXFSZ, SIG_IGN); /* a tight ulimit is to be reported, not died of */
    ntx_probe_settings(&checkup.settings);
    cli_check_machine(&checkup);
    cli_check_devices(&checkup);
    if (call->count > 0)
        cli_check_origin(&checkup, call->arguments[0]);

    size_t failures = checkup.counts[CLI_BROKEN];
    size_t warnings = checkup.counts[CLI_AILING];
    if (checkup.as_json)
        puts("\n]");
    else if (failures + warnings == 0)
        puts("\nAll is well.");
    else
        printf("\n%zu failure%s, %zu warning%s.\n", failures, cli_plural(failures), warnings,
               cli_plural(warnings));
    return failures > 0 || (warnings > 0 && call->options[STRICT]) ? CLI_FAILED : CLI_OK;
}

const cli_command cli_doctor = {
    .name = "doctor",
    .arguments = "[URL]",
    .max_arguments = 1,
    .summary = "check this machine and an origin, and say what to fix",
    .details =
        "Tries the fault back end, the cache's directory, the limits and the devices. With a\n"
        "URL it also tries the origin's validator, ranges, latency and speed, which reads\n"
        "up to 81 MiB past the cache. With a path on a network file system, it reads for a\n"
        "few seconds to see whether cached:// is faster. The exit status is 1 if a check fails.",
    .options = {[JSON] = {"json", NULL, "print an array of {check, verdict, found, advice}"},
                [STRICT] = {"strict", NULL, "exit with 1 after a warning too"}},
    .examples = "  nt doctor\n"
                "  nt doctor hf://openai-community/gpt2\n",
    .run = run,
};
