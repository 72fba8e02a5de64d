/* Flipping a negative number's magnitude is its own inverse, and maps both extreme keys to NaNs. */
#include "backends/cuda/kernels/common.cuh"
#include "backends/cuda/kernels/order_keys.h"

template <class Bits>
__device__ inline void convert(const order_keys_job &job, Bits magnitude, Bits infinity) {
    for (int64_t i = grid_thread(); i < job.count; i += grid_threads()) {
        Bits x = static_cast<const Bits *>(job.from)[i];
        Bits y = x < 0 ? x ^ magnitude : x;
        if (job.direction != FROM_KEYS && (x & magnitude) > infinity) {
            y = job.direction == TO_KEYS_NAN_LAST ? magnitude : ~magnitude;
        }
        static_cast<Bits *>(job.to)[i] = y;
    }
}

static __global__ void order_keys(order_keys_job job) {
    if (job.dtype == TRGA_F32) {
        convert<int32_t>(job, INT32_MAX, 0x7F800000);
    } else {
        convert<int64_t>(job, INT64_MAX, INT64_C(0x7FF0000000000000));
    }
}

cudaError_t launch_order_keys(const order_keys_job *job, cudaStream_t queue) {
    return launch(order_keys, blocks_for(job->count, 4 * BLOCK_THREADS), BLOCK_THREADS, queue,
                  *job);
}
