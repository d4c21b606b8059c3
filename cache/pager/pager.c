#include "cache/pager/pager.h"

#include "cache/fetch/fetcher.h"
#include "cache/fetch/memory_reclaim.h"
#include "cache/mapping/exact_read.h"
#include "cache/mapping/fault_service.h"
#include "cache/mapping/hold.h"
#include "cache/mapping/unmap_policy.h"
#include "cache/pager/log_relay.h"
#include "common/lock.h"
#include "common/log.h"
#include "common/os.h"
#include "common/private_fds.h"

enum {
    SETTLE_MS = 500
};

/* A call that is answered when the pager has nothing left to do. */
typedef struct settling {
    nt_call call;
    nt_list link;
    bool stop;
    uint64_t deadline_ms;
} settling;

static nt_lock turn_lock = NT_LOCK_INIT(NT_RANK_PAGER);
static pthread_t thread;
static bool private_table;
static _Thread_local bool is_pager;
static nt_list settlings = {&settlings, &settlings};

/* A sanitizer reports on descriptor 2 of the thread at fault, and TSan takes equal numbers in two
 * tables for one descriptor. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
enum {
    FIRST_CLOSED_FD = 3,
    FIRST_OWN_FD = 512
};
#else
enum {
    FIRST_CLOSED_FD = 0,
    FIRST_OWN_FD = 3
};
#endif

static nt_status begin(void)
{
    /* A library's stray write to standard error must not land in a data file. */
    private_table = nt_take_private_fds(FIRST_CLOSED_FD, FIRST_OWN_FD);
    nt_open_files.shares_descriptors = !private_table;
    if (private_table)
        nt_log_set_sink(nt_log_relay_say);
    nt_status status = nt_faults_start(private_table, nt_fault_service_begin);
    NT_EACH_MAPPING (mapping) {
        if (status == NT_OK)
            status = nt_mapping_rearm(mapping);
        nt_holds_restore(mapping);
    }
    return status;
}

/* True if the pager is to stop. */
static bool answer_settlings(void)
{
    NT_LIST_FOR_EACH (settling, s, &settlings, link) {
        if (!nt_fetcher_is_idle() && (s->stop || nt_now_ms() < s->deadline_ms)) {
            nt_inbox_alarm(s->stop ? NT_NEVER : s->deadline_ms);
            continue;
        }
        bool stop = s->stop;
        nt_list_remove(&s->link);
        nt_call_answer(&s->call, NT_OK);
        if (stop)
            return true;
    }
    return false;
}

static void take_turn(void)
{
    nt_inbox_run();
    nt_fault_service_poll();
    nt_holds_poll();
    nt_exact_reads_poll();
    nt_unmap_policy_enforce_budget();
    nt_memory_reclaim_poll();
    nt_fetcher_pump();
}

static void run(void *argument)
{
    nt_call *starter = argument;
    is_pager = true;
    nt_lock_take(&turn_lock);
    nt_status status = begin();
    for (bool stop = status != NT_OK; !stop;) {
        take_turn();
        if (starter && !nt_holds_are_restoring()) {
            nt_call_answer(starter, NT_OK);
            starter = NULL;
        }
        stop = answer_settlings();
        nt_lock_drop(&turn_lock);
        if (!stop)
            nt_inbox_wait();
        nt_lock_take(&turn_lock);
    }
    if (status == NT_OK) {
        nt_fetcher_stop();
        nt_faults_stop();
        nt_inbox_run(); /* what the listener had just heard */
    }
    nt_lock_drop(&turn_lock);
    if (starter)
        nt_call_answer(starter, status);
}

nt_status nt_pager_start(void)
{
    nt_call started = {0};
    nt_status status = nt_log_relay_start();
    if (status != NT_OK)
        return status;
    status = nt_thread_start(&thread, "nt-pager", run, &started);
    if (status == NT_OK) {
        nt_call_wait(&started, NT_NEVER);
        status = nt_error_raise(&started.error);
        if (status != NT_OK)
            pthread_join(thread, NULL);
    }
    if (status != NT_OK)
        nt_log_relay_stop();
    return status;
}

static void on_settle(nt_message *message)
{
    settling *s = NT_CONTAINER_OF(message, settling, call.message);
    nt_fetcher_settle();
    nt_list_append(&settlings, &s->link);
}

void nt_pager_settle(bool stop)
{
    settling s = {.stop = stop, .deadline_ms = nt_now_ms() + SETTLE_MS};
    nt_call_make(&s.call, on_settle);
    if (stop) {
        pthread_join(thread, NULL);
        nt_log_relay_stop();
    }
}

bool nt_pager_is_this_thread(void)
{
    return is_pager;
}

void nt_pager_pause(void)
{
    nt_lock_take(&turn_lock);
    if (nt_open_files.net)
        nt_net_pause(nt_open_files.net);
}

void nt_pager_resume(void)
{
    if (nt_open_files.net)
        nt_net_resume(nt_open_files.net);
    nt_lock_drop(&turn_lock);
}

nt_status nt_pager_forget(void)
{
    nt_status status = NT_OK;
    NT_EACH_MAPPING (mapping) {
        if (status == NT_OK)
            status = nt_mapping_retake(mapping);
        nt_holds_forget(mapping);
    }
    nt_list_init(&settlings);
    nt_exact_reads_forget();
    nt_fault_service_forget();
    nt_faults_forget();
    nt_fetcher_forget(!private_table);
    nt_log_relay_forget();
    nt_inbox_forget();
    return status;
}
