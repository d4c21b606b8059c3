#include "cache/fetch/memory_reclaim.h"

#include "cache/fetch/memory_blocks.h"
#include "cache/fetch/request.h"
#include "common/os.h"
#include "common/stats/budget.h"

enum {
    MAX_WAIT_MS = 2000
};

/* Empty at a fork, which waits for the callers' lock. */
static nt_list waiting = {&waiting, &waiting};

static bool is_within_reach(uint64_t bytes)
{
    return nt_host_missing_bytes(bytes) <= nt_memory_blocks_refundable_bytes();
}

/* Another thread may take what we drop, so go on for as long as there is anything to drop. */
static bool take_from_copies(uint64_t bytes, nt_drop_reach reach)
{
    for (uint64_t before = UINT64_MAX; !nt_host_try_take(bytes);) {
        uint64_t now = nt_memory_blocks_bytes();
        if (now == before || !is_within_reach(bytes))
            return false;
        before = now;
        nt_memory_blocks_drop(nt_host_missing_bytes(bytes), reach);
    }
    return true;
}

/* False if read-ahead that is on its way cannot make up what is missing. */
static bool cancel_read_ahead(uint64_t bytes)
{
    return is_within_reach(bytes) && nt_requests_release_memory(nt_host_missing_bytes(bytes));
}

bool nt_memory_reclaim_try(uint64_t bytes)
{
    if (take_from_copies(bytes, NT_DROP_UNREAD))
        return true;
    (void)cancel_read_ahead(bytes);
    return false;
}

void nt_memory_reclaim_begin(nt_message *message)
{
    nt_memory_reclaim *reclaim = NT_CONTAINER_OF(message, nt_memory_reclaim, call.message);
    reclaim->deadline_ms = nt_now_ms() + MAX_WAIT_MS;
    nt_list_append(&waiting, &reclaim->link);
}

void nt_memory_reclaim_poll(void)
{
    NT_LIST_FOR_EACH (nt_memory_reclaim, reclaim, &waiting, link) {
        reclaim->is_taken = take_from_copies(reclaim->bytes, NT_DROP_BEING_READ);
        if (!reclaim->is_taken && nt_now_ms() < reclaim->deadline_ms &&
            cancel_read_ahead(reclaim->bytes)) {
            nt_inbox_alarm(nt_now_ms() + 1);
            continue;
        }
        nt_list_remove(&reclaim->link);
        nt_call_answer(&reclaim->call, NT_OK);
    }
}

bool nt_memory_reclaim_is_waiting(void)
{
    return !nt_list_is_empty(&waiting);
}
