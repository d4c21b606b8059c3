/* Renewals: loads of credentials that a network thread makes between its other work. They belong
 * to the net, and not to the transfer that began one, so one serves all waiters whichever of them
 * ends first, and a forked child has none. */
#ifndef NT_CACHE_ORIGIN_CREDENTIAL_RENEWAL_H
#define NT_CACHE_ORIGIN_CREDENTIAL_RENEWAL_H

#include "cache/origin/credentials/provider.h"
#include "cache/origin/net.h"
#include "cache/origin/origin.h"
#include "cache/origin/route.h"
#include "common/list.h"

/* How often one that is under way is looked at. */
enum {
    NT_RENEWAL_POLL_MS = 5
};

/* Begins to load the provider's credentials, unless that is under way. Its state tells the outcome.
 */
void nt_renewal_start(nt_net *net, nt_net_thread *thread, nt_credential_provider *provider,
                      const nt_route *route);

/* For the net, with its list. Each thread looks after those that it began. */
void nt_renewals_step(nt_list *renewals, const nt_net_thread *thread);
void nt_renewals_cancel(nt_list *renewals, const nt_net_thread *thread);

#endif
