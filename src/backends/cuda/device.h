/* The GPUs, their memory, and CUDA's errors. */
#ifndef TRIGA_BACKENDS_CUDA_DEVICE_H
#define TRIGA_BACKENDS_CUDA_DEVICE_H

#include <cuda_runtime_api.h>

#include "device/backend.h"

extern const backend backend_cuda;

typedef struct gpu {
    int capability; /* 90 for compute capability 9.0 */
    int multiprocessors;
    size_t shared_bytes; /* the most that a block can opt in to */
    char name[256];
    char architecture[16];
} gpu;

/* Whether it is a half type that the GPU's Tensor Cores multiply. */
static inline bool has_tensor_cores(const gpu *g, trga_dtype dtype) {
    return dtype == TRGA_F16 || (dtype == TRGA_BF16 && g->capability >= 80);
}

/* Called once, before anything else. Fails, saying why, unless there is a GPU to use. */
trga_status cuda_find_devices(void);
int cuda_device_count(void);
const gpu *cuda_gpu(const device *d);

/* TRGA_OK for cudaSuccess, and else an error that names the device and what was being done. */
trga_status cuda_check(cudaError_t result, const device *d, const char *doing);

/* The current device is the calling thread's, so every entry to the back end begins with this. */
trga_status cuda_enter(const device *d);

trga_status cuda_describe(trga_device_info *info, const device *d);
trga_status cuda_allocate(device_memory **memory, const device *d, uint64_t bytes);
void cuda_release(const device *d, device_memory *memory);

#endif
