#include "bench/origin/tls.h"

#include <err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <sys/socket.h>
#include <unistd.h>

#include "bench/origin/state.h"

enum {
    HANDSHAKE_RECORD = 0x16,
    HANDSHAKE_ROUND_TRIPS = 2, /* TCP's, and that of TLS 1.3 */
    DAY_S = 24 * 3600,
    SEND_BUFFER_BYTES = 256 * 1024 /* so that many records go in one system call */
};

static SSL_CTX *context;
static _Thread_local SSL *session;

static EVP_PKEY *make_key(void)
{
    EVP_PKEY *key = NULL;
    EVP_PKEY_CTX *maker = EVP_PKEY_CTX_new_id(EVP_PKEY_EC, NULL);
    if (!maker || EVP_PKEY_keygen_init(maker) <= 0 ||
        EVP_PKEY_CTX_set_ec_paramgen_curve_nid(maker, NID_X9_62_prime256v1) <= 0 ||
        EVP_PKEY_keygen(maker, &key) <= 0)
        errx(1, "cannot make a key");
    EVP_PKEY_CTX_free(maker);
    return key;
}

static X509 *make_certificate(EVP_PKEY *key)
{
    X509 *made = X509_new();
    X509_EXTENSION *address = X509V3_EXT_conf_nid(NULL, NULL, NID_subject_alt_name, "IP:127.0.0.1");
    if (!made || !address || !X509_set_version(made, 2) ||
        !ASN1_INTEGER_set(X509_get_serialNumber(made), 1) ||
        !X509_NAME_add_entry_by_txt(X509_get_subject_name(made), "CN", MBSTRING_ASC,
                                    (const unsigned char *)"loopback origin", -1, -1, 0) ||
        !X509_set_issuer_name(made, X509_get_subject_name(made)) ||
        !X509_gmtime_adj(X509_getm_notBefore(made), -DAY_S) ||
        !X509_gmtime_adj(X509_getm_notAfter(made), DAY_S) || !X509_add_ext(made, address, -1) ||
        !X509_set_pubkey(made, key) || !X509_sign(made, key, EVP_sha256()))
        errx(1, "cannot make a certificate");
    X509_EXTENSION_free(address);
    return made;
}

void tls_start(const char *path)
{
    EVP_PKEY *key = make_key();
    X509 *certificate = make_certificate(key);
    FILE *file = fopen(path, "we");
    if (!file || !PEM_write_X509(file, certificate) ||
        !PEM_write_PrivateKey(file, key, NULL, NULL, 0, NULL, NULL) || fclose(file) != 0)
        err(1, "cannot write %s", path);
    context = SSL_CTX_new(TLS_server_method());
    if (!context || !SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) ||
        !SSL_CTX_use_certificate(context, certificate) || !SSL_CTX_use_PrivateKey(context, key))
        errx(1, "cannot set up TLS");
    X509_free(certificate);
    EVP_PKEY_free(key);
}

bool tls_accept(int socket)
{
    unsigned char first = 0;
    if (!context || recv(socket, &first, 1, MSG_PEEK) != 1 || first != HANDSHAKE_RECORD)
        return true;
    usleep((useconds_t)(state_get().delay_ms * HANDSHAKE_ROUND_TRIPS * 1000));
    session = SSL_new(context);
    BIO *buffer = BIO_new(BIO_f_buffer());
    if (!session || !buffer || !BIO_set_write_buffer_size(buffer, SEND_BUFFER_BYTES))
        errx(1, "cannot take a connection");
    SSL_set_bio(session, BIO_new_socket(socket, BIO_NOCLOSE),
                BIO_push(buffer, BIO_new_socket(socket, BIO_NOCLOSE)));
    return SSL_accept(session) == 1;
}

bool tls_is_in_use(void)
{
    return session != NULL;
}

void tls_end(void)
{
    SSL_free(session);
    session = NULL;
}

ssize_t tls_receive(int socket, void *into, size_t length)
{
    return session ? SSL_read(session, into, (int)length) : recv(socket, into, length, 0);
}

ssize_t tls_send(int socket, const void *bytes, size_t length, int flags)
{
    if (!session)
        return send(socket, bytes, length, flags);
    int sent = SSL_write(session, bytes, (int)length);
    return sent > 0 && BIO_flush(SSL_get_wbio(session)) == 1 ? sent : -1;
}
