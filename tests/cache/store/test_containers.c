/* Where containers put a cache: in an image layer, on overlayfs, and under other owners. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "private/cli.h"
#include "private/python.h"
#include "tests/cache/fixture.h"

#define FILE_BYTES (4 * NT_MIB)

static nt_test_text upper_dir(void)
{
    return nt_test_format("%s/upper", scratch.text);
}

/* What the cache holds becomes the image layer. */
static void start_container(void *unused)
{
    (void)unused;
    mkdir(cache_dir.text, 0700);
    mkdir(upper_dir().text, 0700);
    mkdir(NT_TEXT("%s/work", scratch.text), 0700);
    require(unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
    require(mount("overlay", cache_dir.text, "overlay", 0,
                  NT_TEXT("lowerdir=%s,upperdir=%s,workdir=%s/work", cache_dir.text,
                          upper_dir().text, scratch.text)) == 0);
}

static void assert_passes_in_a_container(void (*body)(void *))
{
    new_run("");
    if (run_child(start_container, NULL) != 0)
        skip();
    assert_child_passes(start_child(body, NULL));
}

static void read_and_look_after(void *unused)
{
    start_container(unused);
    require(scan(FILE_BYTES, 1) == 0);
    remote file = map_remote(FILE_BYTES, 1);
    ntx_view *view;
    require(ntx_view_new(file.bytes, FILE_BYTES, NULL, NULL, &view) == NT_OK);
    require(nt_pattern_matches(view->address, 1, 0, FILE_BYTES));
    uint64_t freed_bytes;
    require(ntx_cache_prune(NT_GIB, UINT64_MAX, &freed_bytes) == NT_OK);
}

static void reading_copies_no_data_out_of_an_image_layer(void **state)
{
    (void)state;
    scan(FILE_BYTES, 1);
    assert_passes_in_a_container(read_and_look_after);
    assert_in_range(nt_test_directory_disk_bytes(upper_dir().text), 1, BLOCK);
}

static void fetch_the_rest(void *unused)
{
    (void)unused;
    scan(FILE_BYTES, 1);
}

static void read_what_another_adds(void *unused)
{
    start_container(unused);
    remote file = map_remote(FILE_BYTES, 1);
    require(is_right(file, 0, 10));
    require(run_child(fetch_the_rest, NULL) == 0);
    require(is_all_right(file) && counted("fetch.bytes") == 0);
}

static void a_reader_follows_a_file_that_another_process_copies_up(void **state)
{
    (void)state;
    remote file = map_remote(FILE_BYTES, 1);
    assert_true(is_right(file, 0, 10));
    nt_free(file.bytes);
    assert_passes_in_a_container(read_what_another_adds);
}

static ntx_view *view_of(uint64_t offset, uint64_t length)
{
    remote file = map_remote(FILE_BYTES, 1);
    ntx_view *view;
    require(ntx_view_new(file.bytes + offset, length, NULL, NULL, &view) == NT_OK);
    require(view->host_bytes == 0);
    nt_free(file.bytes);
    return view;
}

static uint64_t data_left_after_a_prune(void)
{
    uint64_t freed_bytes;
    require(ntx_cache_prune(0, UINT64_MAX, &freed_bytes) == NT_OK);
    return nt_round_down(cache_disk_bytes(), NT_MIB);
}

static void free_the_view(void *view)
{
    ntx_view_free(view);
}

static void hold_views(void *unused)
{
    start_container(unused);
    ntx_view *front = view_of(0, 2 * NT_MIB);
    ntx_view *back = view_of(NT_MIB, 3 * NT_MIB);
    require(data_left_after_a_prune() == 4 * NT_MIB);
    ntx_view_free(back);
    require(data_left_after_a_prune() == 2 * NT_MIB);

    back = view_of(2 * NT_MIB, NT_MIB);
    require(run_child(free_the_view, front) == 0);
    require(data_left_after_a_prune() == 3 * NT_MIB);
    require(nt_pattern_matches(front->address, 1, 0, 2 * NT_MIB));
    ntx_view_free(front);
    ntx_view_free(back);
    require(data_left_after_a_prune() == 0);
}

static void views_keep_their_blocks_on_overlayfs(void **state)
{
    (void)state;
    assert_passes_in_a_container(hold_views);
}

static void close_descriptors_between_views(void *unused)
{
    start_container(unused);
    closefrom(STDERR_FILENO + 1); /* so that both views get the same numbers */
    ntx_view *first = view_of(0, NT_MIB);
    closefrom(STDERR_FILENO + 1);
    ntx_view *second = view_of(2 * NT_MIB, 2 * NT_MIB);
    require(data_left_after_a_prune() == 3 * NT_MIB);
    require(nt_pattern_matches(first->address, 1, 0, NT_MIB));
    ntx_view_free(first);
    require(data_left_after_a_prune() == 2 * NT_MIB);
    require(nt_pattern_matches(second->address, 1, 2 * NT_MIB, 2 * NT_MIB));
}

/* As a daemon does, both before and after it forks. */
static void close_descriptors_around_a_fork(void *unused)
{
    start_container(unused);
    ntx_view *view = view_of(0, NT_MIB);
    closefrom(STDERR_FILENO + 1);
    pid_t child = fork();
    if (child == 0) {
        closefrom(STDERR_FILENO + 1);
        raise(SIGSTOP);
        _exit(!nt_pattern_matches(view->address, 1, 0, NT_MIB));
    }
    int status = 0;
    require(waitpid(child, &status, WUNTRACED) == child);
    ntx_view_free(view);
    uint64_t left_bytes = data_left_after_a_prune();
    require(kill(child, SIGCONT) == 0 && waitpid(child, &status, 0) == child);
    require(left_bytes == NT_MIB && status == 0);
}

static void a_view_does_not_rely_on_a_descriptor_that_the_program_closed(void **state)
{
    (void)state;
    assert_passes_in_a_container(close_descriptors_between_views);
    assert_passes_in_a_container(close_descriptors_around_a_fork);
}

static void read_the_view(const ntx_view *view)
{
    require(nt_pattern_matches(view->address, 1, 0, NT_MIB));
}

static void close_descriptors_and_change_user(void *unused)
{
    start_container(unused);
    ntx_view *view = view_of(0, NT_MIB);
    nt_shutdown();
    closefrom(STDERR_FILENO + 1);
    become_nobody();
    pid_t child = nt_test_fork();
    if (child == 0)
        _exit(write(memfd_create("copy", 0), view->address, 1) < 0 && errno == EFAULT ? 0 : 1);
    int status = -1;
    require(waitpid(child, &status, 0) == child && status == 0);
    read_the_view(view);
}

static void a_child_that_cannot_have_the_leases_of_a_view_cannot_read_it(void **state)
{
    (void)state;
    assert_passes_in_a_container(close_descriptors_and_change_user);
    assert_children_said("a forked child cannot keep its views", 1);
}

static void view_a_copy_of_the_cache(void *unused)
{
    start_container(unused);
    ntx_view *of_original = view_of(0, NT_MIB);
    nt_shutdown();
    require(chdir(cache_dir.text) == 0);
    /* NOLINTNEXTLINE(cert-env33-c): as a user would */
    require(system("cp -a entries copy && rm -r entries && mv copy entries") == 0);
    ntx_view *of_copy = view_of(0, NT_MIB);
    require(data_left_after_a_prune() == NT_MIB);
    read_the_view(of_original);
    read_the_view(of_copy);
}

static void a_view_of_a_restored_cache_has_leases_of_its_own(void **state)
{
    (void)state;
    assert_passes_in_a_container(view_a_copy_of_the_cache);
}

static uint64_t counted_disk_bytes(void)
{
    ntx_cache_usage usage;
    require(ntx_cache_measure(&usage) == NT_OK);
    return nt_round_down(usage.disk_bytes, NT_MIB);
}

static void hold_a_file_with_no_validator(void *unused)
{
    start_container(unused);
    /* Before Linux 6.10 overlayfs has no unnamed files, and it is held in memory. */
    bool is_on_disk = open(cache_dir.text, O_TMPFILE | O_RDWR, 0600) >= 0;
    remote file = map_remote(20 * NT_MIB, 1);
    require(counted_disk_bytes() == (is_on_disk ? 20 * NT_MIB : 0));
    nt_free(file.bytes);
    require(counted_disk_bytes() == 0);
}

static void a_file_that_is_held_whole_counts_against_the_limit_on_overlayfs(void **state)
{
    (void)state;
    nt_test_server_set(&origin, "validator=none");
    assert_passes_in_a_container(hold_a_file_with_no_validator);
}

static void assert_offline_open_fails(const char *words)
{
    new_run("NT_OFFLINE=1");
    assert_null(nt_alloc_remote(url_of(BLOCK, 1).text, 0, NT_TO_END));
    assert_fails(nt_last_status(), NT_ERR_OFFLINE, words);
}

static void offline_a_cache_that_cannot_be_trusted_is_not_called_empty(void **state)
{
    (void)state;
    scan(BLOCK, 1);
    nt_test_text entries = nt_test_format("%s/entries", cache_dir.text);
    assert_int_equal(chmod(entries.text, 0770), 0);
    assert_offline_open_fails("its mode is 770");
    assert_int_equal(chmod(entries.text, 0700), 0);
    if (chown(entries.text, 4321, 4321) == 0)
        assert_offline_open_fails("it belongs to user 4321");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CACHE_TEST(reading_copies_no_data_out_of_an_image_layer),
        CACHE_TEST(a_reader_follows_a_file_that_another_process_copies_up),
        CACHE_TEST(views_keep_their_blocks_on_overlayfs),
        CACHE_TEST(a_view_does_not_rely_on_a_descriptor_that_the_program_closed),
        CACHE_TEST(a_child_that_cannot_have_the_leases_of_a_view_cannot_read_it),
        CACHE_TEST(a_view_of_a_restored_cache_has_leases_of_its_own),
        CACHE_TEST(a_file_that_is_held_whole_counts_against_the_limit_on_overlayfs),
        CACHE_TEST(offline_a_cache_that_cannot_be_trusted_is_not_called_empty),
    };
    return RUN_CACHE_TESTS(tests);
}
