#include "cache/fetch/evictor.h"

#include "common/lock.h"
#include "common/os.h"

typedef struct evictor_state {
    nt_lock lock;
    pthread_cond_t changed;
    nt_order *order;         /* lock */
    bool stopping;           /* lock */
    uint64_t reserved_bytes; /* lock */
    nt_ledger *ledger;       /* lock, to replace it or to reserve; only the evictor replaces it */
    bool running;            /* the pager's */
    pthread_t thread;
} evictor_state;

#define IDLE_EVICTOR                                                                               \
    {                                                                                              \
        .lock = NT_LOCK_INIT(NT_RANK_EVICTOR), .changed = PTHREAD_COND_INITIALIZER                 \
    }

static evictor_state evictor = IDLE_EVICTOR;

static nt_status renew_ledger(const nt_store *store)
{
    if (evictor.ledger && nt_ledger_is_current(evictor.ledger))
        return NT_OK;
    nt_ledger *ledger = NULL;
    nt_status status = nt_store_prepare(store);
    if (status == NT_OK)
        status = nt_ledger_open(store, true, &ledger);
    if (status == NT_OK) {
        nt_lock_take(&evictor.lock);
        nt_ledger_close(evictor.ledger);
        evictor.ledger = ledger;
        nt_lock_drop(&evictor.lock);
    }
    return status;
}

static nt_status reserve(uint64_t bytes, uint64_t *total_bytes)
{
    nt_lock_take(&evictor.lock);
    *total_bytes = evictor.reserved_bytes + bytes;
    nt_status status = nt_ledger_reserve(evictor.ledger, *total_bytes);
    if (status == NT_OK)
        evictor.reserved_bytes = *total_bytes;
    nt_lock_drop(&evictor.lock);
    return status;
}

void nt_evictor_release(uint64_t bytes)
{
    nt_lock_take(&evictor.lock);
    evictor.reserved_bytes -= bytes;
    if (evictor.ledger)
        nt_ledger_reserve(evictor.ledger, evictor.reserved_bytes);
    nt_lock_drop(&evictor.lock);
}

static nt_status carry_out(nt_order *order)
{
    uint64_t own_bytes = 0;
    uint64_t wanted_bytes = order->wanted_bytes;
    order->granted_bytes = 0;
    nt_status status = renew_ledger(order->store);
    if (status == NT_OK)
        status = reserve(wanted_bytes, &own_bytes);
    if (status != NT_OK)
        return status;

    nt_space *space = &order->space;
    nt_claim_on_space claim = {.own_bytes = own_bytes,
                               .taken_bytes = own_bytes - wanted_bytes,
                               .spare_bytes =
                                   nt_min(order->spare_bytes, wanted_bytes - order->needed_bytes),
                               .urgent = order->urgent && !order->stale_only,
                               .stale_only = order->stale_only,
                               .horizon_us = order->horizon_us};
    status = nt_space_estimate(order->store, evictor.ledger, &claim, space);
    if (status == NT_OK && nt_less(wanted_bytes, nt_space_excess(space)) < order->needed_bytes) {
        uint64_t unwanted_bytes = wanted_bytes - order->needed_bytes - claim.spare_bytes;
        nt_evictor_release(unwanted_bytes);
        wanted_bytes -= unwanted_bytes;
        claim.own_bytes -= unwanted_bytes;
        space->reserved_bytes -= unwanted_bytes;
        status = nt_space_make_room(order->store, evictor.ledger, &claim, space, &order->obstacle);
    }
    if (status == NT_OK)
        order->granted_bytes = nt_less(wanted_bytes, nt_space_excess(space));
    nt_evictor_release(wanted_bytes - order->granted_bytes);
    order->wanted_bytes = wanted_bytes;
    return status;
}

static void run(void *unused)
{
    (void)unused;
    for (;;) {
        nt_lock_take(&evictor.lock);
        while (!evictor.order && !evictor.stopping)
            nt_lock_wait(&evictor.lock, &evictor.changed, NT_NEVER);
        nt_order *order = evictor.order;
        evictor.order = NULL;
        nt_lock_drop(&evictor.lock);
        if (!order)
            return;
        nt_error_save(&order->error, carry_out(order));
        nt_inbox_post(&order->reply);
    }
}

static void tell(nt_order *order)
{
    nt_lock_take(&evictor.lock);
    evictor.order = order;
    evictor.stopping = !order;
    pthread_cond_signal(&evictor.changed);
    nt_lock_drop(&evictor.lock);
}

nt_status nt_evictor_order(nt_order *order)
{
    if (!evictor.running && nt_thread_start(&evictor.thread, "nt-evictor", run, NULL) != NT_OK)
        return nt_failure();
    evictor.running = true;
    tell(order);
    return NT_OK;
}

void nt_evictor_stop(void)
{
    if (evictor.running) {
        tell(NULL);
        pthread_join(evictor.thread, NULL);
    }
    nt_ledger_close(evictor.ledger);
    evictor = (evictor_state)IDLE_EVICTOR;
}

void nt_evictor_forget(bool inherited)
{
    nt_ledger_forget(evictor.ledger, inherited);
    evictor = (evictor_state)IDLE_EVICTOR;
}
