#include "allocator/device/backends/cuda_loader.h"

#include <dlfcn.h>
#include <fnmatch.h>
#include <glob.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "common/util.h"

/* Newest first. */
static const struct {
    const char *soname;
    const char *in_pip; /* its directory, below site-packages */
} runtimes[] = {{"libcudart.so.13", "nvidia/cu13/lib"},
                {"libcudart.so.12", "nvidia/cuda_runtime/lib"}};

typedef struct runtime_search {
    nt_cuda *cuda;
    nt_discovery *found;
    int driver_version; /* 0 if there is no driver */
    bool has_runtime;
} runtime_search;

#define SAY(self, ...) (void)snprintf((self)->found->text, sizeof(self)->found->text, __VA_ARGS__)
#define VERSION(number) (number) / 1000, (number) % 1000 / 10

#define BIND(result, name, parameters)                                                             \
    has_all &= (*(void **)&cuda->name = dlsym(library, #name)) != NULL;

static bool bind_driver(nt_cuda *cuda, void *library)
{
    bool has_all = true;
    NT_CUDA_DRIVER_CALLS(BIND)
    return has_all;
}

static bool bind_runtime(nt_cuda *cuda, void *library)
{
    bool has_all = true;
    NT_CUDA_RUNTIME_CALLS(BIND)
    return has_all;
}

/* The toolkit's stub of the driver loads too, but has no version. */
static int load_driver(nt_cuda *cuda)
{
    int version = 0;
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    bool works = library && bind_driver(cuda, library) && cuda->cuDriverGetVersion(&version) == 0;
    return works ? version : 0;
}

static const char *path_of(const void *symbol)
{
    Dl_info info;
    return dladdr(symbol, &info) ? info.dli_fname : "an unknown file";
}

/* True if the search is over: another runtime can help only if this one is too new. */
static bool try_runtime(runtime_search *self)
{
    const nt_cuda *cuda = self->cuda;
    int version = 0;
    int count = 0;
    self->has_runtime = true;
    (void)cuda->cudaRuntimeGetVersion(&version);
    unsigned code = cuda->cudaGetDeviceCount(&count);
    if (code != 0)
        (void)cuda->cudaGetLastError();
    char name[320];
    (void)snprintf(name, sizeof name, "runtime %d.%d, %.256s", VERSION(version),
                   path_of(*(void **)&cuda->cudaGetDeviceCount));

    if (self->driver_version == 0) {
        SAY(self, "no NVIDIA driver is installed (%s)", name);
    } else if (code == NT_CUDA_OLD_DRIVER) {
        SAY(self, "the NVIDIA driver is for CUDA %d.%d, which is too old (%s): update it%s",
            VERSION(self->driver_version), name,
            self->driver_version >= 12000 ? ", or pip install nvidia-cuda-runtime-cu12" : "");
        return false;
    } else if (code != 0 || count <= 0) {
        SAY(self, "%s (%s)", code ? cuda->cudaGetErrorString(code) : "it has none", name);
    } else {
        SAY(self, "%s", name);
        self->found->count = count;
    }
    return true;
}

/* One that is of no use is closed, or a library that is loaded later would get it for its own. */
static bool try_library(runtime_search *self, const char *path)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    bool is_over = library && bind_runtime(self->cuda, library) && try_runtime(self);
    if (library && self->found->count == 0)
        (void)dlclose(library);
    return is_over;
}

/* A wheel that bundles a runtime gives it a name such as libcudart-9335f6a2.so.12. */
static int note_if_runtime(struct dl_phdr_info *library, size_t size, void *path)
{
    (void)size;
    if (fnmatch("*/libcudart*.so.1[23]*", library->dlpi_name, 0) != 0)
        return 0;
    return snprintf(path, PATH_MAX, "%s", library->dlpi_name);
}

static bool try_process(runtime_search *self)
{
    char path[PATH_MAX];
    return dl_iterate_phdr(note_if_runtime, path) != 0 && try_library(self, path);
}

static bool try_sonames(runtime_search *self)
{
    for (size_t i = 0; i < NT_COUNT_OF(runtimes); i++) {
        if (try_library(self, runtimes[i].soname))
            return true;
    }
    return false;
}

/* Looks in the directories that match `root`/`below`; or, for pip, where it installs in them. */
static bool try_below(runtime_search *self, const char *root, const char *below, bool is_pip)
{
    bool is_over = false;
    for (size_t i = 0; root && root[0] && !is_over && i < NT_COUNT_OF(runtimes); i++) {
        char pattern[PATH_MAX];
        glob_t matches = {0};
        int length =
            snprintf(pattern, sizeof pattern, "%s%s/%s%s%s", root, below,
                     is_pip ? runtimes[i].in_pip : "", is_pip ? "/" : "", runtimes[i].soname);
        if (length < (int)sizeof pattern && glob(pattern, 0, NULL, &matches) == 0) {
            for (size_t at = 0; !is_over && at < matches.gl_pathc; at++)
                is_over = try_library(self, matches.gl_pathv[at]);
        }
        globfree(&matches);
    }
    return is_over;
}

/* Writes what `path` has before `marker`, and `kept` bytes of that; or "" if it has no such part.
 */
static const char *cut_at(const char *path, const char *marker, int kept, char into[PATH_MAX])
{
    const char *found = path && path[0] == '/' ? strstr(path, marker) : NULL;
    (void)snprintf(into, PATH_MAX, "%.*s", found ? (int)(found - path) + kept : 0,
                   found ? path : "");
    return into;
}

/* pip's comes before the system's: PyTorch, if it is imported later, gets whichever is loaded. It
 * may lie beside this package, in the environment of this Python, or in one that is activated. */
static bool try_pip(runtime_search *self)
{
    static const char packages[] = "/lib/python3*/site-packages";
    char root[PATH_MAX];
    const char *program = getauxval(AT_SECURE) ? NULL : (const char *)getauxval(AT_EXECFN);
    return try_below(self, cut_at(path_of(runtimes), "-packages/", sizeof "packages", root), "",
                     true) ||
           try_below(self, cut_at(program, "/bin/python", 0, root), packages, true) ||
           try_below(self, secure_getenv("VIRTUAL_ENV"), packages, true) ||
           try_below(self, secure_getenv("CONDA_PREFIX"), packages, true);
}

static bool try_system(runtime_search *self)
{
    const char *home = secure_getenv("CUDA_HOME");
    return try_below(self, secure_getenv("CONDA_PREFIX"), "/lib", false) || try_sonames(self) ||
           try_below(self, home ? home : "/usr/local/cuda*", "/lib64", false);
}

void nt_cuda_load(nt_cuda *cuda, nt_discovery *found)
{
    runtime_search self = {.cuda = cuda, .found = found, .driver_version = load_driver(cuda)};
    bool has_kernel_driver = access("/dev/nvidiactl", F_OK) == 0;
    found->has_driver = self.driver_version > 0 || has_kernel_driver;
    if (self.driver_version == 0 && has_kernel_driver) {
        SAY(&self, "the NVIDIA driver's libcuda.so.1 is missing, or is a stub; in Docker, set "
                   "NVIDIA_DRIVER_CAPABILITIES=compute,utility");
        return;
    }
    if (try_process(&self) || try_pip(&self) || try_system(&self) || self.has_runtime)
        return;
    if (self.driver_version == 0)
        SAY(&self, "no NVIDIA driver is installed");
    else
        SAY(&self,
            "the NVIDIA driver is for CUDA %d.%d, but there is no libcudart.so.12 or 13: pip "
            "install nvidia-cuda-runtime-cu12, or set CUDA_HOME",
            VERSION(self.driver_version));
}
