/* What kernels call when the host's compiler has built them; see include/cuda_runtime.h. */
#ifndef TRIGA_TESTS_CUDA_SIM_SIMT_H
#define TRIGA_TESTS_CUDA_SIM_SIMT_H

#include <cuda_runtime_api.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { SIMT_WARP = 32, SIMT_MOST_ARGUMENT_BYTES = 4096 };

typedef struct simt_kernel {
    const char *name;
    void (*function)(void);
    void (*call)(void (*function)(void), const void *argument);
    size_t argument_bytes;
} simt_kernel;

cudaError_t simt_launch(const simt_kernel *kernel, const uint3 *grid, const uint3 *threads,
                        const void *argument, size_t shared_bytes, cudaStream_t queue);

/* `place` tells barriers apart. Returns how many threads voted. */
int simt_barrier(int place, int vote);

/* Comes before each atomic operation. */
void simt_atomic(void *address, size_t bytes);

typedef enum simt_meeting { SIMT_SYNC, SIMT_SHUFFLE, SIMT_BALLOT } simt_meeting;

/* Waits for the lanes in `mask`. A shuffle returns lane `source`'s value, or all ones if that lane
 * takes no part; a ballot, the lanes whose value is not 0. */
uint64_t simt_meet(simt_meeting kind, unsigned mask, uint64_t value, int source);

#ifdef __cplusplus
}
#endif

#endif
