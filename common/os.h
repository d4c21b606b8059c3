/* The few things that we ask of the operating system in more than one directory. */
#ifndef NT_COMMON_OS_H
#define NT_COMMON_OS_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/types.h>
#include <time.h>

#include "common/error.h"

#define NT_NEVER UINT64_MAX

uint64_t nt_now_ns(void);  /* monotonic */
uint64_t nt_now_ms(void);  /* monotonic: the clock of every deadline */
uint64_t nt_wall_us(void); /* since 1970: for times that other processes read */
struct timespec nt_timespec(uint64_t ms);

static inline uint64_t nt_timespec_ns(struct timespec time)
{
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

void nt_sleep_ms(uint64_t ms);

size_t nt_page_bytes(void);

/* Differs between calls and processes. Not for secrets. */
uint64_t nt_random(void);

/* Starts a joinable thread that takes none of the program's signals. `name` has at most 15 bytes.
 */
nt_status nt_thread_start(pthread_t *thread, const char *name, void (*run)(void *), void *argument);

/* Sleeps while *word == expected, until the deadline; may return early. Both are safe in a signal
 * handler, but change errno. Waking a word whose memory has gone is harmless. */
void nt_futex_wait(_Atomic uint32_t *word, uint32_t expected, uint64_t deadline_ms);
void nt_futex_wake(_Atomic uint32_t *word);

/* Moves a new descriptor off 0, 1 and 2. A program that has closed those may still print, and that
 * must not land in a file of ours. Passes -1 on; or closes `fd`, and is -1 with errno. */
int nt_fd_above_standard(int fd);

/* pread that stops only at the end of the file. Returns the bytes read, or -1 with errno. */
ssize_t nt_read_at(int fd, void *into, size_t length, uint64_t offset);

/* pwrite of every byte. False with errno. */
bool nt_write_at(int fd, const void *bytes, size_t length, uint64_t offset);

/* Reads the start of a small file as a string. False with errno. */
bool nt_read_small_file(const char *path, char *into, size_t size);

/* mkdir -p, private to the owner. */
nt_status nt_make_directories(const char *path);

#endif
