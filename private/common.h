/* The private API: what the front ends of the same build need beyond include/. It is exported as
 * NETTENSORS_PRIVATE, and may change in any release. This part is for all of them. */
#ifndef NT_PRIVATE_COMMON_H
#define NT_PRIVATE_COMMON_H

#include "common/log.h"
#include "common/options.h"
#include "nettensors/model.h"
#include "nettensors/remote.h"

/* Each is the function of common/ that has nt_ in place of ntx_. */
NT_API const nt_option_value *ntx_option(nt_option_id id);
NT_API void ntx_log(nt_log_level level, const char *format, ...) NT_PRINTF(2, 3);
NT_API void ntx_error_set(nt_status status, const char *format, ...) NT_PRINTF(2, 3);
NT_API void ntx_text_escape(char *out, size_t size, const char *text);
NT_API nt_status ntx_module_load(const char *name, const char *symbol, const void **address);

/* As nt_alloc_remote of a whole file, which may be empty, and tells its size. */
NT_API nt_status ntx_map_file(const char *url, void **address, size_t *bytes);

/* The caller is at the start of this range, and will read the rest of it in order. Say it again
 * before each piece. */
NT_API void ntx_hint_sequential(const void *ptr, size_t length);

/* Bytes of a tensor, counted as by nt_tensor_read. */
typedef struct ntx_tensor_range {
    const nt_tensor *tensor;
    uint64_t offset;
    size_t length;
    void *into; /* may be NULL */
} ntx_tensor_range;

/* As nt_read_ranges, for ranges within tensors that have no `data`. Sorts them. */
NT_API nt_status ntx_tensor_read_ranges(ntx_tensor_range *ranges, size_t count);

/* As nt_prefetch, of the parts of its files that a range of any tensor needs. */
NT_API void ntx_tensor_prefetch(ntx_tensor_range range);

enum {
    NT_INTERRUPT_POLL_MS = 100
};

/* Ends the waits of a thread early, as Python must for Ctrl-C. */
typedef struct ntx_interrupt {
    bool (*is_wanted)(void *context); /* may call the library; or NULL */
    void *context;
} ntx_interrupt;

/* Sets this thread's, and returns the one that it had. While the thread waits to open or list a
 * URL, or for a batch or a loan, it asks `is_wanted` now and then, and fails with NT_ERR_CANCELLED
 * if so. */
NT_API ntx_interrupt ntx_interrupt_swap(ntx_interrupt interrupt);

/* "cuda" or "opencl", with no device started; NULL, with the error set, if there is no device. */
NT_API const char *ntx_device_runtime(void);

#endif
