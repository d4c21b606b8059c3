/* All that differs between the stand-in's runtimes. Their other calls are found in its driver. */
#include "tests/allocator/device/standin/state.h"

unsigned cudaRuntimeGetVersion(int *version)
{
    *version = RUNTIME_VERSION;
    return 0;
}

unsigned cudaGetDeviceCount(int *count)
{
    return standin_count_devices(RUNTIME_VERSION, count);
}
