#include "backends/cuda/kernels/common.cuh"
#include "backends/cuda/kernels/count_up.h"

static __global__ void count_up(count_up_job job) {
    for (int64_t i = grid_thread(); i < job.count; i += grid_threads()) {
        job.numbers[i] = *job.first + i;
    }
}

cudaError_t launch_count_up(const count_up_job *job, cudaStream_t queue) {
    return launch(count_up, blocks_for(job->count), BLOCK_THREADS, queue, *job);
}
