/* two_handshakes URL URL: opens both at once, and succeeds if it could. The second verification is
 * made to begin when the first has put one certificate into the store. */
#include <dlfcn.h>
#include <openssl/x509_vfy.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

#include "nettensors.h"

#define EXPORTED __attribute__((visibility("default")))

static sem_t second_has_come;
static sem_t one_is_added;
static sem_t second_is_over;

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
EXPORTED int X509_verify_cert(X509_STORE_CTX *verification)
{
    static atomic_int calls;
    int call = calls++;
    if (call == 1)
        sem_post(&second_has_come);
    if (call < 2)
        sem_wait(call == 0 ? &second_has_come : &one_is_added);
    int (*verify)(X509_STORE_CTX *) = NULL;
    *(void **)&verify = dlsym(RTLD_NEXT, "X509_verify_cert");
    int result = verify(verification);
    if (call == 1)
        sem_post(&second_is_over);
    return result;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
EXPORTED int X509_STORE_add_cert(X509_STORE *store, X509 *certificate)
{
    static atomic_int calls;
    int (*add)(X509_STORE *, X509 *) = NULL;
    *(void **)&add = dlsym(RTLD_NEXT, "X509_STORE_add_cert");
    int result = add(store, certificate);
    if (calls++ == 0) {
        sem_post(&one_is_added);
        /* If all is well, the second waits for us, and this times out. */
        sem_timedwait(&second_is_over, &(struct timespec){.tv_sec = time(NULL) + 2});
    }
    return result;
}

static void *open_url(void *url)
{
    void *bytes = nt_alloc_remote(url, 0, 1);
    if (!bytes)
        (void)fprintf(stderr, "%s\n", nt_last_error());
    return bytes;
}

int main(int count, char **arguments)
{
    sem_init(&second_has_come, 0, 0);
    sem_init(&one_is_added, 0, 0);
    sem_init(&second_is_over, 0, 0);
    pthread_t thread;
    if (count != 3 || pthread_create(&thread, NULL, open_url, arguments[1]) != 0)
        return 2;
    void *one = NULL;
    void *other = open_url(arguments[2]);
    pthread_join(thread, &one);
    return !one || !other;
}
