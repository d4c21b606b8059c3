/* The check of each device runtime: what it has, or why it has nothing. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/units.h"
#include "frontends/cli/output.h"
#include "frontends/cli/views/doctor/checks.h"

static const char *advise_on_cuda(const char *error)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (strstr(error, "cannot load"))
        return "install nettensors again";
    if (strstr(error, "driver is for CUDA"))
        return "use a runtime of version 12 or 13 that is no newer than the one in 'nvidia-smi'";
    if (access("/dev/nvidiactl", F_OK) < 0)
        return "for an NVIDIA GPU, install its driver; in Docker, pass --gpus all";
    if (access("/dev/nvidiactl", R_OK | W_OK) < 0)
        return "join the group that owns /dev/nvidiactl";
    if (visible)
        return "check CUDA_VISIBLE_DEVICES, and that 'nvidia-smi' lists the GPU";
    return "check that 'nvidia-smi' lists the GPU, and update the driver";
}

static const char *advise_on_opencl(const char *error)
{
    if (strstr(error, "cannot load"))
        return "for OpenCL, install its loader and headers, and build nettensors again";
    return "for OpenCL, install a driver with shared virtual memory; 'clinfo' lists what there is";
}

/* A copy there and back shows more than the runtime's word does. */
static nt_status try_copy(int device)
{
    char *tensor = nt_alloc(NT_MIB);
    if (!tensor)
        return nt_last_status();
    memset(tensor, 1, NT_MIB);
    nt_status status = nt_acquire(tensor, NT_MIB, device, NT_WRITE, NULL, NULL);
    if (status == NT_OK)
        status = nt_release(tensor, NT_MIB, device, NULL);
    if (status == NT_OK)
        status = nt_demote(tensor, NT_MIB);
    nt_free(tensor);
    return status;
}

static void check_device(cli_checkup *checkup, const char *runtime, int device)
{
    nt_device_info info;
    if (nt_device_query(device, &info, sizeof info) != NT_OK || try_copy(device) != NT_OK) {
        cli_finding_of_error(checkup, CLI_BROKEN, runtime,
                             "check the limits, and what else is using the device");
        return;
    }
    bool is_over = info.limit_bytes > info.memory_bytes;
    cli_finding(checkup, is_over ? CLI_AILING : CLI_WELL, runtime, "lower NT_DEVICE_LIMIT",
                "device %d is %s, with a limit of %s of its %s%s", device, info.name,
                NT_SIZE(info.limit_bytes), NT_SIZE(info.memory_bytes),
                info.is_host_ram ? ", which is the host's RAM" : "");
}

/* True if `auto` would go no further: the runtime has a device, or there is an NVIDIA driver. */
static bool check_runtime(cli_checkup *checkup, const char *runtime,
                          const char *(*advise)(const char *error))
{
    bool is_asked_for = !strcmp(checkup->settings.device, runtime);
    if (!is_asked_for && strcmp(checkup->settings.device, "auto") != 0)
        return false;
    nt_config *config = cli_require(nt_config_new());
    nt_shutdown();
    bool started = nt_config_set(config, "NT_DEVICE", runtime) == NT_OK && nt_init(config) == NT_OK;
    nt_config_free(config);

    int count = started ? nt_device_count() : 0;
    const char *error = count == 0 ? nt_last_error() : "";
    bool has_driver = !strcmp(runtime, "cuda") && !strstr(error, "no NVIDIA driver") &&
                      !strstr(error, "cannot load");
    cli_verdict unasked = has_driver ? CLI_AILING : CLI_NOTED;
    if (count == 0)
        cli_finding_of_error(checkup, is_asked_for ? CLI_BROKEN : unasked, runtime, advise(error));
    for (int device = 0; device < count; device++)
        check_device(checkup, runtime, device);
    return count > 0 || has_driver;
}

void cli_check_devices(cli_checkup *checkup)
{
    if (!strcmp(checkup->settings.device, "none"))
        cli_finding(checkup, CLI_NOTED, "devices", "unset NT_DEVICE to use one",
                    "there are none: NT_DEVICE is none");
    else if (!check_runtime(checkup, "cuda", advise_on_cuda))
        check_runtime(checkup, "opencl", advise_on_opencl);
}
