/* Prints docs/options.md or docs/statistics.md from the table that the library itself uses:
 *
 *     build/testbin/write_tables options > docs/options.md
 *
 * The tests fail when either page differs from this. */
#include <stdio.h>
#include <string.h>

#include "common/options.h"
#include "common/stats.h"

static const char options_head[] =
    "# Options\n\n"
    "Each is an environment variable, and a name for `nt_config_set`, which wins. They are read "
    "once,\n"
    "by `nt_init` or by the first call that needs them. An empty variable counts as unset. A bad "
    "value\n"
    "is an error that names it, and a name that is nearly one of these gets a warning.\n\n"
    "| Kind | Reads |\n"
    "|---|---|\n"
    "| bytes | `4096`, `512M`, `8GiB`, `1.5 GB`: K and KiB are 1,024, and KB is 1,000 |\n"
    "| size | bytes, or a share such as `80%` |\n"
    "| time | `60` (seconds), `250ms`, `5m`, `2h`, `7d` |\n"
    "| flag | `on`, `1`, `yes`, `true`, and their opposites |\n\n"
    "This page is made from `common/options.def`. [origins.md](origins.md) has the "
    "variables of\n"
    "the Hub, S3, proxies and certificates.\n\n"
    "| Option | Takes | Default | Meaning |\n"
    "|---|---|---|---|\n";

static const char statistics_head[] = "# Statistics\n\n"
                                      "`nt_stat(name, &value)` reads one, and `NT_STATS=path` gets "
                                      "them all as JSON at exit. They are of\n"
                                      "one process, and a forked child starts with its parent's. A "
                                      "counter only grows. A gauge also has\n"
                                      "its highest value, under its name plus `.peak`.\n\n"
                                      "This page is made from `common/stats.def`.\n\n"
                                      "| Name | Kind | Meaning |\n"
                                      "|---|---|---|\n";

static void print_options(void)
{
    static const char *const kinds[] = {
        [NT_KIND_TEXT] = "text",     [NT_KIND_SIZE] = "size",   [NT_KIND_BYTES] = "bytes",
        [NT_KIND_COUNT] = "count",   [NT_KIND_FLAG] = "flag",   [NT_KIND_CHOICE] = "",
        [NT_KIND_DURATION] = "time", [NT_KIND_RATIO] = "number"};
    fputs(options_head, stdout);
    for (size_t id = 0; id < NT_OPTION_COUNT; id++) {
        const nt_option_info *option = &nt_option_table[id];
        printf("| `%s` | %s", option->name, kinds[option->kind]);
        for (const char *choice = option->choices; choice && *choice;) {
            int length = (int)strcspn(choice, "|");
            printf("`%.*s`%s", length, choice, choice[length] ? ", " : "");
            choice += length + (choice[length] != '\0');
        }
        if (option->fallback)
            printf(" | `%s` | %s |\n", option->fallback, option->meaning);
        else
            printf(" | | %s |\n", option->meaning);
    }
}

static void print_statistics(void)
{
    fputs(statistics_head, stdout);
    for (size_t id = 0; id < NT_STAT_COUNT; id++) {
        const nt_stat_info *stat = &nt_stat_table[id];
        printf("| `%s` | %s | %s |\n", stat->name, stat->kind == NT_GAUGE ? "gauge" : "counter",
               stat->meaning);
    }
}

int main(int argc, char **argv)
{
    if (argc == 2 && !strcmp(argv[1], "options")) {
        print_options();
    } else if (argc == 2 && !strcmp(argv[1], "statistics")) {
        print_statistics();
    } else {
        fputs("usage: write_tables options|statistics\n", stderr);
        return 2;
    }
    return 0;
}
