#include "allocator/device/guard.h"

#include <errno.h>
#include <sys/mman.h>

#include "common/log.h"
#include "common/options.h"
#include "common/os.h"

bool nt_guard_is_wanted(const nt_point *point)
{
    return nt_option(NT_OPT_CHECK_ACCESS)->number && !(point->flags & NT_POINT_READ_ONLY) &&
           (point->source == NT_FROM_POOL || point->source == NT_FROM_FILE);
}

/* Protects the pages that hold no byte of the point outside `span`. */
static void protect(const nt_pair *pair, nt_span span, int protection)
{
    uintptr_t start = (uintptr_t)pair->host + span.first;
    uintptr_t end = (uintptr_t)pair->host + span.end;
    size_t page = nt_page_bytes();
    start = span.first == 0 ? nt_round_down(start, page) : nt_round_up(start, page);
    end = span.end == pair->point->bytes ? nt_round_up(end, page) : nt_round_down(end, page);
    if (start < end && mprotect((void *)start, end - start, protection) < 0) {
        nt_error_set_errno(errno, "NT_CHECK_ACCESS cannot protect %p", (void *)start);
        nt_warn_once("%s", nt_last_error());
    }
}

void nt_guard_lift(const nt_pair *pair)
{
    if (pair->is_checked)
        protect(pair, (nt_span){0, pair->point->bytes}, PROT_READ | PROT_WRITE);
}

/* Protects `span`, less the host's holds that write, or less all of them. Never takes from a holder
 * what it may do, even for a moment. */
static void protect_unheld(const nt_pair *pair, nt_span span, bool only_writers, int protection)
{
    while (span.first < span.end) {
        nt_span held = {span.end, span.end};
        for (size_t i = 0; i < pair->hold_count; i++) {
            const nt_hold *hold = &pair->holds[i];
            if (!hold->device && (hold->writes || !only_writers) &&
                nt_span_overlaps(hold->span, span) && hold->span.first < held.first)
                held = hold->span;
        }
        if (held.first > span.first)
            protect(pair, (nt_span){span.first, held.first}, protection);
        span.first = held.end;
    }
}

void nt_guard_apply(const nt_pair *pair)
{
    for (size_t i = 0; pair->is_checked && i < pair->guarded.count; i++) {
        protect_unheld(pair, pair->guarded.items[i], true, PROT_READ);
        protect_unheld(pair, pair->guarded.items[i], false, PROT_NONE);
    }
}

/* With no memory for these sets, the check sees less, and never more. */
void nt_guard_add(nt_pair *pair, nt_span span)
{
    if (pair->is_checked)
        (void)nt_spans_add(&pair->guarded, span);
}

void nt_guard_remove(nt_pair *pair, nt_span span)
{
    if (!nt_spans_remove(&pair->guarded, span))
        nt_spans_clear(&pair->guarded);
}
