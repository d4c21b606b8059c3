#include "cache/prefetch/tensor_scan.h"

#include "cache/prefetch/boundaries.h"

enum {
    MIN_RUN = 3 /* tensors in a row that make a scan */
};

static bool leaves_group(const nt_tensor_scan *scan, size_t place)
{
    const char *first = scan->order[scan->first]->name;
    return nt_is_same_group(first, scan->order[scan->next - 1]->name) &&
           !nt_is_same_group(first, scan->order[place]->name);
}

nt_span nt_tensor_scan_take(nt_tensor_scan *scan, size_t place, double max_ratio,
                            uint64_t window_bytes)
{
    if (place != scan->next)
        *scan = (nt_tensor_scan){.order = scan->order, .count = scan->count, .first = place};
    scan->next = place + 1;
    scan->asked = nt_max(scan->asked, scan->next);
    scan->taken_bytes += scan->order[place]->bytes;
    scan->ahead_bytes = nt_less(scan->ahead_bytes, scan->order[place]->bytes);

    nt_span fresh = nt_span_of(scan->asked, 0);
    double earned = (max_ratio - 1) * (double)scan->taken_bytes;
    uint64_t max_bytes = earned < (double)window_bytes ? (uint64_t)earned : window_bytes;
    while (scan->next - scan->first >= MIN_RUN && scan->asked < scan->count &&
           !leaves_group(scan, scan->asked) &&
           scan->ahead_bytes + scan->order[scan->asked]->bytes <= max_bytes)
        scan->ahead_bytes += scan->order[scan->asked++]->bytes;
    fresh.end = scan->asked;
    return fresh;
}

nt_span nt_tensor_scan_expect(nt_tensor_scan *scan, size_t place, uint64_t window_bytes)
{
    if (place < scan->next || place >= scan->asked)
        *scan = (nt_tensor_scan){scan->order, scan->count, place, place, .asked = place};
    while (scan->next < place)
        scan->ahead_bytes = nt_less(scan->ahead_bytes, scan->order[scan->next++]->bytes);

    size_t first = scan->asked;
    while (scan->asked < scan->count && scan->ahead_bytes < window_bytes)
        scan->ahead_bytes += scan->order[scan->asked++]->bytes;
    return (nt_span){first, scan->asked};
}
