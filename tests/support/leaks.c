/* What LeakSanitizer is to overlook. Linked into every test program. */
#include <unistd.h>

#pragma GCC visibility push(default)
const char *__asan_default_options(void);
const char *__lsan_default_suppressions(void);
int __lsan_is_turned_off(void);
#pragma GCC visibility pop

static pid_t first_process;

__attribute__((constructor)) static void note_first_process(void)
{
    first_process = getpid();
}

/* GCC 12's runtime guesses the bounds of a loaded library's thread-local block, and for one that
 * lies 16 bytes into a page the guess crashes the leak check. */
const char *__asan_default_options(void)
{
    return "intercept_tls_get_addr=0";
}

/* Some runtimes keep what they allocate until the process ends, where it cannot be seen. */
const char *__lsan_default_suppressions(void)
{
    return "leak:libpocl\nleak:libLLVM\nleak:libclang\nleak:libOpenCL\n";
}

/* A forked child abandons its parent's connections: to free them would close them. */
int __lsan_is_turned_off(void)
{
    return getpid() != first_process;
}
