#include "cache/origin/curl/addresses.h"

#include <netdb.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    MAX_ADDRESSES = 16,
    MAX_HOSTS = 64,
    LOOKUP_EVERY_S = 10,
    LOOKUP_LASTS_S = 30,
    PARDON_S = 300 /* a connection may also have been cancelled, or have met an outage */
};

typedef struct address_set {
    nt_address items[MAX_ADDRESSES];
    size_t count;
    time_t since_s;
} address_set;

/* Lasts as long as the process. */
struct nt_host {
    char *name;
    char *port;
    address_set *_Atomic answer; /* left by a lookup, which takes no lock: a fork may cut it off */
    time_t asked_s;
    address_set known;
    address_set failed;
    size_t turns;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the hosts */
static nt_host hosts[MAX_HOSTS];
static size_t host_count;

static time_t now_s(void)
{
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return now.tv_sec + PARDON_S; /* so that 0 is long ago */
}

static nt_address address_of(const void *given, size_t length)
{
    nt_address address;
    memset(&address, 0, sizeof address);
    memcpy(&address, given, nt_min(length, sizeof address));
    return address;
}

static bool is_same(const nt_address *one, const nt_address *other)
{
    return memcmp(&one->v6, &other->v6, sizeof one->v6) == 0;
}

static bool has(const address_set *set, const nt_address *address)
{
    for (size_t i = 0; i < set->count; i++) {
        if (is_same(&set->items[i], address))
            return true;
    }
    return false;
}

static void add(address_set *set, const nt_address *address)
{
    if (address->any.sa_family && set->count < MAX_ADDRESSES && !has(set, address))
        set->items[set->count++] = *address;
}

static void *look_up(void *argument)
{
    nt_host *host = argument;
    struct addrinfo *found = NULL;
    if (getaddrinfo(host->name, host->port, &(struct addrinfo){.ai_socktype = SOCK_STREAM},
                    &found) != 0)
        return NULL;
    address_set *answer = calloc(1, sizeof *answer);
    if (answer)
        answer->since_s = now_s();
    for (const struct addrinfo *each = found; answer && each; each = each->ai_next) {
        nt_address address = address_of(each->ai_addr, each->ai_addrlen);
        add(answer, &address);
    }
    free(atomic_exchange(&host->answer, answer));
    freeaddrinfo(found);
    return NULL;
}

static void refresh(nt_host *host)
{
    address_set *answer = atomic_exchange(&host->answer, NULL);
    if (answer)
        host->known = *answer;
    free(answer);
    if (now_s() >= host->known.since_s + LOOKUP_LASTS_S)
        host->known.count = 0;
    if (now_s() >= host->failed.since_s + PARDON_S)
        host->failed = (address_set){.since_s = now_s()};
    if (now_s() < host->asked_s + LOOKUP_EVERY_S)
        return;
    host->asked_s = now_s();
    pthread_t thread;
    if (pthread_create(&thread, NULL, look_up, host) == 0)
        pthread_detach(thread);
}

/* The family stays the resolver's choice. */
static void choose(nt_dial *dial, const nt_address *first)
{
    nt_host *host = dial->host;
    const nt_address *choices[MAX_ADDRESSES];
    size_t count = 0;
    pthread_mutex_lock(&lock);
    refresh(host);
    for (size_t i = 0; i < host->known.count; i++) {
        const nt_address *each = &host->known.items[i];
        if (each->any.sa_family == first->any.sa_family && !has(&host->failed, each))
            choices[count++] = each;
    }
    if (count > 0 && host->known.count > 1) {
        dial->first = *first;
        dial->chosen = *choices[host->turns++ % count];
    }
    pthread_mutex_unlock(&lock);
}

static curl_socket_t open_socket(void *argument, curlsocktype purpose, struct curl_sockaddr *given)
{
    (void)purpose;
    nt_dial *dial = argument;
    nt_address address = address_of(&given->addr, given->addrlen);
    if (!dial->has_begun)
        choose(dial, &address);
    else if (given->family == dial->chosen.any.sa_family)
        dial->has_moved_on = true;
    dial->has_begun = true;

    if (given->family == dial->chosen.any.sa_family && is_same(&address, &dial->first))
        memcpy(&given->addr, &dial->chosen, given->addrlen);
    else if (given->family == dial->chosen.any.sa_family && is_same(&address, &dial->chosen))
        memcpy(&given->addr, &dial->first, given->addrlen);
    return socket(given->family, given->socktype | SOCK_CLOEXEC, given->protocol);
}

/* Not an address, nor a name that libcurl keeps from the resolver. */
static bool is_resolved(const char *name)
{
    return name[0] != '[' && name[strspn(name, "0123456789.")] && !strcasestr(name, "localhost");
}

/* NULL once there are too many. */
static nt_host *find_host(const char *name, const char *port)
{
    for (nt_host *host = hosts; host < hosts + host_count; host++) {
        if (strcmp(host->name, name) == 0 && strcmp(host->port, port) == 0)
            return host;
    }
    if (host_count == MAX_HOSTS)
        return NULL;
    nt_host *host = &hosts[host_count];
    host->name = strdup(name);
    host->port = strdup(port);
    if (host->name && host->port)
        return &hosts[host_count++];
    free(host->name);
    free(host->port);
    return NULL;
}

void nt_dial_begin(nt_dial *dial, CURL *easy, const nt_http_spec *spec)
{
    CURLU *url = spec->proxy ? NULL : curl_url();
    char *name = NULL;
    char *port = NULL;
    if (url && curl_url_set(url, CURLUPART_URL, spec->url, 0) == CURLUE_OK &&
        curl_url_get(url, CURLUPART_HOST, &name, 0) == CURLUE_OK && is_resolved(name) &&
        curl_url_get(url, CURLUPART_PORT, &port, CURLU_DEFAULT_PORT) == CURLUE_OK) {
        pthread_mutex_lock(&lock);
        dial->host = find_host(name, port);
        pthread_mutex_unlock(&lock);
    }
    curl_free(name);
    curl_free(port);
    curl_url_cleanup(url);
    if (!dial->host)
        return;
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, open_socket);
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETDATA, dial);
}

void nt_dial_end(const nt_dial *dial, bool has_connected)
{
    if (!dial->host || (has_connected && !dial->has_moved_on))
        return;
    pthread_mutex_lock(&lock);
    add(&dial->host->failed, &dial->chosen);
    pthread_mutex_unlock(&lock);
}
