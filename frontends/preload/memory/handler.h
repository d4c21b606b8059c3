/* The program's signal handlers. The preload is the host of the library's SIGSEGV handler (see
 * cache/mapping/segv.h), and has it do for the kernel what blocking the signal should. So it also
 * goes in when the program first blocks that.
 *
 * All these calls are safe in a signal handler. */
#ifndef NT_FRONTENDS_PRELOAD_MEMORY_HANDLER_H
#define NT_FRONTENDS_PRELOAD_MEMORY_HANDLER_H

#include <signal.h>
#include <stdint.h>

/* Before the library can make a mapping, which may be before our constructor. */
void preload_handler_start(void);

void preload_handler_ensure(void);

/* sigaction, for any signal, with masks as the kernel has them. `old` is not NULL. */
int preload_handler_exchange(int number, const struct sigaction *action, struct sigaction *old);

/* A signal other than SIGSEGV has been given this handler in some other way. */
void preload_handler_note(int number, sighandler_t handler);

/* Keeps the program's handlers from running on this thread, as a wait for a disk does. Around a
 * call to the pager, whose message lies on the stack: a handler might jump out from under it.
 * Signals that kill or stop the process still do. Both keep errno. */
uint64_t preload_handlers_hold_back(void);
void preload_handlers_let_go(uint64_t held);

#endif
