/* A thread writes one aligned pack of the result, wherever in a row that falls. Its reads cannot be
 * aligned too, but those of a warp share their cache lines. */
#include "backends/cuda/kernels/common.cuh"
#include "backends/cuda/kernels/resize.h"

template <int N> __device__ inline void resize_pack(const resize_job &job, int64_t at) {
    int64_t line = at / job.to_size.columns;
    int64_t column = at - line * job.to_size.columns;
    int64_t matrix = job.batch == 1 ? 0 : line / job.to_size.rows;
    int64_t row = line - matrix * job.to_size.rows;
    int64_t start = (matrix * job.from_size.rows + row) * job.from_size.columns;
    pack<N> y = job.addend.data != nullptr ? load_pack<N>(job.addend, at) : pack<N>{};
    if (row < job.from_size.rows && job.bias.data == nullptr &&
        column + N <= min_i64(job.from_size.columns, job.to_size.columns)) {
#pragma unroll
        for (int i = 0; i < N; i++) {
            y.of[i] += load(job.from, start + column + i);
        }
        store_pack(job.to, at, y);
        return;
    }
#pragma unroll
    for (int i = 0; i < N; i++) {
        bool inside = row < job.from_size.rows && column < job.from_size.columns;
        y.of[i] += (inside ? load(job.from, start + column) : 0.0F) +
                   (job.bias.data != nullptr ? load(job.bias, column) : 0.0F);
        if (++column == job.to_size.columns) {
            column = 0;
            if (++row == job.to_size.rows) {
                row = 0;
                matrix++;
            }
            start = (matrix * job.from_size.rows + row) * job.from_size.columns;
        }
    }
    store_pack(job.to, at, y);
}

static __global__ void resize(resize_job job) {
    int64_t count = job.batch * job.to_size.rows * job.to_size.columns;
    for (int64_t i = grid_thread(); i < count / PACK; i += grid_threads()) {
        resize_pack<PACK>(job, i * PACK);
    }
    if (grid_thread() < count % PACK) {
        resize_pack<1>(job, count - 1 - grid_thread());
    }
}

cudaError_t launch_resize(const resize_job *job, cudaStream_t queue) {
    int64_t count = job->batch * job->to_size.rows * job->to_size.columns;
    return launch(resize, blocks_for(count / PACK), BLOCK_THREADS, queue, *job);
}
