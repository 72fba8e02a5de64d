#include "backends/cuda/kernels/common.cuh"
#include "backends/cuda/kernels/conv.h"

/* Rows are seldom whole packs on both sides, so only the stores are wide. */
static __global__ void refit(refit_job job) {
    int64_t total = job.to.count * job.to.channels;
    for (int64_t at = PACK * grid_thread(); at < total; at += PACK * grid_threads()) {
        int64_t row = at / job.to.channels;
        int64_t channel = at - row * job.to.channels;
        pack<PACK> values;
#pragma unroll
        for (int i = 0; i < PACK; i++) {
            bool exists = row < job.from.count && channel < job.from.channels;
            values.of[i] = exists ? load(job.from.values, row * job.from.channels + channel) : 0;
            if (++channel == job.to.channels) {
                channel = 0;
                row++;
            }
        }
        if (at + PACK <= total) {
            store_pack(job.to.values, at, values);
            continue;
        }
#pragma unroll
        for (int i = 0; i < PACK; i++) {
            if (at + i < total) {
                store(job.to.values, at + i, values.of[i]);
            }
        }
    }
}

cudaError_t launch_refit(const refit_job *job, cudaStream_t queue) {
    return launch(refit, blocks_for(job->to.count * job->to.channels, PACK * BLOCK_THREADS),
                  BLOCK_THREADS, queue, *job);
}
