/* What libnettensors_preload_noheap.so has in place of heap/. It defines no malloc, so the program
 * and the library's threads share the one that the program would have had. */
#include "frontends/preload/heap/heap.h"
#include "frontends/preload/heap/internal_heap.h"

void heap_internal_start(void)
{
}

void heap_start(void)
{
}
