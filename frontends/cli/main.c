/* nt: remote models from the shell. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "frontends/cli/command.h"
#include "frontends/cli/output.h"

static const cli_command *const commands[] = {
    &cli_ls,          &cli_cat,      &cli_fetch,     &cli_link,        &cli_run,
    &cli_top,         &cli_report,   &cli_doctor,    &cli_cache_ls,    &cli_cache_verify,
    &cli_cache_prune, &cli_cache_rm, &cli_cache_pin, &cli_cache_unpin,
};

static const char guide[] =
    "\nA URL is hf://owner/name[@revision][/file], s3://bucket/key, http(s)://..., a path, or\n"
    "cached:///path for a slow mount. It may name a safetensors, GGUF, PyTorch or NumPy file, a\n"
    "shard index, or a repository or directory.\n"
    "\nexamples:\n"
    "  nt ls hf://openai-community/gpt2\n"
    "  nt cat hf://openai-community/gpt2 wte.weight --rows 0:10 > rows.bin\n"
    "  nt fetch hf://openai-community/gpt2 'h.0.*'\n"
    "  nt link hf://openai-community/gpt2 gpt2 && nt run -- python generate.py gpt2\n"
    "  nt cache ls\n"
    "\n'nt COMMAND --help' says more. NT_CACHE_DIR, NT_CACHE_LIMIT, NT_OFFLINE, NT_TIMEOUT and\n"
    "HF_TOKEN apply. The exit status is 0, 1 for a failure, or 2 for a bad command line.\n";

static bool begins_with_word(const char *name, const char *word)
{
    size_t length = strcspn(name, " ");
    return strlen(word) == length && !strncmp(name, word, length);
}

static bool is_group(const char *word)
{
    for (size_t i = 0; i < NT_COUNT_OF(commands); i++) {
        if (begins_with_word(commands[i]->name, word))
            return strchr(commands[i]->name, ' ') != NULL;
    }
    return false;
}

/* Of one group's commands, or with NULL of all. */
static void print_overview(FILE *out, const char *group)
{
    fputs("usage: nt COMMAND [OPTION...] [ARGUMENT...]\n\ncommands:\n", out);
    for (size_t i = 0; i < NT_COUNT_OF(commands); i++) {
        if (!group || begins_with_word(commands[i]->name, group))
            fprintf(out, "  %-14s%s\n", commands[i]->name, commands[i]->summary);
    }
    fputs(guide, out);
}

static const cli_command *find_command(const char *group, const char *word)
{
    for (size_t i = 0; i < NT_COUNT_OF(commands); i++) {
        const char *name = commands[i]->name;
        if (group && !begins_with_word(name, group))
            continue;
        if (!strcmp(group ? name + strlen(group) + 1 : name, word))
            return commands[i];
    }
    return NULL;
}

static bool asks_for_help(const char *word)
{
    return word && (!strcmp(word, "--help") || !strcmp(word, "-h") || !strcmp(word, "help"));
}

static int dispatch(char **words, char **end)
{
    if (*words && !strcmp(*words, "--version")) {
        printf("nt %s\n", nt_version());
        return CLI_OK;
    }
    bool help = asks_for_help(*words);
    words += help;
    const char *group = *words && is_group(*words) ? *words++ : NULL;
    if (!*words || asks_for_help(*words)) {
        help |= *words != NULL;
        print_overview(help ? stdout : stderr, group);
        return help ? CLI_OK : CLI_USAGE;
    }

    const cli_command *command = find_command(group, *words);
    if (!command) /* what follows a colon may be a URL's password */
        return cli_misuse(NULL, "there is no command '%s%s%.*s'", group ? group : "",
                          group ? " " : "", (int)strcspn(*words, ":"), *words);
    if (!help)
        return cli_command_run(command, (int)(end - words), words);
    cli_command_help(command);
    return CLI_OK;
}

/* Else a cache file could take the number of a closed stream, and get what we print. The program
 * of `nt run` finds it closed again. */
static bool reserve_standard_streams(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDONLY | O_CLOEXEC) != fd)
            return false;
    }
    return true;
}

int main(int argc, char **argv)
{
    if (argc < 1 || !reserve_standard_streams())
        return CLI_FAILED;
    int status = dispatch(argv + 1, argv + argc);
    if (fflush(stdout) != 0 || ferror(stdout))
        status = cli_fail_output();
    nt_shutdown();
    return status;
}
