/* A request that has gone silent may be lost, or only slow, and nothing tells which. So the first
 * one stays open as the transfer's *standby* while the transfer goes on trying, and whichever
 * answers first is used. */
#ifndef NT_CACHE_ORIGIN_STANDBY_H
#define NT_CACHE_ORIGIN_STANDBY_H

#include "cache/origin/transfer.h"

/* Makes the transfer's silent exchange its standby, unless it has one. */
void nt_standby_keep(nt_transfer *transfer);

/* These two only change pointers, so they may run within libcurl. */

/* Takes the transfer back to the standby's request, and gives up the current one. Needs the net's
 * state lock. */
void nt_standby_promote(nt_transfer *transfer);

/* Gives the standby up. With a `task`, only if its request is that task's. */
void nt_standby_dismiss(nt_transfer *transfer, const nt_task *task);

/* Closes what has been given up, or has broken. */
void nt_standby_sweep(nt_transfer *transfer);

#endif
