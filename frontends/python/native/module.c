#include "frontends/python/native/native.h"

#include <dlfcn.h>

#include "common/module.h"
#include "private/python.h"

PyTypeObject *ntpy_add_type(PyObject *module, PyType_Spec *spec)
{
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(spec);
    if (type && PyModule_AddType(module, type) < 0)
        Py_CLEAR(type);
    return type;
}

void ntpy_free_object(PyObject *self)
{
    PyObject *type = (PyObject *)Py_TYPE(self);
    PyObject_Free(self);
    Py_DECREF(type);
}

PyObject *ntpy_raise(void)
{
    if (PyErr_Occurred())
        return NULL;
    int status = (int)nt_last_status();
    const char *text = nt_last_error();
    PyObject *message = PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace");
    PyObject *errors = message ? PyImport_ImportModule("nettensors._errors") : NULL;
    PyObject *error =
        errors ? PyObject_CallMethod(errors, "error_for", "iO", status, message) : NULL;
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    Py_XDECREF(errors);
    Py_XDECREF(message);
    return NULL;
}

PyObject *ntpy_none_or_raise(nt_status status)
{
    return status == NT_OK ? Py_NewRef(Py_None) : ntpy_raise();
}

int ntpy_to_address(PyObject *number, void *address)
{
    *(void **)address = PyLong_AsVoidPtr(number);
    return !PyErr_Occurred();
}

/* The one that is loaded, which under the preload need not be the one that the package carries. */
static PyObject *library_path(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
    Dl_info library;
    char *path = dladdr(nt_version(), &library) ? realpath(library.dli_fname, NULL) : NULL;
    PyObject *result = path ? PyUnicode_DecodeFSDefault(path) : PyErr_SetFromErrno(PyExc_OSError);
    free(path);
    return result;
}

/* With the rest of our native code, rather than in front of the first request. This starts nothing,
 * and a failure is reported by the first URL that needs the module. */
static void load_libcurl(void)
{
    /* A process gets one libssl.so.3. If Python brings its own, the system's may be too old for it.
     */
    Py_XDECREF(PyImport_ImportModule("_ssl"));
    if (PyErr_ExceptionMatches(PyExc_ImportError))
        PyErr_Clear();
    const void *unused;
    (void)ntx_module_load("curl", NT_HTTP_SYMBOL, &unused);
}

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void)
{
    static PyMethodDef functions[] = {
        {"library_path", library_path, METH_NOARGS, "The path of libnettensors.so."}, {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "nettensors._native",
                                     .m_size = -1, .m_methods = functions};
    load_libcurl();
    PyObject *module = PyErr_Occurred() ? NULL : PyModule_Create(&definition);
    bool made = module && PyModule_AddStringConstant(module, "version", nt_version()) == 0 &&
                ntpy_add_memory(module) && ntpy_add_dlpack(module) && ntpy_add_source(module) &&
                ntpy_add_reads(module) && ntpy_add_views(module) && ntpy_add_allocator(module) &&
                ntpy_add_streaming(module) && ntpy_add_frameworks(module);
    if (!made)
        Py_CLEAR(module);
    return module;
}
