/* From an invitation to a control plane that runs. */
#ifndef TRIGA_COMM_WORLD_CONNECT_H
#define TRIGA_COMM_WORLD_CONNECT_H

#include "comm/world/hub.h"
#include "comm/world/tether.h"
#include "device/network.h"

typedef struct control_plane {
    hub *hub; /* in rank 0 */
    tether *tether;
    address_text address; /* by which the other ranks reach this one */
} control_plane;

/* `mpi` is for FOUND_BY_MPI. After a failure too, it is to be closed. */
trga_status control_plane_open(control_plane *made, invitation i, const network *mpi);
void control_plane_close(control_plane *c);

#endif
