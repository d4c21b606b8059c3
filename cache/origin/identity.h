/* What tells one file, and one version of it, from another.
 *
 * A locator's *name* holds no secret, so two users of one URL share it. Its *scope* tells them
 * apart: a salted, slow hash of the URL's secret values, its user and password, and its site's
 * NT_HEADERS. The cache knows a URL by both, which is its *key*. */
#ifndef NT_CACHE_ORIGIN_IDENTITY_H
#define NT_CACHE_ORIGIN_IDENTITY_H

#include "cache/origin/transfer.h"

/* Sets the scope and the key. Once, before the locator is shared; without it there is no scope. */
nt_status nt_identity_set_salt(nt_locator *locator, const unsigned char salt[NT_SALT_BYTES]);

/* The key that `name` has in the locator's scope. For free(), or NULL with the error set. */
char *nt_identity_key(const nt_locator *locator, const char *name);

/* Fails with NT_ERR_OFFLINE, and the reason, if the version may not be used unconfirmed. */
nt_status nt_identity_check_reuse(const nt_locator *locator, const char *version_token);

/* Whether a token that release 0.1.0 wrote shows, for certain, the version that was just probed. */
bool nt_identity_matches_old(const nt_origin *origin, const char *old_token);

/* Whether this process has just found another file of the same directory replaced. The two may be
 * shards that a program opens one by one, so the old version of this one must not stand in. */
bool nt_identity_has_replaced_sibling(const nt_locator *locator);

/* The rest run on the net's thread. */

/* Notes what a redirect on a probe's way says about the file. */
void nt_identity_note_redirect(nt_transfer *transfer);

/* Completes the version that a probe's last reply shows. NT_STEP_DONE if it can be used, or
 * NT_STEP_WAIT if the probe is to be made again in a moment. */
nt_step nt_identity_settle(nt_transfer *transfer, nt_file_version *version);

/* The part of that which needs no reply: has a recent version wait until it has lasted a second,
 * and takes the proof from one whose date is worth nothing. */
nt_step nt_identity_await_settled(nt_transfer *transfer, nt_file_version *version);

/* Sets the identities of an origin that is known by its validator. */
nt_status nt_identity_describe(nt_origin *origin);

#endif
