#include "cache/origin/identity.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cache/origin/policy/secret.h"
#include "cache/origin/policy/url.h"
#include "cache/origin/state.h"
#include "common/log.h"
#include "common/text.h"

enum {
    SETTLE_MS = 1100, /* a date's second, and the lag of the clock that dates files */

    /* A file that is being written gets a few seconds. Some origins give every reply a new date. */
    MAX_TAG_WAITS = 3,
    MAX_DATE_WAITS = 1,

    SIBLING_MS = 60000
};

/* The last file that a probe found replaced. */
static struct {
    _Atomic uint64_t name;
    _Atomic uint64_t directory;
    _Atomic uint64_t until_ms;
} replaced;

typedef struct digest {
    uint64_t words[2];
} digest;

/* The shards of a model share their secrets, so the last result is kept. */
static nt_status hash_secret(const nt_locator *locator, const char *secret, digest *out)
{
    static _Thread_local uint64_t last_input;
    static _Thread_local digest last;
    uint64_t salt_hash = nt_secret_hash((nt_slice){(const char *)locator->salt, NT_SALT_BYTES}, 0);
    uint64_t input = nt_secret_hash(nt_slice_of(secret), salt_hash);
    if (input != last_input) {
        if (nt_http_load() != NT_OK)
            return nt_failure();
        if (!nt_http()->hash_password(secret, locator->salt, NT_SALT_BYTES, out, sizeof *out))
            return nt_fail(NT_ERR_SYSTEM, "OpenSSL cannot hash the secrets of %s", locator->name);
        last_input = input;
        last = *out;
    }
    *out = last;
    return NT_OK;
}

static nt_status set_scope(nt_locator *locator, const char *secrets)
{
    digest hash = {0};
    nt_status status = hash_secret(locator, secrets, &hash);
    if (status == NT_OK)
        (void)snprintf(locator->scope, sizeof locator->scope, " %016" PRIx64 "%016" PRIx64,
                       hash.words[0], hash.words[1]);
    return status;
}

nt_status nt_identity_set_salt(nt_locator *locator, const unsigned char salt[NT_SALT_BYTES])
{
    nt_buffer secrets = {0};
    memcpy(locator->salt, salt, NT_SALT_BYTES);
    if (locator->url)
        nt_secret_add_values(&secrets, locator->url);
    if (locator->user)
        nt_buffer_format(&secrets, "%s@\n", locator->user);
    /* AWS's own hosts are not known until a bucket has named its region. */
    if (locator->url)
        nt_route_add_headers(&locator->route, locator->url, &secrets);

    nt_status status = secrets.failed ? nt_fail_heap() : NT_OK;
    if (status == NT_OK && secrets.length)
        status = set_scope(locator, secrets.bytes);
    nt_buffer_clear(&secrets);
    if (status != NT_OK)
        return status;
    locator->key = nt_identity_key(locator, locator->name);
    return locator->key ? NT_OK : nt_failure();
}

char *nt_identity_key(const nt_locator *locator, const char *name)
{
    return nt_text_format("%s%s", name, locator->scope);
}

static nt_status hash_all_headers(const nt_locator *locator, uint64_t *hash)
{
    digest whole = {0};
    nt_status status = hash_secret(locator, locator->route.headers, &whole);
    *hash = whole.words[0] >> 1;
    return status;
}

nt_status nt_identity_check_reuse(const nt_locator *locator, const char *version_token)
{
    nt_file_version version;
    uint64_t headers = 0;
    if (!nt_version_recall(&version, version_token))
        return nt_fail(NT_ERR_OFFLINE, "the record of its version is damaged");
    if (nt_locator_is_mounted(locator))
        return nt_fail(NT_ERR_OFFLINE, "only its file system can say who may read it");
    /* Release 0.1.0 let whatever it cached be opened offline. */
    bool is_excused = locator->is_immutable || (version.is_inherited && locator->is_offline);
    /* If the origin came back, it could fill the gaps in the copy from another version. */
    if (version.is_old && nt_version_has_fixed_date(&version) && !is_excused)
        return nt_fail(NT_ERR_OFFLINE, "its date cannot show whether the cached copy is current "
                                       "(NT_OFFLINE=1 uses it as it is)");
    if (version.reuse != NT_REUSE_ALWAYS && !is_excused)
        return nt_fail(NT_ERR_OFFLINE, "its origin's Cache-Control forbids using the cached copy "
                                       "unconfirmed (NT_IMMUTABLE=1 overrides that)");
    if (version.headers &&
        (hash_all_headers(locator, &headers) != NT_OK || headers != version.headers))
        return nt_fail(NT_ERR_OFFLINE, "the cached copy was fetched with other NT_HEADERS");
    return NT_OK;
}

/* By what release 0.1.0 knew of a version. */
static bool is_same_as_inherited(const nt_file_version *now, const nt_file_version *old)
{
    if (old->proof != now->proof || !nt_version_has_same_validator(old, now))
        return false;
    return nt_version_is_by_digest(now) || (old->place == now->place && !now->has_hidden_parameter);
}

bool nt_identity_matches_old(const nt_origin *origin, const char *old_token)
{
    nt_file_version old;
    return nt_version_recall(&old, old_token) && old.is_old &&
           is_same_as_inherited(&origin->version, &old);
}

static uint64_t hash_directory(const char *name)
{
    size_t length = strcspn(name, "?");
    const char *endpoint = strstr(name, " at http");
    const char *slash = memrchr(name, '/', endpoint ? (size_t)(endpoint - name) : length);
    return nt_secret_hash((nt_slice){name, slash ? (size_t)(slash - name) : 0}, 0);
}

bool nt_identity_has_replaced_sibling(const nt_locator *locator)
{
    return nt_now_ms() < replaced.until_ms && replaced.directory == hash_directory(locator->name) &&
           replaced.name != nt_secret_hash(nt_slice_of(locator->name), 0);
}

/* Whether NT_HEADERS has a line for the request's site that the scope does not cover. */
static bool has_foreign_headers(const nt_transfer *transfer)
{
    const nt_locator *locator = transfer->locator;
    if (locator->url && nt_url_same_site(transfer->url, locator->url))
        return false;
    nt_buffer headers = {0};
    nt_route_add_headers(&locator->route, transfer->url, &headers);
    bool has_any = headers.length || headers.failed;
    nt_buffer_clear(&headers);
    return has_any;
}

void nt_identity_note_redirect(nt_transfer *transfer)
{
    const nt_reply *reply = &transfer->exchange->reply;
    char *target = NULL;
    transfer->sent_foreign_headers |= has_foreign_headers(transfer);
    /* On a redirect to a signed URL, Cache-Control is about the signature. */
    if (nt_validator_reuse(reply) != NT_REUSE_ALWAYS &&
        nt_url_follow(transfer->url, nt_reply_field(reply, "Location"), &target) == NT_OK &&
        !nt_secret_is_signed(target))
        transfer->has_volatile_redirect = true;
    free(target);
}

/* Whether it is the version that the job knows. Notes a replacement. */
static bool is_known(const nt_transfer *transfer, const nt_file_version *version)
{
    const char *name = transfer->locator->name;
    nt_file_version known;
    if (!transfer->job->known_token || !nt_version_recall(&known, transfer->job->known_token))
        return false;
    if (nt_version_has_same_validator(&known, version))
        return true;
    replaced.name = nt_secret_hash(nt_slice_of(name), 0);
    replaced.directory = hash_directory(name);
    replaced.until_ms = nt_now_ms() + SIBLING_MS;
    return false;
}

static nt_step wait_a_second(nt_transfer *transfer, const nt_file_version *version)
{
    nt_info("%s was only just written: asking again in a second", transfer->locator->name);
    transfer->found = *version;
    transfer->settle_waits++;
    return nt_transfer_pause(transfer, SETTLE_MS);
}

static uint64_t seed_of(const nt_locator *locator)
{
    return nt_secret_hash((nt_slice){(const char *)locator->salt, NT_SALT_BYTES},
                          nt_secret_hash(nt_slice_of(locator->scope), 0));
}

/* Only a digest means the same bytes wherever it comes from, and whoever asks. */
static nt_status add_what_chooses(const nt_transfer *transfer, nt_file_version *version)
{
    const nt_locator *locator = transfer->locator;
    if (transfer->redirects && nt_version_is_by_digest(version)) {
        char *url = locator->service->file_url(transfer->origin);
        if (!url)
            return nt_failure();
        version->place = nt_version_place(url);
        free(url);
    } else if (transfer->redirects) {
        version->target = nt_version_target(transfer->url, seed_of(locator));
        version->has_hidden_parameter = nt_version_hides_parameter(transfer->url, locator->url);
    }
    if (transfer->sent_foreign_headers || has_foreign_headers(transfer))
        return hash_all_headers(locator, &version->headers);
    return NT_OK;
}

/* Starlette, and so FastAPI, sends the MD5 of "SECONDS-SIZE". The seconds have a fraction that
 * Last-Modified leaves out, but where files share a date, as after tar or in an image, it is 0. */
static bool is_tag_of_date(const nt_reply *reply, const nt_file_version *version)
{
    uint64_t modified = 0;
    char text[64];
    unsigned char hash[NT_MD5_BYTES];
    if (strlen(version->tag) != 2 * sizeof hash ||
        !nt_reply_date(reply, "Last-Modified", &modified))
        return false;
    (void)snprintf(text, sizeof text, "%" PRIu64 ".0-%" PRIu64, modified, version->size);
    if (!nt_http()->md5(text, hash))
        return false;
    for (size_t i = 0; i < sizeof hash; i++)
        (void)snprintf(text + 2 * i, sizeof "ff", "%02x", hash[i]);
    return !strcmp(text, version->tag);
}

static bool is_inherited(const nt_transfer *transfer, const nt_file_version *version)
{
    nt_file_version known;
    return transfer->job->known_token && nt_version_recall(&known, transfer->job->known_token) &&
           known.is_inherited && is_same_as_inherited(version, &known) &&
           (known.is_old || known.target == version->target);
}

static nt_step complete(const nt_transfer *transfer, nt_file_version *version)
{
    if (add_what_chooses(transfer, version) != NT_OK)
        return NT_STEP_FAIL;
    version->is_inherited = is_inherited(transfer, version);
    return NT_STEP_DONE;
}

nt_step nt_identity_await_settled(nt_transfer *transfer, nt_file_version *version)
{
    bool has_lasted =
        is_known(transfer, version) ||
        (transfer->settle_waits && nt_version_has_same_validator(&transfer->found, version));
    if (version->strength == NT_STRENGTH_RECENT && has_lasted)
        version->strength = NT_STRENGTH_FULL;
    if (version->strength == NT_STRENGTH_RECENT &&
        transfer->settle_waits < (version->tag[0] ? MAX_TAG_WAITS : MAX_DATE_WAITS))
        return wait_a_second(transfer, version);
    if (version->strength != NT_STRENGTH_FULL)
        version->proof = NT_PROOF_NONE;
    return NT_STEP_DONE;
}

nt_step nt_identity_settle(nt_transfer *transfer, nt_file_version *version)
{
    const nt_reply *reply = &transfer->exchange->reply;
    version->is_tag_of_date = is_tag_of_date(reply, version);
    if (transfer->locator->is_immutable) {
        if (version->proof == NT_PROOF_NONE && version->size != NT_SIZE_UNKNOWN &&
            !nt_reply_is_page(reply))
            version->proof = NT_PROOF_DECLARED;
        return complete(transfer, version);
    }

    nt_step step = nt_identity_await_settled(transfer, version);
    if (step != NT_STEP_DONE)
        return step;
    version->reuse = nt_validator_reuse(reply);
    if (transfer->has_volatile_redirect && version->reuse == NT_REUSE_ALWAYS)
        version->reuse = NT_REUSE_CONFIRMED;
    return complete(transfer, version);
}

static char *make_identity(const nt_origin *origin)
{
    const nt_locator *locator = origin->locator;
    const nt_file_version *version = &origin->version;
    if (version->is_old)
        return nt_text_format("%s %s", nt_locator_old_key(locator), origin->version_token);

    /* With a digest, a bearer token can be replaced and the cached bytes kept. */
    bool is_by_digest = nt_version_is_by_digest(version);
    nt_buffer identity = {0};
    nt_buffer_add_text(&identity, origin->public_identity);
    if (!is_by_digest || locator->old_name)
        nt_buffer_add_text(&identity, locator->scope);
    if (!is_by_digest && (version->target || version->headers))
        nt_buffer_format(&identity, " %" PRIx64 " %" PRIx64, version->target, version->headers);
    return nt_buffer_take(&identity);
}

nt_status nt_identity_describe(nt_origin *origin)
{
    if (!origin->version_token)
        return NT_OK;
    origin->version.seed = seed_of(origin->locator);
    origin->public_identity =
        nt_text_format("%s %.*s", origin->locator->name,
                       NT_SLICE_ARGS(nt_version_public_part(origin->version_token)));
    origin->identity = origin->public_identity ? make_identity(origin) : NULL;
    return origin->identity ? NT_OK : nt_failure();
}
