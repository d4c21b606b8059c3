/* The coverage history: what has become of the blocks of each remote file that this process has, or
 * has had, open. It is for `nt top` and `nt report`, and stays empty unless NT_LIVE or NT_RECORD is
 * set. */
#ifndef NT_CACHE_ADMIN_COVERAGE_H
#define NT_CACHE_ADMIN_COVERAGE_H

#include "cache/store/checksum.h"
#include "common/error.h"

/* Some neighbouring blocks, and how many of them are of each kind. */
typedef struct nt_block_run {
    uint64_t blocks;
    uint64_t touched; /* used by this process */
    uint64_t ahead;   /* fetched by it, and not used */
    uint64_t earlier; /* neither, but another run has cached them */
    uint64_t cached;  /* here now, whichever of those they are */
} nt_block_run;

typedef struct nt_coverage {
    nt_key key;
    char *name; /* holds no secret */
    uint64_t size;
    bool is_open;
    nt_block_run whole;
    nt_block_run *block_runs; /* the file from end to end; each of one kind, while they are few */
    size_t block_run_count;
} nt_coverage;

typedef struct nt_coverage_list {
    nt_coverage *all; /* the open files and then the closed, each by falling size */
    size_t count;
    size_t left_out;
} nt_coverage_list;

/* These are for any thread but the pager, with no lock of NT_RANK_LIFECYCLE or above. */

/* Has the pager, if it runs, bring the open files up to date. False while the coverage history is
 * empty. */
bool nt_coverage_refresh(void);

/* The requests for blocks that the last refresh found under way. */
uint64_t nt_coverage_flying_count(void);

/* Collects at most `max_files` files, with about `max_block_runs` between them. Free
 * them whatever happens. */
nt_status nt_coverage_collect(size_t max_files, size_t max_block_runs, nt_coverage_list *coverages);
void nt_coverage_list_free(nt_coverage_list *coverages);

/* The file's own name, without its directory, its query or the Hub's endpoint. NULL on failure. */
char *nt_coverage_short_name(const nt_coverage *coverage);

/* Copies the first blocks of a file, up to the first that is not at hand, and returns how many
 * bytes they hold. Fetches nothing, and is no use of them. Opens files on the calling thread. */
size_t nt_coverage_read_start(const nt_coverage *coverage, uint8_t *into, size_t blocks);

#endif
