/* The faults that a test can plant in the double of NCCL. */
#ifndef TRIGA_TESTS_CUDA_SIM_NCCL_CONTROL_H
#define TRIGA_TESTS_CUDA_SIM_NCCL_CONTROL_H

typedef enum sim_link {
    LINK_WORKS,
    LINK_SILENT, /* the device's ranks neither connect nor exchange anything, and say nothing */
    LINK_BROKEN  /* likewise, but they report an asynchronous error */
} sim_link;

void sim_nccl_set_link(int device, sim_link state);

/* How many communicators have been neither destroyed nor aborted. */
int sim_nccl_live(void);

#endif
