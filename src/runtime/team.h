/* A team: one rank per device of a list, each with a thread, a stream and a communicator. */
#ifndef TRIGA_RUNTIME_TEAM_H
#define TRIGA_RUNTIME_TEAM_H

#include "device/communicator.h"

/* A rank is what the public API hands to a trga_rank_fn. */
struct trga_comm {
    stream *stream;
    communicator *communicator;
    communicator *among_threads; /* the same, unless the devices have a transport of their own */
};

typedef struct team team;

/* `options` are the caller's, unchecked, or NULL. */
trga_status team_create(team **created, const char *devices, const trga_device_options *options);
void team_free(team *t);

int team_size(const team *t);
trga_comm *team_rank(team *t, int rank);

/* The options with every default filled in. `memory_limit` is each rank's share of what was free
 * when the team was made, or the caller's limit if that is less. */
const trga_device_options *team_options(const team *t);

/* Calls `run` on every rank, rank 0 on this thread, and waits. A rank that fails, or returns while
 * others wait for it, fails their collectives. Returns the first failure, not its echoes, after
 * which the team can run again, unless its devices have a transport of their own. Allocates only
 * when a rank has more collectives under way than ever. */
trga_status team_run(team *t, trga_rank_fn run, void *user);

/* Comes before a wait for one rank's stream outside a run. Where the devices have their own
 * transport, each rank waits for its stream, as only it can learn that its link has failed. */
trga_status team_drain(team *t);

#endif
