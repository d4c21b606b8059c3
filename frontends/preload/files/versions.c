#include "frontends/preload/files/versions.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "common/list.h"
#include "frontends/preload/files/guard.h"
#include "frontends/preload/files/mapped.h"
#include "frontends/preload/files/names.h"

enum {
    MAX_ANSWERS = 1024,
    MAX_ENTRIES = 1024, /* of a directory, that are looked through for siblings */
    MAX_SIBLINGS =
        48 /* a directory with more symlinks is a data set, and is not read as one thing */
};

/* Has one of `opening`, `record` and `refusal`. */
typedef struct answer {
    nt_list link;
    uint64_t believed_until_ms;
    ntx_opening *opening; /* it has been asked for, and nobody has waited for it yet */
    unsigned fork_count;  /* of the process that asked */
    preload_record *record;
    int refusal; /* an errno */
    char url[];
} answer;

static nt_list answers = {&answers, &answers}; /* the lock of guard.h; the last used is last */
static size_t answer_count;                    /* the same */

static uint64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

static answer *new_answer(const char *url)
{
    answer *a = calloc(1, sizeof *a + strlen(url) + 1);
    if (!a)
        return NULL;
    stpcpy(a->url, url);
    a->believed_until_ms = now_ms() + ntx_option(NT_OPT_RECHECK)->number;
    a->fork_count = preload_fork_count();
    return a;
}

static bool is_parents_opening(const answer *a)
{
    return a->opening && a->fork_count != preload_fork_count();
}

static void free_answer(answer *a)
{
    if (!a)
        return;
    if (a->opening && !is_parents_opening(a))
        ntx_opening_abandon(a->opening);
    free(a->record);
    free(a);
}

static bool is_believed(const answer *a)
{
    return a && now_ms() < a->believed_until_ms && !is_parents_opening(a);
}

/* These two are called under the lock. */
static answer *find(const char *url)
{
    for (nt_list *node = answers.prev; node != &answers; node = node->prev) {
        answer *a = NT_CONTAINER_OF(node, answer, link);
        if (strcmp(a->url, url) == 0)
            return a;
    }
    return NULL;
}

static answer *take_out(answer *a)
{
    if (a) {
        nt_list_remove(&a->link);
        answer_count--;
    }
    return a;
}

static void keep(answer *a)
{
    preload_lock_files();
    answer *old = take_out(find(a->url));
    if (answer_count == MAX_ANSWERS)
        old = take_out(NT_CONTAINER_OF(answers.next, answer, link));
    nt_list_append(&answers, &a->link);
    answer_count++;
    preload_unlock_files();
    free_answer(old);
}

void preload_version_doubt(const char *url)
{
    preload_lock_files();
    answer *a = find(url);
    if (a)
        a->believed_until_ms = 0;
    preload_unlock_files();
}

static void ask_ahead(const char *url)
{
    preload_lock_files();
    bool is_known = is_believed(find(url));
    preload_unlock_files();
    answer *a = is_known ? NULL : new_answer(url);
    if (a && ntx_opening_begin(url, NULL, &a->opening) == NT_OK && ntx_opening_asks(a->opening))
        keep(a);
    else
        free_answer(a);
}

/* Collects the targets of the other symlinks in `entries` that lie beside `url` on its origin. */
static size_t list_siblings(DIR *entries, const char *url, char *siblings[MAX_SIBLINGS + 1])
{
    size_t shared = (size_t)((const char *)memrchr(url, '/', strcspn(url, "?")) + 1 - url);
    size_t count = 0;
    char target[PATH_MAX];
    const struct dirent *each = NULL;
    for (int i = 0; i < MAX_ENTRIES && count <= MAX_SIBLINGS && (each = readdir(entries)); i++) {
        if (each->d_type != DT_LNK && each->d_type != DT_UNKNOWN)
            continue;
        ssize_t length = NEXT(readlinkat)(dirfd(entries), each->d_name, target, sizeof target - 1);
        target[length > 0 ? length : 0] = '\0';
        if (strncmp(target, url, shared) == 0 && strcmp(target, url) != 0 &&
            (siblings[count] = strdup(target)))
            count++;
    }
    return count;
}

/* A program that opens one file of a model goes on to open the others, one at a time. Asked about
 * now, they all take the one round trip that it has to wait for anyway. */
static void ask_about_siblings(preload_name *name)
{
    char *slash = strrchr(name->link, '/');
    stpcpy(slash ? slash + 1 : name->link, ".");
    int fd = NEXT(openat)(name->directory, name->link, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *entries = fd >= 0 ? fdopendir(fd) : NULL;
    if (!entries) {
        if (fd >= 0)
            close(fd);
        return;
    }
    char *siblings[MAX_SIBLINGS + 1];
    size_t count = list_siblings(entries, name->url, siblings);
    closedir(entries);
    for (size_t i = 0; i < count; i++) {
        if (count <= MAX_SIBLINGS)
            ask_ahead(siblings[i]);
        free(siblings[i]);
    }
}

/* Says why, since errno cannot. Programs try names that they do not expect to find, but a symlink
 * is meant to lead somewhere. */
static int explain_failure(bool is_link)
{
    nt_status status = nt_last_status();
    if (status == NT_ERR_CANCELLED)
        return EINTR;
    if (status == NT_ERR_DENIED || status == NT_ERR_NOT_FOUND || status == NT_ERR_INVALID) {
        ntx_log(is_link || status == NT_ERR_DENIED ? NT_LOG_WARN : NT_LOG_INFO, "%s",
                nt_last_error());
        return status == NT_ERR_DENIED ? EACCES : ENOENT;
    }
    ntx_log(NT_LOG_ALWAYS, "%s", nt_last_error());
    return EIO;
}

/* Waits for the opening, and makes it a record or a refusal. False if its Cache-Control lets it
 * serve only the call that asked. */
static bool settle(answer *a, bool is_link)
{
    ntx_opened opened;
    nt_status status = preload_file_finish_opening(a->opening, a->url, NULL, &opened);
    a->opening = NULL;
    if (status != NT_OK) {
        a->refusal = explain_failure(is_link);
        return true;
    }
    a->record = preload_record_new(opened.path ? opened.path : a->url, &opened);
    a->refusal = a->record ? 0 : errno;
    preload_file *file = NULL;
    if (a->record && !opened.path)
        file = preload_file_adopt(a->record, &opened);
    else
        ntx_unmap(opened.address);
    if (file)
        preload_file_release(file);
    if (a->record && opened.is_pinned && !opened.path)
        a->believed_until_ms = UINT64_MAX;
    ntx_opened_clear(&opened);
    return !opened.needs_confirming;
}

static preload_record *record_of(const answer *a)
{
    errno = a->refusal;
    return a->record ? preload_record_copy(a->record) : NULL;
}

/* `a` is the answer that was asked for ahead, or NULL. */
static preload_record *ask(preload_name *name, answer *a)
{
    bool is_link = name->link[0];
    if (a && !settle(a, is_link)) {
        free_answer(a);
        a = NULL;
    }
    if (!a) {
        a = new_answer(name->url);
        if (!a)
            return NULL;
        if (ntx_opening_begin(name->url, NULL, &a->opening) != NT_OK)
            a->refusal = explain_failure(is_link);
        else if (is_link && ntx_opening_asks(a->opening))
            ask_about_siblings(name);
    }
    if (a->opening && !settle(a, is_link))
        a->believed_until_ms = 0;

    preload_record *record = record_of(a);
    int code = errno;
    if (a->record || a->refusal == ENOENT) /* a user who is denied may set a token, and try again */
        keep(a);
    else
        free_answer(a);
    errno = code;
    return record;
}

preload_record *preload_version_at(int directory, const char *path)
{
    preload_name name;
    if (!preload_name_find(directory, path, &name))
        return NULL;
    preload_summary_note_url();
    if (!preload_can_serve()) {
        ntx_log(NT_LOG_ALWAYS, "cannot open a remote file: %s", nt_last_error());
        errno = EIO;
        return NULL;
    }
    preload_lock_files();
    answer *a = find(name.url);
    a = is_believed(a) ? a : NULL;
    if (!a || a->opening) {
        take_out(a);
        preload_unlock_files();
        return ask(&name, a);
    }
    nt_list_remove(&a->link);
    nt_list_append(&answers, &a->link);
    preload_record *record = record_of(a);
    preload_unlock_files();
    return record;
}

const char *preload_version_local_path(const preload_record *record)
{
    const char *url = preload_record_url(record);
    return url[0] == '/' ? url : NULL;
}
