#include "tests/cache/old_entries.h"

#include <inttypes.h>

#include <nettensors.h>

#include "cache/store/blocks.h"
#include "cache/store/index.h"
#include "cache/store/names.h"
#include "common/os.h"
#include "tests/support/process.h"

static nt_test_text name_of(uint64_t number)
{
    return nt_test_format("http://old.example/%" PRIu64, number);
}

nt_key old_entry_key(uint64_t number)
{
    return nt_key_of(name_of(number).text);
}

static bool date(const nt_entry *entry, uint64_t used_us)
{
    uint64_t stamp = used_us | NT_STAMP_ON_DISK;
    struct timespec used = nt_timespec(used_us / 1000);
    return nt_write_at(entry->map_fd, &stamp, sizeof stamp,
                       NT_STORE_PAGE_BYTES + offsetof(nt_map_page, stamps)) &&
           futimens(entry->map_fd, (struct timespec[]){used, used}) == 0;
}

static bool make_entry(const nt_store *store, uint64_t number, size_t bytes, uint64_t used_us)
{
    static const char block[NT_BLOCK_BYTES] = "old";
    nt_test_text name = name_of(number);
    nt_entry_facts facts = {old_entry_key(number), bytes, name.text, NULL};
    nt_span first = nt_span_of(0, 1);
    nt_entry *entry = NULL;
    uint64_t checksum;
    bool is_made = nt_entry_open(store, &facts, true, &entry) == NT_OK &&
                   nt_blocks_claim(entry, first, false) == NT_OK &&
                   nt_blocks_write(entry, &(nt_writer){.fd = entry->data_fd, .end = bytes}, block,
                                   bytes, &checksum) == NT_OK &&
                   nt_blocks_mark(entry, first, &checksum) == NT_OK && date(entry, used_us);
    nt_entry_close(entry);
    nt_names_remember_version(store, name.text, &facts.key, "old");
    return is_made;
}

void make_old_entries(uint64_t count, size_t bytes, uint64_t age_s)
{
    nt_store store;
    bool is_made = nt_init(NULL) == NT_OK && nt_store_locate(&store) == NT_OK &&
                   nt_store_prepare(&store) == NT_OK;
    nt_test_require(is_made, "make a cache:", nt_last_error());
    nt_index_discard(store.entries.text);
    uint64_t first_us = nt_wall_us() - age_s * 1000000;
    for (uint64_t i = 0; is_made && i < count; i++)
        is_made = make_entry(&store, i, bytes, first_us + i * 1000);
    nt_test_require(is_made, "make an entry:", nt_last_error());
    nt_shutdown();
}
