#include "cache/store/store.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "cache/store/filelock.h"
#include "common/options.h"
#include "common/os.h"

enum {
    LONGEST_NAME = 128,
    NONCE_DIGITS = 16
};

static const char *const suffixes[NT_FILE_KINDS] = {".map",  ".data", ".tmp",     ".pins",
                                                    ".name", ".list", ".profile", ".index"};

static bool has_nonce(nt_store_file kind)
{
    return kind == NT_FILE_DATA || kind == NT_FILE_TEMPORARY;
}

static nt_path join(const char *directory, const char *name)
{
    nt_path path;
    if (snprintf(path.text, sizeof path.text, "%s/%s", directory, name) >= PATH_MAX - LONGEST_NAME)
        path.text[0] = '\0';
    return path;
}

nt_status nt_store_locate(nt_store *store)
{
    const char *chosen = nt_option(NT_OPT_CACHE_DIR)->text;
    const char *xdg = secure_getenv("XDG_CACHE_HOME");
    const char *home = secure_getenv("HOME");
    nt_path here;
    *store = (nt_store){0};
    if (chosen && chosen[0] == '/')
        store->root = join("", chosen + 1);
    else if (chosen && home && !strncmp(chosen, "~/", 2))
        store->root = join(home, chosen + 2);
    else if (chosen && getcwd(here.text, sizeof here.text))
        store->root = join(here.text, chosen);
    else if (!chosen && xdg && xdg[0] == '/')
        store->root = join(xdg, "nettensors");
    else if (!chosen && home && home[0] == '/')
        store->root = join(home, ".cache/nettensors");

    store->entries = join(store->root.text, NT_ENTRIES_NAME);
    if (store->root.text[0] && store->entries.text[0])
        return NT_OK;
    *store = (nt_store){0};
    return nt_store_check(store);
}

bool nt_store_is_wanted(void)
{
    nt_size limit = nt_option(NT_OPT_CACHE_LIMIT)->size;
    return limit.bytes > 0 || limit.share > 0;
}

/* File systems that other machines change, or whose locks or page cache stop at this one. */
static const char *untrusted_file_system(const char *path)
{
    static const struct {
        uint32_t magic;
        const char *name;
    } untrusted[] = {{0x6969, "NFS"},        {0xff534d42, "CIFS"}, {0xfe534d42, "SMB"},
                     {0x65735546, "FUSE"},   {0x01021997, "9P"},   {0x00c36400, "Ceph"},
                     {0x0bd00bd0, "Lustre"}, {0x47504653, "GPFS"}, {0x6b414653, "AFS"}};
    struct statfs status;
    if (statfs(path, &status) < 0)
        return NULL;
    for (size_t i = 0; i < NT_COUNT_OF(untrusted); i++) {
        if ((uint32_t)status.f_type == untrusted[i].magic)
            return untrusted[i].name;
    }
    return NULL;
}

static nt_status check_file_system(const nt_store *store)
{
    if (!store->root.text[0])
        return nt_fail(NT_ERR_INVALID, "there is no place for the cache: set NT_CACHE_DIR to a "
                                       "directory with a shorter path, or set HOME");
    const char *name = untrusted_file_system(store->root.text);
    if (name)
        return nt_fail(NT_ERR_UNSUPPORTED,
                       "%s is on %s, whose locks cannot be trusted (set NT_CACHE_DIR to a local "
                       "disk)",
                       store->root.text, name);
    return NT_OK;
}

/* Whoever can write there chooses the bytes that we read. */
static nt_status check_owner(const nt_store *store)
{
    struct stat status;
    if (stat(store->entries.text, &status) < 0)
        return nt_fail_errno(errno, "cannot use %s", store->entries.text);
    if (status.st_uid != geteuid() && status.st_uid != 0)
        return nt_fail(NT_ERR_DENIED,
                       "another user can write to %s: it belongs to user %u (set NT_CACHE_DIR to "
                       "a directory of your own, or chown it to root or to yourself)",
                       store->entries.text, status.st_uid);
    if (status.st_mode & (S_IWGRP | S_IWOTH))
        return nt_fail(NT_ERR_DENIED,
                       "another user can write to %s: its mode is %o (set NT_CACHE_DIR to a "
                       "directory of your own, or chmod -R go-w it)",
                       store->entries.text, status.st_mode & 07777);
    return NT_OK;
}

/* `page` is left with zeros for a ledger that was cut short, or never reached the disk. */
static nt_status read_ledger(int fd, const nt_path *path, nt_ledger_page *page)
{
    static const char zeros[NT_MAGIC_BYTES];
    *page = (nt_ledger_page){0};
    ssize_t length = nt_read_at(fd, page, sizeof *page, 0);
    if (length < 0)
        return nt_fail_errno(errno, "cannot read %s", path->text);
    bool ours = !memcmp(page->magic, NT_LEDGER_MAGIC, nt_min((size_t)length, NT_MAGIC_BYTES));
    if (!ours && memcmp(page->magic, zeros, NT_MAGIC_BYTES) != 0)
        return nt_fail(NT_ERR_EXISTS, "%s is not ours (set NT_CACHE_DIR to another directory)",
                       path->text);
    if (ours && page->format > NT_STORE_FORMAT)
        return nt_fail(NT_ERR_UNSUPPORTED,
                       "%s is of format %u, and this release knows format %d (upgrade nettensors, "
                       "or set NT_CACHE_DIR to another directory)",
                       path->text, page->format, NT_STORE_FORMAT);
    if (!ours || length != sizeof *page)
        *page = (nt_ledger_page){0};
    return NT_OK;
}

static bool has_salt(const nt_ledger_page *page)
{
    static const uint8_t zeros[sizeof page->salt];
    return memcmp(page->salt, zeros, sizeof zeros) != 0;
}

/* Writes a blank ledger whole, and gives one of release 0.1.0 its salt. */
static nt_status complete_ledger(int fd, const nt_path *path)
{
    nt_ledger_page page;
    /* Of two processes that race, the second must find the first one's salt. */
    nt_filelock_wait(fd, NT_ZONE_WRITER, NT_EXCLUSIVE);
    nt_status status = read_ledger(fd, path, &page);
    if (status == NT_OK && !has_salt(&page)) {
        bool is_blank = !page.magic[0];
        size_t from = is_blank ? 0 : offsetof(nt_ledger_page, salt);
        memcpy(page.magic, NT_LEDGER_MAGIC, NT_MAGIC_BYTES);
        page.format = NT_STORE_FORMAT;
        if (getentropy(page.salt, sizeof page.salt) < 0 ||
            !nt_write_at(fd, (char *)&page + from, is_blank ? sizeof page : sizeof page.salt, from))
            status = nt_fail_errno(errno, "cannot write %s", path->text);
    }
    nt_filelock_drop(fd, NT_ZONE_WRITER, NT_WHOLE_LOCK);
    return status;
}

static nt_status check_locks(int fd, const nt_path *path)
{
    int other = nt_store_open(path, O_RDONLY);
    bool locked = other >= 0 && nt_filelock_try(fd, NT_ZONE_USE, NT_WHOLE_LOCK, NT_SHARED);
    nt_status status = NT_OK;
    if (!locked)
        status = nt_fail_errno(errno, "cannot lock %s", path->text);
    else if (nt_span_is_empty(nt_filelock_find(other, NT_ZONE_USE, NT_WHOLE_LOCK)))
        status =
            nt_fail(NT_ERR_UNSUPPORTED,
                    "locks on %s have no effect (set NT_CACHE_DIR to a local disk)", path->text);
    if (other >= 0)
        close(other);
    return status;
}

static nt_status visit_ledger(const nt_store *store, int flags, nt_ledger_page *page)
{
    nt_path path = nt_store_ledger_path(store);
    int fd = nt_store_open(&path, flags);
    if (fd < 0)
        return nt_fail_errno(errno, "cannot open %s", path.text);
    nt_status status = read_ledger(fd, &path, page);
    if (status == NT_OK && !has_salt(page) && flags & O_CREAT)
        status = complete_ledger(fd, &path);
    if (status == NT_OK)
        status = check_locks(fd, &path);
    close(fd);
    return status;
}

nt_status nt_store_prepare(const nt_store *store)
{
    nt_status status = nt_make_directories(store->root.text);
    if (status == NT_OK)
        status = check_file_system(store);
    if (status == NT_OK)
        status = visit_ledger(store, O_RDWR | O_CREAT, &(nt_ledger_page){0});
    if (status == NT_OK && mkdir(store->entries.text, 0700) < 0 && errno != EEXIST)
        status = nt_fail_errno(errno, "cannot make the directory %s", store->entries.text);
    return status == NT_OK ? check_owner(store) : status;
}

nt_status nt_store_check(const nt_store *store)
{
    nt_status status = check_file_system(store);
    if (status == NT_OK)
        status = visit_ledger(store, O_RDONLY, &(nt_ledger_page){0});
    return status == NT_OK ? check_owner(store) : status;
}

bool nt_store_read_salt(const nt_store *store, uint8_t *salt)
{
    nt_ledger_page page = {0};
    if (!store->root.text[0] || visit_ledger(store, O_RDONLY, &page) != NT_OK || !has_salt(&page))
        return false;
    memcpy(salt, page.salt, sizeof page.salt);
    return true;
}

nt_path nt_store_path(const char *directory, nt_key key, nt_store_file kind, uint64_t nonce)
{
    char name[LONGEST_NAME];
    nt_path path;
    if (has_nonce(kind))
        snprintf(name, sizeof name, "%s.%016" PRIx64 "%s", key.hex, nonce, suffixes[kind]);
    else
        snprintf(name, sizeof name, "%s%s", key.hex, suffixes[kind]);
    if (snprintf(path.text, sizeof path.text, "%s/%s", directory, name) >= PATH_MAX)
        path.text[0] = '\0';
    return path;
}

nt_path nt_store_ledger_path(const nt_store *store)
{
    nt_path path;
    snprintf(path.text, sizeof path.text, "%.*s/" NT_LEDGER_NAME, PATH_MAX - LONGEST_NAME,
             store->root.text);
    return path;
}

int nt_store_open(const nt_path *path, int flags)
{
    /* O_NONBLOCK: a FIFO in a file's place must not hang us. Reading it at an offset then fails. */
    return nt_fd_above_standard(
        open(path->text, flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600));
}

/* Without a boot id, every process takes itself for a new boot: slow, but safe. */
uint64_t nt_store_boot(void)
{
    static _Atomic uint64_t known;
    uint64_t boot = known;
    if (boot == 0) {
        char id[64];
        bool found = nt_read_small_file("/proc/sys/kernel/random/boot_id", id, sizeof id);
        boot = (found ? nt_checksum(id, strlen(id), 0) : nt_random()) | 1;
        known = boot;
    }
    return boot;
}

static bool parse_name(const char *name, nt_found *found)
{
    if (!nt_key_parse(name, &found->key) || name[NT_KEY_DIGITS] != '.')
        return false;
    const char *rest = name + NT_KEY_DIGITS;
    bool nonce = strspn(rest + 1, "0123456789abcdef") == NONCE_DIGITS;
    found->nonce = nonce ? strtoull(rest + 1, NULL, 16) : 0;
    rest += nonce ? 1 + NONCE_DIGITS : 0;
    for (found->kind = 0; found->kind < NT_FILE_KINDS; found->kind++) {
        if (has_nonce(found->kind) == nonce && !strcmp(rest, suffixes[found->kind]))
            return true;
    }
    return false;
}

nt_status nt_store_walk(const nt_store *store, nt_status (*visit)(const nt_found *, void *),
                        void *context)
{
    DIR *directory = opendir(store->entries.text);
    if (!directory)
        return errno == ENOENT ? NT_OK
                               : nt_fail_errno(errno, "cannot list %s", store->entries.text);
    nt_status status = NT_OK;
    while (status == NT_OK) {
        nt_found found;
        errno = 0;
        const struct dirent *item = readdir(directory);
        if (!item && errno == 0)
            break;
        if (item && !parse_name(item->d_name, &found))
            continue;
        if (item &&
            fstatat(dirfd(directory), item->d_name, &found.status, AT_SYMLINK_NOFOLLOW) == 0)
            status = S_ISREG(found.status.st_mode) ? visit(&found, context) : NT_OK;
        else if (!item || errno != ENOENT)
            status = nt_fail_errno(errno, "cannot list %s", store->entries.text);
    }
    closedir(directory);
    return status;
}
