#include "common/options.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "common/log.h"
#include "private/common.h"

const nt_option_info nt_option_table[NT_OPTION_COUNT] = {
#define NT_OPTION(name, kind, fallback, choices, meaning)                                          \
    {"NT_" #name, NT_KIND_##kind, fallback, choices, meaning},
#include "common/options.def"
#undef NT_OPTION
};

struct nt_config {
    nt_option_value values[NT_OPTION_COUNT]; /* owns the texts */
};

/* A thread that outlives nt_shutdown may still read a value that was in force. So each is kept for
 * good, but only once. */
typedef struct kept_value {
    nt_option_value value;
    const struct kept_value *older;
} kept_value;

static const nt_option_value unset;
static _Atomic unsigned load_count;
static const kept_value *kept[NT_OPTION_COUNT];
static const nt_option_value *_Atomic in_force[NT_OPTION_COUNT] = {
#define NT_OPTION(...) &unset,
#include "common/options.def"
#undef NT_OPTION
};

static bool parse_choice(const char *choices, const char *text, uint64_t *index)
{
    for (*index = 0; *choices; ++*index) {
        size_t length = strcspn(choices, "|");
        if (strlen(text) == length && !strncasecmp(choices, text, length))
            return true;
        choices += length + (choices[length] == '|');
    }
    return false;
}

/* Returns NULL, or what the value should have been. */
static const char *parse(const nt_option_info *info, const char *text, nt_option_value *value)
{
    bool ok = true;
    switch (info->kind) {
    case NT_KIND_TEXT:
        break;
    case NT_KIND_SIZE:
        return nt_parse_size(text, &value->size) ? NULL : "a size such as 512M, 8GiB or 80%";
    case NT_KIND_BYTES:
        ok = nt_parse_size(text, &value->size) && !strchr(text, '%');
        value->number = value->size.bytes;
        return ok ? NULL : "a size such as 512M or 8GiB";
    case NT_KIND_COUNT:
        ok = nt_parse_number(text, &value->ratio) && !strchr(text, '.');
        value->number = (uint64_t)value->ratio;
        return ok ? NULL : "a whole number";
    case NT_KIND_DURATION:
        ok = nt_parse_duration(text, &value->number) && value->number > 0;
        return ok ? NULL : "a time above zero, such as 60, 250ms or 5m";
    case NT_KIND_FLAG:
        ok = parse_choice("0|1|off|on|no|yes|false|true", text, &value->number);
        value->number %= 2;
        return ok ? NULL : "on or off";
    case NT_KIND_CHOICE:
        return parse_choice(info->choices, text, &value->number) ? NULL : info->choices;
    case NT_KIND_RATIO:
        return nt_parse_number(text, &value->ratio) ? NULL : "a number such as 1.5";
    }
    return NULL;
}

static nt_status set(nt_config *config, size_t id, const char *text, bool given)
{
    const nt_option_info *info = &nt_option_table[id];
    nt_option_value value = {.given = given};
    const char *expected = parse(info, text, &value);
    if (expected)
        return nt_fail(NT_ERR_INVALID, "%s is \"%s\", but must be %s", info->name, text, expected);
    value.text = strdup(text);
    if (!value.text)
        return nt_fail_heap();
    free((void *)config->values[id].text);
    config->values[id] = value;
    return NT_OK;
}

/* Whether at most `edits` insertions, deletions or changes turn one name into the other. */
static bool is_within(const char *a, const char *b, int edits) /* NOLINT(misc-no-recursion) */
{
    for (; *a && *a != '=' && *a == *b; a++)
        b++;
    bool a_ended = !*a || *a == '=';
    if (a_ended && !*b)
        return true;
    if (edits == 0)
        return false;
    return (!a_ended && is_within(a + 1, b, edits - 1)) || (*b && is_within(a, b + 1, edits - 1)) ||
           (!a_ended && *b && is_within(a + 1, b + 1, edits - 1));
}

/* The option that `name` (which may end at an '=') is within `edits` of, or NT_OPTION_COUNT. */
static size_t find(const char *name, int edits)
{
    size_t id = 0;
    while (id < NT_OPTION_COUNT && !is_within(name, nt_option_table[id].name, edits))
        id++;
    return id;
}

/* Others use the prefix NT_ too, so only a near miss is worth a word. */
static void warn_of_typos(void)
{
    for (char **entry = environ; entry && *entry; entry++) {
        if (strncmp(*entry, "NT_", 3) != 0 || find(*entry, 0) < NT_OPTION_COUNT)
            continue;
        size_t near = find(*entry, 2);
        if (near < NT_OPTION_COUNT)
            nt_warn("%.*s is not an option: did you mean %s?", (int)strcspn(*entry, "="), *entry,
                    nt_option_table[near].name);
    }
}

nt_config *nt_config_new(void)
{
    nt_config *config = calloc(1, sizeof *config);
    if (!config)
        (void)nt_fail_heap();
    return config;
}

void nt_config_free(nt_config *config)
{
    for (size_t id = 0; config && id < NT_OPTION_COUNT; id++)
        free((void *)config->values[id].text);
    free(config);
}

nt_status nt_config_set(nt_config *config, const char *name, const char *value)
{
    if (!config || !name || !value || !*value)
        return nt_fail(NT_ERR_INVALID, "nt_config_set needs a config, a name and a value");
    size_t id = find(name, 0);
    if (id < NT_OPTION_COUNT && !strchr(name, '='))
        return set(config, id, value, true);
    id = find(name, 2);
    if (id < NT_OPTION_COUNT)
        return nt_fail(NT_ERR_INVALID, "%s is not an option: did you mean %s?", name,
                       nt_option_table[id].name);
    return nt_fail(NT_ERR_INVALID, "%s is not an option: names look like NT_CACHE_LIMIT", name);
}

/* The lasting copy of an option's value, which may take its text. NULL with the error set. */
static const nt_option_value *keep(size_t id, nt_option_value *value)
{
    if (!value->text)
        return &unset;
    for (const kept_value *old = kept[id]; old; old = old->older) {
        if (old->value.given == value->given && !strcmp(old->value.text, value->text))
            return &old->value;
    }
    kept_value *made = malloc(sizeof *made);
    if (!made) {
        (void)nt_fail_heap();
        return NULL;
    }
    *made = (kept_value){*value, kept[id]};
    kept[id] = made;
    value->text = NULL;
    return &made->value;
}

nt_status nt_options_load(const nt_config *config)
{
    const nt_option_value *values[NT_OPTION_COUNT];
    nt_config *loaded = nt_config_new();
    nt_status status = loaded ? NT_OK : nt_failure();
    for (size_t id = 0; status == NT_OK && id < NT_OPTION_COUNT; id++) {
        const char *text = config ? config->values[id].text : NULL;
        if (!text)
            text = secure_getenv(nt_option_table[id].name);
        if (text && *text)
            status = set(loaded, id, text, true);
        else if (nt_option_table[id].fallback)
            status = set(loaded, id, nt_option_table[id].fallback, false);
    }
    for (size_t id = 0; status == NT_OK && id < NT_OPTION_COUNT; id++)
        status = (values[id] = keep(id, &loaded->values[id])) ? NT_OK : nt_failure();
    nt_config_free(loaded);
    if (status != NT_OK)
        return status;
    for (size_t id = 0; id < NT_OPTION_COUNT; id++)
        in_force[id] = values[id];
    load_count++;
    warn_of_typos();
    return NT_OK;
}

unsigned nt_options_load_count(void)
{
    return load_count;
}

const nt_option_value *nt_option(nt_option_id id)
{
    return atomic_load_explicit(&in_force[id], memory_order_acquire);
}

NT_EXPORT_AS(ntx_option, nt_option);
