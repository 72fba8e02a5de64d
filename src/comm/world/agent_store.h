/* One key in the store of torchrun's agent, which holds MASTER_PORT: rank 0's own port. */
#ifndef TRIGA_COMM_WORLD_AGENT_STORE_H
#define TRIGA_COMM_WORLD_AGENT_STORE_H

#include "comm/world/launchers.h"

/* Each tries once, for at most `seconds` a step. The store outlives a restart of the ranks, so rank
 * 0 withdraws its port by publishing 0. */
trga_status agent_store_publish(const invitation *i, int port, double seconds);
trga_status agent_store_look_up(int *port, const invitation *i, double seconds);

#endif
