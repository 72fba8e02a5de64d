/* Several processes, on one host or many, that work as one.
 *
 *     trga_world_join(NULL);
 *     ... create a model, move it, train it and free it, as one process would ...
 *     return trga_world_leave(status) != TRGA_OK;
 *
 * Each process is one rank with one device. Between the two calls, every model and trga_spawn is
 * placed on all the processes, unless its device options say `alone`. So they all make the same
 * calls in the same order, with the same whole batches. Each gets whole results, and only rank 0
 * writes files. From a list of several devices, such as "cuda", a process takes the one at its
 * local rank, and the processes that may run on the same cores share them out.
 *
 * The first failure of any process, or its loss, is final. It fails the others' calls with
 * TRGA_ERROR_RANK and a message that names it. */
#ifndef TRIGA_WORLD_H
#define TRIGA_WORLD_H

#include "triga/common.h"

/* What is left 0 comes from the variables of mpirun, srun, torchrun or PyTorch's env://. */
typedef struct trga_world_options {
    size_t size;
    int rank, ranks;             /* with `ranks`, no launcher's variables are read */
    int local_rank, local_ranks; /* among the processes of this host */
    const char *address;         /* of rank 0: a host name, or an IPv4 or IPv6 address */
    int port;
    const char *transport; /* "mpi", "gloo" or "nccl"; by default NCCL between GPUs, and else MPI
                              under mpirun and Gloo elsewhere */
    const char *token;     /* a secret that ranks prove to each other; by default TRIGA_JOB_TOKEN */
    double timeout;        /* seconds until a rank that is absent or silent is lost; default 600 */
    double patience; /* seconds to wait for a rank that is alive but busy; by default 1,800, or the
                        timeout if that is more */
} trga_world_options;

/* Waits until all the processes have joined. Without a launcher, the world is this process alone.
 * No other thread may be in the library during this call or the next. */
TRGA_API trga_status trga_world_join(const trga_world_options *options);

/* Says how this process's work ended, after its models are freed. A failure goes to the others with
 * this thread's message, and success waits for them. Returns `status` if that is a failure of this
 * process's own, and otherwise the first of any. Outside a world it only returns `status`. */
TRGA_API trga_status trga_world_leave(trga_status status);

typedef struct trga_world_info {
    size_t size;
    int rank, ranks;
    int local_rank, local_ranks;
    int hosts;
    const char *launcher;  /* "mpirun", "srun", "torchrun", "env", "options" or "none" */
    const char *transport; /* the one that was asked for, or NULL; neither string is ever freed */
} trga_world_info;

/* Outside a world, a process is rank 0 of 1. */
TRGA_API trga_status trga_world_describe(trga_world_info *info);

/* Share a few bytes of host memory, such as a setting or the decision to stop. All the processes
 * make the same call with the same size. `all` has that many bytes for each rank. */
TRGA_API trga_status trga_world_broadcast(void *bytes, size_t size, int root);
TRGA_API trga_status trga_world_all_gather(void *all, const void *own, size_t size);

/* Fails the other processes for a reason of the caller's own, unless one has failed already. */
TRGA_API void trga_world_abort(const char *reason);

#endif
