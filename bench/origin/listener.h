/* The two ports, and a thread for each connection. */
#ifndef NT_BENCH_ORIGIN_LISTENER_H
#define NT_BENCH_ORIGIN_LISTENER_H

#include "common/util.h"

/* Starts to serve, or ends the process. */
void listener_start(unsigned *file_port, unsigned *command_port);

/* While down, the file port has no connections and refuses new ones; nobody else can take it. */
void listener_set_down(bool down);

#endif
