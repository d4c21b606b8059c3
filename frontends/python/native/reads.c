/* Moves the bytes of an open model. The caller keeps its Source alive meanwhile. */
#include "frontends/python/native/indirect.h"
#include "frontends/python/native/memory.h"
#include "frontends/python/native/wait.h"
#include "private/cli.h"
#include "private/python.h"

enum {
    BATCH_RANGES = 1 << 18 /* bounds the bookkeeping of a finely strided slice */
};

/* A row of the array that read_runs is given. */
typedef struct run {
    const void *ptr;
    size_t length;
} run;

typedef struct model_read {
    ntpy_wait wait;
    uint64_t done_bytes; /* in earlier batches */
    uint64_t total_bytes;
} model_read;

static int report(uint64_t done_bytes, uint64_t Py_UNUSED(total_bytes), void *context)
{
    model_read *r = context;
    return ntpy_wait_report(r->done_bytes + done_bytes, r->total_bytes, &r->wait);
}

/* A batch of runs, sorted by who can read them. Each array has room for all. */
typedef struct run_batch {
    nt_range *ranges;
    size_t count;
    ntx_tensor_range *indirect;
    size_t indirect_count;
    uint64_t bytes;
} run_batch;

static bool sort_runs(const run *runs, size_t count, char *into, run_batch *b)
{
    *b = (run_batch){.ranges = b->ranges, .indirect = b->indirect};
    for (const run *next = runs; next < runs + count; b->bytes += next++->length) {
        char *own_into = into ? into + b->bytes : NULL;
        if (!ntpy_is_indirect(next->ptr))
            b->ranges[b->count++] = (nt_range){next->ptr, next->length, own_into};
        else if (ntpy_indirect_find(next->ptr, next->length, &b->indirect[b->indirect_count]))
            b->indirect[b->indirect_count++].into = own_into;
        else
            return false;
    }
    return true;
}

static bool read_batch(const run_batch *b, model_read *r, PyObject *progress, bool scattered)
{
    ntpy_wait_begin(&r->wait, progress);
    nt_status status = scattered ? ntx_read_scattered(b->ranges, b->count)
                                 : nt_read_ranges(b->ranges, b->count, report, r);
    if (status == NT_OK && b->indirect_count > 0) {
        status = ntx_tensor_read_ranges(b->indirect, b->indirect_count);
        if (status == NT_OK)
            report(b->bytes, b->bytes, r);
    }
    r->done_bytes += b->bytes;
    return ntpy_wait_end(&r->wait, status);
}

static bool read_in_batches(const run *runs, size_t count, char *into, PyObject *progress,
                            bool scattered)
{
    size_t room = Py_MIN(count, BATCH_RANGES) + 1;
    run_batch b = {.ranges = malloc(room * sizeof *b.ranges),
                   .indirect = malloc(room * sizeof *b.indirect)};
    bool is_read = b.ranges && b.indirect;
    if (!is_read)
        PyErr_NoMemory();
    model_read r = {0};
    for (size_t i = 0; i < count; i++)
        r.total_bytes += runs[i].length;

    for (size_t first = 0; is_read && first < count; first += BATCH_RANGES) {
        is_read = sort_runs(runs + first, Py_MIN(count - first, BATCH_RANGES),
                            into ? into + r.done_bytes : NULL, &b) &&
                  read_batch(&b, &r, progress, scattered);
    }
    free(b.ranges);
    free(b.indirect);
    return is_read;
}

static PyObject *read_runs(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    Py_buffer runs;
    void *into;
    PyObject *progress;
    int scattered = false;
    if (!PyArg_ParseTuple(arguments, "y*O&O|p", &runs, ntpy_to_address, &into, &progress,
                          &scattered))
        return NULL;
    bool read =
        read_in_batches(runs.buf, (size_t)runs.len / sizeof(run), into, progress, scattered);
    PyBuffer_Release(&runs);
    return read ? Py_NewRef(Py_None) : NULL;
}

static bool prefetch_run(run next)
{
    if (!ntpy_is_indirect(next.ptr))
        return nt_prefetch(next.ptr, next.length) == NT_OK || ntpy_raise();
    ntx_tensor_range range;
    if (!ntpy_indirect_find(next.ptr, next.length, &range))
        return false;
    ntx_tensor_prefetch(range);
    return true;
}

static PyObject *prefetch_runs(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    Py_buffer buffer;
    if (!PyArg_ParseTuple(arguments, "y*", &buffer))
        return NULL;
    const run *runs = buffer.buf;
    bool is_begun = true;
    for (size_t i = 0; is_begun && i < (size_t)buffer.len / sizeof *runs; i++)
        is_begun = prefetch_run(runs[i]);
    PyBuffer_Release(&buffer);
    return is_begun ? Py_NewRef(Py_None) : NULL;
}

/* Only once a model has been opened. A cache that cannot be measured cannot be used either. */
static PyObject *cache_capacity_bytes(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
    ntx_cache_usage usage;
    ntpy_wait wait;
    uint64_t bytes = 0;
    ntpy_wait_begin(&wait, Py_None);
    if (ntx_cache_measure(&usage) == NT_OK)
        bytes = Py_MIN(usage.limit_bytes, usage.disk_bytes + usage.free_bytes);
    return ntpy_wait_end(&wait, NT_OK) ? PyLong_FromUnsignedLongLong(bytes) : NULL;
}

bool ntpy_add_reads(PyObject *module)
{
    static PyMethodDef functions[] = {
        {"read_runs", read_runs, METH_VARARGS, NULL},
        {"prefetch_runs", prefetch_runs, METH_VARARGS, NULL},
        {"cache_capacity_bytes", cache_capacity_bytes, METH_NOARGS, NULL},
        {0}};
    return PyModule_AddFunctions(module, functions) == 0;
}
