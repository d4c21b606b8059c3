/* What power cuts, cleaners and users do to a cache, and looking after it. */
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cache/store/format.h"
#include "common/os.h"
#include "private/cli.h"
#include "tests/cache/fixture.h"

#define SIZE (40 * BLOCK + 99)

static void overwrite(const char *path, uint64_t offset, const void *bytes, size_t length)
{
    int fd = open(path, O_WRONLY);
    assert_true(nt_write_at(fd, bytes, length, offset));
    close(fd);
}

/* A change that the file's times do not show, as when the disk itself is at fault. */
static void hide_changes(void)
{
    struct stat data;
    assert_int_equal(stat(cache_file(".data").text, &data), 0);
    uint64_t seal = (uint64_t)data.st_ctim.tv_sec * 1000000000 + (uint64_t)data.st_ctim.tv_nsec;
    overwrite(cache_file(".map").text, offsetof(nt_entry_header, trust.seal), &seal, sizeof seal);
}

static void reboot(void)
{
    uint64_t boot = 2; /* a real one is odd */
    overwrite(cache_file(".map").text, offsetof(nt_entry_header, trust.boot), &boot, sizeof boot);
}

/* Each page of the file is as it is, as it was in `earlier`, or was never written. */
static void lose_writes(const char *path, const char *earlier, size_t earlier_length,
                        uint64_t *dice)
{
    static const char zeros[4096];
    struct stat now;
    assert_int_equal(stat(path, &now), 0);
    for (size_t at = 0; at + sizeof zeros <= (size_t)now.st_size; at += sizeof zeros) {
        uint64_t fate = roll(dice, now.st_size > (off_t)BLOCK ? 40 : 4);
        if (fate == 0 && at + sizeof zeros <= earlier_length)
            overwrite(path, at, earlier + at, sizeof zeros);
        else if (fate == 1 && at > 0)
            overwrite(path, at, zeros, sizeof zeros);
    }
}

static void after_a_power_cut_every_byte_is_right(void **state)
{
    (void)state;
    uint64_t dice = 1;
    for (int cut = 0; cut < 20; cut++) {
        new_run("NT_CACHE_LIMIT=2MiB NT_HOST_LIMIT=2MiB");
        scan(SIZE, 1);
        size_t lengths[2];
        char *map = nt_test_read_file(cache_file(".map").text, &lengths[0]);
        char *data = nt_test_read_file(cache_file(".data").text, &lengths[1]);
        new_run(cut % 2 ? "NT_CACHE_LIMIT=1MiB" : "NT_CACHE_LIMIT=1GiB");
        scan(SIZE, 1);
        nt_shutdown();
        lose_writes(cache_file(".map").text, map, lengths[0], &dice);
        lose_writes(cache_file(".data").text, data, lengths[1], &dice);
        assert_int_equal(truncate(cache_file(".name").text, (off_t)roll(&dice, 60)), 0);
        assert_int_equal(truncate(NT_TEXT("%s/" NT_LEDGER_NAME, cache_dir.text), cut % 3 * 9), 0);
        hide_changes();
        reboot();
        free(map);
        free(data);
    }
    scan(SIZE, 1);
    assert_true(counted("cache.corrupt_bytes") > 0 && counted("cache.verified_bytes") > 0);
}

static void after_a_reboot_blocks_are_checked_once_and_not_fetched(void **state)
{
    (void)state;
    scan(SIZE, 1);
    new_run("");
    reboot();
    assert_int_equal(scan(SIZE, 1), 0);
    new_run("");
    assert_int_equal(scan(SIZE, 1), 0);
    assert_int_equal(counted("cache.verified_bytes"), SIZE);
}

enum damage {
    DELETE_DATA,
    DELETE_MAP,
    DELETE_DIRECTORY,
    REPLACE_DATA,
    CUT_DATA,
    CUT_AND_REGROW_DATA,
    CUT_MAP,
    PUNCH_DATA,
    SCRIBBLE_ON_DATA,
    DAMAGES
};

static void inflict(enum damage damage)
{
    nt_test_text data = cache_file(".data");
    nt_test_text map = cache_file(".map");
    struct stat before;
    assert_int_equal(stat(data.text, &before), 0);
    usleep(20000); /* a file's clock may tick only every 10 ms */
    int fd = open(data.text, O_WRONLY);
    int result = 0;
    if (damage == DELETE_DATA || damage == DELETE_MAP)
        result = unlink(damage == DELETE_DATA ? data.text : map.text);
    else if (damage == DELETE_DIRECTORY)
        nt_test_directory_remove(cache_dir.text);
    else if (damage == REPLACE_DATA)
        nt_test_write_pattern(data.text, 7, (uint64_t)before.st_size);
    else if (damage == CUT_DATA || damage == CUT_AND_REGROW_DATA)
        result = ftruncate(fd, 20 * BLOCK) || (damage != CUT_DATA && ftruncate(fd, before.st_size));
    else if (damage == CUT_MAP)
        result = truncate(map.text, 100);
    else if (damage == PUNCH_DATA)
        result = fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 35 * BLOCK, 2 * BLOCK);
    else
        result = !nt_write_at(fd, "scribble", 8, 35 * BLOCK + 5);
    assert_int_equal(result, 0);
    close(fd);
}

static void damage_between_runs_is_noticed_and_repaired(void **state)
{
    (void)state;
    for (enum damage damage = 0; damage < DAMAGES; damage++) {
        new_run("");
        nt_test_directory_remove(cache_dir.text);
        scan(SIZE, 1);
        new_run("");
        inflict(damage);
        assert_in_range(scan(SIZE, 1), BLOCK, damage >= PUNCH_DATA ? 2 * BLOCK : SIZE);
        new_run("");
        assert_int_equal(scan(SIZE, 1), 0);
    }
}

static void damage_under_a_live_mapping_is_noticed_and_a_cut_file_never_regrown(void **state)
{
    (void)state;
    for (enum damage damage = 0; damage < DAMAGES; damage++) {
        new_run("NT_LOG=off");
        nt_test_directory_remove(cache_dir.text);
        remote file = map_remote_cow(SIZE, 1);
        remote other = map_remote(SIZE, 1);
        assert_ok(nt_fetch(other.bytes + 33 * BLOCK, 5 * BLOCK));
        assert_ok(nt_pin(file.bytes + BLOCK, BLOCK));
        nt_free(other.bytes);
        file.bytes[0] ^= 1;
        nt_shutdown(); /* waits until nothing is being written */
        int old_data = open(cache_file(".data").text, O_RDONLY);
        inflict(damage);
        assert_true(is_right(file, 1, SIZE - 1));
        assert_int_equal((unsigned char)file.bytes[0], nt_pattern_byte(1, 0) ^ 1U);
        assert_true(damage != CUT_DATA || lseek(old_data, 0, SEEK_END) == 20 * BLOCK);
        close(old_data);
        nt_free(file.bytes);
    }
}

static void a_strangers_write_is_not_covered_by_a_fetch_in_flight(void **state)
{
    (void)state;
    remote file = map_remote(SIZE, 1);
    assert_ok(nt_read_ranges(&(nt_range){file.bytes + 33 * BLOCK, 5 * BLOCK, NULL}, 1, NULL, NULL));
    nt_test_server_set(&origin, "hold=1");
    assert_ok(nt_prefetch(file.bytes, BLOCK));
    nt_test_server_await_held(&origin, 1);
    inflict(PUNCH_DATA);
    nt_test_server_set(&origin, "hold=0");
    assert_ok(nt_fetch(file.bytes, BLOCK));
    nt_free(file.bytes);
    new_run("");
    scan(SIZE, 1);
    assert_int_equal(counted("cache.corrupt_bytes"), 2 * BLOCK);
}

static void a_pin_outlives_the_directory_and_can_still_be_written_to(void **state)
{
    (void)state;
    remote file = map_remote_cow(SIZE, 1);
    assert_ok(nt_pin(file.bytes, 2 * BLOCK));
    inflict(DELETE_DIRECTORY);
    nt_test_server_set(&origin, "fault=status&status=404");
    assert_fails(nt_fetch(file.bytes + 9 * BLOCK, 1), NT_ERR_NOT_FOUND, "404");
    assert_true(system_call_reads(file, 0, 2 * BLOCK));
    nt_test_server_set(&origin, "fault=none");
    file.bytes[0] ^= 1;
    assert_true(is_right(file, 1, SIZE - 1));
    nt_free(file.bytes);
}

static void unlink_data_files(void)
{
    glob_t found;
    glob(NT_TEXT("%s/entries/*.data", cache_dir.text), 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        unlink(found.gl_pathv[i]);
    globfree(&found);
}

static void a_file_can_be_opened_while_its_entry_awaits_repair(void **state)
{
    (void)state;
    new_run("NT_LOG=off");
    remote file = map_remote(SIZE, 1);
    for (int round = 0; round < 20; round++) {
        assert_ok(nt_prefetch(file.bytes, SIZE));
        unlink_data_files();
        scan(SIZE, 1);
    }
    nt_free(file.bytes);
}

static void cut_the_ledger_and_shut_down(void *unused)
{
    (void)unused;
    scan(SIZE, 1);
    require(truncate(NT_TEXT("%s/" NT_LEDGER_NAME, cache_dir.text), 0) == 0);
    nt_shutdown();
    require(scan(SIZE, 1) == 0);
}

static void a_ledger_that_was_cut_short_hangs_nothing(void **state)
{
    (void)state;
    assert_child_passes(start_child(cut_the_ledger_and_shut_down, NULL));
}

static void data_whose_map_pages_were_lost_can_still_be_evicted(void **state)
{
    (void)state;
    new_run("NT_CACHE_LIMIT=4MiB");
    scan(3 * NT_MIB, 1);
    new_run("");
    assert_int_equal(truncate(cache_file(".map").text, NT_STORE_PAGE_BYTES), 0);
    scan(2 * NT_MIB, 2);
    assert_int_equal(scan(2 * NT_MIB, 2), 0);
}

static void a_store_of_a_later_format_is_refused_and_left_alone(void **state)
{
    (void)state;
    nt_ledger_page page = {.format = NT_STORE_FORMAT + 1};
    memcpy(page.magic, NT_LEDGER_MAGIC, NT_MAGIC_BYTES);
    nt_test_text ledger = nt_test_format("%s/" NT_LEDGER_NAME, cache_dir.text);
    nt_test_write_bytes(ledger.text, &page, 100);
    new_run("NT_LOG=off");
    assert_int_equal(scan(SIZE, 1), SIZE);
    uint64_t freed_bytes;
    assert_fails(ntx_cache_prune(0, 0, &freed_bytes), NT_ERR_UNSUPPORTED, "is of format 2");
    size_t length = 0;
    char *after = nt_test_read_file(ledger.text, &length);
    assert_true(length == 100 && !memcmp(after, &page, 100));
    free(after);
    assert_int_equal(access(NT_TEXT("%s/entries", cache_dir.text), F_OK), -1);
}

typedef struct listed {
    uint64_t size; /* of the entry that is looked for */
    unsigned count;
    char key[40];
    ntx_cached cached;
} listed;

static nt_status keep_if_sought(const ntx_cached *cached, void *context)
{
    listed *l = context;
    if (cached->size == l->size) {
        l->count++;
        l->cached = *cached;
        snprintf(l->key, sizeof l->key, "%s", cached->key);
    }
    return NT_OK;
}

static listed look_up(uint64_t size)
{
    listed l = {.size = size};
    assert_ok(nt_init(NULL));
    assert_ok(ntx_cache_each(keep_if_sought, &l));
    return l;
}

static void verify_drops_the_bad_blocks_and_only_those(void **state)
{
    (void)state;
    scan(SIZE, 1);
    new_run("");
    inflict(SCRIBBLE_ON_DATA);
    hide_changes();
    remote file = map_remote(SIZE, 1);
    assert_ok(nt_pin(file.bytes, SIZE));
    listed l = look_up(SIZE);
    assert_int_equal(l.cached.held_bytes, SIZE);
    ntx_verdict verdict;
    assert_ok(ntx_cache_verify(l.key, NULL, NULL, &verdict));
    assert_true(verdict.good_blocks == 40 && verdict.bad_blocks == 1 && !verdict.whole);
    await_counted("fetch.bytes", SIZE + BLOCK); /* its holder fetches it again, unasked */
    assert_true(is_all_right(file));
    nt_free(file.bytes);
    assert_ok(ntx_cache_verify(l.key, NULL, NULL, &verdict));
    assert_true(verdict.whole);
    assert_fails(ntx_cache_verify("../x", NULL, NULL, &verdict), NT_ERR_INVALID, "not the key");
}

static void removing_is_safe_under_a_reader_and_stops_at_its_pin(void **state)
{
    (void)state;
    remote file = map_remote(SIZE, 1);
    assert_true(is_all_right(file));
    assert_ok(nt_pin(file.bytes, 1));
    listed l = look_up(SIZE);
    assert_true(l.cached.in_use);
    assert_fails(ntx_cache_remove(l.key), NT_ERR_BUSY, "held by a running process");
    assert_ok(nt_unpin(file.bytes, 1));
    assert_ok(ntx_cache_remove(l.key));
    assert_int_equal(look_up(SIZE).cached.held_bytes, 0);
    assert_true(is_all_right(file));
    nt_free(file.bytes);
    new_run("");
    assert_int_equal(look_up(SIZE).count, 1);
    assert_ok(ntx_cache_remove(l.key));
    assert_int_equal(look_up(SIZE).count, 0);
}

static void pruning_takes_the_oldest_and_spares_pins_and_strangers(void **state)
{
    (void)state;
    static const char *const strangers[] = {"notes.txt", "entries/model.data", "entries/sub/x.map",
                                            "entries/0123456789abcdef0123456789abcdef.data"};
    for (uint64_t mib = 1; mib <= 3; mib++)
        scan(mib * NT_MIB, 1);
    for (size_t i = 0; i < NT_COUNT_OF(strangers); i++)
        nt_test_write_text(NT_TEXT("%s/%s", cache_dir.text, strangers[i]), "mine");
    new_run("");
    assert_ok(ntx_cache_set_pinned(look_up(NT_MIB).key, true));
    assert_int_equal(look_up(NT_MIB).cached.pinned_bytes, NT_MIB);

    uint64_t freed_bytes;
    assert_ok(ntx_cache_prune(UINT64_MAX, 3600000, &freed_bytes));
    assert_int_equal(freed_bytes, 0);
    assert_ok(ntx_cache_prune(5 * NT_MIB, UINT64_MAX, &freed_bytes));
    assert_in_range(look_up(2 * NT_MIB).cached.held_bytes, NT_MIB / 2, NT_MIB);
    assert_int_equal(look_up(3 * NT_MIB).cached.held_bytes, 3 * NT_MIB);
    assert_ok(ntx_cache_prune(0, UINT64_MAX, &freed_bytes));
    assert_int_equal(look_up(2 * NT_MIB).count + look_up(3 * NT_MIB).count, 0);
    assert_int_equal(scan(NT_MIB, 1), 0);
    for (size_t i = 0; i < NT_COUNT_OF(strangers); i++)
        assert_int_equal(access(NT_TEXT("%s/%s", cache_dir.text, strangers[i]), F_OK), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CACHE_TEST(after_a_power_cut_every_byte_is_right),
        CACHE_TEST(after_a_reboot_blocks_are_checked_once_and_not_fetched),
        CACHE_TEST(damage_between_runs_is_noticed_and_repaired),
        CACHE_TEST(damage_under_a_live_mapping_is_noticed_and_a_cut_file_never_regrown),
        CACHE_TEST(a_strangers_write_is_not_covered_by_a_fetch_in_flight),
        CACHE_TEST(a_pin_outlives_the_directory_and_can_still_be_written_to),
        CACHE_TEST(a_file_can_be_opened_while_its_entry_awaits_repair),
        CACHE_TEST(a_ledger_that_was_cut_short_hangs_nothing),
        CACHE_TEST(data_whose_map_pages_were_lost_can_still_be_evicted),
        CACHE_TEST(a_store_of_a_later_format_is_refused_and_left_alone),
        CACHE_TEST(verify_drops_the_bad_blocks_and_only_those),
        CACHE_TEST(removing_is_safe_under_a_reader_and_stops_at_its_pin),
        CACHE_TEST(pruning_takes_the_oldest_and_spares_pins_and_strangers),
    };
    return RUN_CACHE_TESTS(tests);
}
