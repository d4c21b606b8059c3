/* What the store puts on disk: format 1. docs/internals/store.md explains it, and numbers the
 * invariants that comments in this directory refer to. Integers are little-endian, as on every
 * machine we run on.
 *
 *     nettensors.store            the ledger
 *     entries/KEY.map             a header page, then map pages
 *     entries/KEY.NONCE.data      the file's bytes at their own offsets, then the nonce
 *     entries/KEY.pins            a note: the pinned spans
 *     entries/HASH.name, .list    a note: what a URL, a branch or a model last was
 *     entries/HASH.profile        a note: the order in which a file was last read
 *     entries/HASH.index          of a large store: its total, and its entries by age
 *     entries/KEY.NONCE.tmp       any of these, while it is being made */
#ifndef NT_CACHE_STORE_FORMAT_H
#define NT_CACHE_STORE_FORMAT_H

#include <assert.h>

#include "common/key.h"
#include "common/spans.h"

#define NT_LEDGER_NAME "nettensors.store"
#define NT_ENTRIES_NAME "entries"
#define NT_LEDGER_MAGIC "nettensors store"
#define NT_ENTRY_MAGIC "nettensors entry"
#define NT_INDEX_MAGIC "nettensors index"
#define NT_ATOMIC_FILE_MAGIC "nettensors note\n"

enum {
    NT_STORE_FORMAT = 1,
    NT_MAGIC_BYTES = 16,
    NT_STORE_PAGE_BYTES = 4096, /* the format's own unit, whatever the machine's page */
    NT_PAGE_BLOCKS = 128,
    NT_LEDGER_REQUESTS = 126,
    NT_INDEX_RECENT = 16
};

/* An evictor asks whoever maps these blocks to let go of them. */
typedef struct nt_evict_request {
    uint32_t number; /* the ledger's bell after this ask */
    uint32_t spoilt; /* 1: the blocks are wrong, so even those that are held must go */
    uint64_t nonce;  /* of the entry */
    nt_span span;
} nt_evict_request;

typedef struct nt_ledger_page {
    char magic[NT_MAGIC_BYTES];
    uint32_t format;
    uint32_t bell;    /* counts the asks; a futex */
    uint8_t salt[16]; /* random, for hashing secrets; zeros in a ledger of release 0.1.0 */
    uint8_t unused[24];
    nt_evict_request asks[NT_LEDGER_REQUESTS]; /* a ring */
} nt_ledger_page;

/* Which marks can be believed without reading their blocks. */
typedef struct nt_trust {
    uint64_t epoch; /* random; never 0 */
    uint64_t boot;  /* a hash of the id of the boot in which the epoch began */
    uint64_t seal;  /* the data file's ctime, in ns, after our last change to it */
} nt_trust;

typedef struct nt_entry_header {
    char magic[NT_MAGIC_BYTES];
    nt_trust trust;    /* the only part that changes */
    uint64_t checksum; /* of all that follows */
    uint32_t format;
    uint32_t block_bytes;
    uint64_t size;
    uint64_t nonce; /* names the data file, and ends it */
    char key[40];
    char sha256[72]; /* hex, or empty */
    char name[3912];
} nt_entry_header;

/* A block is present if its mark's epoch is not 0. */
typedef struct nt_mark {
    uint64_t checksum; /* XXH3-64 of the block, seeded with its index */
    uint64_t epoch;
} nt_mark;

/* A stamp is a time in microseconds since 1970, and these flags. It outlives its block, so that
 * eviction can tell a loop from a first visit. Stamps guide policy; safety never rests on them. */
#define NT_STAMP_ON_DISK ((uint64_t)1 << 63) /* may take disk, marked or not */
#define NT_STAMP_EXPECTED                                                                          \
    ((uint64_t)1 << 62) /* fetched or found ahead of a reader: not yet read                        \
                         */
#define NT_STAMP_TIME (NT_STAMP_EXPECTED - 1)
#define NT_STAMP_GIVEN_UP 1 /* in the place of a time: its last reader will not be back soon */

typedef struct nt_map_page {
    nt_mark marks[NT_PAGE_BLOCKS];
    uint64_t stamps[NT_PAGE_BLOCKS];
    uint8_t unused[1024];
} nt_map_page;

/* A note is a small file that is replaced whole: this, and then its body. */
typedef struct nt_atomic_file_header {
    char magic[NT_MAGIC_BYTES];
    uint32_t format;
    uint32_t length;
    uint64_t checksum; /* of the body */
} nt_atomic_file_header;

/* An entry's key; all zeros once the entry has nothing left to evict. */
typedef struct nt_index_row {
    char hex[NT_KEY_DIGITS];
} nt_index_row;

/* From the second page on, a row for each entry follows, least recently used first. */
typedef struct nt_index_header {
    char magic[NT_MAGIC_BYTES];
    uint64_t boot;
    uint64_t walked_us;      /* when the last walk ended; 0 before the first */
    uint64_t file_count;     /* that it found, */
    uint64_t metadata_bytes; /* and what those other than data files took */
    uint64_t disk_bytes;     /* no less than all of them take now */
    uint64_t added_bytes;    /* ever, less those that were not written after all */
    uint64_t changes;        /* since the walk, in units of the cost of walking one file */
    nt_index_row recent[NT_INDEX_RECENT]; /* the entries last written to, newest first */
} nt_index_header;

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the format is little-endian");
static_assert(sizeof(nt_ledger_page) == NT_STORE_PAGE_BYTES, "the ledger is one page");
static_assert(sizeof(nt_entry_header) == NT_STORE_PAGE_BYTES, "a header is one page");
static_assert(sizeof(nt_map_page) == NT_STORE_PAGE_BYTES, "a map page is one page");

/* Locks are open file description locks, far past the end of their file. Each kind has a zone of
 * 2^56 bytes, in which a byte stands for a block unless said otherwise. */
typedef enum nt_zone {
    NT_ZONE_USE = 1,    /* map, data: shared while open; exclusive to unlink */
    NT_ZONE_LEASE = 2,  /* map: shared while mapped; exclusive to punch */
    NT_ZONE_CLAIM = 3,  /* map: shared while being written; exclusive to punch */
    NT_ZONE_WRITER = 4, /* data: shared during a write; map: to change pins; ledger: to ask;
 index: to change its header */
    NT_ZONE_RESERVE = 5 /* ledger: one slot of 2^44 for a process; its lock's length, less one, is
                           the bytes that it has reserved. In the upper half of the slots,
 they are on disk already, in an unlinked file */
} nt_zone;

#endif
