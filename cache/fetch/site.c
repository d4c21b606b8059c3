#include "cache/fetch/site.h"

#include <stdlib.h>
#include <string.h>

#include "cache/fetch/plan.h"
#include "cache/origin/origin.h"
#include "cache/origin/policy/url.h"
#include "common/machine.h"
#include "common/options.h"
#include "common/os.h"

static nt_list sites = {&sites, &sites};

nt_site *nt_site_join(const char *url)
{
    nt_slice name = nt_url_site(url);
    NT_LIST_FOR_EACH (nt_site, site, &sites, node) {
        if (strlen(site->name) == name.length && memcmp(site->name, name.start, name.length) == 0) {
            site->files++;
            return site;
        }
    }
    nt_site *site = calloc(1, sizeof *site + name.length + 1);
    if (!site)
        return NULL;
    memcpy(site->name, name.start, name.length);
    site->files = 1;
    site->is_mount = !strcmp(site->name, NT_MOUNT_PREFIX);
    site->sampled_ms = nt_now_ms();
    site->congestion.is_secure = strncmp(url, "http://", 7) != 0;
    nt_list_append(&sites, &site->node);
    return site;
}

void nt_site_leave(nt_site *site)
{
    if (--site->files > 0)
        return;
    nt_list_remove(&site->node);
    free(site);
}

static void sample(nt_site *site, uint64_t now_ms)
{
    uint64_t bytes = site->brought_bytes - site->sampled_bytes;
    uint64_t bringing_ns = site->bringing_ns - site->sampled_ns;
    if (bringing_ns == 0 || bytes < nt_slow_link_sample_bytes(&site->slow_link))
        return;
    nt_slow_link_note(&site->slow_link, (double)bytes, (double)(now_ms - site->sampled_ms) / 1e3,
                      (double)bringing_ns / 1e9);
    site->sampled_ms = now_ms;
    site->sampled_bytes += bytes;
    site->sampled_ns += bringing_ns;
}

void nt_sites_sample(unsigned net_threads)
{
    uint64_t now_ms = nt_now_ms();
    NT_LIST_FOR_EACH (nt_site, site, &sites, node) {
        site->congestion.threads = net_threads;
        if (now_ms >= site->sampled_ms + NT_SLOW_LINK_SAMPLE_MS)
            sample(site, now_ms);
    }
}

/* What is read ahead should still be in the page cache when its reader comes. */
static uint64_t longest_window_blocks(void)
{
    const nt_option_value *option = nt_option(NT_OPT_READ_AHEAD);
    return nt_max(option->number, option->given ? 0 : nt_machine_memory_bytes() / 8) /
           NT_BLOCK_BYTES;
}

nt_pace nt_site_pace(const nt_site *site)
{
    uint64_t mount_window_blocks = nt_option(NT_OPT_READ_AHEAD)->number / NT_BLOCK_BYTES;
    nt_pace pace = site->is_mount ? nt_plan_stream_pace(nt_option(NT_OPT_MOUNT_STREAMS)->number,
                                                        mount_window_blocks)
                                  : nt_congestion_pace(&site->congestion, longest_window_blocks());
    return nt_slow_link_limit(&site->slow_link, pace);
}
