/* interrupted_reads PATH ROUNDS: each round opens the file and reads it, 8 bytes at a time, while a
 * timer's handler does the same. Then it prints all that either has read. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

enum {
    PIECE_BYTES = 8
};

static char pieces[1 << 20][PIECE_BYTES];
static atomic_size_t count;
static atomic_int fd = -1;

static bool read_piece(void)
{
    char piece[PIECE_BYTES];
    if (read(fd, piece, sizeof piece) != sizeof piece)
        return false;
    memcpy(pieces[count++], piece, sizeof piece);
    return true;
}

static void on_tick(int number)
{
    (void)number;
    int saved_errno = errno;
    read_piece();
    errno = saved_errno;
}

int main(int argument_count, char **arguments)
{
    if (argument_count != 3)
        return 2;
    signal(SIGALRM, on_tick);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
    for (long round = strtol(arguments[2], NULL, 10); round > 0; round--) {
        fd = open(arguments[1], O_RDONLY);
        while (read_piece())
            continue;
        close(atomic_exchange(&fd, -1));
    }
    signal(SIGALRM, SIG_IGN);
    return write(STDOUT_FILENO, pieces, count * PIECE_BYTES) < 0;
}
