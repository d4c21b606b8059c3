#include "frontends/preload/files/names.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "frontends/preload/files/files.h"

enum {
    MAX_LINKS = 40, /* in a chain, as in the kernel */
    SHORT_TARGET_BYTES = 2
};

const char *preload_url_within(const char *path)
{
    static const char *const schemes[] = {"https:", "http:", "hf:", "s3:", "cached:"};
    for (const char *at = strchr(path, ':') ? path : NULL; at; at = strchr(at, '/')) {
        at += strspn(at, "/");
        size_t length = strcspn(at, "/");
        for (size_t i = 0; i < NT_COUNT_OF(schemes); i++) {
            if (length == strlen(schemes[i]) && strncmp(at, schemes[i], length) == 0)
                return at;
        }
    }
    return NULL;
}

/* Such a URL has no host and no query: all after its scheme is a path. */
static bool is_mounted(const char *url)
{
    return strncmp(url, "cached:", strlen("cached:")) == 0;
}

/* Whether it goes on past its host, and does not end as a directory does. */
static bool may_be_file(const char *url)
{
    const char *host = strchr(url, ':') + 1;
    if (is_mounted(url))
        return *host && host[strlen(host) - 1] != '/';
    host += strspn(host, "/");
    const char *path = host + strcspn(host, "/?");
    size_t length = strcspn(path, "?");
    return path[length] == '?' || (length > 0 && path[length - 1] != '/');
}

/* Follows the chain of symlinks that starts at `name->link`, until a target `is_wanted`. */
static bool follow(preload_name *name, bool (*is_wanted)(const char *target))
{
    for (int i = 0; i < MAX_LINKS; i++) {
        ssize_t length = NEXT(readlinkat)(name->directory, name->link, name->target, PATH_MAX - 1);
        if (length <= 0)
            return false;
        name->target[length] = '\0';
        if (is_wanted(name->target))
            return true;
        const char *slash = name->target[0] == '/' ? NULL : strrchr(name->link, '/');
        size_t kept = slash ? (size_t)(slash + 1 - name->link) : 0;
        if (kept + (size_t)length >= PATH_MAX)
            return false;
        stpcpy(name->link + kept, name->target);
    }
    return false;
}

static bool start_at(preload_name *name, int directory, const char *path, char *into)
{
    name->directory = directory;
    name->link[0] = '\0';
    return memccpy(into, path, '\0', PATH_MAX) != NULL;
}

static bool holds_url(const char *target)
{
    return preload_url_within(target) != NULL;
}

/* Gives the URL in `target` all its slashes, so that it has one spelling. NULL if there is no
 * room. */
static const char *unfold(char target[PATH_MAX])
{
    const char *url = preload_url_within(target);
    char *slash = strchr(url, ':') + 1;
    if (slash[0] != '/' || slash[1] == '/')
        return url;
    size_t missing = is_mounted(url) ? 2 : 1;
    if (strlen(target) + missing >= PATH_MAX)
        return NULL;
    memmove(slash + missing, slash, strlen(slash) + 1);
    slash[1] = '/';
    return url;
}

bool preload_name_find(int directory, const char *path, preload_name *name)
{
    bool found = start_at(name, directory, path, name->link) && follow(name, holds_url);
    if (!found)
        found = holds_url(path) && start_at(name, directory, path, name->target);
    name->url = found ? unfold(name->target) : NULL;
    if (name->url && may_be_file(name->url))
        return true;
    errno = ENOENT;
    return false;
}

/* Apart from its caller, so that a path which is simply absent takes little stack. */
__attribute__((noinline)) static bool leads_to_url(int directory, const char *path)
{
    preload_name name;
    return preload_name_find(directory, path, &name);
}

bool preload_failed_on_url(long result, int directory, const char *path, bool follows)
{
    if (result >= 0 || errno != ENOENT || preload_is_inside() || !path)
        return false;
    char target[SHORT_TARGET_BYTES];
    bool is_url = (holds_url(path) ||
                   (follows && NEXT(readlinkat)(directory, path, target, sizeof target) > 0)) &&
                  leads_to_url(directory, path);
    errno = ENOENT;
    return is_url;
}

static bool is_socket(const char *target)
{
    return strncmp(target, "socket:[", strlen("socket:[")) == 0;
}

int preload_descriptor_behind(int directory, const char *path)
{
    int saved_errno = errno;
    preload_name name;
    int fd = -1;
    if (start_at(&name, directory, path, name.link) && follow(&name, is_socket))
        fd = (int)strtol(basename(name.link), NULL, 10);

    /* The symlink may be another process's. */
    struct stat ours;
    bool is_ours = fd >= 0 && preload_is_remote(fd) && NEXT(fstat)(fd, &ours) == 0 &&
                   ours.st_ino == strtoull(strchr(name.target, '[') + 1, NULL, 10);
    errno = saved_errno;
    return is_ours ? fd : -1;
}
