#include "backends/cuda/kernels/common.cuh"
#include "backends/cuda/kernels/integer.h"

/* A block to a row. */
static __global__ void scale_rows(bytes_job job) {
    int64_t length = job.count / job.rows;
    for (int64_t row = blockIdx.x; row < job.rows; row += gridDim.x) {
        float largest = 0;
        for (int64_t i = threadIdx.x; i < length; i += blockDim.x) {
            largest = max_of()(largest, fabsf(load(job.floats, row * length + i)));
        }
        largest = block_reduce(largest, max_of());
        if (threadIdx.x == 0) {
            job.scales[row] = scale_for(largest, byte_levels(job.zero));
        }
    }
}

cudaError_t launch_row_scales(const bytes_job *job, cudaStream_t queue) {
    int64_t threads =
        min_i64(round_up(max_i64(job->count / job->rows / 4, 1), WARP), BLOCK_THREADS);
    return launch(scale_rows, blocks_for(job->rows, 1), unsigned(threads), queue, *job);
}

template <int N> static __global__ void quantize(bytes_job job) {
    int64_t length = job.count / job.rows;
    for (int64_t at = N * grid_thread(); at < job.count; at += N * grid_threads()) {
        pack<N> x = load_pack<N>(job.floats, at);
        float scale = job.scales[at / length];
        neighbours<uint8_t, N> bytes;
#pragma unroll
        for (int i = 0; i < N; i++) {
            bytes.of[i] = quantized(x.of[i], scale, job.zero);
        }
        *reinterpret_cast<neighbours<uint8_t, N> *>(job.bytes + at) = bytes;
    }
}

cudaError_t launch_quantize(const bytes_job *job, cudaStream_t queue) {
    bool packed = job->count / job->rows % PACK == 0;
    return launch(packed ? quantize<PACK> : quantize<1>,
                  blocks_for(job->count / (packed ? PACK : 1)), BLOCK_THREADS, queue, *job);
}

static __global__ void to_float(bytes_job job) {
    for (int64_t at = grid_thread(); at < job.count; at += grid_threads()) {
        int whole = job.is_signed ? int(int8_t(job.bytes[at])) : int(job.bytes[at]);
        store(job.floats, at, float(whole - job.zero));
    }
}

cudaError_t launch_to_float(const bytes_job *job, cudaStream_t queue) {
    return launch(to_float, blocks_for(job->count), BLOCK_THREADS, queue, *job);
}

/* As pool_span. */
struct stretch {
    int64_t first, end, padded;
};

__device__ inline stretch stretch_at(const sliding_axis &axis, int64_t position) {
    int64_t first = position * axis.stride - axis.padding;
    int64_t end = min_i64(first + axis.kernel, axis.length + axis.padding);
    return {max_i64(first, 0), min_i64(end, axis.length), end - first};
}

static __global__ void pool_bytes(integer_pool_job job) {
    for (int64_t at = grid_thread(); at < job.count; at += grid_threads()) {
        int64_t pixel = at / job.channels;
        int64_t line = pixel / job.across.positions;
        stretch rows = stretch_at(job.down, line % job.down.positions);
        stretch columns = stretch_at(job.across, pixel % job.across.positions);
        int64_t top = line / job.down.positions * job.down.length;
        int64_t sum = 0;
        int64_t most = 0;
        for (int64_t row = top + rows.first; row < top + rows.end; row++) {
            for (int64_t column = columns.first; column < columns.end; column++) {
                uint8_t byte =
                    job.x[(row * job.across.length + column) * job.channels + at % job.channels];
                sum += byte - job.zero;
                most = max_i64(most, byte);
            }
        }
        job.y[at] = job.ratio == nullptr
                        ? uint8_t(most)
                        : pooled_average(sum, rows.padded * columns.padded, *job.ratio, job.zero);
    }
}

cudaError_t launch_integer_pool(const integer_pool_job *job, cudaStream_t queue) {
    return launch(pool_bytes, blocks_for(job->count), BLOCK_THREADS, queue, *job);
}
