#include "cache/origin/curl/trust.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#if OPENSSL_VERSION_NUMBER >= 0x30000000
typedef const X509_NAME wanted_name;
#else
typedef X509_NAME wanted_name;
#endif

enum {
    KEPT_BUNDLES = 4,
    FIELDS_BEFORE_SUBJECT = 4 /* the serial number, the algorithm, the issuer and the dates */
};

/* A certificate of a bundle. */
typedef struct anchor {
    struct anchor *next;
    X509_NAME *subject;
    unsigned char *der;
    long length;
    X509 *certificate; /* once it has been asked for; under `lock` */
} anchor;

typedef struct bundle {
    struct stat file; /* so that one that has been rewritten is read again */
    X509_STORE *store;
} bundle;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards what follows */
static X509_LOOKUP_METHOD *method;
static bundle bundles[KEPT_BUNDLES];
static size_t loads;

/* Moves `*at` into the element that is there, or past it. Returns its class, or -1. */
static int step(const unsigned char **at, const unsigned char *end, bool is_into)
{
    long length = 0;
    int tag = 0;
    int class = 0;
    const int is_malformed = 0x80;
    if (*at >= end || ASN1_get_object(at, &length, &tag, &class, end - *at) & is_malformed)
        return -1;
    *at += is_into ? 0 : length;
    return class;
}

/* RFC 5280, 4.1. The version, which may be left out, is the one field with a tag of its own. */
static X509_NAME *decode_subject(const unsigned char *at, long length)
{
    const unsigned char *end = at + length;
    int class = step(&at, end, true) < 0 ? -1 : step(&at, end, true);
    for (int fields = 0; class >= 0 && fields < FIELDS_BEFORE_SUBJECT;) {
        class = step(&at, end, false);
        fields += class == V_ASN1_UNIVERSAL;
    }
    return class < 0 ? NULL : d2i_X509_NAME(NULL, &at, end - at);
}

static void free_anchors(anchor *anchors)
{
    for (anchor *next; anchors; anchors = next) {
        next = anchors->next;
        X509_NAME_free(anchors->subject);
        OPENSSL_free(anchors->der);
        X509_free(anchors->certificate);
        free(anchors);
    }
}

/* Takes `der`. What is no certificate, such as a key, is passed over. */
static bool add_anchor(anchor ***last, const char *label, unsigned char *der, long length)
{
    bool is_certificate = strcmp(label, PEM_STRING_X509) == 0 ||
                          strcmp(label, PEM_STRING_X509_OLD) == 0 ||
                          strcmp(label, PEM_STRING_X509_TRUSTED) == 0;
    anchor *made = is_certificate ? malloc(sizeof *made) : NULL;
    if (!made) {
        OPENSSL_clear_free(der, (size_t)length);
        return !is_certificate;
    }
    *made = (anchor){NULL, decode_subject(der, length), der, length, NULL};
    **last = made;
    *last = &made->next;
    return made->subject;
}

/* NULL if there is none, or the file is malformed. */
static anchor *read_anchors(const char *path)
{
    BIO *file = BIO_new_file(path, "re");
    anchor *anchors = NULL;
    anchor **last = &anchors;
    char *label = NULL;
    char *header = NULL;
    unsigned char *der = NULL;
    long length = 0;
    bool is_good = file;
    while (is_good && PEM_read_bio(file, &label, &header, &der, &length)) {
        is_good = add_anchor(&last, label, der, length);
        OPENSSL_free(label);
        OPENSSL_free(header);
    }
    BIO_free(file);
    if (is_good && ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE)
        return anchors;
    free_anchors(anchors);
    return NULL;
}

/* Puts every certificate with this subject into the store, where OpenSSL then chooses among them.
 * Under `lock`. */
static int find_by_subject(X509_LOOKUP *lookup, X509_LOOKUP_TYPE type, wanted_name *name,
                           X509_OBJECT *found)
{
    anchor *anchors = type == X509_LU_X509 ? X509_LOOKUP_get_method_data(lookup) : NULL;
    X509 *any = NULL;
    for (anchor *each = anchors; each; each = each->next) {
        if (X509_NAME_cmp(each->subject, name) != 0)
            continue;
        const unsigned char *at = each->der;
        if (!each->certificate)
            each->certificate = d2i_X509_AUX(NULL, &at, each->length);
        if (each->certificate &&
            X509_STORE_add_cert(X509_LOOKUP_get_store(lookup), each->certificate))
            any = each->certificate;
    }
    if (!any || !X509_OBJECT_set1_X509(found, any))
        return 0;
    X509_free(any); /* the caller takes its own reference: see X509_LOOKUP_meth_new(3) */
    return 1;
}

/* The two ways in which a verification searches the store. Neither asks find_by_subject once the
 * store has one certificate of the subject, so neither may see it while the others are added. */

static int get_issuer(X509 **issuer, X509_STORE_CTX *verification, X509 *certificate)
{
    pthread_mutex_lock(&lock);
    int result = X509_STORE_CTX_get1_issuer(issuer, verification, certificate);
    pthread_mutex_unlock(&lock);
    return result;
}

static STACK_OF(X509) * get_certificates(X509_STORE_CTX *verification, wanted_name *name)
{
    pthread_mutex_lock(&lock);
    STACK_OF(X509) *certificates = X509_STORE_CTX_get1_certs(verification, name);
    pthread_mutex_unlock(&lock);
    return certificates;
}

static void free_lookup(X509_LOOKUP *lookup)
{
    free_anchors(X509_LOOKUP_get_method_data(lookup));
}

static X509_STORE *load(const char *path)
{
    /* As in libcurl, a chain may end at any certificate of the bundle, and not only at a root. */
    const unsigned long flags = X509_V_FLAG_TRUSTED_FIRST | X509_V_FLAG_PARTIAL_CHAIN;
    if (!method && (method = X509_LOOKUP_meth_new("bundle"))) {
        X509_LOOKUP_meth_set_get_by_subject(method, find_by_subject);
        X509_LOOKUP_meth_set_free(method, free_lookup);
    }
    X509_STORE *store = method ? X509_STORE_new() : NULL;
    X509_LOOKUP *lookup = store ? X509_STORE_add_lookup(store, method) : NULL;
    anchor *anchors = lookup ? read_anchors(path) : NULL;
    ERR_clear_error();
    if (anchors && X509_LOOKUP_set_method_data(lookup, anchors) &&
        X509_STORE_set_flags(store, flags)) {
        X509_STORE_set_get_issuer(store, get_issuer);
        X509_STORE_set_lookup_certs(store, get_certificates);
        return store;
    }
    X509_STORE_free(store);
    return NULL;
}

static bool is_same(const struct stat *one, const struct stat *other)
{
    return one->st_dev == other->st_dev && one->st_ino == other->st_ino &&
           one->st_size == other->st_size && one->st_ctim.tv_sec == other->st_ctim.tv_sec &&
           one->st_ctim.tv_nsec == other->st_ctim.tv_nsec;
}

static X509_STORE *find_or_load(const char *path)
{
    struct stat file;
    if (stat(path, &file) < 0)
        return NULL;
    for (size_t i = 0; i < KEPT_BUNDLES; i++) {
        if (bundles[i].store && is_same(&bundles[i].file, &file))
            return bundles[i].store;
    }
    X509_STORE *store = load(path);
    if (store) {
        bundle *oldest = &bundles[loads++ % KEPT_BUNDLES];
        X509_STORE_free(oldest->store); /* connections have references of their own */
        *oldest = (bundle){file, store};
    }
    return store;
}

bool nt_trust_apply(SSL_CTX *context, const char *path)
{
    pthread_mutex_lock(&lock);
    X509_STORE *store = find_or_load(path);
    bool is_applied = store && SSL_CTX_set1_verify_cert_store(context, store) == 1;
    pthread_mutex_unlock(&lock);
    return is_applied;
}
