/* cached:///path: a file or directory on a mounted file system, as an origin.
 *
 * Every call on such a file system may block for good, so a worker makes it (worker.h), and the
 * transfer keeps the deadline. Each open asks the file system, which thereby checks permissions: a
 * cached copy never stands in for its answer. */
#ifndef NT_CACHE_ORIGIN_MOUNT_MOUNT_H
#define NT_CACHE_ORIGIN_MOUNT_MOUNT_H

#include "cache/origin/locator.h"

extern const nt_service nt_mount_service;

#endif
