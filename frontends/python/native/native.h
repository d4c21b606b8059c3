/* nettensors._native: what its parts share. It uses only Python's stable ABI. Unless it says
 * otherwise, a function here needs the GIL, and fails by raising an exception. */
#ifndef NT_FRONTENDS_PYTHON_NATIVE_NATIVE_H
#define NT_FRONTENDS_PYTHON_NATIVE_NATIVE_H

#include <Python.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "nettensors.h"

/* Each part adds its types and functions to the module. */
bool ntpy_add_memory(PyObject *module);
bool ntpy_add_dlpack(PyObject *module);
bool ntpy_add_source(PyObject *module);
bool ntpy_add_reads(PyObject *module);
bool ntpy_add_views(PyObject *module);
bool ntpy_add_streaming(PyObject *module);
bool ntpy_add_frameworks(PyObject *module);
bool ntpy_add_allocator(PyObject *module);

/* Python's tables hold functions as `void *`, which ISO C does not provide for. */
#define NTPY_SLOT(slot, function)                                                                  \
    {                                                                                              \
        slot, __extension__(void *)(function)                                                      \
    }

/* Makes a type, and adds it to the module. The result lasts for good. */
PyTypeObject *ntpy_add_type(PyObject *module, PyType_Spec *spec);

/* The last step of such a type's tp_dealloc. */
void ntpy_free_object(PyObject *self);

/* Raises this thread's last failure, unless an exception is already on its way. Returns NULL. */
PyObject *ntpy_raise(void);

/* None for NT_OK; else as ntpy_raise. */
PyObject *ntpy_none_or_raise(nt_status status);

/* An "O&" converter from an int to a `void *`. */
int ntpy_to_address(PyObject *number, void *address);

/* The parts that ntpy_add_allocator adds besides its own. */
bool ntpy_add_devices(PyObject *module);
bool ntpy_add_numpy_handler(PyObject *module);

#endif
