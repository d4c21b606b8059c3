/* Flattens pickled state: the keys of dicts and the places in lists join with dots. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "model/formats/table/value.h"
#include "model/formats/torch.h"

typedef struct walk {
    const nt_input *input;
    nt_header *header;
    const nt_torch_file *file;
    char name[NT_MAX_NAME_BYTES + 1];
    size_t name_length;
    unsigned depth;
    uint64_t cost_bytes;
} walk;

/* A value may be shared, so a short pickle can spell out a very large tree. */
static nt_status charge(walk *w, uint64_t bytes)
{
    w->cost_bytes += bytes;
    if (w->cost_bytes > NT_MAX_FLATTENED_BYTES)
        return nt_fail_limit("bytes of names and values, once flattened", NT_MAX_FLATTENED_BYTES);
    return NT_OK;
}

/* A tensor or a number that is the whole of the state takes its file's name, less the suffix. */
static const char *leaf_name(walk *w)
{
    if (w->depth == 0 && !w->input->key) {
        const char *dot = strrchr(w->input->name, '.');
        size_t length = dot && dot > w->input->name ? (size_t)(dot - w->input->name) : SIZE_MAX;
        snprintf(w->name, nt_min(length, NT_MAX_NAME_BYTES) + 1, "%s", w->input->name);
    }
    return w->name;
}

static nt_status skip(walk *w, const nt_py *value)
{
    char what[256] = "a value of another type";
    const nt_py_object *object = nt_py_as_object(value);
    const nt_py *maker = object ? object->maker : NULL;
    if (maker && maker->kind == NT_PY_PERSISTENT) /* the legacy form's ("module", class, ...) */
        maker = nt_py_item(maker->items[0], 1);
    if (maker && maker->kind == NT_PY_GLOBAL) {
        nt_py *const *names = maker->items;
        snprintf(what, sizeof what, "%.*s.%.*s", (int)nt_min(names[0]->count, 120), names[0]->text,
                 (int)nt_min(names[1]->count, 120), names[1]->text);
    }
    return nt_header_add_skipped(w->header, leaf_name(w), what);
}

static nt_packed_type packed_type(const nt_py *value)
{
    switch (value->kind) {
    case NT_PY_BOOL:
        return NT_PACKED_BOOL;
    case NT_PY_INT:
        return NT_PACKED_I64;
    case NT_PY_LARGE:
        return NT_PACKED_U64;
    case NT_PY_REAL:
        return NT_PACKED_F64;
    case NT_PY_TEXT:
        return NT_PACKED_TEXT;
    default:
        return NT_PACKED_TYPE_COUNT;
    }
}

static size_t packed_bytes(const nt_py *value)
{
    return value->kind == NT_PY_TEXT ? sizeof(uint32_t) + value->count + 1
                                     : nt_packed_width(packed_type(value));
}

static uint8_t *pack(uint8_t *out, const nt_py *value)
{
    if (value->kind == NT_PY_TEXT)
        return nt_pack_text(out, value->text, value->count);
    if (value->kind == NT_PY_BOOL)
        *out = (uint8_t)value->integer;
    else
        memcpy(out, &value->integer, sizeof value->integer); /* or the real that it lies over */
    return out + packed_bytes(value);
}

/* The items are numbers or texts of one type. They make an array, or else there is just one. */
static nt_status add_metadata(walk *w, nt_py *const *items, uint32_t count, bool is_array)
{
    if (w->header->metadata_count + 1 == NT_MAX_METADATA_KEYS) /* the last lists the skipped */
        return nt_header_add_skipped(w->header, w->name, "past the limit of metadata keys");
    uint64_t bytes = NT_PACKED_ARRAY_HEAD_BYTES;
    for (size_t i = 0; i < count; i++)
        bytes += packed_bytes(items[i]);
    if (charge(w, bytes) != NT_OK)
        return nt_failure();
    const char *name = leaf_name(w);
    const char *key = nt_arena_text(&w->header->arena, name, strlen(name));
    uint8_t *head = nt_arena_take(&w->header->arena, bytes);
    if (!key || !head)
        return nt_failure();

    uint8_t *end = head + NT_PACKED_ARRAY_HEAD_BYTES;
    for (size_t i = 0; i < count; i++)
        end = pack(end, items[i]);
    nt_pack_array_head(head, packed_type(items[0]), count, end);
    nt_value value;
    nt_unpack(head, NT_PACKED_ARRAY, &value);
    if (!is_array)
        nt_value_next(&value, &value);
    return nt_header_add_metadata(w->header, key, value);
}

static bool is_array(const nt_py *sequence)
{
    for (size_t i = 0; i < sequence->count; i++) {
        if (sequence->items[i]->kind != sequence->items[0]->kind)
            return false;
    }
    return sequence->count > 0 && packed_type(sequence->items[0]) != NT_PACKED_TYPE_COUNT;
}

/* The key as Python's str() has it. False for one that cannot be part of a name. */
static bool spell(const nt_py *key, char digits[static 24], nt_py *text)
{
    *text = *key;
    if (key->kind == NT_PY_TEXT)
        return !memchr(key->text, '\0', nt_min(key->count, NT_MAX_NAME_BYTES));
    if (key->kind == NT_PY_INT)
        text->count = (uint32_t)snprintf(digits, 24, "%" PRId64, key->integer);
    else if (key->kind == NT_PY_BOOL)
        text->count = (uint32_t)snprintf(digits, 24, "%s", key->integer ? "True" : "False");
    else
        return false;
    text->text = digits;
    return true;
}

/* NOLINTBEGIN(misc-no-recursion): to at most NT_MAX_PICKLE_DEPTH */
static nt_status visit(walk *w, nt_py *value);

static nt_status visit_under(walk *w, const nt_py *key, nt_py *value)
{
    char digits[24];
    nt_py text;
    if (charge(w, w->name_length + sizeof(nt_py)) != NT_OK)
        return nt_failure();
    if (!key || !value || !spell(key, digits, &text))
        return nt_header_add_skipped(w->header, w->name, "a key that is no text or integer");
    size_t before = w->name_length;
    size_t start = before + (w->depth > 0 || w->input->key);
    if (start + text.count > NT_MAX_NAME_BYTES)
        return nt_fail_limit("bytes in a name", NT_MAX_NAME_BYTES);
    if (w->depth == NT_MAX_PICKLE_DEPTH)
        return nt_fail_limit("levels of nested state", NT_MAX_PICKLE_DEPTH);

    w->name[before] = '.';
    memcpy(w->name + start, text.text, text.count);
    w->name_length = start + text.count;
    w->name[w->name_length] = '\0';
    w->depth++;
    nt_status status = charge(w, text.count);
    if (status == NT_OK)
        status = visit(w, value);
    w->depth--;
    w->name_length = before;
    w->name[before] = '\0';
    return status;
}

static nt_status visit_sequence(walk *w, const nt_py *sequence)
{
    if (is_array(sequence))
        return add_metadata(w, sequence->items, sequence->count, true);
    nt_status status = NT_OK;
    for (uint32_t i = 0; status == NT_OK && i < sequence->count; i++)
        status = visit_under(w, &(nt_py){NT_PY_INT, .integer = i}, sequence->items[i]);
    return status;
}

/* Python 2 gave an OrderedDict its items as an argument: a list of pairs. */
static nt_status visit_dict(walk *w, const nt_py *dict, const nt_py *pairs)
{
    nt_status status = NT_OK;
    const nt_py *pair = NULL;
    for (size_t i = 0; status == NT_OK && (pair = nt_py_item(pairs, i)); i++)
        status = visit_under(w, nt_py_item(pair, 0), nt_py_item(pair, 1));
    for (size_t i = 0; status == NT_OK && i + 1 < dict->count; i += 2)
        status = visit_under(w, dict->items[i], dict->items[i + 1]);
    return status;
}

static nt_status visit_object(walk *w, const nt_py_object *object)
{
    nt_py *argument = nt_py_item(object->arguments, 0);
    if (nt_py_is_global(object->maker, "collections", "OrderedDict"))
        return visit_dict(w, &object->base, argument);
    if (nt_py_is_global(object->maker, "collections", "defaultdict"))
        return visit_dict(w, &object->base, NULL);
    if (nt_py_is_global(object->maker, "torch", "Size") && nt_py_item(argument, 0))
        return visit_sequence(w, argument);
    bool is_taken = false;
    nt_status status =
        nt_torch_take_tensor(w->file, w->header, &object->base, leaf_name(w), &is_taken);
    return status == NT_OK && !is_taken ? skip(w, &object->base) : status;
}

static nt_status visit(walk *w, nt_py *value)
{
    if (value->is_entered || value->kind == NT_PY_NONE)
        return NT_OK;
    if (packed_type(value) != NT_PACKED_TYPE_COUNT)
        return add_metadata(w, &value, 1, false);
    if (charge(w, value->count) != NT_OK)
        return nt_failure();

    nt_status status = NT_OK;
    value->is_entered = true;
    if (value->kind == NT_PY_TUPLE || value->kind == NT_PY_LIST)
        status = visit_sequence(w, value);
    else if (value->kind == NT_PY_DICT)
        status = visit_dict(w, value, NULL);
    else if (value->kind == NT_PY_OBJECT)
        status = visit_object(w, nt_py_as_object(value));
    else
        status = skip(w, value);
    value->is_entered = false;
    return status;
}
/* NOLINTEND(misc-no-recursion) */

nt_status nt_torch_take_state(const nt_input *input, nt_header *header, const nt_torch_file *file,
                              nt_py *root)
{
    walk w = {.input = input, .header = header, .file = file};
    snprintf(w.name, sizeof w.name, "%s", input->key ? input->key : "");
    w.name_length = strlen(w.name);
    nt_status status = visit(&w, root);
    if (status != NT_OK)
        return status;
    if (header->tensor_count == 0 && file->count > 0 && header->skipped_count > 0 && !input->key) {
        header->format = NT_FORMAT_OTHER;
        return nt_fail(NT_ERR_FORMAT,
                       "its tensors are all inside objects that only running its code could make, "
                       "such as %.300s: save a state_dict() instead",
                       header->skipped[0]);
    }
    return nt_header_place_tensors(header, 0, input->file_bytes);
}
