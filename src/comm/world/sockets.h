/* TCP sockets that never block, over IPv4 and IPv6. */
#ifndef TRIGA_COMM_WORLD_SOCKETS_H
#define TRIGA_COMM_WORLD_SOCKETS_H

#include <poll.h>

#include "base/text.h"

/* Counts the time in which this process could run, so that a job which was suspended as a whole
 * takes none of its ranks for lost. Starts zeroed. */
typedef struct stopwatch {
    double seconds;
    double read_at;
} stopwatch;

/* Waits for at most `seconds`, and often less. Returns whether any is ready, and moves the watch.
 */
bool sockets_poll(struct pollfd *all, int count, double seconds, stopwatch *watch);

/* Raises this process's limit on open files, if it is too low for a socket to each rank. */
trga_status sockets_allow(int ranks);

typedef struct address_text {
    char chars[64];
} address_text;

/* Whether it is "localhost" or a loopback address. No name is looked up, because many hosts map
 * their own to loopback while others reach them by it. */
bool address_is_loopback(const char *host);

/* Of this end. */
address_text socket_address(int socket);
int socket_port(int socket);

/* On `host` if that is a numeric address of this machine, and else on all. Port 0 is any free one.
 */
trga_status socket_listen(int *made, const char *host, int port);

/* -1 if nobody is waiting. */
int socket_accept(int listener);

/* Tries each of the host's addresses once, for at most `seconds` in all. */
trga_status socket_connect(int *made, const char *host, int port, double seconds);

trga_status socket_pair(int *one, int *other);

/* Accepts -1, and leaves it. */
void socket_close(int *socket);

#endif
