/* Reads a Python pickle as data. Nothing is imported and nothing is called: where Python would call
 * a class or a function, this notes its name and its arguments. Protocols 1 to 5. */
#ifndef NT_MODEL_FORMATS_PICKLE_H
#define NT_MODEL_FORMATS_PICKLE_H

#include "model/formats/table/arena.h"

typedef enum nt_py_kind {
    NT_PY_NONE,
    NT_PY_BOOL,       /* integer */
    NT_PY_INT,        /* integer */
    NT_PY_LARGE,      /* integer, as the bits of a uint64_t above INT64_MAX */
    NT_PY_REAL,       /* real */
    NT_PY_TEXT,       /* `count` bytes of text, with no NUL after them */
    NT_PY_TUPLE,      /* items */
    NT_PY_LIST,       /* items */
    NT_PY_DICT,       /* items: keys and values by turns */
    NT_PY_GLOBAL,     /* items: the texts of a module and of a name in it */
    NT_PY_OBJECT,     /* the base of an nt_py_object; items: those added as to a list or a dict */
    NT_PY_PERSISTENT, /* items: an id that only the writer's own reader understands */
    NT_PY_OTHER       /* bytes, a set, an integer past 64 bits */
} nt_py_kind;

/* Values may be shared, and may hold themselves. */
typedef struct nt_py {
    uint8_t kind;
    bool is_entered; /* for whoever walks them */
    uint32_t count;
    union {
        int64_t integer;
        double real;
        const char *text; /* points into the pickle */
        struct nt_py **items;
    };
} nt_py;

/* What `maker(*arguments)` would be, with `state` then set on it. */
typedef struct nt_py_object {
    nt_py base;
    nt_py *maker;
    nt_py *arguments;
    nt_py *state; /* or NULL */
} nt_py_object;

/* All zero is an empty one. */
typedef struct nt_pickle {
    nt_py *root;      /* NULL if the bytes ran out */
    uint64_t length;  /* the pickle's; or, if the bytes ran out, the least that it can be */
    nt_py persistent; /* a list of every persistent id, wherever it is */
    nt_arena arena;
} nt_pickle;

/* Reads one pickle from the start of `bytes`, which must outlast it. Free it whatever happens. */
nt_status nt_pickle_read(const uint8_t *bytes, size_t length, nt_pickle *pickle);
void nt_pickle_free(nt_pickle *pickle);

/* Each of these takes NULL, and gives NULL or false for a value of another kind. */
bool nt_py_is_text(const nt_py *value, const char *text);
bool nt_py_is_global(const nt_py *value, const char *module, const char *name);
bool nt_py_natural(const nt_py *value, uint64_t *number);
const nt_py_object *nt_py_as_object(const nt_py *value);
const nt_py_object *nt_py_made_by(const nt_py *value, const char *module, const char *name);
nt_py *nt_py_item(const nt_py *sequence, size_t index);
nt_py *nt_py_lookup(const nt_py *dict, const char *key);
nt_py *nt_py_attribute(const nt_py *object, const char *name);

/* Orders two texts. */
int nt_py_compare(const nt_py *a, const nt_py *b);

#endif
