#include "cache/store/index.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cache/store/filelock.h"
#include "common/os.h"

#define LONGEST_LIFE_US ((uint64_t)24 * 3600 * 1000000)

enum {
    CHANGES_FOR_A_WRITE = 2, /* and one for each block */
    ROWS_AT_ONCE = 256
};

static nt_path path_in(const char *directory)
{
    return nt_store_path(directory, nt_key_of(""), NT_FILE_INDEX, 0);
}

static int open_index(const char *directory, int flags)
{
    nt_path path = path_in(directory);
    return nt_store_open(&path, flags);
}

void nt_index_discard(const char *directory)
{
    unlink(path_in(directory).text);
}

/* Nothing is synced, so the header of another boot is taken for a blank one. */
static bool read_header(int fd, nt_index_header *header)
{
    ssize_t length = nt_read_at(fd, header, sizeof *header, 0);
    if (length != sizeof *header || memcmp(header->magic, NT_INDEX_MAGIC, NT_MAGIC_BYTES) != 0 ||
        header->boot != nt_store_boot()) {
        *header = (nt_index_header){.boot = nt_store_boot()};
        memcpy(header->magic, NT_INDEX_MAGIC, NT_MAGIC_BYTES);
    }
    return length >= 0;
}

/* False with `header` unset if there is no index. A header is read under the lock, since a read
 * beside a write may be torn. */
static bool peek(const char *directory, nt_index_header *header)
{
    int fd = open_index(directory, O_RDONLY);
    if (fd < 0)
        return false;
    bool is_read = nt_filelock_wait(fd, NT_ZONE_WRITER, NT_SHARED) && read_header(fd, header);
    nt_filelock_drop(fd, NT_ZONE_WRITER, NT_WHOLE_LOCK); /* a child may have inherited it */
    close(fd);
    return is_read;
}

bool nt_index_read(const char *directory, nt_index_header *header)
{
    return peek(directory, header) && nt_wall_us() - header->walked_us < LONGEST_LIFE_US &&
           header->changes < header->file_count;
}

static void update_open(const char *directory, int fd,
                        void (*change)(nt_index_header *, void *context), void *context)
{
    nt_index_header header;
    bool is_updated =
        nt_filelock_wait(fd, NT_ZONE_WRITER, NT_EXCLUSIVE) && read_header(fd, &header);
    if (is_updated) {
        change(&header, context);
        is_updated = nt_write_at(fd, &header, sizeof header, 0);
    }
    if (!is_updated)
        nt_index_discard(directory);
    nt_filelock_drop(fd, NT_ZONE_WRITER, NT_WHOLE_LOCK);
}

static void update(const char *directory, void (*change)(nt_index_header *, void *context),
                   void *context)
{
    int saved_errno = errno;
    int fd = open_index(directory, O_RDWR);
    if (fd >= 0) {
        update_open(directory, fd, change, context);
        close(fd);
    } else if (errno != ENOENT) {
        nt_index_discard(directory);
    }
    errno = saved_errno;
}

typedef struct amount {
    uint64_t bytes;
    const nt_key *key;
    uint64_t walked_us;
} amount;

static void note_recent(nt_index_header *header, const nt_key *key)
{
    size_t at = 0;
    while (at + 1 < NT_INDEX_RECENT && memcmp(header->recent[at].hex, key->hex, NT_KEY_DIGITS) != 0)
        at++;
    memmove(header->recent + 1, header->recent, at * sizeof *header->recent);
    memcpy(header->recent[0].hex, key->hex, NT_KEY_DIGITS);
}

static void add(nt_index_header *header, void *context)
{
    const amount *added = context;
    header->disk_bytes += added->bytes;
    header->added_bytes += added->bytes;
    header->changes += CHANGES_FOR_A_WRITE + added->bytes / NT_BLOCK_BYTES;
    if (added->key)
        note_recent(header, added->key);
}

void nt_index_add(const char *directory, const nt_key *key, uint64_t bytes)
{
    update(directory, add, &(amount){.bytes = bytes, .key = key});
}

static void take_back(nt_index_header *header, void *context)
{
    const amount *unwritten = context;
    header->disk_bytes = nt_less(header->disk_bytes, unwritten->bytes);
    header->added_bytes -= unwritten->bytes;
}

void nt_index_take_back(const char *directory, uint64_t bytes)
{
    if (bytes > 0)
        update(directory, take_back, &(amount){.bytes = bytes});
}

uint64_t nt_index_begin_removal(const char *directory)
{
    nt_index_header header;
    return peek(directory, &header) ? header.walked_us : 0;
}

/* A walk that ended meanwhile may have missed these bytes already. */
static void subtract(nt_index_header *header, void *context)
{
    const amount *removed = context;
    if (header->walked_us == removed->walked_us)
        header->disk_bytes = nt_less(header->disk_bytes, removed->bytes);
}

void nt_index_end_removal(const char *directory, uint64_t begun, uint64_t bytes)
{
    if (begun != 0 && bytes > 0)
        update(directory, subtract, &(amount){.bytes = bytes, .walked_us = begun});
}

bool nt_index_unlink(const char *directory, const nt_path *path)
{
    struct stat file;
    uint64_t begun = nt_index_begin_removal(directory);
    uint64_t bytes = begun != 0 && lstat(path->text, &file) == 0 ? nt_disk_bytes(&file) : 0;
    if (unlink(path->text) < 0)
        return false;
    nt_index_end_removal(directory, begun, bytes);
    return true;
}

static void note_start(nt_index_header *header, void *walk)
{
    ((nt_index_walk *)walk)->added_before_bytes = header->added_bytes;
}

void nt_index_begin_walk(const char *directory, nt_index_walk *walk)
{
    *walk = (nt_index_walk){.fd = open_index(directory, O_RDWR | O_CREAT)};
    if (walk->fd >= 0)
        update_open(directory, walk->fd, note_start, walk);
}

static int compare_use(const void *left, const void *right)
{
    const nt_dated_entry *a = left;
    const nt_dated_entry *b = right;
    return (a->used_ns > b->used_ns) - (a->used_ns < b->used_ns);
}

static bool write_rows(nt_index_walk *walk)
{
    size_t bytes = walk->entry_count * sizeof(nt_index_row);
    nt_index_row *rows = malloc(bytes + 1);
    if (!rows)
        return false;
    if (walk->entry_count > 0)
        qsort(walk->entries, walk->entry_count, sizeof *walk->entries, compare_use);
    for (size_t i = 0; i < walk->entry_count; i++)
        memcpy(rows[i].hex, walk->entries[i].key.hex, NT_KEY_DIGITS);
    struct stat before;
    struct stat after;
    bool is_written = fstat(walk->fd, &before) == 0 &&
                      nt_write_at(walk->fd, rows, bytes, NT_STORE_PAGE_BYTES) &&
                      ftruncate(walk->fd, (off_t)(NT_STORE_PAGE_BYTES + bytes)) == 0 &&
                      fstat(walk->fd, &after) == 0;
    if (is_written)
        walk->disk_bytes += nt_less(nt_disk_bytes(&after), nt_disk_bytes(&before));
    free(rows);
    return is_written;
}

/* What was added during the walk may count twice, never not. */
static void note_end(nt_index_header *header, void *context)
{
    const nt_index_walk *walk = context;
    int64_t added_bytes = (int64_t)(header->added_bytes - walk->added_before_bytes);
    header->walked_us = nt_wall_us();
    header->file_count = walk->file_count;
    header->metadata_bytes = walk->metadata_bytes;
    header->disk_bytes = walk->disk_bytes + (added_bytes > 0 ? (uint64_t)added_bytes : 0);
    header->changes = 0;
    for (size_t i = nt_less(walk->entry_count, NT_INDEX_RECENT); i < walk->entry_count; i++)
        note_recent(header, &walk->entries[i].key);
}

void nt_index_end_walk(const char *directory, nt_index_walk *walk, bool is_whole)
{
    if (walk->fd >= 0) {
        if (is_whole && walk->file_count >= NT_INDEX_MIN_FILES && write_rows(walk))
            update_open(directory, walk->fd, note_end, walk);
        else
            nt_index_discard(directory);
        close(walk->fd);
    }
    free(walk->entries);
}

bool nt_index_row_key(const nt_index_row *row, nt_key *key)
{
    nt_key text = {0};
    memcpy(text.hex, row->hex, NT_KEY_DIGITS);
    return text.hex[0] && nt_key_parse(text.hex, key);
}

/* Rows only guide eviction, so they need no lock. */
void nt_index_each_oldest(const char *directory, nt_row_verdict (*visit)(nt_key, void *),
                          void *context)
{
    static const nt_index_row spent;
    int fd = open_index(directory, O_RDWR);
    if (fd < 0)
        return;
    nt_index_row rows[ROWS_AT_ONCE];
    nt_row_verdict verdict = NT_ROW_KEEP;
    ssize_t length = sizeof rows;
    for (uint64_t at = NT_STORE_PAGE_BYTES; verdict != NT_ROW_LAST && length > 0;
         at += sizeof rows) {
        length = nt_read_at(fd, rows, sizeof rows, at);
        for (ssize_t i = 0; verdict != NT_ROW_LAST && i < length / (ssize_t)sizeof *rows; i++) {
            nt_key key;
            verdict = nt_index_row_key(&rows[i], &key) ? visit(key, context) : NT_ROW_KEEP;
            if (verdict == NT_ROW_SPENT)
                nt_write_at(fd, &spent, sizeof spent, at + (uint64_t)i * sizeof spent);
        }
    }
    close(fd);
}
