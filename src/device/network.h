/* The network interface: a library that carries collectives between processes, for any device. */
#ifndef TRIGA_DEVICE_NETWORK_H
#define TRIGA_DEVICE_NETWORK_H

#include "device/communicator.h"

/* Some of the world's ranks, and what the control plane offers them. It lasts for one call. */
typedef struct network_group {
    const char *name;   /* the same for all its members, and never used again in this world */
    int serial;         /* likewise, except that groups with no member in common may share it */
    const int *members; /* their ranks in the world, in the group's order */
    int rank, size;     /* in the group */
    int world_rank, world_size;

    const char *address; /* numeric: the one to listen on, which is loopback in a one-host job */
    bool crowded;        /* a rank that waits must not spin */

    /* To be polled a few times a second in every wait, which lasts at most its `timeout`. The
     * network reports its own failures to it, and passes on the cause that it returns. */
    lifeline line;

    /* One store for the whole world, so keys begin with `name`. `get` waits for the key, or fails
     * with the world; `*size` is the room in `value`, and then the size. From any thread. */
    trga_status (*put)(const char *key, const void *value, size_t size);
    trga_status (*get)(void *value, size_t *size, const char *key);
} network_group;

typedef struct network {
    const char *name;

    /* NULL, or else, for a launcher that has introduced the processes to this library: gives all of
     * them rank 0's bytes before there is a control plane. Fails after `timeout` seconds, or if the
     * library does not see this process as `rank` of `ranks`. */
    trga_status (*introduce)(void *bytes, size_t size, int rank, int ranks, double timeout);

    /* Only the members call it, all at once; ranks connect their groups in the order of `serial`.
     * The communicator is ended by its transport's `disconnect`, which never waits for a rank once
     * the lifeline has a failure. */
    trga_status (*connect)(communicator **made, stream *s, const network_group *group);

    /* Called as the process leaves a world in which it was found, and may be NULL. If `orderly`,
     * all the ranks are known to be calling it; otherwise it must not wait for any. */
    void (*leave)(bool orderly);
} network;

#endif
