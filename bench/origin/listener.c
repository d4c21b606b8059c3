#include "bench/origin/listener.h"

#include <err.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "bench/origin/reply.h"
#include "bench/origin/state.h"
#include "bench/origin/tls.h"
#include "common/list.h"

typedef struct connection {
    nt_list node;
    bool (*serve)(request *asked);
    request asked;
} connection;

static int file_listener;
static int command_listener;

/* `lock` guards all that follows it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t came_up = PTHREAD_COND_INITIALIZER;
static nt_list connections = {&connections, &connections};
static bool is_down;

static void detach(void *(*run)(void *), void *argument)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, run, argument) != 0)
        errx(1, "cannot start a thread");
    pthread_detach(thread);
}

static void *serve_connection(void *argument)
{
    connection *self = argument;
    bool is_open = tls_accept(self->asked.socket);
    while (is_open)
        is_open = request_read(&self->asked) && self->serve(&self->asked) && !self->asked.is_last;
    tls_end();
    pthread_mutex_lock(&lock);
    nt_list_remove(&self->node);
    pthread_mutex_unlock(&lock);
    close(self->asked.socket);
    free(self);
    return NULL;
}

static void admit(int socket, bool for_files)
{
    connection *self = malloc(sizeof *self);
    if (!self)
        err(1, "cannot take a connection");
    self->serve = for_files ? reply_with_file : reply_to_command;
    self->asked.socket = socket;
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    counted.connections += for_files;
    nt_list_append(&connections, &self->node);
    if (for_files && is_down)
        shutdown(socket, SHUT_RDWR);
    detach(serve_connection, self);
}

static void *accept_connections(void *argument)
{
    bool for_files = argument == &file_listener;
    for (;;) {
        int socket = accept(*(int *)argument, NULL, NULL);
        pthread_mutex_lock(&lock);
        if (socket >= 0)
            admit(socket, for_files);
        while (for_files && is_down)
            pthread_cond_wait(&came_up, &lock);
        pthread_mutex_unlock(&lock);
    }
    return NULL;
}

static int bind_loopback(unsigned *port)
{
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)*port),
                                  .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}) < 0)
        err(1, "cannot bind a port");
    *port = ntohs(address.sin_port);
    return fd;
}

/* A socket keeps its port across shutdown() only if it asked for that port by number. */
static int listen_on_free_port(unsigned *port)
{
    *port = 0;
    int finder = bind_loopback(port);
    int fd = bind_loopback(port);
    if (listen(fd, SOMAXCONN) < 0)
        err(1, "cannot listen");
    close(finder);
    return fd;
}

void listener_start(unsigned *file_port, unsigned *command_port)
{
    file_listener = listen_on_free_port(file_port);
    command_listener = listen_on_free_port(command_port);
    detach(accept_connections, &file_listener);
    detach(accept_connections, &command_listener);
}

void listener_set_down(bool down)
{
    pthread_mutex_lock(&lock);
    if (down) {
        shutdown(file_listener, SHUT_RDWR);
        NT_LIST_FOR_EACH (connection, each, &connections, node) {
            if (each->serve == reply_with_file)
                shutdown(each->asked.socket, SHUT_RDWR);
        }
    } else if (is_down && listen(file_listener, SOMAXCONN) < 0) {
        err(1, "cannot listen again");
    }
    is_down = down;
    pthread_cond_broadcast(&came_up);
    pthread_mutex_unlock(&lock);
}
