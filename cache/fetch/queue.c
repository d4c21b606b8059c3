#include "cache/fetch/queue.h"

nt_list nt_active_queues = {&nt_active_queues, &nt_active_queues};
static nt_list line = {&line, &line};
static uint64_t active_count;

static void leave(nt_fetch_queue *queue)
{
    active_count -= queue->is_active;
    queue->is_active = false;
    nt_list_remove(&queue->link);
}

void nt_fetch_queue_schedule(nt_fetch_queue *queue, bool at_once)
{
    if (queue->is_active || (!at_once && !nt_list_is_empty(&queue->link)))
        return;
    nt_list_remove(&queue->link);
    nt_list_append(at_once ? &nt_active_queues : &line, &queue->link);
    queue->is_active = at_once;
    active_count += at_once;
}

bool nt_fetch_queues_admit(uint64_t most)
{
    while (active_count < most && !nt_list_is_empty(&line))
        nt_fetch_queue_schedule(NT_CONTAINER_OF(line.next, nt_fetch_queue, link), true);
    return !nt_list_is_empty(&line);
}

bool nt_fetch_queue_has_wants(const nt_fetch_queue *queue)
{
    for (nt_priority priority = 0; priority < NT_PRIORITIES; priority++) {
        if (queue->wanted[priority].count > 0)
            return true;
    }
    return false;
}

bool nt_fetch_queue_retire(nt_fetch_queue *queue)
{
    if (nt_fetch_queue_has_wants(queue) || !nt_list_is_empty(&queue->requests) ||
        queue->failed.count > 0 || queue->starved)
        return false;
    leave(queue);
    return true;
}

void nt_fetch_queue_clear(nt_fetch_queue *queue)
{
    for (nt_priority priority = 0; priority < NT_PRIORITIES; priority++)
        nt_spans_clear(&queue->wanted[priority]);
    nt_spans_clear(&queue->failed);
    nt_spans_clear(&queue->deferred);
    nt_spans_clear(&queue->taken_over);
    leave(queue);
}
