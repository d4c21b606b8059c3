/* What a front end builds on: views that only the kernel looks after, and waits that can be ended.
 */
#include <fcntl.h>
#include <glob.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cache/pager/interrupt.h"
#include "cache/store/filelock.h"
#include "common/os.h"
#include "private/python.h"
#include "tests/cache/fixture.h"

enum {
    FILE_BYTES = 4 << 20,
    FROM = 100003, /* in the middle of a block, and of a page */
    LENGTH = 3 << 20,
    ROUNDS = 12
};

static nt_status detach(remote file, ntx_view **view)
{
    return ntx_view_new(file.bytes + FROM, LENGTH, NULL, NULL, view);
}

/* Its mapping has gone, and with it the pager's leases. */
static ntx_view *view_of(uint64_t seed)
{
    ntx_view *view;
    remote file = map_remote(FILE_BYTES, seed);
    require(detach(file, &view) == NT_OK);
    nt_free(file.bytes);
    return view;
}

static bool shows(const ntx_view *view, uint64_t seed)
{
    return nt_pattern_matches(view->address, seed, FROM, LENGTH);
}

static bool is_anything_leased(void)
{
    glob_t maps;
    require(glob(NT_TEXT("%s/entries/*.map", cache_dir.text), 0, NULL, &maps) == 0);
    bool leased = false;
    for (size_t i = 0; i < maps.gl_pathc; i++) {
        int fd = open(maps.gl_pathv[i], O_RDONLY | O_CLOEXEC);
        leased |= fd >= 0 && !nt_span_is_empty(nt_filelock_find(fd, NT_ZONE_LEASE, NT_ALL_BLOCKS));
        close(fd);
    }
    globfree(&maps);
    return leased;
}

/* Reads other files, which are four times as much as a cache of 8 MiB holds. */
static void crowd_the_cache(void)
{
    for (uint64_t seed = 100; seed < 108; seed++)
        scan(FILE_BYTES, seed);
}

static void a_view_keeps_its_blocks_until_it_is_freed(void **state)
{
    (void)state;
    new_run("NT_CACHE_LIMIT=8MiB NT_HOST_LIMIT=16MiB NT_LOG=off");
    ntx_view *view = view_of(1);
    new_run("");
    assert_int_equal(gauge("host.bytes"), 0);
    crowd_the_cache();
    assert_true(shows(view, 1));
    assert_in_range(cache_disk_bytes(), LENGTH, 8 * NT_MIB);
    new_run("");
    assert_true(is_anything_leased());
    ntx_view_free(view);
    assert_false(is_anything_leased());
}

static void a_write_stays_in_its_view(void **state)
{
    (void)state;
    ntx_view *written = view_of(1);
    ntx_view *other = view_of(1);
    written->address[BLOCK] ^= 1;
    assert_false(shows(written, 1));
    assert_true(shows(other, 1));
    scan(FILE_BYTES, 1);
    ntx_view_free(written);
    ntx_view_free(other);
}

static int print_progress(uint64_t done_bytes, uint64_t total_bytes, void *unused)
{
    (void)unused;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dprintf(fd, "%" PRIu64 " of %" PRIu64 "\n", done_bytes, total_bytes);
    return 0;
}

static void print_to_closed_streams(void *unused)
{
    (void)unused;
    remote file = map_remote(FILE_BYTES, 1);
    close(STDOUT_FILENO);
    close(STDERR_FILENO);
    ntx_view *view;
    require(ntx_view_new(file.bytes, FILE_BYTES, print_progress, NULL, &view) == NT_OK);
    require(nt_pattern_matches(view->address, 1, 0, FILE_BYTES) && is_all_right(file));
    require(counted("fetch.bytes") == FILE_BYTES);
}

static void what_is_printed_to_a_closed_stream_does_not_land_in_the_cache(void **state)
{
    (void)state;
    assert_child_passes(start_child(print_to_closed_streams, NULL));
}

typedef struct heirloom {
    ntx_view *view;
    int go[2];
} heirloom;

static void read_when_told(void *argument)
{
    const heirloom *h = argument;
    char token;
    require(read(h->go[0], &token, 1) == 1 && shows(h->view, 1));
}

static void a_child_keeps_the_blocks_of_a_view_that_its_parent_has_freed(void **state)
{
    (void)state;
    new_run("NT_CACHE_LIMIT=8MiB NT_HOST_LIMIT=16MiB NT_LOG=off");
    heirloom h = {.view = view_of(1)};
    assert_int_equal(pipe(h.go), 0);
    pid_t child = start_child(read_when_told, &h);
    ntx_view_free(h.view);
    crowd_the_cache();
    assert_int_equal(write(h.go[1], "", 1), 1);
    assert_child_passes(child);
    new_run("");
    assert_false(is_anything_leased());
    close(h.go[0]);
    close(h.go[1]);
}

static void what_the_cache_cannot_hold_is_copied_within_the_host_limit(void **state)
{
    (void)state;
    new_run("NT_CACHE_LIMIT=4MiB NT_HOST_LIMIT=16MiB NT_LOG=off");
    ntx_view *views[8];
    size_t count = 0;
    nt_status status = NT_OK;
    while (status == NT_OK && count < NT_COUNT_OF(views)) {
        remote file = map_remote(FILE_BYTES, count);
        status = detach(file, &views[count]);
        count += status == NT_OK;
        nt_free(file.bytes);
    }
    assert_int_equal(status, NT_ERR_NO_MEMORY);
    assert_in_range(count, 3, 6);
    for (size_t i = 0; i < count; i++) {
        assert_true(shows(views[i], i));
        ntx_view_free(views[i]);
    }
}

static void *take_views(void *first_seed)
{
    for (uint64_t round = 0; round < ROUNDS; round++) {
        uint64_t seed = (*(const uint64_t *)first_seed + round) % 4;
        ntx_view *view = view_of(seed);
        require(shows(view, seed));
        ntx_view_free(view);
    }
    return NULL;
}

static void threads_that_evict_each_other_get_right_views(void **state)
{
    (void)state;
    new_run("NT_CACHE_LIMIT=6MiB NT_HOST_LIMIT=12MiB NT_LOG=off");
    uint64_t first_seeds[] = {0, 0, 1};
    pthread_t threads[NT_COUNT_OF(first_seeds)];
    for (size_t i = 0; i < NT_COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, take_views, &first_seeds[i]), 0);
    for (size_t i = 0; i < NT_COUNT_OF(threads); i++)
        pthread_join(threads[i], NULL);
    assert_true(counted("cache.evicted_bytes") > 0);
}

/* With a `context`, lets the replies go first, so that they race with the cancellation. */
static bool once_a_reply_is_held(void *context)
{
    if (nt_test_server_counters(&origin).held == 0)
        return false;
    if (context)
        nt_test_server_set(&origin, "hold=0");
    return true;
}

static void hold_and_interrupt(bool races)
{
    while (nt_test_server_counters(&origin).held > 0)
        usleep(1000);
    nt_test_server_set(&origin, "hold=1");
    ntx_interrupt_swap((ntx_interrupt){once_a_reply_is_held, races ? &origin : NULL});
}

static void carry_on(void)
{
    ntx_interrupt_swap((ntx_interrupt){0});
    nt_test_server_set(&origin, "hold=0");
}

static void an_interrupted_open_can_be_tried_again(void **state)
{
    (void)state;
    for (uint64_t races = 0; races < 2; races++) {
        hold_and_interrupt(races);
        void *bytes = nt_alloc_remote(url_of(FILE_BYTES, races).text, 0, NT_TO_END);
        nt_status status = nt_last_status();
        carry_on();
        assert_null(bytes);
        assert_int_equal(status, NT_ERR_CANCELLED);
        scan(FILE_BYTES, races);
    }
}

static void an_interrupted_view_holds_nothing_and_can_be_tried_again(void **state)
{
    (void)state;
    for (uint64_t races = 0; races < 2; races++) {
        remote file = map_remote(FILE_BYTES, races);
        assert_true(is_right(file, FROM, 1));
        ntx_view *view;
        hold_and_interrupt(races);
        nt_status status = detach(file, &view);
        carry_on();
        assert_int_equal(status, NT_ERR_CANCELLED);
        assert_null(view);
        assert_int_equal(detach(file, &view), NT_OK);
        assert_true(shows(view, races));
        ntx_view_free(view);
        nt_free(file.bytes);
    }
    new_run("");
    assert_false(is_anything_leased());
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CACHE_TEST(a_view_keeps_its_blocks_until_it_is_freed),
        CACHE_TEST(a_write_stays_in_its_view),
        CACHE_TEST(what_is_printed_to_a_closed_stream_does_not_land_in_the_cache),
        CACHE_TEST(a_child_keeps_the_blocks_of_a_view_that_its_parent_has_freed),
        CACHE_TEST(what_the_cache_cannot_hold_is_copied_within_the_host_limit),
        CACHE_TEST(threads_that_evict_each_other_get_right_views),
        CACHE_TEST(an_interrupted_open_can_be_tried_again),
        CACHE_TEST(an_interrupted_view_holds_nothing_and_can_be_tried_again),
    };
    return RUN_CACHE_TESTS(tests);
}
