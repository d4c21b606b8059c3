#include "cache/fetch/slow_link.h"

#define ENOUGH_RATE ((double)NT_BLOCK_BYTES) /* for one request, in bytes a second */
#define UNHINDERED 0.7                       /* of what a request brings alone */

enum {
    SAMPLES_TO_BELIEVE = 2, /* one may only be a hiccup */
    SAMPLES_TO_FIRST_TRIAL = 4,
    SAMPLES_BETWEEN_TRIALS = 16,
    PLENTY_REQUESTS = 32
};

static void adjust(nt_slow_link *link, double total_rate, double reply_rate)
{
    if (link->requests == 1 || reply_rate > link->lone_rate)
        link->lone_rate = reply_rate;
    double due_rate = UNHINDERED * link->lone_rate;
    due_rate = due_rate < ENOUGH_RATE ? due_rate : ENOUGH_RATE;
    uint64_t bearable = (uint64_t)(total_rate / due_rate);
    if (reply_rate < due_rate) {
        link->requests = nt_clamp(bearable, 1, link->requests);
        link->samples_to_trial = SAMPLES_BETWEEN_TRIALS;
    } else {
        /* Few bytes make a rough sample, which may seem to be of more requests than there were. */
        if (reply_rate < ENOUGH_RATE)
            bearable = nt_min(bearable, (uint64_t)((double)link->requests / UNHINDERED));
        link->requests = nt_max(link->requests, bearable + (link->samples_to_trial == 0));
        link->samples_to_trial -= link->samples_to_trial > 0;
    }
    if (reply_rate >= ENOUGH_RATE && link->requests >= PLENTY_REQUESTS)
        *link = (nt_slow_link){0};
}

uint64_t nt_slow_link_sample_bytes(const nt_slow_link *link)
{
    return link->requests > 0 ? NT_BLOCK_BYTES / 4 : 1;
}

void nt_slow_link_note(nt_slow_link *link, double bytes, double seconds, double reply_seconds)
{
    double reply_rate = bytes / reply_seconds;
    double total_rate = bytes / (seconds < reply_seconds ? seconds : reply_seconds);
    if (link->requests > 0) {
        adjust(link, total_rate, reply_rate);
        return;
    }
    link->slow_samples = reply_rate < ENOUGH_RATE ? link->slow_samples + 1 : 0;
    if (link->slow_samples == SAMPLES_TO_BELIEVE)
        *link = (nt_slow_link){.requests = nt_max((uint64_t)(total_rate / ENOUGH_RATE), 1),
                               .lone_rate = reply_rate,
                               .samples_to_trial = SAMPLES_TO_FIRST_TRIAL};
}

nt_pace nt_slow_link_limit(const nt_slow_link *link, nt_pace pace)
{
    if (link->requests > 0) {
        pace.requests = nt_min(pace.requests, link->requests);
        pace.request_blocks = NT_BULK_BLOCKS;
        pace.streams = 0;
    }
    return pace;
}
