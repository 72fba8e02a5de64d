/* The checks of the transports between processes, for each library and any device. */
#ifndef TRIGA_TESTS_WIRES_H
#define TRIGA_TESTS_WIRES_H

#include "device/communicator.h"
#include "support/processes.h"

/* A rank of a world, with a communicator of all its ranks. */
typedef struct wired_rank {
    const char *network;
    stream *stream;
    communicator *all;
    int rank, size;
} wired_rank;

typedef trga_status wired_fn(wired_rank *self);

/* Connects some of the world's ranks. Each does so for the same `serial`s in the same order. */
trga_status wired_connect(communicator **made, const wired_rank *self, int serial,
                          const int *members, int count, double timeout);

/* In a world: connects on a device, and calls `work`. */
trga_status wired_run(const char *network_name, const char *device_name, wired_fn *work);

/* Every kind of collective against its closed form; and those that need several under way. */
wired_fn check_collectives, check_overlap;

/* Lets the library find the modules of this build. */
void wires_install(void);

/* Skips the test if this build has no triga-NAME.so. */
void need_wire(const char *name);

#endif
