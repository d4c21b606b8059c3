/* The network threads, as the rest of this directory sees them.
 *
 * Each has a libcurl client, and so connections, of its own. A transfer stays on one thread. What
 * threads share (origins, renewals, each other's waiting transfers) is under the net's *state
 * lock*, which is held for every step of a transfer. It is not held while libcurl moves bytes, so
 * that decrypting and delivering them runs on all threads at once. */
#ifndef NT_CACHE_ORIGIN_NET_H
#define NT_CACHE_ORIGIN_NET_H

#include "cache/origin/curl/http.h"
#include "cache/origin/policy/version.h"
#include "common/list.h"

typedef struct nt_net_thread nt_net_thread;

/* Any thread. A retired origin is destroyed soon, on a network thread. */
void nt_net_enrol(nt_net *net, nt_origin *origin);
void nt_net_retire(nt_net *net, nt_origin *origin);

/* Any thread. Gives every transfer a step soon. */
void nt_net_wake(nt_net *net);

/* The state lock, for libcurl's callbacks. Those of a resumed reply already run under it. */
void nt_net_lock(nt_net *net);
void nt_net_unlock(nt_net *net);

/* These two are for `thread` itself. The client is made on first use; NULL with the error set. */
nt_http_client *nt_net_client(nt_net_thread *thread);
void nt_net_note_delivery(nt_net_thread *thread, size_t bytes);

/* The rest need the state lock. */

nt_list *nt_net_renewals(nt_net *net);

/* Whether the user has yet to hear of this wait: the last one that they did hear of was long ago,
 * or much shorter. */
bool nt_net_is_new_wait(nt_net *net, uint64_t now_ms, uint64_t wait_ms);

/* The commit that a live origin of this family is at, if any is. */
bool nt_net_find_commit(nt_net *net, const char *family, char commit[NT_HASH_BYTES]);

#endif
