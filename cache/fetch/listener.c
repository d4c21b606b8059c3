#include "cache/fetch/listener.h"

#include <sched.h>
#include <stdlib.h>

#include "cache/inbox.h"
#include "cache/store/ledger.h"
#include "common/log.h"
#include "common/os.h"

static struct {
    nt_ledger *ledger; /* NULL while there is no thread */
    pthread_t thread;
    void (*asked)(uint64_t nonce, nt_span span);
    atomic_bool stopping;
    atomic_bool ended;
} listener;

typedef struct ask_message {
    nt_message message;
    uint64_t nonce;
    nt_span span;
} ask_message;

static void deliver(nt_message *message)
{
    ask_message *ask = NT_CONTAINER_OF(message, ask_message, message);
    listener.asked(ask->nonce, ask->span);
    free(ask);
}

static void heard(uint64_t nonce, nt_span span)
{
    ask_message *ask = malloc(sizeof *ask);
    if (ask) {
        *ask = (ask_message){{.run = deliver}, nonce, span};
        nt_inbox_post(&ask->message);
    }
}

static void run(void *ledger)
{
    while (!listener.stopping && nt_ledger_listen(ledger, heard))
        continue;
    listener.ended = true;
}

void nt_listener_ensure(const nt_store *store, void (*asked)(uint64_t, nt_span))
{
    if (listener.ledger && !listener.ended && nt_ledger_is_current(listener.ledger))
        return;
    nt_listener_stop();
    listener.asked = asked;
    nt_ledger *ledger = NULL;
    if (nt_ledger_open(store, false, &ledger) == NT_OK &&
        nt_thread_start(&listener.thread, "nt-listener", run, ledger) == NT_OK) {
        listener.ledger = ledger;
        return;
    }
    nt_info("%s", nt_last_error());
    nt_ledger_close(ledger);
}

void nt_listener_stop(void)
{
    if (!listener.ledger)
        return;
    listener.stopping = true;
    while (!listener.ended) {
        nt_ledger_interrupt(listener.ledger);
        nt_sleep_ms(1);
    }
    pthread_join(listener.thread, NULL);
    nt_ledger_close(listener.ledger);
    nt_listener_forget();
}

void nt_listener_forget(void)
{
    listener.ledger = NULL;
    listener.stopping = false;
    listener.ended = false;
}
