/* One rank's part in a team that has a rank in every process of the world. It connects when it
 * first runs, so a placement that is replaced before that costs nothing. */
#ifndef TRIGA_RUNTIME_SPAN_H
#define TRIGA_RUNTIME_SPAN_H

#include "runtime/devices.h"
#include "runtime/team.h"

/* Leaves in the list, which `names` stand for, the device of this local rank. Gives the number of
 * processes that are known to share that device's memory. */
trga_status span_take_device(int *sharers, device_list *list, const char *names);

/* `comm` has its stream, and outlives the span. A wait for another rank lasts `patience` seconds.
 */
trga_status span_create(span **created, trga_comm *comm, double patience);
void span_free(span *s);

/* Borrows the partition. */
void span_divide(span *s, const partition *p);

/* Calls `run`, and tells the other processes if it fails. */
trga_status span_run(span *s, trga_rank_fn run, void *user);

/* Fails unless the other ranks make the same call, which a transport need not notice. A send or a
 * receive is not checked. */
trga_status span_agree(const span *s, const collective *what);

/* During a run: joins two ranks' host memory, over MPI or Gloo. All the ranks call it, and those
 * two get a communicator, which is theirs to disconnect. */
trga_status span_connect_pair(communicator **made, span *s, stream *host, int first, int second);

/* Waits for the others to get here. */
trga_status span_meet(const span *s, const char *about);

/* Whether devices of this kind are joined by their own transport, rather than MPI or Gloo. */
bool span_uses_own_transport(const backend *kind);

#endif
