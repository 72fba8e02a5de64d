/* A team: one rank per device of a list, each with a thread, a stream and a communicator. */
#ifndef TRIGA_RUNTIME_TEAM_H
#define TRIGA_RUNTIME_TEAM_H

#include "device/communicator.h"
#include "graph/partition.h"

typedef struct span span;

/* A rank is what the public API hands to a trga_rank_fn. */
struct trga_comm {
    stream *stream;
    int index;                   /* among the team's ranks in this process */
    communicator *communicator;  /* of all the ranks */
    communicator *among_threads; /* the same, unless the devices have a transport of their own */
    communicator **groups;       /* by rank_group, once the team has been divided */
    bool bf16_gradients;
    double waited; /* seconds, in all, that it has waited for other ranks */
    double busy;   /* those that it has worked in timed batches, */
    int64_t rows;  /* on this many rows */
    bool timing;   /* its device is waited for around each exchange, to tell the two apart */

    /* If weights are still on their way: waits for those that a node reads. `homes` go by value. */
    trga_status (*await_weights)(trga_comm *rank, const node *n, const home *homes);
    struct recorder *recorder; /* of the batch that it is running, if that is recorded */
    span *span; /* if the other ranks are in other processes; then its communicators are there only
                   while the team runs */
};

typedef struct team team;

/* `options` are the caller's, unchecked, or NULL. In a world of several processes it has a rank in
 * each, unless they say `alone`. */
trga_status team_create(team **created, const char *devices, const trga_device_options *options);

/* One rank with no limit on its memory, to compile for. */
trga_status team_create_on(team **created, const device *d, int threads);

void team_free(team *t);

/* Of its ranks in this process. */
int team_size(const team *t);
trga_comm *team_rank(team *t, int index);

/* Those are a run of all its ranks, of which other processes may have more. */
int team_first(const team *t);
int team_total(const team *t);

static inline bool team_spans_processes(const team *t) {
    return team_total(t) > team_size(t);
}

/* Gives the ranks the communicators of their groups. Called at most once, before it first runs, and
 * borrows the partition. */
trga_status team_divide(team *t, const partition *p);

/* All the ranks together already have a communicator, on which collectives can queue; a stage's
 * sends and receives cannot. */
static inline bool group_is_everyone(int group, int members, int ranks) {
    return members == ranks && group != GROUP_ONWARD && group != GROUP_RETURN;
}

/* The options with every default filled in. `memory_limit` is each rank's share of what was free
 * when the team was made, or the caller's limit if that is less. */
const trga_device_options *team_options(const team *t);

/* Calls `run` on every rank, rank 0 on this thread, and waits. A rank that fails, or returns while
 * others wait for it, fails their collectives. Returns the first failure, not its echoes, after
 * which the team can run again, unless its devices have a transport of their own or it spans
 * processes. Allocates only when a rank has more collectives under way than ever. */
trga_status team_run(team *t, trga_rank_fn run, void *user);

/* Comes before a wait for one rank's stream outside a run. Where the devices have their own
 * transport, each rank waits for its stream, as only it can learn that its link has failed. It
 * involves no other process. */
trga_status team_drain(team *t);

/* Replaces 32-bit words on the host by their sums over the team's processes, which all call it.
 * Where all but one have zeros, that gives each the very bits of that one. */
trga_status team_sum_words(team *t, void *words, int64_t count);

#endif
