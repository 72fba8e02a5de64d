/* The control plane between a job's processes: who is there, small messages, and the first failure.
 *
 * Outside a world, and in a world of one, messages work as for rank 0 of 1 and cannot fail. A
 * failure is final: every later call returns it. */
#ifndef TRIGA_COMM_WORLD_WORLD_H
#define TRIGA_COMM_WORLD_WORLD_H

#include "device/network.h"
#include "triga/world.h"

typedef struct world_facts {
    int rank, size;
    int local_rank, local_size;
    int hosts;
    int neighbours; /* processes that share this one's memory, with itself */
    int cores;      /* its share of them, or 0 outside a world of several */
    bool crowded;   /* there are fewer cores than processes that share them */
    const char *launcher;
    const char *transport; /* as asked for, or NULL */
    double timeout, patience;
    char address[64]; /* numeric: how the others reach this process; loopback on one host */
    uint64_t serial;  /* changes with every join and leave */
} world_facts;

/* `find` is asked for "mpi" if that has to carry rank 0's address. */
trga_status world_join(const trga_world_options *options,
                       trga_status (*find)(const network **found, const char *name));
trga_status world_leave(trga_status status);

const world_facts *world(void);

/* ---- Messages ----
 *
 * All the ranks make the same of these calls in the same order, from one thread at a time. Each is
 * a round trip to rank 0. `about` is a noun, such as "the newest checkpoint": ranks that differ in
 * it or in the size fail, and so does a wait beyond the world's patience, with the absent rank's
 * name.
 */

trga_status world_barrier(const char *about);
trga_status world_barrier_within(const char *about, double patience);

/* Of any size. */
trga_status world_broadcast(void *bytes, size_t size, int root, const char *about);

/* `all` has `size` bytes for each rank. */
trga_status world_all_gather(void *all, const void *own, size_t size, const char *about);

/* Replaces a digest by one of all the ranks' digests. */
trga_status world_mix(uint64_t *digest, const char *about);

/* Fails on every rank unless all have the same text, of any length: `world_agree("lr", "0.1")` may
 * say "the ranks disagree: rank 0 has lr 0.1, but rank 2 has lr 0.2". */
trga_status world_agree(const char *name, const char *text);

/* Counts a piece of work that needs all the ranks, so that one which has left is missed at once. */
trga_status world_begin_work(void);

/* ---- Values by key, between any ranks ---- */

trga_status world_put(const char *key, const void *bytes, size_t size);

/* Waits until some rank has put it. `*size` is the room in `bytes`, and then the size. */
trga_status world_get(void *bytes, size_t *size, const char *key);

/* ---- Failure, from any thread ---- */

/* For TRGA_OK, returns the world's first failure, if any, without waiting. Otherwise tells all the
 * ranks, with this thread's message, and returns as trga_world_leave does. */
trga_status world_confer(trga_status own);

/* For a transport, whose failures may be echoes of another rank's. So reporting one waits, for a
 * few seconds at most, to hear the cause. A rank that polls it counts as waiting for others. */
lifeline world_lifeline(double timeout);

#endif
