/* The networks that carry collectives between processes. */
#ifndef TRIGA_RUNTIME_NETWORKS_H
#define TRIGA_RUNTIME_NETWORKS_H

#include "device/network.h"

/* Loads "mpi" or "gloo" on first use, or says what is missing. */
trga_status network_find(const network **found, const char *name);

/* Whether it has a module, which is not loaded for this. */
bool network_is_built(const char *name);

/* Calls `leave` of those that have been found. */
void networks_leave(bool orderly);

#endif
