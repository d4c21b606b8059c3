/* Fetching ahead of a program that loads a whole model from a mapping. Pure policy.
 *
 * PyTorch *takes* each tensor by reading its first byte, and *uses* it only later. Both go roughly
 * in the natural order of the names, which is not that of the bytes. To read-ahead these are lone
 * accesses and short scans, and each waits for a round trip or more.
 *
 * If the model fits in the cache, then once a few tensors have been taken, each that is taken is
 * fetched. If not, that would evict others before their use. So only the first blocks of the next
 * are fetched, for their taking, and a tensor is fetched when it is used.
 *
 * Either way, the tensors that follow it in its group are fetched up to a window ahead, and paid
 * for with credit. Taking tensors earns that, and so does using those that were foretold. So a
 * program that takes one tensor, or rows of one, earns nothing, and wrong guesses soon stop. */
#ifndef NT_CACHE_PREFETCH_MODEL_LOAD_H
#define NT_CACHE_PREFETCH_MODEL_LOAD_H

#include "common/spans.h"
#include "nettensors/model.h"

typedef struct nt_loaded_tensor nt_loaded_tensor;

/* All zero expects no tensors. */
typedef struct nt_model_load {
    nt_loaded_tensor *tensors; /* by offset */
    size_t count;
    uint64_t takings;
    uint64_t uses;
    uint64_t credit_blocks;
} nt_model_load;

typedef struct nt_model_load_limits {
    uint64_t model_blocks; /* of all its files */
    uint64_t capacity_blocks;
    uint64_t window_blocks;
    double ratio;     /* of blocks fetched to blocks taken */
    bool is_scanning; /* the access goes on from others */
} nt_model_load_limits;

/* What to fetch. Start with all zero, and clear both. */
typedef struct nt_model_load_advice {
    nt_spans heads; /* the program is about to wait for these */
    nt_spans ahead;
} nt_model_load_advice;

/* `tensors` are by rising offset. False if the heap is full. */
bool nt_model_load_init(nt_model_load *load, const nt_tensor *tensors, size_t count);
void nt_model_load_clear(nt_model_load *load);

/* Whether enough tensors have been taken. */
bool nt_model_load_is_evident(const nt_model_load *load);

/* The page at `offsets` has been accessed. */
void nt_model_load_touch(nt_model_load *load, nt_span offsets, nt_model_load_limits limits,
                         nt_model_load_advice *advice);

#endif
