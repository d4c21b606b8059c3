/* The two services. Each answers one request, and says whether the connection can go on. */
#ifndef NT_BENCH_ORIGIN_REPLY_H
#define NT_BENCH_ORIGIN_REPLY_H

#include "bench/origin/request.h"

bool reply_with_file(request *asked);
bool reply_to_command(request *asked);

#endif
