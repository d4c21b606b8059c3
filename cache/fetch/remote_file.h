/* A remote file that this process has open, shared by all its mappings of it. It knows where each
 * block is: in the store's entry, in a copy in memory, on its way, or nowhere yet.
 *
 * Everything in this directory runs on the pager, unless it says otherwise. */
#ifndef NT_CACHE_FETCH_REMOTE_FILE_H
#define NT_CACHE_FETCH_REMOTE_FILE_H

#include "cache/fetch/attachment.h"
#include "cache/fetch/memory_blocks.h"
#include "cache/fetch/queue.h"
#include "cache/fetch/site.h"
#include "cache/fetch/usage_stats.h"
#include "cache/origin/origin.h"
#include "cache/prefetch/profile_file.h"
#include "cache/prefetch/readahead.h"
#include "cache/store/entry.h"
#include "common/list.h"

/* One who maps a file's blocks: a mapping. */
typedef struct nt_viewer nt_viewer;

typedef struct nt_viewer_ops {
    /* Unmaps blocks of `span`: those that it can do without, or all. */
    void (*let_go)(nt_viewer *viewer, nt_span span, bool all);

    /* Adds the blocks that a call holds or waits for. False if the heap is full. */
    bool (*add_held)(nt_viewer *viewer, nt_spans *held);
} nt_viewer_ops;

struct nt_viewer {
    nt_list link;
    nt_spans mapped;
    const nt_viewer_ops *ops;
};

/* All of a file that has been downloaded whole, in a shared read-only mapping of its owner's. */
typedef struct nt_whole_file nt_whole_file;
struct nt_whole_file {
    char *name;
    char *bytes;
    uint64_t size;
    void (*retain)(nt_whole_file *whole);
    void (*release)(nt_whole_file *whole);
};

typedef struct nt_remote_file {
    nt_list link;
    nt_list viewers;

    nt_key key;
    uint64_t size;
    uint64_t blocks;
    char *version_token;
    char *index_key; /* or NULL */
    bool is_unstorable;
    char *sha256;
    nt_locator *locator;
    nt_origin *origin; /* NULL until it is needed, in a forked child or offline */
    nt_site *site;
    nt_whole_file *whole; /* or NULL. With it, the file has no key, locator or entry */

    nt_entry *entry; /* NULL while the store cannot be used, or the file is dormant */
    nt_list attached_link;
    bool is_dormant;    /* it has no entry only to save descriptors */
    uint64_t attach_ms; /* when to try the store again */
    nt_error no_entry;  /* why there is none */

    /* Each of these is defined, and explained, by the module that owns it. */
    nt_fetch_queue queue;
    nt_memory_blocks memory;
    nt_usage_stats usage;
    nt_readahead readahead;
    nt_profile_file profile_file;
} nt_remote_file;

/* What the files of this process share. */
typedef struct nt_remote_files {
    nt_list all;
    nt_store store;
    nt_net *net;             /* NULL until it is needed */
    bool shares_descriptors; /* the pager has no table of its own */
} nt_remote_files;

extern nt_remote_files nt_open_files;

#define NT_EACH_FILE(file) NT_LIST_FOR_EACH (nt_remote_file, file, &nt_open_files.all, link)
#define NT_EACH_ACTIVE_FILE(file)                                                                  \
    NT_LIST_FOR_EACH (nt_remote_file, file, &nt_active_queues, queue.link)

/* Starts the net if it has not been. */
nt_status nt_remote_files_net(nt_net **net);

/* Finds or makes the file that `*origin` is a version of, with `viewer` as a viewer. Takes over
 * `*locator` and `*origin`, and sets them to NULL, if it has a use for them. */
nt_status nt_remote_file_open(nt_locator **locator, nt_origin **origin, nt_viewer *viewer,
                              nt_remote_file **out);

nt_status nt_remote_file_open_whole(nt_whole_file *whole, nt_viewer *viewer, nt_remote_file **out);

/* Once it has neither viewers nor requests. */
void nt_remote_file_close(nt_remote_file *file);

/* Sees each file just before it is closed. Set it from a constructor. */
extern void (*nt_remote_file_on_close)(const nt_remote_file *file);

const char *nt_remote_file_name(const nt_remote_file *file);

/* A run of blocks that can be mapped. */
typedef struct nt_block_source {
    nt_span span;
    int fd;          /* -1 if the file's `whole` has them */
    uint64_t offset; /* of the file's first byte in `fd` */
} nt_block_source;

/* The longest run around `block` and within `within` that is in one place, kept there until it is
 * released. False if `block` is not here. */
bool nt_remote_file_acquire(nt_remote_file *file, uint64_t block, nt_span within,
                            nt_block_source *source);

/* Reads a block, if it is here and right. */
bool nt_remote_file_read(nt_remote_file *file, uint64_t block, void *into);

/* Lets the blocks of `span` that no viewer maps be evicted. */
void nt_remote_file_release(nt_remote_file *file, nt_span span);

/* The first run within `within` that no viewer maps. */
nt_span nt_remote_file_first_unseen(const nt_remote_file *file, nt_span within);

/* Tells those who wait for `span` of this thread's error, and stops fetching ahead. */
void nt_remote_file_fail(nt_remote_file *file, nt_span span, nt_status status);

/* Asks every viewer to let go. */
void nt_remote_file_let_go(nt_remote_file *file, nt_span span, bool all);

/* In a forked child. Descriptors that it has `inherited` are closed, and never used or unlocked. */
void nt_remote_file_forget(nt_remote_file *file, bool inherited);

#endif
