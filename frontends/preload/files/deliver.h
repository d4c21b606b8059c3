/* Reading from a remote descriptor, out of blocks that the library lends to the thread. */
#ifndef NT_FRONTENDS_PRELOAD_FILES_DELIVER_H
#define NT_FRONTENDS_PRELOAD_FILES_DELIVER_H

#include <stdbool.h>
#include <sys/types.h>

typedef struct preload_sink {
    /* Takes some of `length` bytes, and returns how many; or -1 with errno. They come after `place`
     * others, which is 0 again if a signal has restarted the call. */
    ssize_t (*take)(const char *bytes, size_t length, size_t place, void *context);
    void *context;

    /* What it takes cannot be taken back, so a fetch that fails part way gives a short count, and
     * the next call the error. A read fails whole: its short count would pass for the file's end.
     */
    bool is_final;
} preload_sink;

/* Gives `sink` up to `length` bytes of a remote descriptor: from `*offset`, which it advances, or
 * with NULL from the descriptor's own. Stops once the sink takes less than it is given, and returns
 * as read does. The sink runs as a part of the program. */
ssize_t preload_deliver(int fd, off_t *offset, size_t length, const preload_sink *sink);

/* Call it in front of a read or a pread of any descriptor. If this thread read `fd` last, and still
 * has all the bytes that are asked for on loan, it copies them and returns true.
 *
 * Most small reads end here, so it takes no lock and no heap, and lets handlers run. It makes no
 * system call unless the bytes are on loan, and keeps errno. */
bool preload_deliver_lent(int fd, const off_t *offset, void *into, size_t length);

#endif
