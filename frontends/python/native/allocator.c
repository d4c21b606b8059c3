/* Working memory, workspaces and statistics. _memory.py makes arrays of them. */
#include "frontends/python/native/native.h"

#include "frontends/python/native/memory.h"
#include "frontends/python/native/wait.h"

#define WORKSPACE_CAPSULE "nettensors.workspace"

/* Ends the wait of a call that has returned `ptr`. */
static PyObject *to_memory(ntpy_wait *wait, void *ptr)
{
    nt_info info = {0};
    nt_status status = ptr ? nt_query(ptr, &info, sizeof info) : nt_last_status();
    if (ntpy_wait_end(wait, status))
        return ntpy_memory_new(ptr, info.bytes, nt_free, ptr);
    nt_free(ptr);
    return NULL;
}

static PyObject *allocate_with(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    Py_ssize_t bytes;
    int is_zeroed;
    if (!PyArg_ParseTuple(arguments, "np", &bytes, &is_zeroed))
        return NULL;
    ntpy_wait wait;
    ntpy_wait_begin(&wait, NULL);
    return to_memory(&wait, nt_alloc_with((size_t)bytes, 0, NULL, is_zeroed ? NT_ALLOC_ZEROED : 0));
}

static PyObject *allocate_temporary(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    Py_ssize_t bytes;
    if (!PyArg_ParseTuple(arguments, "n", &bytes))
        return NULL;
    ntpy_wait wait;
    ntpy_wait_begin(&wait, NULL);
    return to_memory(&wait, nt_alloc_temporary((size_t)bytes));
}

static PyObject *allocate_file(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *path;
    const char *dtype;
    Py_buffer shape;
    int replaces;
    if (!PyArg_ParseTuple(arguments, "ysy*p", &path, &dtype, &shape, &replaces))
        return NULL;
    ntpy_wait wait;
    ntpy_wait_begin(&wait, NULL);
    void *ptr = nt_alloc_file(path, dtype, shape.buf, (size_t)shape.len / sizeof(uint64_t),
                              replaces ? NT_FILE_REPLACE : 0);
    PyObject *memory = to_memory(&wait, ptr);
    PyBuffer_Release(&shape);
    return memory;
}

static PyObject *open_file(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *path;
    if (!PyArg_ParseTuple(arguments, "y", &path))
        return NULL;
    ntpy_wait wait;
    ntpy_wait_begin(&wait, NULL);
    return to_memory(&wait, nt_open_file(path, 0));
}

static PyObject *set_tag(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    void *ptr;
    const char *tag;
    if (!PyArg_ParseTuple(arguments, "O&s", ntpy_to_address, &ptr, &tag))
        return NULL;
    return ntpy_none_or_raise(nt_set_tag(ptr, tag));
}

static PyObject *flush(PyObject *Py_UNUSED(module), PyObject *address)
{
    void *ptr;
    if (!ntpy_to_address(address, &ptr))
        return NULL;
    ntpy_wait wait;
    ntpy_wait_begin(&wait, NULL);
    return ntpy_wait_end(&wait, nt_flush(ptr)) ? Py_NewRef(Py_None) : NULL;
}

/* ---- Workspaces */

static void free_workspace(PyObject *capsule)
{
    (void)nt_workspace_free(PyCapsule_GetPointer(capsule, WORKSPACE_CAPSULE));
}

static int to_workspace(PyObject *capsule, void *workspace)
{
    *(void **)workspace = PyCapsule_GetPointer(capsule, WORKSPACE_CAPSULE);
    return *(void **)workspace != NULL;
}

static PyObject *workspace_new(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    Py_ssize_t bytes;
    const char *tag;
    if (!PyArg_ParseTuple(arguments, "nz", &bytes, &tag))
        return NULL;
    ntpy_wait wait;
    ntpy_wait_begin(&wait, NULL);
    nt_workspace *workspace = nt_workspace_new((size_t)bytes, tag);
    PyObject *capsule = ntpy_wait_end(&wait, workspace ? NT_OK : nt_last_status())
                            ? PyCapsule_New(workspace, WORKSPACE_CAPSULE, free_workspace)
                            : NULL;
    if (!capsule)
        (void)nt_workspace_free(workspace);
    return capsule;
}

static PyObject *workspace_enter(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    nt_workspace *workspace;
    return to_workspace(capsule, &workspace) ? ntpy_none_or_raise(nt_workspace_enter(workspace))
                                             : NULL;
}

static PyObject *workspace_leave(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    nt_workspace *workspace;
    if (!to_workspace(capsule, &workspace))
        return NULL;
    ntpy_wait wait;
    ntpy_wait_begin(&wait, NULL);
    return ntpy_wait_end(&wait, nt_workspace_leave(workspace)) ? Py_NewRef(Py_None) : NULL;
}

/* Keeps the GIL, which makes the threads that share a scope take turns. */
static PyObject *workspace_allocate(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    nt_workspace *workspace;
    Py_ssize_t bytes;
    if (!PyArg_ParseTuple(arguments, "O&n", to_workspace, &workspace, &bytes))
        return NULL;
    void *ptr = nt_workspace_alloc(workspace, (size_t)bytes);
    return ptr ? PyLong_FromVoidPtr(ptr) : ntpy_raise();
}

/* ---- Statistics */

static int add_statistic(const nt_statistic *statistic, void *dict)
{
    PyObject *value = PyLong_FromUnsignedLongLong(statistic->value);
    bool failed = !value || PyDict_SetItemString(dict, statistic->name, value) < 0;
    Py_XDECREF(value);
    return failed;
}

static PyObject *stats(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    PyObject *dict = PyDict_New();
    if (!dict || nt_stats_walk(add_statistic, dict) == NT_OK)
        return dict;
    Py_DECREF(dict);
    return ntpy_raise();
}

static PyObject *reset_peaks(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    nt_stats_reset_peaks();
    Py_RETURN_NONE;
}

bool ntpy_add_allocator(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"allocate_with", allocate_with, METH_VARARGS, NULL},
        {"allocate_temporary", allocate_temporary, METH_VARARGS, NULL},
        {"allocate_file", allocate_file, METH_VARARGS, NULL},
        {"open_file", open_file, METH_VARARGS, NULL},
        {"set_tag", set_tag, METH_VARARGS, NULL},
        {"flush", flush, METH_O, NULL},
        {"workspace_new", workspace_new, METH_VARARGS, NULL},
        {"workspace_enter", workspace_enter, METH_O, NULL},
        {"workspace_leave", workspace_leave, METH_O, NULL},
        {"workspace_allocate", workspace_allocate, METH_VARARGS, NULL},
        {"stats", stats, METH_NOARGS, NULL},
        {"reset_peaks", reset_peaks, METH_NOARGS, NULL},
        {0}};
    return PyModule_AddFunctions(module, functions) == 0 && ntpy_add_devices(module) &&
           ntpy_add_numpy_handler(module);
}
