/* What PyTorch and CuPy need of a device, beyond the functions that PyTorch calls by itself. */
#include "frontends/python/native/native.h"
#include "frontends/python/native/wait.h"

/* Each row of the array is an nt_range. */
static PyObject *upload(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    Py_buffer ranges;
    int device;
    void *stream;
    PyObject *progress;
    if (!PyArg_ParseTuple(arguments, "y*iO&O", &ranges, &device, ntpy_to_address, &stream,
                          &progress))
        return NULL;
    ntpy_wait wait;
    ntpy_wait_begin(&wait, progress);
    nt_status status = ntx_upload(ranges.buf, (size_t)ranges.len / sizeof(nt_range), device, stream,
                                  ntpy_wait_report, &wait);
    bool is_done = ntpy_wait_end(&wait, status);
    PyBuffer_Release(&ranges);
    return is_done ? Py_NewRef(Py_None) : NULL;
}

static PyObject *take_segment(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    Py_ssize_t bytes;
    int device;
    if (!PyArg_ParseTuple(arguments, "ni", &bytes, &device))
        return NULL;
    void *address = NULL;
    ntpy_wait wait;
    ntpy_wait_begin(&wait, NULL);
    nt_status status = ntx_segment_take((size_t)bytes, device, NULL, &address);
    PyObject *result = ntpy_wait_end(&wait, status) ? PyLong_FromVoidPtr(address) : NULL;
    if (!result)
        ntx_segment_free(address, 0, device, NULL);
    return result;
}

static PyObject *free_segment(PyObject *Py_UNUSED(module), PyObject *number)
{
    void *address;
    if (!ntpy_to_address(number, &address))
        return NULL;
    ntpy_wait wait;
    ntpy_wait_begin(&wait, NULL);
    ntx_segment_free(address, 0, 0, NULL);
    return ntpy_wait_end(&wait, NT_OK) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *set_torch_check(PyObject *Py_UNUSED(module), PyObject *number)
{
    void *address;
    if (!ntpy_to_address(number, &address))
        return NULL;
    ntx_torch_set_check(__extension__(ntx_torch_check_fn *) address);
    Py_RETURN_NONE;
}

static PyObject *tuple_of(ntx_torch_stat stat)
{
    return Py_BuildValue("KKKK", (unsigned long long)stat.current, (unsigned long long)stat.peak,
                         (unsigned long long)stat.allocated, (unsigned long long)stat.freed);
}

static PyObject *torch_usage(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int device;
    int resets_peaks;
    int resets_totals;
    if (!PyArg_ParseTuple(arguments, "ipp", &device, &resets_peaks, &resets_totals))
        return NULL;
    ntx_torch_usage usage;
    ntx_torch_read_usage(device, resets_peaks, resets_totals, &usage);
    return Py_BuildValue("NNNK", tuple_of(usage.stats[NTX_TORCH_TENSORS]),
                         tuple_of(usage.stats[NTX_TORCH_ALLOCATED_BYTES]),
                         tuple_of(usage.stats[NTX_TORCH_RESERVED_BYTES]),
                         (unsigned long long)usage.failures);
}

bool ntpy_add_frameworks(PyObject *module)
{
    static PyMethodDef functions[] = {{"upload", upload, METH_VARARGS, NULL},
                                      {"take_segment", take_segment, METH_VARARGS, NULL},
                                      {"free_segment", free_segment, METH_O, NULL},
                                      {"set_torch_check", set_torch_check, METH_O, NULL},
                                      {"torch_usage", torch_usage, METH_VARARGS, NULL},
                                      {0}};
    return PyModule_AddFunctions(module, functions) == 0;
}
