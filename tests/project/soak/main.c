/* soak [SECONDS [SEED]]: see board.h. With no arguments, it is the short form that CI runs. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/os.h"
#include "tests/cache/dice.h"
#include "tests/project/soak/soak.h"
#include "tests/support/process.h"

enum {
    SHORT_SECONDS = 15,
    MIN_ROUNDS = 16, /* these three hold on a machine too busy to do much in that time */
    MIN_JOBS = 50,
    MIN_TURNS = 20,
    TURN_MS = 200,
    STUCK_MS = 120000
};

static const soak_role roles[] = {
    {"a user of the API, with a device", SOAK_USER, {"NT_DEVICE=opencl"}, false},
    {"a user of the API, on signals, often killed", SOAK_USER, {"NT_FAULTS=signal"}, true},
#ifdef SOAK_GUEST
    {"a program under the preload", SOAK_GUEST, {"LD_PRELOAD=" SOAK_PRELOAD}, false},
    {"the same on signals, often killed",
     SOAK_GUEST,
     {"LD_PRELOAD=" SOAK_PRELOAD, "NT_FAULTS=signal"},
     true},
#endif
};

static nt_test_text log_of(const soak *run, size_t member)
{
    return nt_test_format("%s/log.%zu", run->directory.text, member);
}

void soak_start_member(soak *run, size_t member)
{
    const char *directory = run->directory.text;
    nt_test_text stats = nt_test_format("NT_STATS=%s/stats.%zu", directory, member);
    nt_test_text arguments[] = {nt_test_format("%s/board", directory),
                                nt_test_format("%zu", member),
                                nt_test_format("%" PRIu64, roll(&run->dice, UINT64_MAX))};
    const char *argv[12] = {"/usr/bin/env", stats.text};
    size_t count = 2;
    for (const char *const *setting = roles[member].settings; *setting; setting++)
        argv[count++] = *setting;
    argv[count++] = roles[member].program;
    for (size_t i = 0; i < NT_COUNT_OF(arguments); i++)
        argv[count++] = arguments[i].text;
    run->pids[member] = nt_test_spawn(argv, log_of(run, member).text);
}

static void pose_as_s3_and_the_hub(soak *run)
{
    const char *origin = run->origin.url;
    setenv("AWS_ENDPOINT_URL", origin, 1);
    setenv("HF_ENDPOINT", NT_TEXT("%s/synthetic/%d/%d", origin, SOAK_FILE_BYTES, SOAK_HUB_FILE), 1);
    nt_test_server_set(&run->origin, NT_TEXT("header=X-Repo-Commit:%040d", 1));
    nt_test_write_text(NT_TEXT("%s/.aws/config", run->directory.text),
                       "[default]\ncredential_process = cat ~/keys\n");
    soak_expire_credentials(run);
}

static void set_up(soak *run, uint64_t seconds)
{
    run->directory = nt_test_directory_new();
    nt_test_isolate_environment(run->directory.text);
    setenv("NT_CACHE_DIR", NT_TEXT("%s/cache", run->directory.text), 1);
    setenv("NT_CACHE_LIMIT", NT_TEXT("%d", SOAK_CACHE_BYTES), 1);
    setenv("NT_HOST_LIMIT", NT_TEXT("%d", 2 * SOAK_CACHE_BYTES), 1); /* or little is evicted */
    setenv("NT_NET_THREADS", "3", 1);
    setenv("NT_DEVICE_LIMIT", "16MiB", 1);
    setenv("NT_CHUNK_CACHE_LIMIT", "16MiB", 1);
    nt_test_require(nt_init(NULL) == NT_OK, "start:", nt_last_error());
    run->origin = nt_test_server_start(NULL);
    run->changing_origin = nt_test_server_start(NULL);
    pose_as_s3_and_the_hub(run);

    int fd = open(NT_TEXT("%s/board", run->directory.text), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    nt_test_require(fd >= 0 && ftruncate(fd, sizeof(soak_board)) == 0, "make", "the board");
    soak_board *board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    nt_test_require(board != MAP_FAILED, "map", "the board");
    close(fd);
    snprintf(board->origin, sizeof board->origin, "%s", run->origin.url);
    snprintf(board->changing_origin, sizeof board->origin, "%s", run->changing_origin.url);
    board->round_ms = nt_max(200, seconds * 2000 / SOAK_MAX_ROUNDS);
    run->board = board;

    for (size_t i = 0; i < run->members; i++)
        soak_start_member(run, i);
}

void soak_give_up(const soak *run, size_t member, const char *cause)
{
    char *log = nt_test_read_file(log_of(run, member).text, NULL);
    fprintf(stderr, "%s\n%s: %s (see %s)\n", log, roles[member].name, cause, run->directory.text);
    free(log);
    exit(1);
}

/* Makes sure that all are alive, and at work. Returns whether they have done enough to judge. */
static bool look_in(soak *run)
{
    static struct {
        uint64_t rounds, at_ms;
    } last[SOAK_MAX_MEMBERS];
    bool enough = true;
    for (size_t i = 0; i < run->members; i++) {
        int status = 0;
        if (waitpid(run->pids[i], &status, WNOHANG) != 0)
            soak_give_up(run, i, NT_TEXT("it ended with the status %#x", (unsigned)status));
        if (roles[i].is_mortal)
            continue;
        uint64_t rounds = run->board->members[i].rounds;
        if (rounds != last[i].rounds || !last[i].at_ms)
            last[i].at_ms = nt_now_ms();
        if (nt_now_ms() - last[i].at_ms > STUCK_MS)
            soak_give_up(run, i, "it is stuck");
        last[i].rounds = rounds;
        enough &= rounds >= MIN_ROUNDS && run->board->members[i].jobs[0].done >= MIN_JOBS;
    }
    uint64_t disk_bytes = nt_test_directory_disk_bytes(NT_TEXT("%s/cache", run->directory.text));
    run->max_disk_bytes = nt_max(run->max_disk_bytes, disk_bytes);
    return enough;
}

int main(int argc, char **argv)
{
    uint64_t seconds = argc > 1 ? strtoull(argv[1], NULL, 10) : SHORT_SECONDS;
    if (argc > 3 || seconds == 0) {
        fputs("usage: soak [SECONDS [SEED]]\n", stderr);
        return 2;
    }
    soak run = {.roles = roles, .members = NT_COUNT_OF(roles)};
    run.dice = argc > 2 ? strtoull(argv[2], NULL, 10) : 1;
    set_up(&run, seconds);

    uint64_t end_ms = nt_now_ms() + seconds * 1000;
    for (uint64_t turn = 0; !look_in(&run) || turn < MIN_TURNS || nt_now_ms() < end_ms; turn++) {
        nt_sleep_ms(TURN_MS);
        soak_do_harm(&run, turn);
    }
    soak_calm(&run);
    run.board->closing = true;
    for (size_t i = 0; i < run.members; i++) {
        if (nt_test_wait(run.pids[i]) != 0)
            soak_give_up(&run, i, "it did not end well");
    }

    bool good = soak_judge(&run);
    nt_test_server_stop(&run.origin);
    nt_test_server_stop(&run.changing_origin);
    nt_test_directory_remove(run.directory.text);
    return !good;
}
