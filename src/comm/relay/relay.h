/* The relay makes a transport of a wire. Each communicator has a thread, which works through the
 * collectives that have been started while the rank goes on. The rank itself never enters a call
 * that could block, so it keeps its deadline, and a thread that is stuck in one is left behind. */
#ifndef TRIGA_COMM_RELAY_RELAY_H
#define TRIGA_COMM_RELAY_RELAY_H

#include "device/network.h"
#include "device/wire.h"

/* As a network's `connect`. Without a stream, the collectives are on the host's memory. */
trga_status relay_connect(communicator **made, const char *name, const wire *w, stream *s,
                          const network_group *group);

/* Gives the threads of those that have been disconnected a few seconds to end, and halts the rest.
 */
void relays_end(bool orderly);

/* Calls a wire's `end`, and waits a few seconds for it at most. */
void relay_end_wire(const wire *w);

#endif
