#include "cache/store/entry.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cache/store/filelock.h"
#include "cache/store/index.h"
#include "common/log.h"
#include "common/os.h"

enum {
    OPEN_TRIES = 6 /* each lost race to make or repair the entry costs one */
};

static nt_path path_of(const nt_entry *entry, nt_store_file kind)
{
    return nt_store_path(entry->store->entries.text, entry->key, kind, entry->header.nonce);
}

static uint64_t header_checksum(const nt_entry_header *header)
{
    size_t from = offsetof(nt_entry_header, format);
    return nt_checksum((const char *)header + from, sizeof *header - from, 0);
}

uint64_t nt_entry_data_bytes(const nt_entry *entry)
{
    return entry->blocks * NT_BLOCK_BYTES + sizeof entry->header.nonce;
}

static nt_status fail_damaged(nt_entry *entry, const char *how)
{
    entry->damaged = true;
    return nt_fail(NT_ERR_FORMAT, "the cache's entry %s is damaged: %s", entry->key.hex, how);
}

static nt_status read_header(nt_entry *entry)
{
    nt_entry_header header;
    ssize_t length = nt_read_at(entry->map_fd, &header, sizeof header, 0);
    if (length < 0)
        return nt_fail_errno(errno, "cannot read %s", path_of(entry, NT_FILE_MAP).text);
    if (length != sizeof header || memcmp(header.magic, NT_ENTRY_MAGIC, NT_MAGIC_BYTES) != 0 ||
        header.checksum != header_checksum(&header) ||
        strncmp(header.key, entry->key.hex, sizeof header.key) != 0 ||
        header.size > NT_MAX_BLOCKS * NT_BLOCK_BYTES)
        return fail_damaged(entry, "its header is not whole");
    if (header.format != NT_STORE_FORMAT || header.block_bytes != NT_BLOCK_BYTES)
        return nt_fail(NT_ERR_UNSUPPORTED, "%s was made by a later release of nettensors",
                       path_of(entry, NT_FILE_MAP).text);
    header.name[sizeof header.name - 1] = '\0';
    header.sha256[sizeof header.sha256 - 1] = '\0';
    entry->header = header;
    entry->blocks = nt_div_up(header.size, NT_BLOCK_BYTES);
    return NT_OK;
}

/* Reads the trust and the data file's ctime. False if either file is not what was opened: a data
 * file that was cut short and grown again has lost the nonce at its end. */
static bool look(const nt_entry *entry, nt_trust *trust, uint64_t *changed_ns)
{
    struct stat map;
    struct stat data;
    nt_entry_header now;
    size_t head = offsetof(nt_entry_header, format);
    uint64_t nonce = 0;
    if (fstat(entry->map_fd, &map) < 0 || fstat(entry->data_fd, &data) < 0 || map.st_nlink == 0 ||
        data.st_nlink == 0 || (uint64_t)data.st_size != nt_entry_data_bytes(entry) ||
        nt_read_at(entry->map_fd, &now, head, 0) != (ssize_t)head ||
        nt_read_at(entry->data_fd, &nonce, sizeof nonce, entry->blocks * NT_BLOCK_BYTES) < 0)
        return false;
    *trust = now.trust;
    *changed_ns = nt_timespec_ns(data.st_ctim);
    return now.checksum == entry->header.checksum && nonce == entry->header.nonce;
}

static bool is_being_changed(const nt_entry *entry)
{
    return entry->changers > 0 ||
           !nt_span_is_empty(nt_filelock_find(entry->data_fd, NT_ZONE_WRITER, NT_WHOLE_LOCK));
}

/* From now on every block is checked before its first use. */
static uint64_t start_epoch(const nt_entry *entry, uint64_t changed_ns)
{
    nt_trust trust = {nt_random() | 1, nt_store_boot(), changed_ns};
    if (entry->writable &&
        !nt_write_at(entry->map_fd, &trust, sizeof trust, offsetof(nt_entry_header, trust)))
        return 0;
    return trust.epoch;
}

/* The epoch whose marks can be believed, or 0 if the entry is damaged. */
static uint64_t audit(const nt_entry *entry)
{
    /* Whoever changes the data file seals it before unlocking (invariant 5). So a broken seal that
     * is still the same once no lock is left was broken by a stranger, or a writer who died. */
    uint64_t unexplained_ns = 0;
    uint64_t broken_seal = 0;
    nt_trust trust;
    uint64_t changed_ns;
    while (look(entry, &trust, &changed_ns)) {
        if (trust.boot != nt_store_boot() || trust.epoch == 0 ||
            (trust.seal != changed_ns && changed_ns == unexplained_ns && trust.seal == broken_seal))
            return start_epoch(entry, changed_ns);
        if (trust.seal == changed_ns || is_being_changed(entry))
            return trust.epoch;
        unexplained_ns = changed_ns;
        broken_seal = trust.seal;
    }
    return 0;
}

bool nt_entry_check(nt_entry *entry)
{
    uint64_t epoch = entry->damaged ? 0 : audit(entry);
    entry->damaged = epoch == 0;
    entry->epoch = entry->damaged ? entry->epoch : epoch;
    return !entry->damaged;
}

bool nt_entry_is_only_deleted(const nt_entry *entry)
{
    struct stat data;
    uint64_t nonce = 0;
    nt_read_at(entry->data_fd, &nonce, sizeof nonce, entry->blocks * NT_BLOCK_BYTES);
    return nonce == entry->header.nonce && fstat(entry->data_fd, &data) == 0 && data.st_nlink == 0;
}

/* Twice if need be: another writer's later seal may have been put there just before ours. */
static void seal(const nt_entry *entry)
{
    uint64_t sealed_ns = 0;
    struct stat data;
    for (int i = 0;
         i < 2 && fstat(entry->data_fd, &data) == 0 && nt_timespec_ns(data.st_ctim) != sealed_ns;
         i++) {
        sealed_ns = nt_timespec_ns(data.st_ctim);
        nt_write_at(entry->map_fd, &sealed_ns, sizeof sealed_ns,
                    offsetof(nt_entry_header, trust.seal));
    }
}

bool nt_entry_begin_change(nt_entry *entry)
{
    if (audit(entry) == 0)
        return false;
    /* Without the lock, others take the change for a stranger's, which only costs them checks. */
    nt_lock_take(&entry->changers_lock);
    if (entry->changers++ == 0)
        nt_filelock_try(entry->data_fd, NT_ZONE_WRITER, NT_WHOLE_LOCK, NT_SHARED);
    nt_lock_drop(&entry->changers_lock);
    return true;
}

void nt_entry_end_change(nt_entry *entry)
{
    int saved_errno = errno;
    nt_lock_take(&entry->changers_lock);
    if (entry->changers == 1) {
        seal(entry);
        nt_filelock_drop(entry->data_fd, NT_ZONE_WRITER, NT_WHOLE_LOCK);
    }
    entry->changers--;
    nt_lock_drop(&entry->changers_lock);
    errno = saved_errno;
}

static void close_files(nt_entry *entry)
{
    if (entry->map_fd >= 0)
        close(entry->map_fd);
    if (entry->data_fd >= 0)
        close(entry->data_fd);
    *entry = (nt_entry){.store = entry->store,
                        .key = entry->key,
                        .writable = entry->writable,
                        .map_fd = -1,
                        .data_fd = -1};
}

static nt_status open_map(nt_entry *entry)
{
    nt_path path = path_of(entry, NT_FILE_MAP);
    entry->map_fd = nt_store_open(&path, entry->writable ? O_RDWR : O_RDONLY);
    return entry->map_fd >= 0 ? NT_OK : nt_fail_errno(errno, "cannot open %s", path.text);
}

static uint64_t ctime_ns_of(const nt_path *path)
{
    struct stat status;
    return lstat(path->text, &status) == 0 ? nt_timespec_ns(status.st_ctim) : 0;
}

static nt_status open_data(nt_entry *entry)
{
    nt_status status = read_header(entry);
    if (status != NT_OK)
        return status;
    struct stat map;
    entry->used_before_ns = fstat(entry->map_fd, &map) == 0 ? nt_timespec_ns(map.st_mtim) : 0;
    nt_path path = path_of(entry, NT_FILE_DATA);
    entry->data_ctime_ns = ctime_ns_of(&path);
    entry->data_fd = nt_store_open(&path, O_RDONLY);
    if (entry->data_fd < 0 && (errno == ENOENT || errno == ELOOP || errno == EISDIR))
        return fail_damaged(entry, "its data file is gone");
    if (entry->data_fd < 0)
        return nt_fail_errno(errno, "cannot open %s", path.text);
    return nt_entry_check(entry) ? NT_OK : fail_damaged(entry, "its data file was cut or replaced");
}

static nt_status lock_for_use(const nt_entry *entry, int fd)
{
    if (nt_filelock_wait(fd, NT_ZONE_USE, NT_SHARED))
        return NT_OK;
    return nt_fail_errno(errno, "cannot lock %s", path_of(entry, NT_FILE_MAP).text);
}

/* The descriptor keeps its number. */
static nt_status reopen_data(nt_entry *entry, int flags)
{
    nt_path path = path_of(entry, NT_FILE_DATA);
    uint64_t ctime_ns = ctime_ns_of(&path);
    struct stat old;
    struct stat new;
    nt_status status = NT_OK;
    int fd = nt_store_open(&path, flags);
    if (fd < 0 || fstat(fd, &new) < 0 || fstat(entry->data_fd, &old) < 0)
        status = errno == ENOENT ? fail_damaged(entry, "its data file is gone")
                                 : nt_fail_errno(errno, "cannot open %s", path.text);
    else if (old.st_ino != new.st_ino || old.st_dev != new.st_dev)
        status = fail_damaged(entry, "its data file was replaced");
    else
        status = lock_for_use(entry, fd);
    if (status == NT_OK && dup3(fd, entry->data_fd, O_CLOEXEC) < 0)
        status = nt_fail_errno(errno, "cannot open %s", path.text);
    if (status == NT_OK) {
        entry->is_data_writable = flags == O_RDWR;
        entry->data_ctime_ns = ctime_ns;
    }
    if (fd >= 0)
        close(fd);
    return status;
}

nt_status nt_entry_allow_changes(nt_entry *entry)
{
    return entry->is_data_writable ? NT_OK : reopen_data(entry, O_RDWR);
}

bool nt_entry_follow_copy(nt_entry *entry)
{
    struct stat data;
    if (entry->is_data_writable ||
        (fstat(entry->data_fd, &data) == 0 && nt_timespec_ns(data.st_ctim) == entry->data_ctime_ns))
        return true;
    /* A file that has changed is in no image layer. Opened for writing, it needs no more of this.
     */
    if ((!entry->writable || reopen_data(entry, O_RDWR) != NT_OK) &&
        reopen_data(entry, O_RDONLY) != NT_OK)
        entry->damaged = true;
    return !entry->damaged;
}

static nt_status open_for_use(nt_entry *entry, uint64_t size)
{
    nt_status status = open_map(entry);
    if (status == NT_OK)
        status = lock_for_use(entry, entry->map_fd);
    if (status == NT_OK)
        status = open_data(entry);
    if (status == NT_OK && entry->header.size != size)
        status = fail_damaged(entry, "it has the wrong size");
    return status == NT_OK ? lock_for_use(entry, entry->data_fd) : status;
}

static void fill_header(nt_entry *entry, const nt_entry_facts *facts)
{
    nt_entry_header *header = &entry->header;
    memcpy(header->magic, NT_ENTRY_MAGIC, NT_MAGIC_BYTES);
    header->trust = (nt_trust){.epoch = nt_random() | 1, .boot = nt_store_boot()};
    header->format = NT_STORE_FORMAT;
    header->block_bytes = NT_BLOCK_BYTES;
    header->size = facts->size;
    header->nonce = nt_random() | 1;
    snprintf(header->key, sizeof header->key, "%s", facts->key.hex);
    snprintf(header->sha256, sizeof header->sha256, "%s", facts->sha256 ? facts->sha256 : "");
    snprintf(header->name, sizeof header->name, "%s", facts->name);
    header->checksum = header_checksum(header);
    entry->blocks = nt_div_up(facts->size, NT_BLOCK_BYTES);
}

/* Gives `from` the name `to`, unless that is taken. Some file systems have only one of the two. */
static bool publish(const nt_path *from, const nt_path *to)
{
    if (renameat2(AT_FDCWD, from->text, AT_FDCWD, to->text, RENAME_NOREPLACE) == 0)
        return true;
    if (errno == EEXIST || link(from->text, to->text) < 0)
        return false;
    unlink(from->text);
    return true;
}

/* Both files are whole before the map gets its name. NT_ERR_EXISTS if another was quicker. */
static nt_status create(nt_entry *entry, const nt_entry_facts *facts)
{
    fill_header(entry, facts);
    nt_path data = path_of(entry, NT_FILE_DATA);
    nt_path temporary = path_of(entry, NT_FILE_TEMPORARY);
    nt_path map = path_of(entry, NT_FILE_MAP);
    const nt_entry_header *header = &entry->header;

    nt_index_add(entry->store->entries.text, NULL, 2 * sizeof *header); /* with the nonce's page */
    entry->data_fd = nt_store_open(&data, O_RDWR | O_CREAT | O_EXCL);
    entry->is_data_writable = true;
    if (entry->data_fd >= 0 && nt_filelock_wait(entry->data_fd, NT_ZONE_USE, NT_SHARED) &&
        nt_write_at(entry->data_fd, &header->nonce, sizeof header->nonce,
                    entry->blocks * NT_BLOCK_BYTES))
        entry->map_fd = nt_store_open(&temporary, O_RDWR | O_CREAT | O_EXCL);
    if (entry->map_fd >= 0 && nt_filelock_wait(entry->map_fd, NT_ZONE_USE, NT_SHARED) &&
        nt_write_at(entry->map_fd, header, sizeof *header, 0)) {
        seal(entry);
        entry->epoch = header->trust.epoch;
        if (publish(&temporary, &map))
            return NT_OK;
    }
    nt_status status = nt_fail_errno(errno, "cannot make a file in %s", entry->store->entries.text);
    unlink(temporary.text);
    unlink(data.text);
    return status;
}

/* Only if the name still leads to the map that we opened: another may have repaired it already. */
static void unlink_files(const nt_entry *entry)
{
    nt_path map = path_of(entry, NT_FILE_MAP);
    struct stat opened;
    struct stat named;
    if (fstat(entry->map_fd, &opened) < 0 || lstat(map.text, &named) < 0)
        return;
    const char *directory = entry->store->entries.text;
    uint64_t begun = nt_index_begin_removal(directory);
    bool is_named = opened.st_ino == named.st_ino;
    if (is_named && unlink(map.text) < 0)
        return;
    uint64_t bytes = is_named ? nt_disk_bytes(&opened) : 0;
    nt_path data = path_of(entry, NT_FILE_DATA);
    if (entry->header.nonce) {
        /* Blocks that an evictor is punching must not leave the index's total twice. */
        bool is_idle = nt_filelock_try(entry->map_fd, NT_ZONE_CLAIM, NT_ALL_BLOCKS, NT_EXCLUSIVE);
        uint64_t data_bytes = is_idle && lstat(data.text, &named) == 0 ? nt_disk_bytes(&named) : 0;
        bytes += unlink(data.text) == 0 ? data_bytes : 0;
        nt_filelock_drop(entry->map_fd, NT_ZONE_CLAIM, NT_ALL_BLOCKS);
    }
    nt_index_end_removal(directory, begun, bytes);
}

static nt_entry *new_entry(const nt_store *store, nt_key key, bool writable)
{
    nt_entry *entry = malloc(sizeof *entry);
    if (entry)
        *entry = (nt_entry){store, key, .map_fd = -1, .data_fd = -1, .writable = writable};
    return entry;
}

static nt_status hand_over(nt_entry *entry, nt_status status, nt_entry **out)
{
    nt_lock_init(&entry->changers_lock, NT_RANK_LEAF);
    if (status == NT_OK)
        *out = entry;
    else
        nt_entry_close(entry);
    return status;
}

nt_status nt_entry_open(const nt_store *store, const nt_entry_facts *facts, bool writable,
                        nt_entry **out)
{
    nt_entry *entry = new_entry(store, facts->key, writable);
    if (!entry)
        return nt_fail_heap();
    nt_status status = open_for_use(entry, facts->size);
    for (int tries = 0; writable && tries < OPEN_TRIES; tries++) {
        if (status == NT_ERR_FORMAT) {
            nt_info("%s; fetching %s anew", nt_last_error(), facts->name);
            unlink_files(entry);
        } else if (status != NT_ERR_NOT_FOUND && status != NT_ERR_EXISTS) {
            break;
        }
        close_files(entry);
        status = status == NT_ERR_EXISTS ? open_for_use(entry, facts->size) : create(entry, facts);
    }
    return hand_over(entry, status, out);
}

nt_status nt_entry_inspect(const nt_store *store, nt_key key, nt_entry **out)
{
    nt_entry *entry = new_entry(store, key, true);
    if (!entry)
        return nt_fail_heap();
    nt_status status = open_map(entry);
    if (status == NT_ERR_DENIED) {
        entry->writable = false;
        status = open_map(entry);
    }
    entry->is_inspected = true;
    return hand_over(entry, status == NT_OK ? open_data(entry) : status, out);
}

/* The index dates an entry by its map's mtime, which only a use should move. */
static void restore_date(const nt_entry *entry)
{
    struct stat map;
    uint64_t ns = entry->used_before_ns;
    if (ns != 0 && fstat(entry->map_fd, &map) == 0 && nt_timespec_ns(map.st_mtim) != ns &&
        !nt_entry_is_in_use(entry))
        futimens(entry->map_fd,
                 (struct timespec[]){{.tv_nsec = UTIME_OMIT},
                                     {(time_t)(ns / 1000000000), (long)(ns % 1000000000)}});
}

void nt_entry_close(nt_entry *entry)
{
    if (entry && entry->is_inspected)
        restore_date(entry);
    if (entry)
        close_files(entry);
    free(entry);
}

bool nt_entry_is_in_use(const nt_entry *entry)
{
    return !nt_span_is_empty(nt_filelock_find(entry->map_fd, NT_ZONE_USE, NT_WHOLE_LOCK));
}

nt_status nt_entry_remove(const nt_store *store, nt_key key)
{
    nt_entry entry = {store, key, .map_fd = -1, .data_fd = -1, .writable = true};
    nt_status status = open_map(&entry);
    if (status == NT_OK && !nt_filelock_try(entry.map_fd, NT_ZONE_USE, NT_WHOLE_LOCK, NT_EXCLUSIVE))
        status = nt_fail(NT_ERR_BUSY, "the cache's entry %s is in use", key.hex);
    if (status == NT_OK)
        status = read_header(&entry);
    if (status == NT_OK || status == NT_ERR_FORMAT) {
        unlink_files(&entry);
        status = NT_OK;
    }
    close_files(&entry);
    return status;
}

/* Both files are locked, so nobody takes either for an orphan on the way. */
static nt_status move_files(nt_entry *entry, nt_key to, const char *name)
{
    static const nt_store_file kinds[] = {NT_FILE_DATA, NT_FILE_PINS, NT_FILE_MAP};
    const char *directory = entry->store->entries.text;
    nt_entry_header *header = &entry->header;
    if (access(nt_store_path(directory, to, NT_FILE_MAP, 0).text, F_OK) == 0)
        return nt_fail(NT_ERR_EXISTS, "the cache's entry %s exists", to.hex);

    snprintf(header->key, sizeof header->key, "%s", to.hex);
    memset(header->name, 0, sizeof header->name);
    snprintf(header->name, sizeof header->name, "%s", name);
    header->checksum = header_checksum(header);
    size_t from = offsetof(nt_entry_header, checksum);
    bool is_moved = nt_write_at(entry->map_fd, (char *)header + from, sizeof *header - from, from);
    for (size_t i = 0; is_moved && i < NT_COUNT_OF(kinds); i++) {
        nt_path old = path_of(entry, kinds[i]);
        nt_path new = nt_store_path(directory, to, kinds[i], header->nonce);
        is_moved = publish(&old, &new) || (kinds[i] == NT_FILE_PINS && errno == ENOENT);
        if (kinds[i] == NT_FILE_DATA)
            seal(entry); /* a rename changes the ctime */
    }
    return is_moved ? NT_OK : nt_fail_errno(errno, "cannot rename the entry %s", entry->key.hex);
}

nt_status nt_entry_rename(const nt_store *store, nt_key from, nt_key to, const char *name)
{
    nt_entry entry = {store, from, .map_fd = -1, .data_fd = -1, .writable = true};
    nt_status status = open_map(&entry);
    if (status == NT_OK && !nt_filelock_wait(entry.map_fd, NT_ZONE_USE, NT_EXCLUSIVE))
        status = nt_fail(NT_ERR_BUSY, "the cache's entry %s is in use", from.hex);
    if (status == NT_OK)
        status = open_data(&entry);
    if (status == NT_OK)
        status = lock_for_use(&entry, entry.data_fd);
    if (status == NT_OK)
        status = move_files(&entry, to, name);
    close_files(&entry);
    /* Another process may have just renamed it. */
    if (status != NT_OK &&
        access(nt_store_path(store->entries.text, to, NT_FILE_MAP, 0).text, F_OK) == 0)
        return nt_fail(NT_ERR_EXISTS, "the cache's entry %s exists", to.hex);
    return status;
}

static bool is_orphan(const nt_store *store, nt_key key, uint64_t nonce)
{
    nt_entry entry = {store, key, .map_fd = -1, .data_fd = -1};
    nt_status status = open_map(&entry);
    if (status == NT_OK)
        status = read_header(&entry);
    bool is_named = status == NT_OK ? entry.header.nonce == nonce
                                    : status != NT_ERR_NOT_FOUND && status != NT_ERR_FORMAT;
    close_files(&entry);
    return !is_named;
}

void nt_entry_remove_orphan(const nt_store *store, nt_key key, uint64_t nonce)
{
    /* Only the answer under the lock counts. The first spares others being opened for writing. */
    nt_path path = nt_store_path(store->entries.text, key, NT_FILE_DATA, nonce);
    int fd = is_orphan(store, key, nonce) ? nt_store_open(&path, O_RDWR) : -1;
    if (fd < 0)
        return;
    if (nt_filelock_try(fd, NT_ZONE_USE, NT_WHOLE_LOCK, NT_EXCLUSIVE) &&
        is_orphan(store, key, nonce))
        nt_index_unlink(store->entries.text, &path);
    close(fd);
}
