#include "allocator/pressure.h"

#include "allocator/point.h"
#include "allocator/pool.h"
#include "allocator/tag.h"
#include "common/budget.h"
#include "common/options.h"
#include "common/os.h"

static void tally_heap(const nt_point_view *view, void *tally)
{
    if (nt_source_is_heap(view->source))
        nt_tally_add(tally, view->tag, view->bytes);
}

nt_status nt_fail_host_limit(uint64_t bytes)
{
    nt_tally tally = {0};
    char tags[256];
    nt_point_walk(tally_heap, &tally);
    nt_tally_describe(&tally, tags, sizeof tags);
    return nt_fail(NT_ERR_NO_MEMORY,
                   "cannot allocate %s: NT_HOST_LIMIT is %s and %s is in use (largest tags: %s)",
                   NT_SIZE(bytes), NT_SIZE(nt_host_limit_bytes()), NT_SIZE(nt_host_used_bytes()),
                   tags);
}

nt_status nt_relieve_host(nt_relief *relief, uint64_t bytes)
{
    if (!relief->deadline_ms)
        relief->deadline_ms = nt_now_ms() + nt_option(NT_OPT_TIMEOUT)->number;
    if (nt_this_thread)
        nt_thread_return_credit(nt_this_thread);
    bool was_busy = nt_transit_is_busy();
    if (nt_now_ms() >= relief->deadline_ms)
        return nt_fail_host_limit(relief->asked_bytes);
    if (nt_host_take(bytes)) {
        nt_host_give(bytes);
        return NT_OK;
    }
    if (!was_busy)
        return nt_fail_host_limit(relief->asked_bytes);
    nt_sleep_ms(1);
    return NT_OK;
}
