/* Follows the loads and stores of kernels, which are compiled to report each.
 *
 * Those of device memory become the kernel's declared uses. Shared memory, which is static
 * variables here, is NaN when a block begins, and its threads must not race for it. Under ASan,
 * which cannot be combined with this, ASan checks the bounds and nothing is followed. */
#ifndef TRIGA_TESTS_CUDA_SIM_TRACE_H
#define TRIGA_TESTS_CUDA_SIM_TRACE_H

extern int traced_thread; /* of its block */

void trace_kernel_begin(void);
void trace_kernel_end(void);
void trace_block_begin(void);
void trace_block_barrier(void);
void trace_warp_barrier(int warp);

#endif
