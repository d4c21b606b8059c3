#include "frontends/cli/selection.h"

#include <stdlib.h>
#include <string.h>

#include "frontends/cli/command.h"
#include "frontends/cli/output.h"

int cli_fail_no_tensor(const nt_model *model, const char *name)
{
    for (size_t i = 0; i < nt_model_count(model); i++) {
        const char *own = nt_model_tensor(model, i)->name;
        if (strcasestr(own, name))
            return cli_fail("the model has no tensor '%s', but it has '%s'", name, own);
    }
    return cli_fail("the model has no tensor '%s' ('nt ls' lists them)", name);
}

int cli_select(const nt_model *model, char *const *patterns, size_t count, cli_selection *selection)
{
    size_t total = nt_model_count(model);
    const nt_tensor **tensors = cli_alloc(total, sizeof(const nt_tensor *));
    *selection = (cli_selection){tensors, 0};

    for (size_t i = 0; i < count; i++) {
        bool found = false;
        const nt_tensor *tensor;
        for (size_t at = 0; (tensor = nt_model_match(model, patterns[i], &at)); found = true)
            tensors[at - 1] = tensor;
        if (!found)
            return cli_fail_no_tensor(model, patterns[i]);
    }
    for (size_t i = 0; i < total; i++) {
        if (count == 0 || tensors[i])
            tensors[selection->count++] = nt_model_tensor(model, i);
    }
    return CLI_OK;
}
