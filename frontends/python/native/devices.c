/* The calls of nettensors/device.h. The caller keeps the memory alive meanwhile. */
#include "frontends/python/native/native.h"
#include "frontends/python/native/wait.h"

static PyObject *acquire(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    void *ptr;
    Py_ssize_t bytes;
    int device;
    int access;
    void *stream;
    if (!PyArg_ParseTuple(arguments, "O&niiO&", ntpy_to_address, &ptr, &bytes, &device, &access,
                          ntpy_to_address, &stream))
        return NULL;
    void *address = NULL;
    ntpy_wait wait;
    ntpy_wait_begin(&wait, NULL);
    nt_status status = nt_acquire(ptr, (size_t)bytes, device, (nt_access)access, stream, &address);
    PyObject *result = ntpy_wait_end(&wait, status) ? PyLong_FromVoidPtr(address) : NULL;
    if (!result && status == NT_OK)
        (void)nt_release(ptr, (size_t)bytes, device, stream);
    return result;
}

static PyObject *release(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    void *ptr;
    Py_ssize_t bytes;
    int device;
    void *stream;
    if (!PyArg_ParseTuple(arguments, "O&niO&", ntpy_to_address, &ptr, &bytes, &device,
                          ntpy_to_address, &stream))
        return NULL;
    ntpy_wait wait;
    ntpy_wait_begin(&wait, NULL);
    nt_status status = nt_release(ptr, (size_t)bytes, device, stream);
    return ntpy_wait_end(&wait, status) ? Py_NewRef(Py_None) : NULL;
}

/* nt_query speaks only of the thread's device. */
static bool has_copy(const void *ptr, int device)
{
    nt_info info;
    int own = nt_get_device();
    if (nt_set_device(device) != NT_OK)
        return false;
    bool has = nt_query(ptr, &info, sizeof info) == NT_OK && info.device_ptr != ptr;
    (void)nt_set_device(own);
    return has;
}

static PyObject *is_promoted(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    void *ptr;
    int device;
    if (!PyArg_ParseTuple(arguments, "O&i", ntpy_to_address, &ptr, &device))
        return NULL;
    ntpy_wait wait;
    ntpy_wait_begin(&wait, NULL);
    bool has = has_copy(ptr, device);
    return ntpy_wait_end(&wait, NT_OK) ? PyBool_FromLong(has) : NULL;
}

static PyObject *promote(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    void *ptr;
    Py_ssize_t bytes;
    int device;
    if (!PyArg_ParseTuple(arguments, "O&ni", ntpy_to_address, &ptr, &bytes, &device))
        return NULL;
    ntpy_wait wait;
    ntpy_wait_begin(&wait, NULL);
    return ntpy_wait_end(&wait, nt_promote(ptr, (size_t)bytes, device)) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *demote(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    void *ptr;
    Py_ssize_t bytes;
    if (!PyArg_ParseTuple(arguments, "O&n", ntpy_to_address, &ptr, &bytes))
        return NULL;
    ntpy_wait wait;
    ntpy_wait_begin(&wait, NULL);
    return ntpy_wait_end(&wait, nt_demote(ptr, (size_t)bytes)) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *trim(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int device;
    unsigned long long wanted_bytes;
    if (!PyArg_ParseTuple(arguments, "iK", &device, &wanted_bytes))
        return NULL;
    uint64_t given_bytes = 0;
    ntpy_wait wait;
    ntpy_wait_begin(&wait, NULL);
    nt_status status = nt_device_trim(device, wanted_bytes, &given_bytes);
    return ntpy_wait_end(&wait, status) ? PyLong_FromUnsignedLongLong(given_bytes) : NULL;
}

static PyObject *device_runtime(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    ntpy_wait wait;
    ntpy_wait_begin(&wait, NULL);
    const char *name = ntx_device_runtime();
    return ntpy_wait_end(&wait, name ? NT_OK : nt_last_status()) ? PyUnicode_FromString(name)
                                                                 : NULL;
}

static PyObject *device_count(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    ntpy_wait wait;
    ntpy_wait_begin(&wait, NULL);
    int count = nt_device_count();
    return ntpy_wait_end(&wait, NT_OK) ? PyLong_FromLong(count) : NULL;
}

static PyObject *device_info(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int device;
    if (!PyArg_ParseTuple(arguments, "i", &device))
        return NULL;
    nt_device_info info;
    ntpy_wait wait;
    ntpy_wait_begin(&wait, NULL);
    if (!ntpy_wait_end(&wait, nt_device_query(device, &info, sizeof info)))
        return NULL;
    return Py_BuildValue("ssKKKNNN", info.runtime, info.name, (unsigned long long)info.memory_bytes,
                         (unsigned long long)info.limit_bytes, (unsigned long long)info.used_bytes,
                         PyLong_FromVoidPtr(info.context), PyLong_FromVoidPtr(info.handle),
                         PyLong_FromVoidPtr(info.stream));
}

bool ntpy_add_devices(PyObject *module)
{
    static PyMethodDef functions[] = {{"acquire", acquire, METH_VARARGS, NULL},
                                      {"release", release, METH_VARARGS, NULL},
                                      {"is_promoted", is_promoted, METH_VARARGS, NULL},
                                      {"promote", promote, METH_VARARGS, NULL},
                                      {"demote", demote, METH_VARARGS, NULL},
                                      {"trim", trim, METH_VARARGS, NULL},
                                      {"device_runtime", device_runtime, METH_NOARGS, NULL},
                                      {"device_count", device_count, METH_NOARGS, NULL},
                                      {"device_info", device_info, METH_VARARGS, NULL},
                                      {0}};
    return PyModule_AddFunctions(module, functions) == 0;
}
