/* The signal back end of faults.h.
 *
 * Our handler stays in front for good. The program's own action is kept aside: the program sets and
 * sees it through sigaction, and gets every signal that is not a page fault of ours as the kernel
 * would have given it. That takes a host, which brings the program's calls of sigaction here: the
 * preload, or else segv_host.c. private/segv.h declares what a host calls. */
#ifndef NT_CACHE_MAPPING_SEGV_H
#define NT_CACHE_MAPPING_SEGV_H

#include "common/error.h"

/* Puts our handler in front, unless it is there already. */
nt_status nt_segv_install(void);

/* Whether the handler is installed, and has no host yet. */
bool nt_segv_needs_host(void);

#endif
