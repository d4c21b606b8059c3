/* open_in_a_read PATH OTHER: prints the first bytes of PATH. While a read copies them, a handler
 * fails to open OTHER for lack of descriptors, which makes the preload look for files to unmap. */
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    READ_BYTES = 100
};

static const char *other;
static char *page;

static void on_fault(int number)
{
    (void)number;
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){100, 100});
    if (open(other, O_RDONLY) >= 0)
        _exit(3);
    mprotect(page, READ_BYTES, PROT_READ | PROT_WRITE);
}

int main(int count, char **arguments)
{
    char first;
    int fd = count == 3 ? open(arguments[1], O_RDONLY) : -1;
    if (pread(fd, &first, 1, 0) != 1)
        return 2;
    other = arguments[2];
    page = mmap(NULL, READ_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    signal(SIGSEGV, on_fault);
    return pread(fd, page, READ_BYTES, 0) != READ_BYTES ||
           write(STDOUT_FILENO, page, READ_BYTES) != READ_BYTES;
}
