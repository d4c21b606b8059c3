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

/* Another thread may take what we drop, so go on for as long as there is anything to drop. */
static bool take_from_copies(uint64_t bytes, nt_drop_reach reach)
{
    for (uint64_t before = UINT64_MAX; !nt_host_try_take(bytes);) {
        uint64_t now = nt_memory_blocks_bytes();
        uint64_t missing_bytes = nt_host_missing_bytes(bytes);
        if (now == before || now < missing_bytes)
            return false;
        before = now;
        nt_memory_blocks_drop(missing_bytes, reach);
    }
    return true;
}

bool nt_memory_reclaim_try(uint64_t bytes)
{
    if (take_from_copies(bytes, NT_DROP_UNREAD))
        return true;
    (void)nt_requests_release_memory(nt_host_missing_bytes(bytes));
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
            nt_requests_release_memory(nt_host_missing_bytes(reclaim->bytes))) {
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
