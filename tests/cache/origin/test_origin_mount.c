/* cached:// URLs. The mount is a temporary directory, behind a `statx` that can be made to hang or
 * to fail: a worker calls it for each version, and after each piece that it reads. */
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cache/origin/identity.h"
#include "common/os.h"
#include "tests/cache/origin/client.h"
#include "tests/support/pattern.h"

#define CACHED(path) NT_TEXT("cached://%s", AT_HOME(path))

enum {
    SIZE = 5 * NT_MIB + 123
};

static struct {
    atomic_int good_calls; /* before the rest apply */
    atomic_int failures;
    atomic_bool hangs;
    atomic_bool has_fixed_dates;
    atomic_bool breaks_links; /* those that are named "link" */
    sem_t hung;
    sem_t released;
} mount;

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int statx(int fd, const char *path, int flags, unsigned mask, struct statx *about)
{
    bool is_good = mount.good_calls-- > 0;
    if (!is_good && mount.hangs) {
        sem_post(&mount.hung);
        sem_wait(&mount.released);
    }
    if (!is_good && mount.failures-- > 0) {
        errno = EIO;
        return -1;
    }
    int result = (int)syscall(SYS_statx, fd, path, flags, mask, about);
    if (mount.has_fixed_dates)
        about->stx_mtime = about->stx_ctime = (struct statx_timestamp){.tv_sec = 1};
    return result;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int stat(const char *path, struct stat *about)
{
    if (!mount.breaks_links || !strstr(path, "/link"))
        return fstatat(AT_FDCWD, path, about, 0);
    errno = EIO;
    return -1;
}

static void release(void)
{
    mount.hangs = false;
    sem_post(&mount.released);
}

/* With no wait for its date to settle. */
static nt_origin *open_new_file(const char *name)
{
    set_option("NT_IMMUTABLE", "1");
    nt_test_write_pattern(AT_HOME(name), 1, SIZE);
    return must_open(CACHED(name));
}

TEST(any_range_is_read_even_offline)
{
    set_option("NT_OFFLINE", "1");
    nt_origin *origin = open_new_file("file");
    assert_int_equal(nt_origin_facts(origin)->size, SIZE);
    assert_null(nt_origin_facts(origin)->path);
    assert_ok(read_pattern(origin, 1, 0, SIZE));
    assert_ok(read_pattern(origin, 1, 4095, 2));
    assert_ok(read_pattern(origin, 1, 3, SIZE - 3));
    assert_ok(read_pattern(origin, 1, SIZE, 0));
    assert_int_equal(counted("fetch.bytes"), 2 * SIZE - 1);
    assert_int_equal(read_parts(origin, 1, 40, 100001), 0);
}

TEST(path_is_literal)
{
    assert_ok(read_pattern(open_new_file("a b%20#c?d=e@f: "), 1, 0, 100));
    assert_string_equal(name_of("cached:/a//./b%2F?#").text, "cached:///a/b%2F?#");
    assert_string_equal(name_of("CACHED:///a/../b/").text, "cached:///a/../b");
    assert_fails(open_origin("cached://relative/file", NULL), NT_ERR_INVALID, "absolute path");

    char *url = NULL;
    assert_ok(nt_url_beside("cached:///a?b/index#", "c %d", &url));
    assert_string_equal(url, "cached:///a?b/c %d");
    free(url);
    assert_ok(nt_url_beside("cached:///index", "c", &url));
    assert_string_equal(url, "cached:///c");
    free(url);
}

TEST(what_is_no_file_is_named)
{
    assert_int_equal(mkfifo(AT_HOME("pipe"), 0600), 0);
    assert_fails(open_origin(CACHED("absent"), NULL), NT_ERR_NOT_FOUND, "No such file");
    assert_fails(open_origin(CACHED(""), NULL), NT_ERR_INVALID, "it is a directory");
    assert_fails(open_origin(CACHED("pipe"), NULL), NT_ERR_INVALID, "not a regular file");
}

TEST(directory_is_listed_under_its_url)
{
    nt_test_write_text(AT_HOME("m #/a/b?"), "");
    assert_int_equal(symlink("a/b?", AT_HOME("m #/link")), 0);
    const char *listing = NULL;
    assert_ok(list(CACHED("m #"), &listing));
    assert_string_equal(listing, CACHED("m #/\na/b?\nlink\n"));
    assert_ok(list(CACHED("m #/link"), &listing));
    assert_string_equal(listing, "");
}

TEST(listing_lacks_links_to_nothing_but_none_that_could_not_be_followed)
{
    nt_test_write_text(AT_HOME("m/file"), "");
    assert_int_equal(symlink("file", AT_HOME("m/link")), 0);
    assert_int_equal(symlink("absent", AT_HOME("m/dangling")), 0);
    assert_int_equal(symlink("file/below", AT_HOME("m/below")), 0);
    assert_int_equal(symlink("loop", AT_HOME("m/loop")), 0);
    const char *listing = NULL;
    assert_ok(list(CACHED("m"), &listing));
    assert_string_equal(listing, CACHED("m/\nfile\nlink\n"));
    mount.breaks_links = true;
    assert_fails(list(CACHED("m"), &listing), NT_ERR_SYSTEM, "link cannot be read");
}

static void assert_replaced(nt_origin *origin, const char *name)
{
    assert_fails(read_pattern(origin, 1, 0, 10), NT_ERR_CHANGED, "has changed");
    assert_string_not_equal(nt_origin_facts(must_open(CACHED(name)))->identity,
                            nt_origin_facts(origin)->identity);
}

TEST(file_renamed_over_shows_though_size_and_dates_agree)
{
    mount.has_fixed_dates = true;
    nt_origin *origin = open_new_file("file");
    nt_test_write_pattern(AT_HOME("file"), 2, SIZE);
    assert_replaced(origin, "file");
}

TEST(symlink_that_is_switched_shows_though_all_else_agrees)
{
    mount.has_fixed_dates = true;
    open_new_file("one/file");
    assert_int_equal(mkdir(AT_HOME("two"), 0700), 0);
    assert_int_equal(link(AT_HOME("one/file"), AT_HOME("two/file")), 0);
    assert_int_equal(symlink("one", AT_HOME("latest")), 0);
    nt_origin *origin = must_open(CACHED("latest/file"));
    assert_int_equal(unlink(AT_HOME("latest")), 0);
    assert_int_equal(symlink("two", AT_HOME("latest")), 0);
    assert_replaced(origin, "latest/file");
}

/* It is opened as soon as it is written, so only the wait keeps the two writes a tick apart. */
TEST(rewrite_in_place_shows_though_its_date_is_put_back)
{
    struct stat before;
    nt_test_write_pattern(AT_HOME("file"), 1, SIZE);
    assert_int_equal(stat(AT_HOME("file"), &before), 0);
    nt_origin *origin = must_open(CACHED("file"));
    assert_int_equal(occurrences(logged(), "was only just written"), 1);

    net_job job = {0};
    mount.good_calls = 2;
    mount.hangs = true;
    net_job_start(&job, NT_JOB_READ, origin, 0, SIZE);
    sem_wait(&mount.hung);
    int fd = open(AT_HOME("file"), O_WRONLY);
    assert_int_equal(pwrite(fd, "rewritten", 9, SIZE - 9), 9);
    assert_int_equal(futimens(fd, (struct timespec[]){before.st_atim, before.st_mtim}), 0);
    close(fd);
    release();
    assert_fails(net_job_check(&job, 1), NT_ERR_CHANGED, "has changed");
}

TEST(file_with_a_builds_date_is_only_read_whole)
{
    mount.has_fixed_dates = true;
    nt_test_write_pattern(AT_HOME("file"), 1, SIZE);
    nt_origin *origin = must_open(CACHED("file"));
    assert_null(nt_origin_facts(origin)->identity);
    net_job job = {0};
    net_job_start(&job, NT_JOB_WHOLE, origin, 0, 0);
    assert_ok(net_job_wait(&job));
    assert_int_equal(job.bytes.length, SIZE);
    assert_true(nt_pattern_matches(job.bytes.bytes, 1, 0, SIZE));
    nt_buffer_clear(&job.bytes);
}

TEST(version_is_recalled_but_never_used_unconfirmed)
{
    const char *token = nt_origin_facts(open_new_file("file"))->version_token;
    assert_ok(read_pattern(recall_origin(CACHED("file"), token), 1, 5, 70000));
    nt_locator *locator = NULL;
    assert_ok(nt_locator_new(CACHED("file"), &locator));
    assert_fails(nt_identity_check_reuse(locator, token), NT_ERR_OFFLINE, "who may read it");
    nt_locator_free(locator);
}

TEST(read_goes_on_after_errors_that_pass)
{
    nt_origin *origin = open_new_file("file");
    mount.good_calls = 3;
    mount.failures = 2;
    assert_ok(read_pattern(origin, 1, 0, SIZE));
    assert_int_equal(counted("fetch.retries"), 2);
    assert_int_equal(counted("fetch.bytes"), SIZE);

    mount.failures = 1000;
    assert_fails(open_origin(CACHED("file"), NULL), NT_ERR_NETWORK, "Input/output error");
}

TEST(jobs_own_error_ends_it)
{
    nt_origin *origin = open_new_file("file");
    net_job job = {0};
    mount.hangs = true;
    net_job_start(&job, NT_JOB_READ, origin, 0, SIZE);
    sem_wait(&mount.hung);
    job.refusal = NT_ERR_NO_SPACE;
    release();
    assert_int_equal(net_job_wait(&job), NT_ERR_NO_SPACE);
    nt_buffer_clear(&job.bytes);
}

TEST(mount_that_hangs_fails_at_the_deadline)
{
    nt_origin *origin = open_new_file("file");
    the.timeout_ms = 200;
    mount.hangs = true;
    assert_fails(read_pattern(origin, 1, 0, SIZE), NT_ERR_TIMEOUT, "file system does not answer");
    assert_fails(open_origin(CACHED("file"), NULL), NT_ERR_TIMEOUT, "file system does not answer");
    sem_wait(&mount.hung);
    sem_wait(&mount.hung);
    release();
    release();
}

TEST(hung_read_holds_up_no_fork_no_other_read_and_no_stop)
{
    nt_origin *origin = open_new_file("file");
    net_job job = {0};
    mount.good_calls = 1;
    mount.hangs = true;
    net_job_start(&job, NT_JOB_READ, origin, 0, SIZE);
    sem_wait(&mount.hung);
    mount.hangs = false;

    pid_t child = fork();
    if (child == 0)
        _exit(0);
    assert_int_equal(waitpid(child, NULL, 0), child);
    assert_ok(read_pattern(origin, 1, 0, SIZE));
    nt_job_cancel(&job.job);
    assert_fails(net_job_check(&job, 1), NT_ERR_CANCELLED, "cancelled");

    /* It returns to find its job, its origin and its net gone. */
    close_origin(origin);
    restart_net("1");
    release();
    assert_ok(read_pattern(must_open(CACHED("file")), 1, 0, SIZE));
}

static int set_up_mount(void **state)
{
    mount.good_calls = mount.failures = 0;
    mount.hangs = mount.has_fixed_dates = mount.breaks_links = false;
    return set_up(state);
}

#define mount_test(function) cmocka_unit_test_setup_teardown(function, set_up_mount, tear_down)

int main(void)
{
    sem_init(&mount.hung, 0, 0);
    sem_init(&mount.released, 0, 0);
    const struct CMUnitTest tests[] = {
        mount_test(any_range_is_read_even_offline),
        mount_test(path_is_literal),
        mount_test(what_is_no_file_is_named),
        mount_test(directory_is_listed_under_its_url),
        mount_test(listing_lacks_links_to_nothing_but_none_that_could_not_be_followed),
        mount_test(file_renamed_over_shows_though_size_and_dates_agree),
        mount_test(symlink_that_is_switched_shows_though_all_else_agrees),
        mount_test(rewrite_in_place_shows_though_its_date_is_put_back),
        mount_test(file_with_a_builds_date_is_only_read_whole),
        mount_test(version_is_recalled_but_never_used_unconfirmed),
        mount_test(read_goes_on_after_errors_that_pass),
        mount_test(jobs_own_error_ends_it),
        mount_test(mount_that_hangs_fails_at_the_deadline),
        mount_test(hung_read_holds_up_no_fork_no_other_read_and_no_stop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
