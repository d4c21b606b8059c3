#include "frontends/cli/views/top/bars.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/units.h"
#include "frontends/cli/output.h"
#include "frontends/cli/views/proc_status.h"

enum {
    MIN_BAR_COLUMNS = 12, /* beside all the figures */
    FIGURES_COLUMNS = 19,
    MAX_NAME_COLUMNS = 34
};

typedef enum bar_mark {
    TOUCHED,
    CACHED,
    PARTLY,
    ABSENT
} bar_mark;

static const struct {
    const char *unicode;
    const char *ascii;
    cli_ink ink;
    const char *meaning;
} marks[] = {[TOUCHED] = {"█", "#", CLI_GREEN, "accessed"},
             [CACHED] = {"▒", "=", CLI_CYAN, "cached"},
             [PARTLY] = {"░", "-", CLI_CYAN, "partly"},
             [ABSENT] = {"·", ".", CLI_FAINT, "not cached"}};

static void put_mark(cli_screen *screen, bar_mark which)
{
    cli_screen_put(screen, marks[which].ink,
                   screen->style.has_unicode ? marks[which].unicode : marks[which].ascii);
}

static uint64_t sum_of(const json_t *block_runs, size_t place)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < json_array_size(block_runs); i++)
        sum += cli_number_at(json_array_get(block_runs, i), place);
    return sum;
}

/* For the blocks from `first` to `end`, which need not be whole. */
static bar_mark mark_of(const json_t *block_runs, double first, double end)
{
    double cached = 0;
    double touched = 0;
    double at = 0;
    for (size_t i = 0; i < json_array_size(block_runs) && at < end; i++) {
        const json_t *block_run = json_array_get(block_runs, i);
        uint64_t blocks = cli_number_at(block_run, CLI_BLOCKS);
        double overlap = fmax(fmin(at + (double)blocks, end) - fmax(at, first), 0);
        cached += overlap * cli_share(cli_number_at(block_run, CLI_CACHED), blocks);
        touched += overlap * cli_share(cli_number_at(block_run, CLI_TOUCHED), blocks);
        at += (double)blocks;
    }
    if (cached < (end - first) / 2)
        return cached > 0 ? PARTLY : ABSENT;
    return touched < (end - first) / 2 ? CACHED : TOUCHED;
}

static const char *short_name(const json_t *file)
{
    return cli_text(file, "short_name");
}

/* Shards differ only in their numbers, so what follows those goes first. */
static void put_name(cli_screen *screen, cli_ink ink, const char *name, size_t width)
{
    char *shown = cli_require(strdup(name));
    char *dull = strstr(shown, "-of-") ? strstr(shown, "-of-") : strrchr(shown, '.');
    if (dull && dull > shown && cli_screen_measure(screen, name) > width)
        *dull = '\0';
    cli_screen_put_cell(screen, ink, shown, width);
    free(shown);
}

static void draw_file(cli_screen *screen, const json_t *file, size_t name_width)
{
    const json_t *block_runs = json_object_get(file, "stretches");
    uint64_t blocks = sum_of(block_runs, CLI_BLOCKS);
    char figures[64];
    snprintf(figures, sizeof figures, " %4s of %s",
             CLI_PERCENT(sum_of(block_runs, CLI_CACHED), blocks),
             NT_SIZE(cli_number(file, "size")));
    cli_ink ink = json_is_true(json_object_get(file, "open")) ? CLI_PLAIN : CLI_FAINT;
    cli_screen_move_to(screen, CLI_LABEL_COLUMN);
    put_name(screen, ink, short_name(file), name_width);
    cli_screen_put(screen, CLI_PLAIN, " ");

    size_t room = nt_less(screen->width, screen->column);
    bool is_narrow = room < FIGURES_COLUMNS + MIN_BAR_COLUMNS;
    if (is_narrow)
        *strstr(figures, " of") = '\0';
    size_t width = nt_less(room, is_narrow ? strlen(figures) : FIGURES_COLUMNS);
    for (size_t i = 0; i < width; i++) {
        double step = cli_share(blocks, width);
        bar_mark which = mark_of(block_runs, step * (double)i, step * (double)(i + 1));
        put_mark(screen, which);
    }
    cli_screen_put(screen, ink, figures);
    cli_screen_end_line(screen);
}

void cli_bars_draw(cli_screen *screen, const json_t *proc_status, size_t most)
{
    const json_t *files = json_object_get(proc_status, "files");
    size_t count = nt_min(json_array_size(files), most);
    size_t name_width = CLI_VALUE_COLUMN - CLI_LABEL_COLUMN - 1;
    for (size_t i = 0; i < count; i++)
        name_width =
            nt_max(name_width, cli_screen_measure(screen, short_name(json_array_get(files, i))));
    name_width = nt_min(name_width, nt_min(screen->width / 3, MAX_NAME_COLUMNS));
    for (size_t i = 0; i < count; i++)
        draw_file(screen, json_array_get(files, i), name_width);

    uint64_t more = json_array_size(files) - count + cli_number(proc_status, "more_files");
    if (more == 0)
        return;
    cli_screen_move_to(screen, CLI_LABEL_COLUMN);
    cli_screen_put_item(screen, CLI_FAINT, "and %" PRIu64 " more file%s", more, cli_plural(more));
    cli_screen_end_line(screen);
}

void cli_bars_draw_legend(cli_screen *screen)
{
    for (bar_mark which = TOUCHED; which <= ABSENT; which++) {
        if (screen->column + strlen(marks[which].meaning) + 4 > screen->width)
            return;
        cli_screen_put(screen, CLI_PLAIN, screen->column > 0 ? "  " : "");
        put_mark(screen, which);
        cli_screen_put(screen, CLI_PLAIN, " ");
        cli_screen_put(screen, CLI_FAINT, marks[which].meaning);
    }
}
