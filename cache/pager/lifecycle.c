#include "cache/pager/lifecycle.h"

#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "cache/fetch/fetcher.h"
#include "cache/fetch/inbox.h"
#include "cache/fetch/memory_blocks.h"
#include "cache/fetch/memory_reclaim.h"
#include "cache/mapping/mapping.h"
#include "cache/pager/pager.h"
#include "common/fork.h"
#include "common/log.h"
#include "common/options.h"
#include "common/stats/budget.h"
#include "common/stats/monitor_hook.h"

static struct {
    nt_lock lock; /* for all the rest */
    bool running;
    bool shut_down; /* stop when the last user leaves */
    uint64_t users;
    pid_t process;
} lifecycle = {.lock = NT_LOCK_INIT(NT_RANK_LIFECYCLE)};

static void stop_if_unused(void)
{
    if (lifecycle.running && lifecycle.shut_down && lifecycle.users == 0) {
        nt_pager_settle(true);
        lifecycle.running = false;
    }
}

/* The pager goes on, for whatever accesses a mapping after this. But profiles must be saved; and a
 * write that exit cut off would leave its entry unsealed, for the next run to check in full. */
static void settle_at_exit(void)
{
    if (lifecycle.process != getpid())
        return;
    nt_lock_take(&lifecycle.lock);
    if (lifecycle.running)
        nt_pager_settle(false);
    nt_lock_drop(&lifecycle.lock);
}

static nt_status check_options(void)
{
    const nt_option_value *least = nt_option(NT_OPT_AHEAD_LEAST);
    const nt_option_value *most = nt_option(NT_OPT_AHEAD_MOST);
    if (least->ratio < 1 || most->ratio < least->ratio)
        return nt_fail(NT_ERR_INVALID,
                       "NT_AHEAD_LEAST is %s and NT_AHEAD_MOST is %s, but they must be at least 1, "
                       "and in that order",
                       least->text, most->text);
    if (nt_option(NT_OPT_CONNECTIONS)->number == 0)
        return nt_fail(NT_ERR_INVALID, "NT_CONNECTIONS is 0, but must be at least 1");
    return NT_OK;
}

static nt_status start(void)
{
    static bool hooked;
    if (!hooked)
        hooked = atexit(settle_at_exit) == 0;
    nt_status status = nt_pager_start();
    lifecycle.running = status == NT_OK;
    lifecycle.process = getpid();
    return status;
}

nt_status nt_lifecycle_enter(void)
{
    nt_lock_take(&lifecycle.lock);
    nt_status status = lifecycle.running ? NT_OK : check_options();
    if (status == NT_OK && !lifecycle.running) {
        nt_store_locate(&nt_open_files.store); /* with no directory, we read through */
        nt_fetcher_start();
        status = start();
    }
    if (status == NT_OK) {
        lifecycle.users++;
        lifecycle.shut_down = false;
    }
    nt_lock_drop(&lifecycle.lock);
    nt_monitor_hook_wake();
    return status;
}

void nt_lifecycle_leave(void)
{
    nt_lock_take(&lifecycle.lock);
    lifecycle.users--;
    stop_if_unused();
    nt_lock_drop(&lifecycle.lock);
}

void nt_lifecycle_shutdown(void)
{
    nt_lock_take(&lifecycle.lock);
    lifecycle.shut_down = true;
    if (lifecycle.running && lifecycle.users > 0)
        nt_pager_settle(false);
    stop_if_unused();
    nt_lock_drop(&lifecycle.lock);
}

bool nt_lifecycle_try_call(nt_call *call, void (*run)(nt_message *))
{
    nt_lock_take(&lifecycle.lock);
    bool running = lifecycle.running;
    if (running)
        nt_call_make(call, run);
    nt_lock_drop(&lifecycle.lock);
    return running;
}

static bool reclaim_memory_blocks(uint64_t bytes)
{
    if (nt_pager_is_this_thread())
        return nt_memory_reclaim_try(bytes);
    nt_memory_reclaim reclaim = {.bytes = bytes};
    if (nt_memory_blocks_bytes() > 0)
        (void)nt_lifecycle_try_call(&reclaim.call, nt_memory_reclaim_begin);
    return reclaim.is_taken || nt_host_try_take(bytes);
}

static void before_fork(void)
{
    nt_lock_take(&lifecycle.lock);
    nt_pager_pause();
}

static void after_fork(void)
{
    nt_pager_resume();
    nt_lock_drop(&lifecycle.lock);
}

/* A child with a hole in a mapping could read someone else's bytes there. */
static void die_unless(nt_status status)
{
    if (status == NT_OK)
        return;
    nt_log(NT_LOG_ALWAYS, "a forked child cannot keep its remote memory: %s", nt_last_error());
    signal(SIGBUS, SIG_DFL);
    raise(SIGBUS);
    abort();
}

static void in_child(void)
{
    after_fork();
    if (lifecycle.running)
        die_unless(nt_pager_forget());
    lifecycle.running = false;
    lifecycle.users = 0;
    NT_EACH_MAPPING (mapping)
        lifecycle.users++;
}

static void resume_child(void)
{
    if (lifecycle.users > 0)
        die_unless(start());
}

__attribute__((constructor)) static void hook(void)
{
    nt_fork_register(NT_RANK_LIFECYCLE,
                     (nt_fork_hooks){before_fork, after_fork, in_child, resume_child, NULL});
    nt_host_set_reclaimer(NT_RECLAIM_MEMORY_BLOCKS, reclaim_memory_blocks);
}
