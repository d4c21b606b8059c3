/* A cold scan of 1 GiB through the pointer on the shaped link, sound and then with faults. Exits
 * with 1 if a scan that has a goal keeps less of the link than that. */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/os.h"
#include "nettensors.h"
#include "tests/support/pattern.h"
#include "tests/support/process.h"
#include "tests/support/server.h"

#define LINK_BYTES_A_SECOND 400e6

static const struct {
    const char *name;
    const char *settings;
    double goal;
} links[] = {
    {"sound", "fault=none", 0},
    {"every tenth reply cut", "fault=cut&every=10", 0.75},
    {"every tenth reply a 503", "fault=status&status=503&every=10", 0},
    {"one part stalls", "fault=stall&skip=100&times=1", 0},
};

static double seconds_to_scan(const nt_test_server *server, const char *settings)
{
    nt_test_text cache = nt_test_folder_new();
    nt_test_isolate_environment(cache.text);
    setenv("NT_CACHE_DIR", cache.text, 1);
    nt_test_server_set(server, settings);
    nt_test_server_reset(server);

    uint64_t start_ns = nt_now_ns();
    void *bytes = nt_alloc_remote(nt_test_server_synthetic(server, NT_GIB, 1).text, 0, NT_TO_END);
    if (!bytes)
        errx(2, "%s", nt_last_error());
    if (!nt_pattern_matches(bytes, 1, 0, NT_GIB))
        errx(2, "the scan read a wrong byte");
    double seconds = (double)(nt_now_ns() - start_ns) / 1e9;
    nt_free(bytes);
    nt_shutdown();
    nt_test_folder_remove(cache.text);
    return seconds;
}

int main(void)
{
    bool missed = false;
    nt_test_server server = nt_test_server_start("shaped=1");
    printf("%-24s %8s %8s %9s %7s %9s\n", "link", "seconds", "of link", "requests", "faults",
           "MiB sent");
    for (size_t i = 0; i < NT_COUNT_OF(links); i++) {
        double seconds = seconds_to_scan(&server, links[i].settings);
        double share = (double)NT_GIB / LINK_BYTES_A_SECOND / seconds;
        nt_test_counters counters = nt_test_server_counters(&server);
        printf("%-24s %8.2f %7.0f%% %9" PRIu64 " %7" PRIu64 " %9" PRIu64 "%s\n", links[i].name,
               seconds, 100 * share, counters.requests, counters.faults, counters.bytes / NT_MIB,
               share < links[i].goal ? "  below its goal" : "");
        missed |= share < links[i].goal;
    }
    nt_test_server_stop(&server);
    return missed;
}
