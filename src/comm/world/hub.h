/* The centre of the control plane: a thread of rank 0 that relays the ranks' messages, watches
 * their heartbeats, and decides which failure came first. Rank 0 is a guest like any other. */
#ifndef TRIGA_COMM_WORLD_HUB_H
#define TRIGA_COMM_WORLD_HUB_H

#include <math.h>

#include "comm/world/rendezvous.h"

/* How long a failure that may be an echo is held back for its cause to arrive. */
#define INQUIRY_SECONDS 1.5

static inline double beat_seconds(double timeout) {
    return fmin(timeout / 8, 1);
}

typedef struct hub hub;

/* Takes over the guests' channels, unless it fails. */
trga_status hub_start(hub **started, guest *guests, int size, double timeout);

/* Waits until it has told the ranks the end, which the loss of rank 0's channel is. Accepts NULL.
 */
void hub_free(hub *h);

#endif
