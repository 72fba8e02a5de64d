/* A courier carries out a rank's collectives as calls of a wire, a few megabytes in each round. */
#ifndef TRIGA_COMM_RELAY_COURIER_H
#define TRIGA_COMM_RELAY_COURIER_H

#include "comm/relay/depot.h"
#include "device/wire.h"

enum { COURIER_MOST_TOGETHER = 16 };

typedef struct courier {
    const wire *wire;
    wire_channel *channel;
    int rank, size;
    depot depot;
    wire_parts out, in;
    const void **terms; /* one for each rank */
    atomic_uint rounds; /* that have ended, as a sign of progress */
    bool wire_failed;
} courier;

/* The caller opens the channel. The arrays go in `arrays`, and the rest is the depot's to free. */
trga_status courier_init(courier *c, const wire *w, const wire_group *group, const device *d,
                         arena *arrays);

/* One collective, or sends and receives that start together. It returns when they are done. */
trga_status courier_carry(courier *c, const collective *all, int count);

#endif
