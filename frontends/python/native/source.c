/* Source: an open nt_model. It is closed when the last reference to it goes. */
#include "frontends/python/native/indirect.h"
#include "frontends/python/native/wait.h"
#include "private/python.h"

typedef struct source {
    PyObject base;
    nt_model *model;
    ntpy_indirect indirect;
} source;

static nt_model *model_of(PyObject *self)
{
    return ((source *)self)->model;
}

static PyObject *source_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords))
{
    const char *url;
    if (!PyArg_ParseTuple(arguments, "y", &url))
        return NULL;
    source *self = PyObject_New(source, type);
    if (!self)
        return NULL;
    self->indirect = (ntpy_indirect){0};
    ntpy_wait wait;
    ntpy_wait_begin(&wait, NULL);
    if (!ntpy_wait_end(&wait, nt_model_open(url, &self->model)) ||
        !ntpy_indirect_add(&self->indirect, self->model))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void dealloc(PyObject *self)
{
    ntpy_indirect_remove(&((source *)self)->indirect);
    PyThreadState *thread = PyEval_SaveThread();
    nt_model_close(model_of(self));
    PyEval_RestoreThread(thread);
    ntpy_free_object(self);
}

/* A file's text need not be UTF-8. This keeps its bytes, as os.fsdecode does. */
static PyObject *to_text(const char *text, size_t length)
{
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)length, "surrogateescape");
}

static PyObject *to_name(const char *name)
{
    return to_text(name, strlen(name));
}

/* Takes over `item`, which may be NULL. Drops the list on failure. */
static void append(PyObject **list, PyObject *item)
{
    if (!item || PyList_Append(*list, item) < 0)
        Py_CLEAR(*list);
    Py_XDECREF(item);
}

static PyObject *to_tuple(const uint64_t *numbers, size_t count)
{
    PyObject *tuple = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; tuple && i < count; i++) {
        PyObject *number = PyLong_FromUnsignedLongLong(numbers[i]);
        if (!number || PyTuple_SetItem(tuple, (Py_ssize_t)i, number) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *tensors(PyObject *self, PyObject *Py_UNUSED(none))
{
    PyObject *list = PyList_New(0);
    const ntpy_indirect *indirect = &((source *)self)->indirect;
    const nt_tensor *t;
    for (size_t i = 0; list && (t = nt_model_tensor(model_of(self), i)); i++)
        append(&list,
               Py_BuildValue("NNnsNIIINKN", to_name(t->name),
                             PyLong_FromVoidPtr(ntpy_indirect_address(indirect, i)),
                             (Py_ssize_t)t->bytes, t->dtype, to_tuple(t->shape, t->rank),
                             t->block_elements, t->block_bytes, t->flags, to_name(t->file),
                             (unsigned long long)t->offset,
                             t->strides ? to_tuple(t->strides, t->rank) : Py_NewRef(Py_None)));
    return list;
}

/* NOLINTNEXTLINE(misc-no-recursion): the parser bounds the nesting. */
static PyObject *to_value(nt_value value)
{
    switch (value.kind) {
    case NT_VALUE_TEXT:
        return to_text(value.as.text, value.length);
    case NT_VALUE_INTEGER:
        return PyLong_FromLongLong(value.as.integer);
    case NT_VALUE_LARGE:
        return PyLong_FromUnsignedLongLong(value.as.large);
    case NT_VALUE_REAL:
        return PyFloat_FromDouble(value.as.real);
    case NT_VALUE_BOOL:
        return PyBool_FromLong(value.as.integer);
    case NT_VALUE_ARRAY:
        break;
    }
    PyObject *list = PyList_New(0);
    for (nt_value item; list && nt_value_next(&value, &item);)
        append(&list, to_value(item));
    return list;
}

static PyObject *metadata(PyObject *self, PyObject *Py_UNUSED(none))
{
    if (!ntx_model_has_metadata(model_of(self)))
        Py_RETURN_NONE;
    PyObject *list = PyList_New(0);
    const char *key;
    nt_value value;
    for (size_t i = 0; list && (key = nt_model_metadata_at(model_of(self), i, &value)); i++)
        append(&list, Py_BuildValue("NN", to_name(key), to_value(value)));
    return list;
}

static PyObject *match(PyObject *self, PyObject *arguments)
{
    const char *pattern;
    PyObject *list = PyArg_ParseTuple(arguments, "y", &pattern) ? PyList_New(0) : NULL;
    const nt_tensor *tensor;
    for (size_t at = 0; list && (tensor = nt_model_match(model_of(self), pattern, &at));)
        append(&list, to_name(tensor->name));
    return list;
}

static PyObject *version(PyObject *self, PyObject *Py_UNUSED(none))
{
    PyThreadState *thread = PyEval_SaveThread();
    nt_key key = ntx_model_version(model_of(self));
    PyEval_RestoreThread(thread);
    return PyUnicode_FromString(key.hex);
}

static PyObject *pinned_url(PyObject *self, PyObject *Py_UNUSED(none))
{
    return Py_BuildValue("y", ntx_model_pinned_url(model_of(self)));
}

/* The GIL keeps it to one thread. */
static PyObject *hint(PyObject *self, PyObject *arguments, void (*give)(nt_model *, size_t))
{
    Py_ssize_t index;
    if (!PyArg_ParseTuple(arguments, "n", &index))
        return NULL;
    give(model_of(self), (size_t)index);
    Py_RETURN_NONE;
}

static PyObject *hint_read(PyObject *self, PyObject *arguments)
{
    return hint(self, arguments, ntx_hint_tensor_read);
}

static PyObject *hint_from(PyObject *self, PyObject *arguments)
{
    return hint(self, arguments, ntx_hint_tensors_from);
}

static PyObject *without_secrets(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *url;
    char *name = PyArg_ParseTuple(arguments, "y", &url) ? ntx_url_without_secrets(url) : NULL;
    PyObject *result = name ? PyBytes_FromString(name) : ntpy_raise();
    free(name);
    return result;
}

bool ntpy_add_source(PyObject *module)
{
    static PyMethodDef methods[] = {
        {"tensors", tensors, METH_NOARGS, NULL},       {"metadata", metadata, METH_NOARGS, NULL},
        {"match", match, METH_VARARGS, NULL},          {"version", version, METH_NOARGS, NULL},
        {"pinned_url", pinned_url, METH_NOARGS, NULL}, {"hint_read", hint_read, METH_VARARGS, NULL},
        {"hint_from", hint_from, METH_VARARGS, NULL},  {0}};
    static PyType_Slot slots[] = {NTPY_SLOT(Py_tp_new, source_new),
                                  NTPY_SLOT(Py_tp_dealloc, dealloc),
                                  {Py_tp_methods, methods},
                                  {0}};
    static PyType_Spec spec = {
        .name = "nettensors._native.Source", .basicsize = sizeof(source), .slots = slots};
    static PyMethodDef functions[] = {{"without_secrets", without_secrets, METH_VARARGS, NULL},
                                      {0}};
    return ntpy_add_type(module, &spec) && PyModule_AddFunctions(module, functions) == 0;
}
