/* What a test can set and see of the double of cuBLASLt. */
#ifndef TRIGA_TESTS_CUDA_SIM_CUBLAS_CONTROL_H
#define TRIGA_TESTS_CUDA_SIM_CUBLAS_CONTROL_H

#include <stdint.h>

/* The products for which its heuristic finds no algorithm. */
typedef enum sim_refusal { REFUSE_NOTHING, REFUSE_EPILOGUES, REFUSE_EVERYTHING } sim_refusal;

void sim_cublas_refuse(sim_refusal which);

/* Totals of the products that have been queued. */
typedef struct sim_cublas_counts {
    int64_t products;
    int64_t unaligned; /* with a column that is not a multiple of 16 bytes */
    int64_t with_bias, with_tf32;
} sim_cublas_counts;

sim_cublas_counts sim_cublas_count(void);

#endif
