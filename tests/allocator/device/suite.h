/* The tests that run on every rig, and their helpers. Tensors here are arrays of 32-bit words. */
#ifndef NT_TESTS_ALLOCATOR_DEVICE_SUITE_H
#define NT_TESTS_ALLOCATOR_DEVICE_SUITE_H

#include "tests/allocator/device/rig.h"
#include "tests/allocator/harness.h"

int run_coherence_tests(void);
int run_limit_tests(void);
int run_torch_allocator_tests(void);
int run_promotion_tests(void);
int run_random_tests(void);
int run_staging_tests(void);
int run_stall_tests(void);
int run_steady_state_tests(void);
int run_stranding_tests(void);
int run_standin_tests(void);
int run_cuda_rule_tests(void);
int run_torch_on_cuda_tests(void);

/* Plays a part that needs a process of its own, if `name` is one. It does not return then. */
void play_cuda_part(const char *name);

/* What the process does when it is started with "exit", and with a path. */
int exit_with_work_in_flight(void);
int exit_with_a_file_on_the_device(const char *path);

nt_device_info device_info(int device);

/* words[i] = first + i. */
uint32_t *new_counting(size_t bytes, uint32_t first);

/* Acquires, launches and releases, with host pointers in `kernel`. Safe on any thread. */
nt_status run_on_device(int device, void *stream, rig_kernel kernel);

nt_status add_on_device(int device, void *stream, uint32_t *words, size_t bytes, uint32_t amount);

/* Acquires the words on the host, and tells whether they count up from `first`. */
bool counts_from(const uint32_t *words, size_t bytes, uint32_t first);

/* As new_counting, but pinned already, and with the staging buffer made. Pinning waits for the
 * whole device, so a test does it before it stalls a stream. */
uint32_t *new_pinned(size_t bytes, uint32_t first);

/* Acquires for reading, and releases. */
nt_status visit(const void *ptr, size_t bytes, int device, void *stream);

#endif
