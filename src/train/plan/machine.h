/* The devices that a plan is for: how long a kernel and an exchange take on them. */
#ifndef TRIGA_TRAIN_PLAN_MACHINE_H
#define TRIGA_TRAIN_PLAN_MACHINE_H

#include "train/plan/proving_ground.h"
#include "triga/plan.h"

/* It may not move. */
typedef struct machine {
    trga_cluster figures; /* of present devices, all but the rates of kernels */
    int ranks;
    bool overlaps;          /* exchanges take no time from kernels */
    team *compiler;         /* one rank, for whose stream programs are compiled */
    proving_ground *ground; /* NULL if the devices are only described, */
    backend described;      /* and then they are these */
    device stand_in;
} machine;

/* After a failure too, it is to be closed. */
trga_status machine_open(machine *m, const trga_plan_options *options,
                         const trga_device_options *asked);
void machine_close(machine *m);

/* Fills `seconds`, by instruction, for a rank that has `state_bytes` of weights and optimizer. */
trga_status machine_time_kernels(double *seconds, const machine *m, const program *p,
                                 uint64_t state_bytes);

typedef struct transfer {
    double bytes; /* that a rank sends */
    double seconds;
} transfer;

transfer machine_exchange(const machine *m, const node *n, grid size);

#endif
