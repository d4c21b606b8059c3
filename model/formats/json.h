/* JSON in bounded memory. Jansson's tree can take seventy times the bytes of its text, so the large
 * objects are walked here, member by member, and Jansson gets one small value at a time. */
#ifndef NT_MODEL_FORMATS_JSON_H
#define NT_MODEL_FORMATS_JSON_H

#include <jansson.h>

#include "model/formats/table/header.h"

typedef struct nt_json {
    const char *text;
    size_t length;
    size_t at;
    nt_header *header; /* what is being filled */
} nt_json;

/* Must take the member's value, by nt_json_value or nt_json_walk. `key` holds no NUL, and lasts
 * only for the call. */
typedef nt_status nt_json_member_fn(nt_json *json, const char *key);

/* Calls `member` for each member of the object that comes next. `what` names it in a failure. */
nt_status nt_json_walk(nt_json *json, const char *what, nt_json_member_fn *member);

/* The same for a whole text, which may end only in white space. */
nt_status nt_json_walk_all(nt_json *json, const char *what, nt_json_member_fn *member);

/* Parses the value that comes next, for json_decref. */
nt_status nt_json_value(nt_json *json, json_t **value);
nt_status nt_json_skip(nt_json *json);

/* The first character of the value that comes next; NUL at the end. */
char nt_json_peek(nt_json *json);

/* A member function that adds texts, numbers and booleans to the metadata, and skips the rest. */
nt_status nt_json_take_metadata(nt_json *json, const char *key);

#endif
