/* Other programs, and ports for them. */
#ifndef NT_TESTS_SUPPORT_PROCESS_H
#define NT_TESTS_SUPPORT_PROCESS_H

#include <sys/types.h>

#include "tests/support/directory.h"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED 1
#else
#define SANITIZED 0
#endif

/* Prints "cannot VERB WHAT" and errno's meaning, and aborts. */
_Noreturn void nt_test_abort(const char *verb, const char *what);
#define nt_test_require(condition, verb, what) ((condition) ? (void)0 : nt_test_abort(verb, what))

/* For main(), when a tool is missing: exits as skipped, or as failed where CI=true. */
_Noreturn void nt_test_skip(const char *missing);

/* The path of a program on PATH or in /usr/sbin; empty if there is none. */
nt_test_text nt_test_find_program(const char *name);

/* Starts the program at argv[0], which dies with the calling thread. Its standard output and error
 * go to the file `log`. */
pid_t nt_test_spawn(const char *const *argv, const char *log);

/* The same, for a server that prints one line once it is ready. Its standard error is ours. */
pid_t nt_test_spawn_server(const char *const *argv, nt_test_text *line);

/* fork(), for a child that will start threads. Flushes stdio first. A sanitizer does not lock its
 * heap for a fork, so if SANITIZED, no other thread may be using malloc. */
pid_t nt_test_fork(void);

/* Waits, and returns the exit status, or 128 plus the signal. */
int nt_test_wait(pid_t pid);
void nt_test_kill(pid_t pid);

/* A loopback port that refuses connections, and that only a server with SO_REUSEADDR that asks for
 * it by number can get. Close `keeper` to give it back. */
unsigned nt_test_reserve_port(int *keeper);

/* A socket connected to a loopback port, or -1. */
int nt_test_connect(unsigned port);

/* Returns once `port` accepts connections. If `server` ends first, prints its `log` and aborts. */
void nt_test_await_port(unsigned port, pid_t server, const char *log);

/* Clears the variables that would send a test to a proxy or another host, or lend it the user's
 * credentials. HOME becomes `home`. */
void nt_test_isolate_environment(const char *home);

#endif
