/* A depot: host memory that stands between a rank's memory and a library of collectives.
 *
 * Such a library cannot always be stopped, but a depot can be sealed, and then nothing reaches the
 * rank's memory. It is also where a GPU's tensors come to the host, and floats change their width.
 */
#ifndef TRIGA_COMM_RELAY_DEPOT_H
#define TRIGA_COMM_RELAY_DEPOT_H

#include "base/thread.h"
#include "device/communicator.h"

typedef struct depot {
    stream *copies; /* its own; NULL where the rank's memory is the host's */
    char *memory;   /* pinned, if there is a stream */
    uint64_t capacity;
    char *wide; /* room for the F32 form of `round_bytes` of BF16 */
    uint64_t round_bytes;
    pthread_mutex_t gate; /* held while the rank's memory is touched */
    atomic_bool sealed;
} depot;

/* `d` is NULL for the host's memory. `memory` starts with room for twice `round_bytes`. */
trga_status depot_init(depot *self, const device *d, uint64_t round_bytes);

/* Also after a failed `depot_init`, and more than once. */
void depot_free(depot *self);

/* May move `memory`, and keeps nothing of what it held. */
trga_status depot_reserve(depot *self, uint64_t bytes);

/* From any thread. It waits for a copy that is under way, and later ones fail. */
void depot_seal(depot *self);

/* Of one of a collective's elements, as it travels. */
size_t depot_width(const collective *what);

/* These copy a run of the elements of `what->from` or `what->to`. */
trga_status depot_fetch(depot *self, void *to, const collective *what, range elements);
trga_status depot_deliver(depot *self, const collective *what, range elements, const void *from);

/* Reduces `count` terms, in their order, into a run of `what->to`. */
trga_status depot_deliver_reduced(depot *self, const collective *what, range elements,
                                  const void *const *terms, int count);

/* The same into the depot, as the elements travel. `to` may be one of the terms. */
trga_status depot_reduce(depot *self, void *to, const collective *what, int64_t elements,
                         const void *const *terms, int count);

#endif
