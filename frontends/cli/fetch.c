/* nt fetch: fills the cache with a model, or with some of its tensors. */
#include <stdio.h>
#include <stdlib.h>

#include "common/units.h"
#include "frontends/cli/command.h"
#include "frontends/cli/output.h"
#include "frontends/cli/progress.h"
#include "frontends/cli/selection.h"

enum {
    PIN,
    QUIET
};

/* `noun` is what each range is. */
static int fill(const cli_call *call, const nt_range *ranges, size_t count, const char *noun)
{
    cli_progress bar = {0};
    if (!call->options[QUIET])
        cli_progress_start(&bar, 0);
    nt_status status = ntx_fill(ranges, count, call->options[PIN], cli_progress_update, &bar);
    cli_progress_end(&bar);
    uint64_t fetched = 0;
    if (status != NT_OK || nt_stat("fetch.bytes", &fetched) != NT_OK)
        return cli_fail_library();

    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += ranges[i].length;
    if (!call->options[QUIET])
        printf("%zu %s%s, %s, %s; fetched %s\n", count, noun, cli_plural(count), NT_SIZE(bytes),
               call->options[PIN] ? "pinned" : "ready", NT_SIZE(fetched));
    return CLI_OK;
}

static int fetch_files(const cli_call *call, const nt_model *model)
{
    size_t count = 0;
    for (nt_range whole; ntx_model_file(model, count, &whole);)
        count++;
    nt_range *ranges = cli_alloc(count, sizeof *ranges);
    for (size_t i = 0; i < count; i++)
        ntx_model_file(model, i, &ranges[i]);
    int status = fill(call, ranges, count, "file");
    free(ranges);
    return status;
}

static int fetch_tensors(const cli_call *call, const nt_model *model)
{
    cli_selection selection;
    int status = cli_select(model, call->arguments + 1, call->count - 1, &selection);
    nt_range *ranges = cli_alloc(selection.count, sizeof *ranges);
    for (size_t i = 0; i < selection.count; i++)
        ranges[i] = (nt_range){selection.tensors[i]->data, selection.tensors[i]->bytes, NULL};
    if (status == CLI_OK)
        status = fill(call, ranges, selection.count, "tensor");
    free(ranges);
    free(selection.tensors);
    return status;
}

static int run(const cli_call *call)
{
    bool whole = call->count == 1;
    nt_model *model = NULL;
    if ((whole ? ntx_model_open_any : nt_model_open)(call->arguments[0], &model) != NT_OK)
        return cli_fail_library();
    int status = whole ? fetch_files(call, model) : fetch_tensors(call, model);
    nt_model_close(model);
    return status;
}

const cli_command cli_fetch = {
    .name = "fetch",
    .arguments = "URL [PATTERN...]",
    .least_arguments = 1,
    .most_arguments = SIZE_MAX,
    .summary = "fill the cache with a file, a model or some tensors",
    .details = "Fetches what the cache lacks of any file, of a model's weight files, or of the\n"
               "tensors whose names match a pattern. It fails if they do not all fit. What an\n"
               "interrupted run has fetched is kept.",
    .options = {[PIN] = {"pin", NULL, "never evict it, until 'nt cache unpin'"},
                [QUIET] = {"quiet", NULL, "show no progress bar and no summary"}},
    .examples = "  nt fetch hf://openai-community/gpt2\n"
                "  nt fetch --pin hf://openai-community/gpt2 'wte.*' 'h.[0-3].*'\n",
    .run = run,
};
