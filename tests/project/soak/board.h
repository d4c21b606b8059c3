/* The soak: for as long as it is asked to, a crew of processes shares a cache that is far too
 * small, and checks every byte that it reads, while the network fails, its credentials expire and
 * its members are killed.
 *
 * This is the board: a shared file through which the members report to their supervisor. */
#ifndef NT_TESTS_PROJECT_SOAK_BOARD_H
#define NT_TESTS_PROJECT_SOAK_BOARD_H

#include <stdatomic.h>

#include "common/util.h"

enum {
    SOAK_FILES = 6, /* file N has the seed N */
    SOAK_S3_FILE = 0,
    SOAK_HUB_FILE = 1,
    SOAK_FILE_BYTES = 24 * NT_MIB + 12345,
    SOAK_CACHE_BYTES = 64 * NT_MIB,
    SOAK_MAX_JOBS = 12,
    SOAK_MAX_ROUNDS = 8192,
    SOAK_MAX_MEMBERS = 4
};

/* What a process holds between two rounds, when it has freed all that the round took. */
enum {
    SOAK_HEAP_KIB,
    SOAK_MEMORY_KIB,
    SOAK_DESCRIPTORS,
    SOAK_MAPPINGS,
    SOAK_THREADS,
    SOAK_MEASURES
};

typedef struct soak_member {
    struct {
        char name[32];
        _Atomic uint64_t done;
    } jobs[SOAK_MAX_JOBS];
    _Atomic uint64_t checked_bytes;
    _Atomic uint64_t rounds; /* of the process that now is this member */
    uint64_t held[SOAK_MAX_ROUNDS][SOAK_MEASURES];
} soak_member;

typedef struct soak_board {
    char origin[32];          /* misbehaves */
    char changing_origin[32]; /* replaces its files */
    _Atomic uint64_t version; /* the latest that it may have served */
    uint64_t round_ms;
    atomic_bool closing;
    soak_member members[SOAK_MAX_MEMBERS];
} soak_board;

#endif
