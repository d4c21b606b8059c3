#include "cache/origin/curl/http.h"

#define CURL_DISABLE_DEPRECATION /* for curl_multi_socket_all */
#include <curl/curl.h>
#include <errno.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "cache/origin/curl/addresses.h"
#include "cache/origin/curl/trust.h"

enum {
    MIN_BUFFER_BYTES = 16 * 1024,
    MAX_BUFFER_BYTES = 128 * 1024
};

struct nt_http_client {
    CURLM *multi;
    CURLSH *sessions;
    int epoll;
};

struct nt_http_request {
    nt_http_client *client;
    CURL *easy;
    struct curl_slist *headers;
    const nt_http_events *events;
    void *context;
    nt_dial dial;
    bool has_connected;
    char *bundle; /* for trust.h; or NULL */
    bool trusts_nobody;
    char detail[CURL_ERROR_SIZE];
};

static bool is_ready;
static bool has_our_openssl; /* libcurl does, so that we may work on its contexts */
/* The wheel's libcurl runs on any distribution, and so is built with no place for certificates. */
static bool has_built_in_trust;
static const char *built_in_bundle;
static const char *found_bundle;

static const char *find_system_bundle(void)
{
    static const char *const bundles[] = {NT_HTTP_SYSTEM_BUNDLES};
    for (size_t i = 0; i < NT_COUNT_OF(bundles); i++) {
        if (access(bundles[i], R_OK) == 0)
            return bundles[i];
    }
    return NULL;
}

static void initialize_once(void)
{
    /* Transfers may still be running when the program exits. */
    is_ready = OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, NULL) == 1 &&
               curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
    const curl_version_info_data *built = curl_version_info(CURLVERSION_NOW);
    has_built_in_trust = built->cainfo || built->capath;
    built_in_bundle = built->cainfo;
    found_bundle = has_built_in_trust ? NULL : find_system_bundle();
    char ours[32];
    (void)snprintf(ours, sizeof ours, "OpenSSL/%lu.", OpenSSL_version_num() >> 28);
    has_our_openssl = built->ssl_version && strncmp(built->ssl_version, ours, strlen(ours)) == 0;
}

static bool initialize(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, initialize_once);
    return is_ready;
}

static int watch_socket(CURL *easy, curl_socket_t fd, int what, void *argument, void *unused)
{
    (void)easy;
    (void)unused;
    const nt_http_client *client = argument;
    struct epoll_event event = {.data.fd = fd};
    event.events = (what & CURL_POLL_IN ? EPOLLIN : 0) | (what & CURL_POLL_OUT ? EPOLLOUT : 0);
    if (what == CURL_POLL_REMOVE || !event.events)
        epoll_ctl(client->epoll, EPOLL_CTL_DEL, fd, NULL);
    else if (epoll_ctl(client->epoll, EPOLL_CTL_ADD, fd, &event) < 0 && errno == EEXIST)
        epoll_ctl(client->epoll, EPOLL_CTL_MOD, fd, &event);
    return 0;
}

static void client_free(nt_http_client *client)
{
    curl_multi_cleanup(client->multi);
    curl_share_cleanup(client->sessions);
    free(client);
}

static nt_http_client *client_new(int epoll)
{
    nt_http_client *client = malloc(sizeof *client);
    if (!client)
        return NULL;
    *client = (nt_http_client){curl_multi_init(), curl_share_init(), epoll};
    if (!client->multi || !client->sessions) {
        client_free(client);
        return NULL;
    }
    curl_share_setopt(client->sessions, CURLSHOPT_SHARE, CURL_LOCK_DATA_SSL_SESSION);
    curl_multi_setopt(client->multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
    curl_multi_setopt(client->multi, CURLMOPT_SOCKETDATA, client);
    return client;
}

static void keep(nt_http_client *client, unsigned connections)
{
    curl_multi_setopt(client->multi, CURLMOPT_MAXCONNECTS, (long)connections);
}

static nt_http_result classify(const nt_http_request *request, CURLcode code)
{
    long tunnel_status = 0;
    curl_easy_getinfo(request->easy, CURLINFO_HTTP_CONNECTCODE, &tunnel_status);
    if (tunnel_status == 401 || tunnel_status == 403 || tunnel_status == 407)
        return NT_HTTP_FORBIDDEN;
    if (tunnel_status >= 300)
        return NT_HTTP_UNREACHABLE;
    switch (code) {
    case CURLE_OK:
        return NT_HTTP_COMPLETE;
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_PROXY:
        return NT_HTTP_UNREACHABLE;
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_WEIRD_SERVER_REPLY:
    case CURLE_BAD_CONTENT_ENCODING:
        return NT_HTTP_UNTRUSTED;
    case CURLE_URL_MALFORMAT:
    case CURLE_SSL_CACERT_BADFILE:
    case CURLE_NOT_BUILT_IN:
        return NT_HTTP_MISUSED;
    default:
        return NT_HTTP_BROKEN;
    }
}

static void report_end(nt_http_request *request, CURLcode code)
{
    if (code == CURLE_SSL_CACERT_BADFILE && request->bundle)
        (void)snprintf(request->detail, sizeof request->detail, "cannot read certificates from %s",
                       request->bundle);
    /* libcurl quotes a proxy's URL that it cannot use, password and all. */
    if (code != CURLE_SSL_CACERT_BADFILE &&
        (strchr(request->detail, '@') || strstr(request->detail, "Unsupported proxy")))
        request->events->end(request->context, NT_HTTP_MISUSED, "unsupported proxy URL");
    else if (code == CURLE_PEER_FAILED_VERIFICATION && request->trusts_nobody)
        request->events->end(request->context, NT_HTTP_UNTRUSTED,
                             "this system has no CA certificates: install the ca-certificates "
                             "package, or set SSL_CERT_FILE");
    else
        request->events->end(request->context, classify(request, code),
                             request->detail[0] ? request->detail : curl_easy_strerror(code));
}

static void drive(nt_http_client *client, curl_socket_t fd, int flags, bool has_failed)
{
    int count = 0;
    curl_multi_socket_action(client->multi, fd, flags, &count);
    /* When an address refuses, libcurl 7.88 sets no timer for trying the next. */
    if (has_failed)
        curl_multi_socket_all(client->multi, &count);
    for (CURLMsg *message; (message = curl_multi_info_read(client->multi, &count));) {
        char *request = NULL;
        curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &request);
        if (message->msg == CURLMSG_DONE)
            report_end((void *)request, message->data.result);
    }
}

/* An error or a hang-up is passed on as readiness, so that the bytes before it are still read. */
static void act(nt_http_client *client, int fd, uint32_t events)
{
    drive(client, fd,
          (events & (EPOLLIN | EPOLLERR | EPOLLHUP) ? CURL_CSELECT_IN : 0) |
              (events & EPOLLOUT ? CURL_CSELECT_OUT : 0),
          events & EPOLLERR);
}

static long ms_to_tick(nt_http_client *client)
{
    long ms = -1;
    curl_multi_timeout(client->multi, &ms);
    return ms;
}

static void tick(nt_http_client *client)
{
    if (ms_to_tick(client) == 0)
        drive(client, CURL_SOCKET_TIMEOUT, 0, false);
}

static int on_sent(void *argument, char *peer, char *local, int peer_port, int local_port)
{
    (void)peer;
    (void)local;
    (void)peer_port;
    (void)local_port;
    nt_http_request *request = argument;
    request->has_connected = true;
    request->events->sent(request->context);
    return CURL_PREREQFUNC_OK;
}

static size_t on_head_line(char *line, size_t one, size_t length, void *argument)
{
    (void)one;
    const nt_http_request *request = argument;
    return request->events->head_line(request->context, line, length) ? length : 0;
}

static size_t on_body(char *bytes, size_t one, size_t length, void *argument)
{
    (void)one;
    const nt_http_request *request = argument;
    nt_http_flow flow = request->events->body(request->context, bytes, length);
    if (flow == NT_HTTP_PAUSE)
        return CURL_WRITEFUNC_PAUSE;
    return flow == NT_HTTP_MORE ? length : 0;
}

static CURLcode prepare_tls(CURL *easy, void *context, void *argument)
{
    (void)easy;
    const nt_http_request *request = argument;
    /* libcurl opened SSLKEYLOGFILE in the program's descriptor table. On a thread that runs
     * transfers, that number may be any other file. */
    SSL_CTX_set_keylog_callback(context, NULL);
    return !request->bundle || nt_trust_apply(context, request->bundle) ? CURLE_OK
                                                                        : CURLE_SSL_CACERT_BADFILE;
}

static bool set_text(CURL *easy, CURLoption option, const char *text)
{
    return curl_easy_setopt(easy, option, text) == CURLE_OK;
}

static bool add_lines(nt_http_request *request, const char *text,
                      bool (*add)(nt_http_request *request, const char *line))
{
    char *lines = strdup(text);
    bool added = lines;
    for (char *rest = lines; added && rest && *rest;)
        added = add(request, strsep(&rest, "\n"));
    free(lines);
    return added;
}

static bool add_header(nt_http_request *request, const char *line)
{
    struct curl_slist *longer = curl_slist_append(request->headers, line);
    if (longer)
        request->headers = longer;
    return longer;
}

/* A request may have only one Cookie header. */
static bool add_header_beside_cookies(nt_http_request *request, const char *line)
{
    static const char name[] = "Cookie: ";
    return curl_strnequal(line, name, strlen(name))
               ? set_text(request->easy, CURLOPT_COOKIE, line + strlen(name))
               : add_header(request, line);
}

static bool add_cookie(nt_http_request *request, const char *line)
{
    return set_text(request->easy, CURLOPT_COOKIELIST, line);
}

static bool add_headers(nt_http_request *request, const nt_http_spec *spec)
{
    /* An empty name starts the cookie engine with no file. */
    if (!set_text(request->easy, CURLOPT_COOKIEFILE, ""))
        return false;
    if (!spec->cookies)
        return add_lines(request, spec->headers, add_header);
    return add_lines(request, spec->headers, add_header_beside_cookies) &&
           add_lines(request, spec->cookies, add_cookie);
}

static bool set_trust(nt_http_request *request, const nt_http_spec *spec)
{
    CURL *easy = request->easy;
    const char *ca_file = spec->ca_file ? spec->ca_file : found_bundle;
    request->trusts_nobody = !ca_file && !spec->ca_directory && !has_built_in_trust;
    if (ca_file && !set_text(easy, CURLOPT_PROXY_CAINFO, ca_file))
        return false;
    bool is_ours = has_our_openssl &&
                   curl_easy_setopt(easy, CURLOPT_SSL_CTX_FUNCTION, prepare_tls) == CURLE_OK &&
                   curl_easy_setopt(easy, CURLOPT_SSL_CTX_DATA, request) == CURLE_OK;
    const char *bundle = ca_file ? ca_file : built_in_bundle;
    /* prepare_tls cannot tell a proxy's context from the origin's, and libcurl trusts more for a
     * proxy: its built-in directory too. */
    bool has_tls_proxy = spec->proxy && curl_strnequal(spec->proxy, "https:", strlen("https:"));
    if (is_ours && bundle && !spec->ca_directory && !has_tls_proxy) {
        /* libcurl is to read nothing, but it must not reuse a connection that was verified by
         * another bundle. So it gets the name as a directory's, which it opens only on demand. */
        request->bundle = strdup(bundle);
        return request->bundle && set_text(easy, CURLOPT_CAINFO, NULL) &&
               set_text(easy, CURLOPT_CAPATH, bundle);
    }
    /* Its connections share one parsed bundle only if no directory is named beside it. */
    if (bundle || spec->ca_directory)
        set_text(easy, CURLOPT_CAPATH, spec->ca_directory);
    return !ca_file || set_text(easy, CURLOPT_CAINFO, ca_file);
}

static bool configure(nt_http_request *request, const nt_http_spec *spec)
{
    CURL *easy = request->easy;
    /* Each request has its own, and to touch fresh pages costs more than a few more reads. */
    uint64_t buffer_bytes = nt_clamp(spec->expected_bytes / 16, MIN_BUFFER_BYTES, MAX_BUFFER_BYTES);
    nt_dial_begin(&request->dial, easy, spec);
    curl_easy_setopt(easy, CURLOPT_PRIVATE, request);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, request->detail);
    curl_easy_setopt(easy, CURLOPT_PREREQFUNCTION, on_sent);
    curl_easy_setopt(easy, CURLOPT_PREREQDATA, request);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_head_line);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, request);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, request);
    curl_easy_setopt(easy, CURLOPT_SHARE, request->client->sessions);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, request->headers);
    curl_easy_setopt(easy, CURLOPT_NOBODY, (long)spec->is_head);
    curl_easy_setopt(easy, CURLOPT_FRESH_CONNECT, (long)spec->wants_new_connection);
    curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, (long)buffer_bytes);
    /* HTTP/2 would put every part on one connection, and origins limit each connection's rate. */
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_HTTP_CONTENT_DECODING, 0L);
    curl_easy_setopt(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(easy, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
    /* Closing a request must not wait for a name lookup. */
    curl_easy_setopt(easy, CURLOPT_QUICK_EXIT, 1L);
#endif
    /* An empty text keeps libcurl from reading the environment on this thread. */
    return set_text(easy, CURLOPT_URL, spec->url) && set_text(easy, CURLOPT_USERPWD, spec->user) &&
           (!spec->body || set_text(easy, CURLOPT_COPYPOSTFIELDS, spec->body)) &&
           set_text(easy, CURLOPT_PROXY, spec->proxy ? spec->proxy : "") &&
           set_text(easy, CURLOPT_NOPROXY, spec->no_proxy ? spec->no_proxy : "") &&
           set_text(easy, CURLOPT_USERAGENT, "nettensors/" NT_VERSION) && set_trust(request, spec);
}

static void close_request(nt_http_request *request)
{
    curl_multi_remove_handle(request->client->multi, request->easy);
    curl_easy_cleanup(request->easy);
    curl_slist_free_all(request->headers);
    nt_dial_end(&request->dial, request->has_connected);
    free(request->bundle);
    free(request);
}

static nt_http_request *start(nt_http_client *client, const nt_http_spec *spec)
{
    nt_http_request *request = malloc(sizeof *request);
    if (!request)
        return NULL;
    *request = (nt_http_request){.client = client,
                                 .easy = curl_easy_init(),
                                 .events = spec->events,
                                 .context = spec->context};
    if (request->easy && add_headers(request, spec) && configure(request, spec) &&
        curl_multi_add_handle(client->multi, request->easy) == CURLM_OK)
        return request;
    close_request(request);
    return NULL;
}

static void resume(nt_http_request *request)
{
    CURLcode code = curl_easy_pause(request->easy, CURLPAUSE_CONT);
    if (code != CURLE_OK)
        report_end(request, code);
}

static char *cookies(nt_http_request *request)
{
    struct curl_slist *list = NULL;
    curl_easy_getinfo(request->easy, CURLINFO_COOKIELIST, &list);
    size_t bytes = 1;
    for (const struct curl_slist *each = list; each; each = each->next)
        bytes += strlen(each->data) + 1;
    char *lines = calloc(bytes, 1);
    char *end = lines;
    for (const struct curl_slist *each = list; lines && each; each = each->next)
        end = stpcpy(stpcpy(end, each->data), "\n");
    curl_slist_free_all(list);
    return lines;
}

static bool sha256(const void *bytes, size_t length, unsigned char digest[NT_SHA256_BYTES])
{
    return SHA256(bytes, length, digest);
}

static bool hmac_sha256(const void *key, size_t key_length, const char *text,
                        unsigned char digest[NT_SHA256_BYTES])
{
    return HMAC(EVP_sha256(), key, (int)key_length, (const unsigned char *)text, strlen(text),
                digest, NULL);
}

static bool md5(const char *text, unsigned char digest[NT_MD5_BYTES])
{
    return EVP_Digest(text, strlen(text), digest, NULL, EVP_md5(), NULL);
}

static bool hash_password(const char *password, const unsigned char *salt, size_t salt_length,
                          void *hash, size_t hash_length)
{
    const int rounds = 50000; /* stored keys depend on it */
    return PKCS5_PBKDF2_HMAC(password, (int)strlen(password), salt, (int)salt_length, rounds,
                             EVP_sha256(), (int)hash_length, hash);
}

__attribute__((visibility("default"))) const nt_http_api nt_http_api_1 = {
    .initialize = initialize,
    .client_new = client_new,
    .client_free = client_free,
    .keep = keep,
    .act = act,
    .tick = tick,
    .ms_to_tick = ms_to_tick,
    .start = start,
    .resume = resume,
    .cookies = cookies,
    .close = close_request,
    .sha256 = sha256,
    .hmac_sha256 = hmac_sha256,
    .md5 = md5,
    .hash_password = hash_password,
};
