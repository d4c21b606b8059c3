/* Living in somebody else's process: fork, exit, signals, descriptors and shutdown. */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#include "common/os.h"
#include "tests/cache/fixture.h"

static void read_everything(void *file)
{
    require(is_all_right(*(remote *)file));
}

static void read_and_fork_again(void *argument)
{
    remote *file = argument;
    require(is_right(*file, 0, file->size / 2));
    require(run_child(read_everything, file) == 0);
}

static void forked_child_reads_blocks_that_its_parent_never_touched(void **state)
{
    (void)state;
    remote file = map_remote(300 * BLOCK, 1);
    assert_true(is_right(file, 7 * BLOCK, 100));
    assert_child_passes(start_child(read_and_fork_again, &file));
    assert_true(is_all_right(file));
    assert_int_equal(counted("fetch.bytes"), BLOCK);
    nt_free(file.bytes);
}

static void forked_child_knows_that_an_s3_object_has_no_content_encoding(void **state)
{
    (void)state;
    setenv("AWS_ENDPOINT_URL", origin.url, 1);
    remote file = {.size = 4 * BLOCK, .seed = 1};
    file.bytes =
        nt_alloc_remote(NT_TEXT("s3://synthetic/%d/1/a.npy", (int)file.size), 0, NT_TO_END);
    unsetenv("AWS_ENDPOINT_URL");
    assert_non_null(file.bytes);
    nt_test_server_set(&origin, "fault=compressed&times=1");
    assert_child_passes(start_child(read_everything, &file));
    nt_free(file.bytes);
}

static void see_parents_write_and_make_another(void *argument)
{
    remote *file = argument;
    require(file->bytes[BLOCK] == 'p' && is_right(*file, BLOCK + 1, 3 * BLOCK - 1));
    file->bytes[BLOCK] = 'c';
    file->bytes[2 * BLOCK] = 'c';
    require(file->bytes[2 * BLOCK] == 'c');
    nt_free(file->bytes);
    nt_shutdown();
    require(gauge("host.bytes") == 0);
}

static void forked_child_has_its_parents_writes_and_keeps_its_own(void **state)
{
    (void)state;
    remote file = map_remote_cow(4 * BLOCK, 1);
    file.bytes[BLOCK] = 'p';
    assert_child_passes(start_child(see_parents_write_and_make_another, &file));
    assert_true(file.bytes[BLOCK] == 'p' && is_right(file, 2 * BLOCK, BLOCK));
    nt_free(file.bytes);
}

static void write_out_the_pin(void *file)
{
    require(system_call_reads(*(remote *)file, BLOCK, 3 * BLOCK));
}

static void a_pin_holds_in_a_forked_child(void **state)
{
    (void)state;
    remote file = map_remote(10 * BLOCK, 1);
    assert_ok(nt_pin(file.bytes + BLOCK, 3 * BLOCK));
    assert_child_passes(start_child(write_out_the_pin, &file));
    nt_free(file.bytes);
}

static void *scan_in_thread(void *file)
{
    return is_all_right(*(remote *)file) ? file : NULL;
}

static void fork_is_safe_with_fetches_and_touches_in_flight(void **state)
{
    (void)state;
    remote file = map_remote(100 * BLOCK, 1);
    nt_test_server_set(&origin, "hold=1");
    assert_ok(nt_prefetch(file.bytes + 50 * BLOCK, 4 * BLOCK));
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, scan_in_thread, &file), 0);
    nt_test_server_await_held(&origin, 2);
    pid_t child = start_child(read_everything, &file);
    nt_test_server_set(&origin, "hold=0");
    assert_child_passes(child);
    void *result = NULL;
    pthread_join(thread, &result);
    assert_non_null(result);
    nt_free(file.bytes);
}

static void exit_while_fetching(void *unused)
{
    (void)unused;
    static remote file;
    file = map_remote(100 * BLOCK, 1);
    nt_test_server_set(&origin, "hold=1");
    require(nt_prefetch(file.bytes + 50 * BLOCK, 4 * BLOCK) == NT_OK);
    pthread_t thread;
    require(pthread_create(&thread, NULL, scan_in_thread, &file) == 0);
    pthread_detach(thread);
    nt_test_server_await_held(&origin, 2);
    exit(0);
}

static void exit_is_clean_with_fetches_and_touches_in_flight(void **state)
{
    (void)state;
    assert_child_passes(start_child(exit_while_fetching, NULL));
    nt_test_server_set(&origin, "hold=0");
    assert_int_equal(scan(100 * BLOCK, 1), 100 * BLOCK);
}

static size_t count_entries(const char *directory)
{
    size_t count = 0;
    DIR *entries = opendir(directory);
    require(entries != NULL);
    while (readdir(entries))
        count++;
    closedir(entries);
    return count;
}

static void threads_last_from_the_first_mapping_to_the_last_free_after_shutdown(void **state)
{
    (void)state;
    assert_ok(nt_init(NULL));
    size_t threads = count_entries("/proc/self/task");
    size_t descriptors = count_entries("/proc/self/fd");
    remote file = map_remote(100 * BLOCK, 1);
    assert_true(is_right(file, 0, 100));
    assert_true(count_entries("/proc/self/task") > threads + SANITIZED);
    nt_shutdown();
    assert_true(is_all_right(file));
    nt_free(file.bytes);
    while (count_entries("/proc/self/task") > threads + SANITIZED) /* joined, but still listed */
        nt_sleep_ms(1);
    assert_int_equal(count_entries("/proc/self/fd"), descriptors);
}

static void close_everything(void *unused)
{
    (void)unused;
    remote file = map_remote(100 * BLOCK, 1);
    require(is_right(file, 0, 100));
    for (int fd = 3; fd < 256; fd++)
        close(fd);
    require(is_all_right(file));
}

static void a_program_may_close_every_descriptor(void **state)
{
    (void)state;
    assert_child_passes(start_child(close_everything, NULL));
}

static void touch_what_cannot_be_had(void *unused)
{
    (void)unused;
    remote file = map_remote(10 * BLOCK, 1);
    nt_test_server_set(&origin, "version=1");
    sigset_t bus;
    sigemptyset(&bus);
    sigaddset(&bus, SIGBUS);
    pthread_sigmask(SIG_BLOCK, &bus, NULL);
    is_right(file, 3 * BLOCK, 1);
}

static void a_touch_that_cannot_be_served_says_why_and_is_a_bus_error(void **state)
{
    (void)state;
    assert_int_equal(run_child(touch_what_cannot_be_had, NULL), 128 + SIGBUS);
    assert_children_said(NT_TEXT("cannot read %s at offset 196608: ", url_of(10 * BLOCK, 1).text),
                         1);
    assert_children_said("changed", 1);
}

static sigjmp_buf escape;
static void *volatile fault_address;

static void on_fault(int number, siginfo_t *info, void *context)
{
    (void)context;
    fault_address = info->si_addr;
    siglongjmp(escape, number);
}

static void handle(int number)
{
    sigaction(number, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
}

/* The signal that the access raised, or 0. */
static int try_access(volatile char *address, bool write)
{
    int number = sigsetjmp(escape, 1);
    if (number != 0)
        return fault_address == address ? number : -1;
    if (write)
        *address = 1;
    else
        (void)*address;
    return 0;
}

static void survive_a_bus_error(void *unused)
{
    (void)unused;
    handle(SIGBUS);
    remote file = map_remote(10 * BLOCK, 1);
    nt_test_server_set(&origin, "fault=status&status=404");
    require(try_access(file.bytes + BLOCK + 5, false) == SIGBUS);
    nt_test_server_set(&origin, "fault=none");
    require(nt_fetch(file.bytes + BLOCK, 10) == NT_OK);
    require(is_all_right(file));
}

static void a_program_that_handles_the_bus_error_can_try_again(void **state)
{
    (void)state;
    assert_child_passes(start_child(survive_a_bus_error, NULL));
}

static void crash_in_several_ways(void *unused)
{
    (void)unused;
    handle(SIGSEGV);
    remote file = map_remote(10 * BLOCK, 1);
    remote cow = map_remote_cow(10 * BLOCK, 1);
    char *guard = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(try_access(guard, false) == SIGSEGV);
    require(try_access(file.bytes + BLOCK, true) == SIGSEGV);
    require(try_access(file.bytes, false) == 0 && try_access(file.bytes, true) == SIGSEGV);
    require(try_access(cow.bytes, true) == 0);
    require(is_all_right(file));
}

static void write_to_read_only(void *unused)
{
    (void)unused;
    signal(SIGSEGV, SIG_DFL);
    *(volatile char *)map_remote(BLOCK, 1).bytes = 1;
}

static void real_crashes_reach_the_programs_handler_or_kill_it(void **state)
{
    (void)state;
    assert_child_passes(start_child(crash_in_several_ways, NULL));
    assert_int_equal(run_child(write_to_read_only, NULL), 128 + SIGSEGV);
}

static void leave_quietly(int number)
{
    _exit(number);
}

static void set_handlers_after_mapping(void *unused)
{
    (void)unused;
    signal(SIGSEGV, SIG_IGN);
    remote cow = map_remote_cow(10 * BLOCK, 1);
    remote file = map_remote(10 * BLOCK, 1);
    require(signal(SIGSEGV, leave_quietly) == SIG_IGN);
    cow.bytes[0] = 1;
    require(__sysv_signal(SIGSEGV, SIG_DFL) == leave_quietly);
    cow.bytes[BLOCK] = 1;

    /* The loader finds it so for a library that comes later. */
    __typeof__(sigaction) *looked_up = NULL;
    *(void **)&looked_up = dlsym(RTLD_DEFAULT, "sigaction");
    struct sigaction old;
    require(looked_up(SIGSEGV, &(struct sigaction){.sa_handler = leave_quietly}, &old) == 0);
    require(old.sa_handler == SIG_DFL);
    cow.bytes[2 * BLOCK] = 1;

    /* And by the functions' other names. */
    *(void **)&looked_up = dlsym(RTLD_DEFAULT, "__sigaction");
    __typeof__(signal) *other_signal = NULL;
    *(void **)&other_signal = dlsym(RTLD_DEFAULT, "sysv_signal");
    require(other_signal(SIGSEGV, SIG_DFL) == leave_quietly);
    cow.bytes[4 * BLOCK] = 1;
    if (!SANITIZED) /* whose sigaction is another function */
        require(looked_up(SIGSEGV, &(struct sigaction){.sa_handler = leave_quietly}, NULL) == 0);
    cow.bytes[5 * BLOCK] = 1;

    handle(SIGSEGV);
    require(try_access(cow.bytes + 3 * BLOCK, true) == 0 && is_all_right(file));
    require(try_access(file.bytes, true) == SIGSEGV);
}

static void a_later_handler_gets_crashes_and_no_page_faults(void **state)
{
    (void)state;
    assert_child_passes(start_child(set_handlers_after_mapping, NULL));
}

static atomic_bool is_writing;

static void *keep_setting_handlers(void *unused)
{
    while (is_writing)
        signal(SIGSEGV, signal(SIGSEGV, leave_quietly));
    return unused;
}

static void write_while_handlers_change(void *unused)
{
    (void)unused;
    remote cow = map_remote_cow(100 * BLOCK, 1);
    is_writing = true;
    pthread_t thread;
    require(pthread_create(&thread, NULL, keep_setting_handlers, NULL) == 0);
    for (size_t i = 0; i < 100; i++)
        cow.bytes[i * 37 % 100 * BLOCK] = 1;
    is_writing = false;
    pthread_join(thread, NULL);
}

static void no_page_fault_slips_through_while_a_handler_is_set(void **state)
{
    (void)state;
    assert_child_passes(start_child(write_while_handlers_change, NULL));
}

/* As x86-64 and aarch64 have it. */
typedef struct raw_action {
    void (*handler)(int, siginfo_t *, void *);
    uint64_t flags_restorer_and_mask[3];
} raw_action;

static raw_action displaced;
static volatile sig_atomic_t passed_on;

static void pass_on(int number, siginfo_t *info, void *context)
{
    passed_on++;
    displaced.handler(number, info, context);
}

static void set_a_handler_by_system_call(void *unused)
{
    (void)unused;
    handle(SIGSEGV);
    remote file = map_remote(BLOCK, 1);
    map_remote_cow(BLOCK, 1);
    require(syscall(SYS_rt_sigaction, SIGSEGV, NULL, &displaced, sizeof(uint64_t)) == 0);
    raw_action raw = displaced;
    raw.handler = pass_on;
    require(syscall(SYS_rt_sigaction, SIGSEGV, &raw, NULL, sizeof(uint64_t)) == 0);
    require(try_access(map_remote_cow(BLOCK, 2).bytes, true) == 0 && passed_on == 0);
    require(try_access(file.bytes, true) == SIGSEGV && passed_on == 1);
}

static void the_next_mapping_goes_in_front_of_a_raw_handler_that_passes_on(void **state)
{
    (void)state;
    if (SANITIZED) /* which has a handler of its own in front */
        skip();
    assert_child_passes(start_child(set_a_handler_by_system_call, NULL));
}

static void write_past_the_limit(void *unused)
{
    (void)unused;
    remote cow = map_remote_cow(100 * BLOCK, 1);
    memset(cow.bytes, 1, cow.size);
}

static void a_write_past_the_host_limit_is_a_bus_error_that_names_it(void **state)
{
    (void)state;
    new_run("NT_HOST_LIMIT=1MiB");
    assert_int_equal(run_child(write_past_the_limit, NULL), 128 + SIGBUS);
    assert_children_said("1 MiB of the 1 MiB that NT_HOST_LIMIT allows is in use", 1);
}

static void on_alarm(int number)
{
    (void)number;
}

static void scan_under_a_profilers_timer(void *unused)
{
    (void)unused;
    nt_test_server_set(&origin, "delay_ms=20");
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
    require(scan(200 * BLOCK, 1) == 200 * BLOCK);
}

static void signals_may_interrupt_a_touch(void **state)
{
    (void)state;
    assert_child_passes(start_child(scan_under_a_profilers_timer, NULL));
}

static void run_in_a_container(void *unused)
{
    (void)unused;
    refuse_system_call(SYS_userfaultfd);
    new_run("NT_FAULTS=uffd");
    require(!nt_alloc_remote(url_of(BLOCK, 1).text, 0, NT_TO_END));
    require(strstr(nt_last_error(), "NT_FAULTS=signal"));
    new_run("NT_FAULTS=auto");
    scan(50 * BLOCK, 1);

    new_run("");
    refuse_system_call(SYS_close_range);
    remote file = map_remote(50 * BLOCK, 2);
    read_and_fork_again(&file);
}

static void where_system_calls_are_refused_signals_serve(void **state)
{
    (void)state;
    assert_child_passes(start_child(run_in_a_container, NULL));
}

static void scan_with_memory_locked(void *unused)
{
    (void)unused;
    if (mlockall(MCL_FUTURE) == 0)
        scan(50 * BLOCK, 1);
}

static void locking_all_memory_does_not_fill_absent_blocks_with_zeros(void **state)
{
    (void)state;
    if (geteuid() != 0 || SANITIZED)
        skip();
    assert_child_passes(start_child(scan_with_memory_locked, NULL));
    assert_int_equal(nt_test_server_counters(&origin).bytes, 50 * BLOCK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        CACHE_TEST(forked_child_reads_blocks_that_its_parent_never_touched),
        CACHE_TEST(forked_child_knows_that_an_s3_object_has_no_content_encoding),
        CACHE_TEST(forked_child_has_its_parents_writes_and_keeps_its_own),
        CACHE_TEST(a_pin_holds_in_a_forked_child),
        CACHE_TEST(fork_is_safe_with_fetches_and_touches_in_flight),
        CACHE_TEST(exit_is_clean_with_fetches_and_touches_in_flight),
        CACHE_TEST(threads_last_from_the_first_mapping_to_the_last_free_after_shutdown),
        CACHE_TEST(a_program_may_close_every_descriptor),
        CACHE_TEST(a_touch_that_cannot_be_served_says_why_and_is_a_bus_error),
        CACHE_TEST(a_program_that_handles_the_bus_error_can_try_again),
        CACHE_TEST(real_crashes_reach_the_programs_handler_or_kill_it),
        CACHE_TEST(a_later_handler_gets_crashes_and_no_page_faults),
        CACHE_TEST(no_page_fault_slips_through_while_a_handler_is_set),
        CACHE_TEST(the_next_mapping_goes_in_front_of_a_raw_handler_that_passes_on),
        CACHE_TEST(a_write_past_the_host_limit_is_a_bus_error_that_names_it),
        CACHE_TEST(signals_may_interrupt_a_touch),
        CACHE_TEST(where_system_calls_are_refused_signals_serve),
        CACHE_TEST(locking_all_memory_does_not_fill_absent_blocks_with_zeros),
    };
    return RUN_CACHE_TESTS(tests);
}
