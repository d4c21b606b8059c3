/* Writes remote memory to standard output, though it be larger than the cache.
 */
#ifndef NT_FRONTENDS_CLI_STREAM_H
#define NT_FRONTENDS_CLI_STREAM_H

#include "common/util.h"

/* Prints a failure, and returns the exit status. What was written before it is right. */
int cli_stream(const void *data, size_t bytes, bool quiet);

#endif
