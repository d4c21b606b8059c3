/* The options in force. They are listed in options.def. */
#ifndef NT_COMMON_OPTIONS_H
#define NT_COMMON_OPTIONS_H

#include "common/error.h"
#include "common/units.h"

typedef enum nt_option_id {
#define NT_OPTION(name, ...) NT_OPT_##name,
#include "common/options.def"
#undef NT_OPTION
    NT_OPTION_COUNT
} nt_option_id;

typedef enum nt_option_kind {
    NT_KIND_TEXT,     /* text */
    NT_KIND_SIZE,     /* size: bytes or a share */
    NT_KIND_BYTES,    /* number */
    NT_KIND_COUNT,    /* number */
    NT_KIND_DURATION, /* number, in milliseconds, above 0 */
    NT_KIND_FLAG,     /* number: 0 or 1 */
    NT_KIND_CHOICE,   /* number: the index among the choices */
    NT_KIND_RATIO     /* ratio */
} nt_option_kind;

typedef struct nt_option_info {
    const char *name;
    nt_option_kind kind;
    const char *fallback;
    const char *choices;
    const char *meaning;
} nt_option_info;

extern const nt_option_info nt_option_table[NT_OPTION_COUNT];

/* The kind says which field holds the value. */
typedef struct nt_option_value {
    const char *text; /* as typed; NULL if there is neither a value nor a default */
    bool given;       /* by the user, not by default */
    uint64_t number;
    nt_size size;
    double ratio;
} nt_option_value;

/* Puts `config` (may be NULL) over the environment over the defaults in force, or fails and
 * changes nothing. One thread at a time: it is nt_init's. */
nt_status nt_options_load(const nt_config *config);

/* Takes no lock, and the result lasts for good. All zero before the first load. */
const nt_option_value *nt_option(nt_option_id id);

unsigned nt_options_load_count(void);

#endif
