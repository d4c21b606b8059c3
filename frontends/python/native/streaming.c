/* What nettensors._streaming needs beyond a model's tensors: a directory's other files, and a say
 * in what the cache keeps. */
#include "frontends/python/native/indirect.h"
#include "frontends/python/native/memory.h"
#include "frontends/python/native/wait.h"

#include "private/python.h"

static PyObject *list_directory(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *url;
    if (!PyArg_ParseTuple(arguments, "y", &url))
        return NULL;
    char *listing = NULL;
    ntpy_wait wait;
    ntpy_wait_begin(&wait, NULL);
    bool listed = ntpy_wait_end(&wait, ntx_list(url, &listing));
    PyObject *result = listed ? PyBytes_FromString(listing) : NULL;
    free(listing);
    return result;
}

static PyObject *url_below(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *directory;
    const char *name;
    char *url = NULL;
    if (!PyArg_ParseTuple(arguments, "yy", &directory, &name))
        return NULL;
    PyObject *result =
        ntx_url_below(directory, name, &url) == NT_OK ? PyBytes_FromString(url) : ntpy_raise();
    free(url);
    return result;
}

static PyObject *map_file(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *url;
    if (!PyArg_ParseTuple(arguments, "y", &url))
        return NULL;
    void *file = NULL;
    size_t bytes = 0;
    ntpy_wait wait;
    ntpy_wait_begin(&wait, NULL);
    if (ntpy_wait_end(&wait, ntx_map_file(url, &file, &bytes)))
        return ntpy_memory_new(file, bytes, nt_free, file);
    nt_free(file);
    return NULL;
}

static PyObject *override_variables(PyObject *Py_UNUSED(module), PyObject *variables)
{
    static _Thread_local PyObject *kept;
    const char *text = variables == Py_None ? NULL : PyBytes_AsString(variables);
    if (PyErr_Occurred())
        return NULL;
    ntx_variables_override(text);
    Py_XDECREF(kept);
    kept = text ? Py_NewRef(variables) : NULL;
    Py_RETURN_NONE;
}

static PyObject *is_remote(PyObject *Py_UNUSED(module), PyObject *address)
{
    void *ptr;
    if (!ntpy_to_address(address, &ptr))
        return NULL;
    return PyBool_FromLong(ntpy_is_indirect(ptr) || ntx_view_is_possible(ptr));
}

static PyObject *begin_bypass(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    void *ptr;
    Py_ssize_t bytes;
    Py_ssize_t ahead_bytes;
    if (!PyArg_ParseTuple(arguments, "O&nn", ntpy_to_address, &ptr, &bytes, &ahead_bytes))
        return NULL;
    return ntpy_none_or_raise(ntx_bypass_begin(ptr, (size_t)bytes, (size_t)ahead_bytes));
}

static PyObject *end_bypass(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    void *ptr;
    Py_ssize_t bytes;
    if (!PyArg_ParseTuple(arguments, "O&n", ntpy_to_address, &ptr, &bytes))
        return NULL;
    return ntpy_none_or_raise(ntx_bypass_end(ptr, (size_t)bytes));
}

/* Only once a model has been opened, which loads the options. */
static PyObject *bypass_max_bytes(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
    return PyLong_FromUnsignedLongLong(ntx_bypass_max_bytes());
}

static PyObject *log_warning(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *text;
    if (!PyArg_ParseTuple(arguments, "y", &text))
        return NULL;
    ntx_log(NT_LOG_WARN, "%s", text);
    Py_RETURN_NONE;
}

bool ntpy_add_streaming(PyObject *module)
{
    static PyMethodDef functions[] = {{"list_directory", list_directory, METH_VARARGS, NULL},
                                      {"url_below", url_below, METH_VARARGS, NULL},
                                      {"map_file", map_file, METH_VARARGS, NULL},
                                      {"override_variables", override_variables, METH_O, NULL},
                                      {"is_remote", is_remote, METH_O, NULL},
                                      {"begin_bypass", begin_bypass, METH_VARARGS, NULL},
                                      {"end_bypass", end_bypass, METH_VARARGS, NULL},
                                      {"bypass_max_bytes", bypass_max_bytes, METH_NOARGS, NULL},
                                      {"warn", log_warning, METH_VARARGS, NULL},
                                      {0}};
    return PyModule_AddFunctions(module, functions) == 0;
}
