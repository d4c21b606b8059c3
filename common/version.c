#include "nettensors/core.h"

const char *nt_version(void)
{
    return NT_VERSION;
}
