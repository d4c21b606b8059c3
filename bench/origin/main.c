/* loopback_origin [NAME=VALUE...]: see README.md. */
#include <err.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "bench/origin/listener.h"
#include "bench/origin/state.h"
#include "bench/origin/tls.h"

int main(int argc, char **argv)
{
    pid_t parent = getppid();
    const char *wrong = state_set(argv + 1, (size_t)argc - 1);
    if (wrong)
        errx(2, "bad setting: %s (see bench/origin/README.md)", wrong);

    struct rlimit descriptors;
    if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0) {
        descriptors.rlim_cur = descriptors.rlim_max;
        setrlimit(RLIMIT_NOFILE, &descriptors);
    }
    signal(SIGPIPE, SIG_IGN);

    settings rules = state_get();
    if (rules.certificate[0])
        tls_start(rules.certificate);

    unsigned file_port = 0;
    unsigned command_port = 0;
    listener_start(&file_port, &command_port);
    listener_set_down(rules.down);
    printf("http://127.0.0.1:%u http://127.0.0.1:%u\n", file_port, command_port);
    if (fflush(stdout) != 0)
        return 1;

    /* PR_SET_PDEATHSIG would follow the thread that started us, not its process. */
    while (getppid() == parent)
        usleep(200000);
    _exit(0);
}
