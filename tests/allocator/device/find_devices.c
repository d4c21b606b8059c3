/* find_devices [LIBRARY...] loads the libraries, and then says what devices it has. */
#include <dlfcn.h>
#include <stdio.h>

#include "nettensors.h"

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        if (!dlopen(argv[i], RTLD_NOW)) {
            puts(dlerror());
            return 2;
        }
    }
    nt_device_info info;
    if (nt_device_query(0, &info, sizeof info) == NT_OK)
        printf("%d of %s\n", nt_device_count(), info.runtime);
    else
        puts(nt_last_error());
    return 0;
}
