/* A mapping: a range of addresses whose blocks are each in one of four states.
 *
 *                 map                        first write
 *     absent  ---------->  file or copied  -------------->  dirty
 *        ^                       |
 *        +-------- unmap --------+
 *
 *   absent  no pages; an access faults
 *   file    the pages of the store's data file, read-only, under a lease
 *   copied  the pages of the file's copies in memory, read-only
 *   dirty   private anonymous pages, never dropped, drawn from the host budget
 *
 * A block that cannot be served is poisoned for a moment: see nt_mapping_poison.
 *
 *   1. A block is leased before it is mapped, and unmapped before it is released.
 *   2. No block is in two of `viewer.mapped`, `dirty` and `poisoned`.
 *   3. A child inherits the dirty blocks and nothing else.
 *   4. Only pages that are in the layout are ever replaced. The rest of a block may be anybody's.
 *
 * This is the mechanism, and runs on the pager. Blocks count from the start of the file. */
#ifndef NT_CACHE_MAPPING_MAPPING_H
#define NT_CACHE_MAPPING_MAPPING_H

#include "cache/fetch/remote_file.h"
#include "cache/mapping/layout.h"
#include "cache/prefetch/model_load.h"

typedef struct nt_mapping {
    nt_list link;
    nt_viewer viewer; /* its `mapped` are the file and the copied blocks */
    nt_remote_file *file;
    nt_span blocks;
    uint64_t base; /* the address that the first block has, or would have */
    char *address; /* what the program was given */
    nt_layout layout;
    bool is_shared; /* so it can never be written to */
    nt_spans dirty;
    nt_spans poisoned;
    uint64_t poisoned_until_ms;
    char *shadow; /* where dirty blocks are filled before they are moved in; made when needed */
    nt_list holds;
    nt_model_load model_load;
} nt_mapping;

extern nt_list nt_mappings;
extern uint64_t nt_mapped_runs; /* of all their `viewer.mapped` */

#define NT_EACH_MAPPING(mapping) NT_LIST_FOR_EACH (nt_mapping, mapping, &nt_mappings, link)

nt_mapping *nt_mapping_find(const void *address);

/* For a call that saw the mapping a moment ago. */
nt_status nt_mapping_require(const void *address, nt_mapping **mapping);

/* The offset in the file of an address in the mapping. */
uint64_t nt_mapping_offset(const nt_mapping *mapping, const void *address);

/* The addresses of blocks, whether they are mapped or not; and the blocks that addresses lie in. */
nt_span nt_mapping_pages(const nt_mapping *mapping, nt_span blocks);
nt_span nt_mapping_blocks_of(const nt_mapping *mapping, nt_span addresses);

/* Those of its blocks that have no mapped page outside `pages`. */
nt_span nt_mapping_blocks_within(const nt_mapping *mapping, nt_span pages);

/* The first run within `within` that is neither mapped nor dirty. */
nt_span nt_mapping_first_absent(const nt_mapping *mapping, nt_span within);

/* Maps the absent `block`, with as much around it within `*span` as is at hand. `*span` becomes
 * what was mapped: nothing, if the block is not here. */
nt_status nt_mapping_map_blocks(nt_mapping *mapping, uint64_t block, nt_span *span);

/* Spares a reader the minor faults on blocks that have just been mapped. */
void nt_mapping_populate(const nt_mapping *mapping, nt_span span);

/* Unmaps what is mapped within `span`. What cannot be unmapped stays mapped, and leased. */
void nt_mapping_unmap_blocks(nt_mapping *mapping, nt_span span);

/* Makes the dirty blocks of `span` absent. What was written to them is lost. */
nt_status nt_mapping_drop_dirty(nt_mapping *mapping, nt_span span);

/* Puts the end of an empty file in a clean block's place, so that whoever accesses it gets a true
 * SIGBUS from the kernel, which cannot be blocked, and a system call gets EFAULT. */
bool nt_mapping_poison(nt_mapping *mapping, uint64_t block);

/* Makes the poisoned blocks absent again. */
void nt_mapping_unpoison(nt_mapping *mapping);

/* In a forked child: first, at once, take back the range; then, on the new pager, cover it. */
nt_status nt_mapping_retake(nt_mapping *mapping);
nt_status nt_mapping_rearm(nt_mapping *mapping);

/* The rest is for dirty.c and vm.c. */

/* A mapping is added once it has its address, after a reserve. */
nt_status nt_mappings_reserve(void);
void nt_mappings_add(nt_mapping *mapping);
void nt_mappings_remove(nt_mapping *mapping);

/* Replaces the mapped pages within `pages` with absent ones. False with errno. */
bool nt_mapping_cover(const nt_mapping *mapping, nt_span pages);

/* The pages of `span` have been replaced, and the set has room for the change. */
void nt_mapping_no_longer_mapped(nt_mapping *mapping, nt_span span);

/* All its clean pages have gone. */
void nt_mapping_forget_mapped(nt_mapping *mapping);

/* The failure for errno, after a call of pages.h. */
nt_status nt_mapping_fail_pages(const char *name);

#endif
