#include "comm/world/sockets.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/system.h"

#define LONGEST_POLL 0.5

enum { SPARE_FILES = 256, SOCKETS_PER_RANK = 8 };

bool sockets_poll(struct pollfd *all, int count, double seconds, stopwatch *watch) {
    double before = watch->read_at > 0 ? watch->read_at : system_seconds();
    int ready = poll(all, (nfds_t)count, (int)ceil(1000 * fmin(fmax(seconds, 0), LONGEST_POLL)));
    watch->read_at = system_seconds();
    watch->seconds += fmin(watch->read_at - before, 3 * LONGEST_POLL);
    return ready > 0;
}

trga_status sockets_allow(int ranks) {
    struct rlimit files;
    rlim_t needed = (rlim_t)ranks + SPARE_FILES;
    rlim_t wanted = (rlim_t)ranks * SOCKETS_PER_RANK + SPARE_FILES;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0 || files.rlim_cur >= wanted) {
        return TRGA_OK;
    }
    files.rlim_cur = wanted < files.rlim_max ? wanted : files.rlim_max;
    if (files.rlim_cur < needed || setrlimit(RLIMIT_NOFILE, &files) != 0) {
        return FAIL(TRGA_ERROR_IO,
                    "%d ranks need %ld open files in each; raise the limit with ulimit -n", ranks,
                    (long)needed);
    }
    return TRGA_OK;
}

/* ---- Addresses ---- */

typedef union endpoint {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} endpoint;

bool address_is_loopback(const char *host) {
    endpoint e;
    return strcmp(host, "localhost") == 0 ||
           (inet_pton(AF_INET, host, &e.v4.sin_addr) == 1 &&
            ntohl(e.v4.sin_addr.s_addr) >> 24 == 127) ||
           (inet_pton(AF_INET6, host, &e.v6.sin6_addr) == 1 &&
            IN6_IS_ADDR_LOOPBACK(&e.v6.sin6_addr));
}

static endpoint end_of(int socket, bool own) {
    endpoint e = {.v6 = {0}};
    socklen_t size = sizeof e;
    (void)(own ? getsockname(socket, &e.any, &size) : getpeername(socket, &e.any, &size));
    return e;
}

static address_text text_of(endpoint e) {
    address_text text = {""};
    if (e.any.sa_family != AF_INET6) {
        (void)inet_ntop(AF_INET, &e.v4.sin_addr, text.chars, sizeof text.chars);
    } else if (IN6_IS_ADDR_V4MAPPED(&e.v6.sin6_addr)) {
        (void)inet_ntop(AF_INET, &e.v6.sin6_addr.s6_addr[12], text.chars, sizeof text.chars);
    } else {
        (void)inet_ntop(AF_INET6, &e.v6.sin6_addr, text.chars, sizeof text.chars);
    }
    return text;
}

static int port_of(endpoint e) {
    return ntohs(e.any.sa_family == AF_INET6 ? e.v6.sin6_port : e.v4.sin_port);
}

address_text socket_address(int socket) {
    return text_of(end_of(socket, true));
}

int socket_port(int socket) {
    return port_of(end_of(socket, true));
}

static int resolve(struct addrinfo **found, const char *host, int port, int flags) {
    short_text service = {""};
    text_append(service.chars, sizeof service.chars, "%d", port);
    struct addrinfo hints = {.ai_flags = flags | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    return getaddrinfo(host, service.chars, &hints, found);
}

/* ---- Sockets ---- */

static int prepare(int socket) {
    if (socket >= 0) {
        (void)fcntl(socket, F_SETFD, FD_CLOEXEC);
        (void)fcntl(socket, F_SETFL, O_NONBLOCK);
        (void)setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        (void)setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    }
    return socket;
}

void socket_close(int *socket) {
    if (*socket >= 0) {
        (void)close(*socket);
    }
    *socket = -1;
}

/* Returns an errno value. */
static int listen_at(int *made, const char *numeric, int port) {
    struct addrinfo *at = NULL;
    if (resolve(&at, numeric, port, AI_NUMERICHOST) != 0) {
        return EADDRNOTAVAIL;
    }
    *made = prepare(socket(at->ai_family, SOCK_STREAM, 0));
    if (*made >= 0 && at->ai_family == AF_INET6) {
        (void)setsockopt(*made, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    }
    int error = 0;
    if (*made < 0 || bind(*made, at->ai_addr, at->ai_addrlen) != 0 ||
        listen(*made, SOMAXCONN) != 0) {
        error = errno;
        socket_close(made);
    }
    freeaddrinfo(at);
    return error;
}

trga_status socket_listen(int *made, const char *host, int port) {
    const char *choices[] = {host, "::", "0.0.0.0", NULL};
    int error = listen_at(made, host, port);
    for (int i = 1; !address_is_loopback(host) && choices[i] != NULL &&
                    (error == EADDRNOTAVAIL || error == EAFNOSUPPORT);
         i++) {
        error = listen_at(made, choices[i], port);
    }
    if (error != 0) {
        return FAIL(TRGA_ERROR_IO,
                    "rank 0 cannot listen on port %d of %s: %s; choose another MASTER_PORT", port,
                    host, text_errno(error).chars);
    }
    return TRGA_OK;
}

int socket_accept(int listener) {
    return prepare(accept(listener, NULL, NULL));
}

/* Returns an errno value. While nothing listens on a port of this host, a socket that happens to be
 * given that port connects to itself. */
static int connect_to(int socket, const struct addrinfo *to, double seconds) {
    if (socket < 0 || (connect(socket, to->ai_addr, to->ai_addrlen) != 0 && errno != EINPROGRESS &&
                       errno != EINTR)) {
        return errno;
    }
    stopwatch watch = {0};
    while (
        !sockets_poll(&(struct pollfd){socket, POLLOUT, 0}, 1, seconds - watch.seconds, &watch)) {
        if (watch.seconds >= seconds) {
            return ETIMEDOUT;
        }
    }
    int error = 0;
    (void)getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    endpoint own = end_of(socket, true);
    endpoint other = end_of(socket, false);
    bool itself =
        port_of(own) == port_of(other) && strcmp(text_of(own).chars, text_of(other).chars) == 0;
    return error == 0 && itself ? ECONNREFUSED : error;
}

trga_status socket_connect(int *made, const char *host, int port, double seconds) {
    *made = -1;
    struct addrinfo *all = NULL;
    int error = resolve(&all, host, port, 0);
    if (error != 0) {
        return FAIL(TRGA_ERROR_IO, "%s: %s", host, gai_strerror(error));
    }
    int count = 0;
    for (const struct addrinfo *to = all; to != NULL; to = to->ai_next) {
        count++;
    }
    for (const struct addrinfo *to = all; to != NULL && *made < 0; to = to->ai_next) {
        *made = prepare(socket(to->ai_family, SOCK_STREAM, 0));
        error = connect_to(*made, to, seconds / count);
        if (error != 0) {
            socket_close(made);
        }
    }
    freeaddrinfo(all);
    return *made >= 0
               ? TRGA_OK
               : FAIL(TRGA_ERROR_IO, "port %d of %s: %s", port, host, text_errno(error).chars);
}

trga_status socket_pair(int *one, int *other) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0) {
        return FAIL(TRGA_ERROR_IO, "cannot make a socket: %s", text_errno(errno).chars);
    }
    *one = prepare(ends[0]);
    *other = prepare(ends[1]);
    return TRGA_OK;
}
