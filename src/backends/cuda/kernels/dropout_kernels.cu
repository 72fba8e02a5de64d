#include "backends/cuda/kernels/chain.cuh"
#include "backends/cuda/kernels/dropout.h"

constexpr int WORDS = 4; /* of a draw */

struct place {
    int64_t sample, element;
};

__device__ inline place place_of(const dropout_job &job, int64_t row_major) {
    int64_t element = split_off(row_major, job.sample);
    return {job.samples != nullptr ? job.samples[row_major] : 0, element};
}

__device__ inline philox_block draw(const dropout_job &job, uint64_t key, place at) {
    return philox(key, dropout_counter(&job.attributes, at.sample, at.element));
}

static __global__ void __launch_bounds__(BLOCK_THREADS, 4)
    dropout(const __grid_constant__ dropout_job job) {
    uint64_t key = *job.key;
    int64_t count = job.steps.count;
    for (int64_t at = PACK * grid_thread(); at < count; at += PACK * grid_threads()) {
        run_chain(job.steps, at, [&](pack<PACK> &x) {
            auto factor = [&](uint32_t word) { return word >= job.threshold ? job.scale : 0; };
            if (job.in_order) {
                place first = place_of(job, at);
                philox_block low = draw(job, key, first);
                philox_block high = draw(job, key, {first.sample, first.element + WORDS});
#pragma unroll
                for (int i = 0; i < WORDS; i++) {
                    x.of[i] *= factor(low.words[i]);
                    x.of[WORDS + i] *= factor(high.words[i]);
                }
                return;
            }
#pragma unroll 1
            for (int i = 0; i < PACK; i++) {
                int64_t stored = min_i64(at + i, count - 1);
                place own = place_of(job, route_seek(job.to_row_major, stored).from);
                philox_block bits = draw(job, key, own);
                uint32_t even = (own.element & 2) == 0 ? bits.words[0] : bits.words[2];
                uint32_t odd = (own.element & 2) == 0 ? bits.words[1] : bits.words[3];
                shift_in(x, x.of[0] * factor((own.element & 1) == 0 ? even : odd));
            }
        });
    }
}

cudaError_t launch_dropout(const dropout_job *job, cudaStream_t queue) {
    return launch(dropout, blocks_for(ceil_div(job->steps.count, PACK)), BLOCK_THREADS, queue,
                  *job);
}
