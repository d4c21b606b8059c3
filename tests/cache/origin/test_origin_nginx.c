/* Real nginx, with and without TLS, and a real proxy before it. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/cache/origin/client.h"
#include "tests/support/nginx.h"
#include "tests/support/process.h"

#define SIZE (4 * NT_MIB + 1)
#define SEED 11
#define PLAIN(path) NT_TEXT("%s/%s", nginx.url, path)
#define SECURE(path) NT_TEXT("%s/%s", nginx.tls_url, path)

static nt_test_text root;
static nt_test_nginx nginx;
static unsigned misnamed_port; /* at an address that the certificate does not name */
static unsigned proxy_port;
static pid_t proxy;

static void start_proxy(void)
{
    int keeper = -1;
    proxy_port = nt_test_reserve_port(&keeper);
    nt_test_text path = nt_test_format("%s/proxy.conf", nginx.directory.text);
    nt_test_text log = nt_test_format("%s/proxy.log", nginx.directory.text);
    nt_test_write_text(path.text, NT_TEXT("Port %u\nListen 127.0.0.1\nMaxClients 50\nTimeout 600\n"
                                          "BasicAuth me hunter2\n",
                                          proxy_port));
    nt_test_text program = nt_test_find_program("tinyproxy");
    proxy = nt_test_spawn((const char *[]){program.text, "-d", "-c", path.text, NULL}, log.text);
    nt_test_await_port(proxy_port, proxy, log.text);
    close(keeper);
}

static int start_servers(void **state)
{
    (void)state;
    root = nt_test_directory_new();
    nt_test_write_pattern(NT_TEXT("%s/file", root.text), SEED, SIZE);
    nt_test_write_pattern(NT_TEXT("%s/my mod\xc3\xa8le", root.text), SEED, 100);
    int keeper = -1;
    misnamed_port = nt_test_reserve_port(&keeper);
    nginx = nt_test_nginx_start(
        root.text, NT_TEXT("listen 127.0.0.2:%u ssl; gzip on; gzip_types *; absolute_redirect off;"
                           "location /echo { return 403 $http_authorization; }"
                           "location /front { if ($request_method = GET) { return 307 /file; } "
                           "rewrite ^ /file break; }"
                           "location /moved { return 301 /file; }"
                           "location /down { return 302 http://127.0.0.1:$server_port/file; }"
                           "location /whole/ { rewrite ^/whole(.*) $1 break; max_ranges 0; }"
                           "location /dated/ { rewrite ^/dated(.*) $1 break; etag off; }",
                           misnamed_port));
    close(keeper);
    start_proxy();
    return 0;
}

static int stop_servers(void **state)
{
    (void)state;
    nt_test_kill(proxy);
    nt_test_nginx_stop(&nginx);
    nt_test_directory_remove(root.text);
    return 0;
}

static void trust_by(const char *variable)
{
    unsetenv("SSL_CERT_FILE");
    unsetenv("CURL_CA_BUNDLE");
    if (variable)
        setenv(variable, nginx.certificate.text, 1);
}

TEST(ranges_are_right_with_and_without_tls)
{
    trust_by("SSL_CERT_FILE");
    assert_int_equal(read_parts(must_open(PLAIN("file")), SEED, 40, SIZE / 40), 0);
    assert_int_equal(read_parts(must_open(SECURE("file")), SEED, 40, SIZE / 40), 0);
    assert_ok(read_pattern(must_open(SECURE("moved")), SEED, 0, SIZE));
    assert_ok(read_pattern(must_open(SECURE("my mod\xc3\xa8le")), SEED, 1, 99));
}

TEST(certificate_must_be_trusted_and_name_the_host)
{
    trust_by(NULL);
    assert_fails(open_origin(SECURE("file"), NULL), NT_ERR_PROTOCOL, "certificate");
    trust_by("CURL_CA_BUNDLE");
    assert_ok(open_origin(SECURE("file"), NULL));
    assert_fails(open_origin(NT_TEXT("https://127.0.0.2:%u/file", misnamed_port), NULL),
                 NT_ERR_PROTOCOL, "subject name");
    setenv("CURL_CA_BUNDLE", NT_TEXT("%s/absent.pem", root.text), 1);
    assert_fails(open_origin(SECURE("file"), NULL), NT_ERR_INVALID, "absent.pem");

    trust_by("SSL_CERT_FILE");
    setenv("CURL_CA_BUNDLE", "/etc/ssl/certs/ca-certificates.crt", 1);
    assert_ok(open_origin(SECURE("file"), NULL));
}

TEST(what_one_bundle_trusts_another_does_not)
{
    nt_test_nginx stranger = nt_test_nginx_start(root.text, NULL);
    trust_by("SSL_CERT_FILE");
    assert_ok(open_origin(SECURE("file"), NULL));
    setenv("SSL_CERT_FILE", stranger.certificate.text, 1);
    assert_fails(open_origin(SECURE("file"), NULL), NT_ERR_PROTOCOL, "certificate");
    nt_test_nginx_stop(&stranger);
}

TEST(bundle_that_is_replaced_is_read_again)
{
    nt_test_nginx stranger = nt_test_nginx_start(root.text, NULL);
    trust_by(NULL);
    setenv("SSL_CERT_FILE", AT_HOME("bundle.pem"), 1);
    nt_test_write_text(AT_HOME("bundle.pem"), "not a certificate");
    assert_fails(open_origin(SECURE("file"), NULL), NT_ERR_INVALID, "bundle.pem");
    assert_int_equal(rename(stranger.certificate.text, AT_HOME("bundle.pem")), 0);
    assert_fails(open_origin(SECURE("file"), NULL), NT_ERR_PROTOCOL, "certificate");
    assert_int_equal(unlink(AT_HOME("bundle.pem")), 0);
    assert_int_equal(symlink(nginx.certificate.text, AT_HOME("bundle.pem")), 0);
    assert_ok(open_origin(SECURE("file"), NULL));
    nt_test_nginx_stop(&stranger);
}

TEST(threads_share_a_bundle)
{
    restart_net("4");
    trust_by("SSL_CERT_FILE");
    assert_int_equal(read_parts(must_open(SECURE("file")), SEED, 16, SIZE / 16), 0);
}

TEST(redirect_from_https_to_http_is_refused)
{
    trust_by("SSL_CERT_FILE");
    assert_fails(open_origin(SECURE("down"), NULL), NT_ERR_PROTOCOL, "from https to http://");
}

TEST(stream_over_tls_pauses_between_reads)
{
    trust_by("SSL_CERT_FILE");
    nt_origin *origin = must_open(SECURE("whole/file"));
    assert_fails(read_pattern(origin, SEED, 0, 10), NT_ERR_BUSY, "ignores Range");
    for (uint64_t offset = 0; offset < SIZE; offset += 99991)
        assert_ok(read_pattern(origin, SEED, offset, nt_min(99991, SIZE - offset)));
    assert_int_equal(counted("fetch.requests"), 2);
    assert_int_equal(counted("fetch.bytes"), SIZE);
}

TEST(replaced_file_is_noticed_by_tag_and_by_date)
{
    nt_test_text path = nt_test_format("%s/checkpoint", root.text);
    nt_test_write_pattern(path.text, SEED, 1000);
    nt_test_age_file(path.text, 3600);
    nt_origin *by_tag = must_open(PLAIN("checkpoint"));
    nt_origin *by_date = must_open(PLAIN("dated/checkpoint"));
    assert_ok(read_pattern(by_date, SEED, 1, 10));

    nt_test_write_pattern(path.text, SEED + 1, 1000);
    assert_fails(read_pattern(by_tag, SEED, 1, 10), NT_ERR_CHANGED, "ETag");
    assert_fails(read_pattern(by_date, SEED, 1, 10), NT_ERR_CHANGED, "Last-Modified");
}

TEST(origin_may_answer_head_itself_and_redirect_get)
{
    nt_origin *origin = must_open(PLAIN("front"));
    assert_int_equal(read_parts(origin, SEED, 4, 1000), 0);
    assert_ok(read_pattern(origin, SEED, 5, 1000));
    assert_int_equal(counted("fetch.requests"), 2 + 4 + 1);
}

TEST(password_that_the_origin_echoes_is_masked)
{
    assert_fails(
        open_origin(NT_TEXT("http://me:hunter2@%s/echo", strrchr(nginx.url, '/') + 1), NULL),
        NT_ERR_DENIED, "(Basic ****************)");
}

TEST(proxy_variables_are_followed)
{
    trust_by("SSL_CERT_FILE");
    nt_test_text url = nt_test_server_synthetic(&the.server, SIZE, SEED);
    setenv("http_proxy", NT_TEXT("http://me:hunter2@127.0.0.1:%u", proxy_port), 1);
    assert_ok(read_pattern(must_open(url.text), SEED, 5, NT_MIB));
    assert_int_equal(requested(&the.server, "tinyproxy"), 2);
    assert_int_equal(requested(&the.server, "Authorization"), 0);

    setenv("HTTPS_PROXY", NT_TEXT("http://me:hunter2@127.0.0.1:%u", proxy_port), 1);
    assert_int_equal(read_parts(must_open(SECURE("file")), SEED, 4, NT_MIB), 0);
    setenv("HTTPS_PROXY", NT_TEXT("http://me:hunter3@127.0.0.1:%u", proxy_port), 1);
    assert_fails(open_origin(SECURE("file"), NULL), NT_ERR_DENIED, "the proxy refuses");
    setenv("no_proxy", "one.test,127.0.0.1", 1);
    assert_ok(open_origin(SECURE("file"), NULL));
}

TEST(bad_proxy_is_named_without_its_password)
{
    setenv("http_proxy", NT_TEXT("nonsense://me:hunter2@127.0.0.1:%u", proxy_port), 1);
    assert_fails(open_origin(PLAIN("file"), NULL), NT_ERR_INVALID, "unsupported proxy URL");
    assert_null(strstr(nt_last_error(), "hunter2"));
    assert_null(strstr(logged(), "hunter2"));
}

int main(void)
{
    if (!nt_test_nginx_is_installed() || !nt_test_find_program("tinyproxy").text[0])
        nt_test_skip("nginx, openssl or tinyproxy");
    const struct CMUnitTest tests[] = {
        origin_test(ranges_are_right_with_and_without_tls),
        origin_test(certificate_must_be_trusted_and_name_the_host),
        origin_test(what_one_bundle_trusts_another_does_not),
        origin_test(bundle_that_is_replaced_is_read_again),
        origin_test(threads_share_a_bundle),
        origin_test(redirect_from_https_to_http_is_refused),
        origin_test(stream_over_tls_pauses_between_reads),
        origin_test(replaced_file_is_noticed_by_tag_and_by_date),
        origin_test(origin_may_answer_head_itself_and_redirect_get),
        origin_test(password_that_the_origin_echoes_is_masked),
        origin_test(proxy_variables_are_followed),
        origin_test(bad_proxy_is_named_without_its_password),
    };
    return cmocka_run_group_tests(tests, start_servers, stop_servers);
}
