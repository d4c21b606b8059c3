/* The host of segv.h in a process with no preload. A DataLoader's worker, faulthandler and a JVM
 * all set a SIGSEGV handler when they please, and none passes our faults on. */
#ifndef NT_CACHE_MAPPING_SEGV_HOST_H
#define NT_CACHE_MAPPING_SEGV_HOST_H

/* If the handler needs a host, interposes on sigaction and signal. Call it after making a mapping,
 * on the program's thread: it waits for the loader, which may be waiting for the pager. */
void nt_segv_host_start(void);

#endif
