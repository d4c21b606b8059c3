/* A host with several addresses, all on loopback. This program is the resolver. */
#include <arpa/inet.h>
#include <netdb.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/os.h"
#include "tests/cache/origin/client.h"
#include "tests/support/nginx.h"
#include "tests/support/process.h"

#define SIZE (4 * NT_MIB)
#define SEED 3

enum {
    ADDRESSES = 4, /* 127.0.0.2 and up */
    PARTS = 4 * ADDRESSES
};

static _Atomic unsigned lookups; /* that have ended */

typedef struct answer {
    struct addrinfo info;
    struct sockaddr_in address;
} answer;

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
__attribute__((visibility("default"))) int getaddrinfo(const char *name, const char *service,
                                                       const struct addrinfo *hints,
                                                       struct addrinfo **found)
{
    (void)hints;
    answer *answers = strcmp(name, "many.test") == 0 ? calloc(ADDRESSES, sizeof *answers) : NULL;
    if (!answers)
        return EAI_NONAME;
    for (unsigned i = 0; i < ADDRESSES; i++) {
        answers[i].address =
            (struct sockaddr_in){.sin_family = AF_INET,
                                 .sin_port = htons((uint16_t)strtoul(service, NULL, 10)),
                                 .sin_addr = {htonl(INADDR_LOOPBACK + 1 + i)}};
        answers[i].info =
            (struct addrinfo){.ai_family = AF_INET,
                              .ai_socktype = SOCK_STREAM,
                              .ai_addrlen = sizeof answers[i].address,
                              .ai_addr = (struct sockaddr *)&answers[i].address,
                              .ai_next = i + 1 < ADDRESSES ? &answers[i + 1].info : NULL};
    }
    *found = &answers->info;
    return 0;
}

__attribute__((visibility("default"))) void freeaddrinfo(struct addrinfo *found)
{
    free(found);
    lookups++;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

/* Reads from nginx, which listens at the addresses whose last numbers are in `listening`. Each of
 * those must serve a part. */
static void check_spread(const char *listening)
{
    int keeper = -1;
    unsigned port = nt_test_reserve_port(&keeper);
    nt_buffer directives = {0};
    for (const char *each = listening; *each; each++)
        nt_buffer_format(&directives, "listen 127.0.0.%c:%u;", *each, port);
    nt_buffer_format(&directives, "access_log %s/at-$server_addr;", the.home.text);
    nt_buffer_add_text(&directives, "keepalive_timeout 0;"); /* or a few connections might do */
    nt_test_write_pattern(AT_HOME("file"), SEED, SIZE);
    nt_test_age_file(AT_HOME("file"), 3600);
    nt_test_nginx nginx = nt_test_nginx_start(the.home.text, directives.bytes);
    nt_buffer_clear(&directives);

    lookups = 0;
    nt_origin *origin = must_open(NT_TEXT("http://many.test:%u/file", port));
    while (lookups < 2) /* libcurl's and ours */
        nt_sleep_ms(1);
    assert_int_equal(read_parts(origin, SEED, PARTS, SIZE / PARTS), 0);
    assert_int_equal(counted("fetch.retries"), 0);
    assert_int_equal(lookups, 2);
    /* nginx has one thread, so it has logged the parts once it answers this. */
    assert_ok(read_pattern(origin, SEED, 0, 1));
    for (const char *each = listening; *each; each++)
        assert_int_equal(access(NT_TEXT("%s/at-127.0.0.%c", the.home.text, *each), F_OK), 0);
    nt_test_nginx_stop(&nginx);
    close(keeper);
}

TEST(connections_are_spread_over_the_addresses)
{
    check_spread("2345");
}

TEST(address_that_refuses_costs_no_retry)
{
    check_spread("24");
}

TEST(first_address_may_be_the_only_one_that_answers)
{
    check_spread("2");
}

TEST(first_address_may_refuse)
{
    check_spread("45");
}

int main(void)
{
    if (!nt_test_nginx_is_installed())
        nt_test_skip("nginx or openssl");
    const struct CMUnitTest tests[] = {
        origin_test(connections_are_spread_over_the_addresses),
        origin_test(address_that_refuses_costs_no_retry),
        origin_test(first_address_may_be_the_only_one_that_answers),
        origin_test(first_address_may_refuse),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
