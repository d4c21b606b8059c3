/* Finds the preload, and names it so that the dynamic loader will. */
#include <dlfcn.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "frontends/cli/output.h"
#include "frontends/cli/run/run.h"

#define PRELOAD_NAME "libnettensors_preload.so"
#define NO_HEAP_NAME "libnettensors_preload_noheap.so"
#define SEPARATORS " :"

/* LD_PRELOAD has no quoting, and the loader expands $LIB and its kin. */
static bool is_plain(const char *path)
{
    return path[0] == '/' && !strpbrk(path, SEPARATORS "$");
}

/* The library's directory, in a build tree, an installed tree and a wheel alike. For free(). */
static char *find_directory(void)
{
    Dl_info library;
    char *path = dladdr(nt_version(), &library) ? realpath(library.dli_fname, NULL) : NULL;
    if (path)
        *strrchr(path, '/') = '\0';
    return path;
}

/* Whoever can write in it chooses code that the program runs. */
static bool make_own_directory(const char *path)
{
    struct stat status;
    (void)mkdir(path, 0755);
    return lstat(path, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid() &&
           !(status.st_mode & (S_IWGRP | S_IWOTH));
}

static uint64_t hash_of(const char *text)
{
    uint64_t hash = 0xcbf29ce484222325; /* FNV-1a */
    for (; *text; text++)
        hash = (hash ^ (unsigned char)*text) * 0x100000001b3;
    return hash;
}

static bool leads_to(const char *link, const char *directory)
{
    char *target = realpath(link, NULL);
    bool is_same = target && !strcmp(target, directory);
    free(target);
    return is_same;
}

/* A link to `directory` in a directory of ours under `place`, or NULL. It stays, since the
 * program's children may outlive us, and every later run uses it. */
static char *link_under(const char *place, const char *directory)
{
    if (!place || !is_plain(place))
        return NULL;
    char *ours = cli_run_format("%s/.nettensors-%u", place, geteuid());
    char *link = cli_run_format("%s/%016" PRIx64, ours, hash_of(directory));
    bool is_made = make_own_directory(ours) && (symlink(directory, link) == 0 || errno == EEXIST) &&
                   leads_to(link, directory);
    free(ours);
    if (is_made)
        return link;
    free(link);
    return NULL;
}

static char *name_plainly(const char *directory)
{
    const char *places[] = {getenv("XDG_CACHE_HOME"), getenv("HOME"), getenv("TMPDIR"), "/tmp"};
    char *name = is_plain(directory) ? cli_require(strdup(directory)) : NULL;
    for (size_t i = 0; !name && i < NT_COUNT_OF(places); i++)
        name = link_under(places[i], directory);
    if (!name)
        (void)cli_fail("LD_PRELOAD cannot name %s, and there is no place for a symlink to it: set "
                       "TMPDIR to a directory with no space, colon or $ in its name",
                       directory);
    return name;
}

/* Ours, and then the others; less any copy of ours, from an `nt run` further out. For free().
 * Java's libjsig stays first, or a JVM would pass its crashes to us and get them back for ever. */
static char *list_with(const char *directory, const char *file, const char *others)
{
    char *list = cli_run_format("%s/%s", directory, file);
    char *words = cli_require(strdup(others ? others : ""));
    char *rest = words;
    for (const char *word; (word = strtok_r(rest, SEPARATORS, &rest));) {
        if (!strcmp(basename(word), PRELOAD_NAME) || !strcmp(basename(word), NO_HEAP_NAME))
            continue;
        bool is_first = !strcmp(basename(word), "libjsig.so");
        char *longer = cli_run_format("%s:%s", is_first ? word : list, is_first ? list : word);
        free(list);
        list = longer;
    }
    free(words);
    return list;
}

static bool has_preload(const char *directory, const char *file)
{
    char *path = cli_run_format("%s/%s", directory, file);
    bool is_there = access(path, R_OK) == 0;
    if (!is_there)
        (void)cli_fail("cannot find the preload: %s: %s", path, strerror(errno));
    free(path);
    return is_there;
}

bool cli_run_set_preload(bool with_heap)
{
    const char *file = with_heap ? PRELOAD_NAME : NO_HEAP_NAME;
    char *directory = find_directory();
    if (!directory) {
        (void)cli_fail("cannot find the directory that libnettensors.so was loaded from");
        return false;
    }
    char *name = has_preload(directory, file) ? name_plainly(directory) : NULL;
    free(directory);
    if (!name)
        return false;
    char *list = list_with(name, file, getenv("LD_PRELOAD"));
    (void)cli_require(setenv("LD_PRELOAD", list, true) == 0 ? list : NULL);
    free(list);
    free(name);
    return true;
}
