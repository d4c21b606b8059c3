/* The inside of a locator, and the seam between the transfer engine and each kind of origin. */
#ifndef NT_CACHE_ORIGIN_LOCATOR_H
#define NT_CACHE_ORIGIN_LOCATOR_H

#include "cache/origin/credentials/provider.h"
#include "cache/origin/curl/http.h"
#include "cache/origin/policy/slice.h"
#include "cache/origin/route.h"
#include "cache/origin/transfer.h"

typedef struct nt_service {
    const nt_task *tasks[NT_JOB_LIST + 1]; /* by nt_job_kind */

    /* Finds the URL that reads go to, and then hands the transfer back to nt_read_task. If NULL, a
     * read finds it by following redirects. */
    const nt_task *resolve;

    /* The clean URL at which to ask for the file. For free(), or NULL with the error set. Only
     * services that speak HTTP have it. */
    char *(*file_url)(const nt_origin *origin);

    bool is_object_store;
    bool is_mounted;

    /* Each of the rest may be NULL. */

    /* Appends credentials, if the transfer's URL is on the site that they are for. */
    nt_status (*authorize)(nt_transfer *transfer, nt_buffer *headers);

    /* Has the first word on a reply that is no success. */
    nt_step (*explain)(nt_transfer *transfer);

    /* Sets the origin's identity, and whatever else its version tells, in its own way. */
    nt_status (*describe)(nt_origin *origin);

    void (*free_details)(void *details);
} nt_service;

struct nt_locator {
    const nt_service *service;
    void *details; /* the service's */
    char *name;
    char *path;
    char *url;    /* clean: the file's, or the service's endpoint, ending in '/'; or NULL */
    char *user;   /* "name:password" for the site of `url`; or NULL */
    char *family; /* equal for files that must come from one commit; or NULL */
    bool is_offline;
    bool is_pinned;
    bool is_immutable;
    nt_route route;
    nt_credential_provider *provider; /* of its credentials; or NULL */

    /* identity.h */
    unsigned char salt[NT_SALT_BYTES];
    char scope[40]; /* empty, or a space and a hash */
    char *key;      /* NULL until there is a salt */
    char *old_name; /* release 0.1.0's, if that had the hash of a secret in it; else NULL */
};

/* Set `url` and `user`. An endpoint comes from `source`, which an error names. */
nt_status nt_locator_set_url(nt_locator *locator, nt_slice text);
nt_status nt_locator_set_endpoint(nt_locator *locator, const char *text, const char *source);

/* What release 0.1.0's cache knew it by. */
const char *nt_locator_old_key(const nt_locator *locator);

/* Overwrites each of its secrets in text that came from outside. */
void nt_locator_mask(const nt_locator *locator, char *text);

/* The curl module, once any locator that may use the network has been made. */
const nt_http_api *nt_http(void);
nt_status nt_http_load(void);

extern const nt_service nt_local_service;

/* Adds the names of the files below a local directory. */
nt_status nt_local_list(const char *directory, nt_listing *listing);

/* Writes the whole listing of `root`, whose URL is `prefix` and that path; or nothing, unless it is
 * a directory. */
nt_status nt_local_list_model(const char *prefix, const char *root, nt_listing *listing);

#endif
