/* One request for a run of blocks, on its way into the store or into memory. The net's
 * thread writes the bytes, and the pager marks the blocks as they land. An exact request has no
 * blocks: its bytes go to a sink. */
#ifndef NT_CACHE_FETCH_REQUEST_H
#define NT_CACHE_FETCH_REQUEST_H

#include "cache/fetch/remote_file.h"

/* Fetches a run of blocks, none of them another request's. For the store, the
 * caller has claimed them and taken their room; for memory, it has taken the memory. The request
 * gives back what it does not use, also when this fails. If it fails later, it sets the file's
 * `failed`.
 */
nt_status nt_request_start(nt_remote_file *file, nt_span span, nt_priority priority,
                           bool to_memory);

/* Where the bytes of an exact request go. The request keeps a copy of this. */
typedef struct nt_sink nt_sink;
struct nt_sink {
    /* On the net's thread: each byte once and in order, from a reply that was checked. */
    void (*take)(nt_sink *sink, const void *bytes, size_t length);

    /* On the pager, last: NT_OK only if every byte was taken. Not called in a forked child. */
    void (*end)(nt_sink *sink, nt_status status);

    void *reader;
    size_t cursor; /* these two are for `take` */
    uint64_t address;
};

/* If this fails, the sink is not called. */
nt_status nt_request_start_exact(nt_remote_file *file, uint64_t offset, uint64_t length,
                                 nt_sink sink);

/* Ends soon the exact requests whose sink has this reader. */
void nt_requests_cancel_reader(const void *reader);

/* Whether `block` is on its way. */
bool nt_requests_bring(const nt_remote_file *file, uint64_t block);

/* The same, for a reader who waits for it this turn. */
bool nt_requests_await(nt_remote_file *file, uint64_t block);

/* On a slow link, cancels the requests that hold up this turn's readers, or that it does not
 * bear. What they have yet to bring is wanted again. */
void nt_requests_preempt(nt_remote_file *file);

/* Cancels read-ahead into memory, until `bytes` are on their way back to the host budget; it is
 * wanted again. False, and nothing is cancelled, if all of it would not be enough. */
bool nt_requests_release_memory(uint64_t bytes);

/* Adds the blocks of the file's requests, landed or not: a request has its claim until it ends. */
bool nt_requests_add_spans(const nt_remote_file *file, nt_span within, nt_spans *spans);

/* Ends a file's requests soon. */
void nt_requests_cancel(nt_remote_file *file);

/* Over all files. */
uint64_t nt_requests_count(void);

/* In a forked child, before nt_remote_file_forget. */
void nt_requests_forget(nt_remote_file *file);

#endif
