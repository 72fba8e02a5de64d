/* What a process is told about its job, by the caller's options or by a launcher's variables. */
#ifndef TRIGA_COMM_WORLD_LAUNCHERS_H
#define TRIGA_COMM_WORLD_LAUNCHERS_H

#include "base/text.h"
#include "triga/world.h"

enum { MOST_RANKS_IN_WORLD = 16384 };

typedef struct invitation {
    const char *launcher;
    int rank, size;
    int local_rank; /* or -1 */
    int local_size; /* or 0 */
    bool one_host;

    enum {
        FOUND_AT_PORT,
        FOUND_IN_STORE, /* torchrun's store has that port, and is told rank 0's own */
        FOUND_BY_MPI    /* there is no address yet */
    } master;
    char host[256]; /* of rank 0 */
    int port;

    short_text job;    /* equal for all its ranks, and for no other job that can be told apart */
    const char *token; /* borrowed; "" for none */
    const char *transport;
    double timeout, patience;
} invitation;

trga_status invitation_read(invitation *read, const trga_world_options *options);

#endif
