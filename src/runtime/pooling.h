/* The options for parameter servers and balancing, as a placed model has them. */
#ifndef TRIGA_RUNTIME_POOLING_H
#define TRIGA_RUNTIME_POOLING_H

#include "triga/device.h"

/* Refuses what does not go together, and fills in the defaults for this many ranks. Afterwards
 * `staleness` is the bound itself. */
trga_status pooling_resolve(trga_device_options *options, int ranks);

/* The ranks before it are only servers. */
static inline int first_worker(const trga_device_options *resolved) {
    return resolved->dedicated_servers ? resolved->servers : 0;
}

/* NULL where every batch is divided evenly, and otherwise each place's share to begin with. */
trga_status pooling_first_shares(int **shares, const trga_device_options *resolved, int places);

#endif
