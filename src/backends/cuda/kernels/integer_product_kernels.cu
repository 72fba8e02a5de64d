#include "backends/cuda/kernels/common.cuh"
#include "backends/cuda/kernels/integer_product.h"

/* A warp to a column. */
static __global__ void pack_columns(pack_job job) {
    const packed_sizes &s = job.sizes;
    int lane = int(threadIdx.x % WARP);
    for (int64_t at = grid_thread() / WARP; at < s.groups * s.padded_columns;
         at += grid_threads() / WARP) {
        bool exists = at % s.padded_columns < s.columns;
        int64_t out = at / s.padded_columns * s.columns + at % s.padded_columns;
        int sum = 0;
        for (int64_t depth = lane; depth < packed_depth(&s); depth += WARP) {
            int64_t k = depth / s.padded_run * s.run_length + depth % s.padded_run;
            int64_t from = job.columns_last ? k * s.columns + out : out * s.runs * s.run_length + k;
            bool is_padding = !exists || depth % s.padded_run >= s.run_length;
            int8_t weight = is_padding ? int8_t(0) : job.weight[from];
            job.packed[at * packed_depth(&s) + depth] = weight;
            sum += weight;
        }
        sum = warp_reduce(sum, sum_of());
        if (exists && lane == 0) {
            job.sums[out] = sum;
        }
    }
}

cudaError_t launch_pack(const pack_job *job, cudaStream_t queue) {
    return launch(pack_columns, blocks_for(job->sizes.groups * job->sizes.padded_columns * WARP),
                  BLOCK_THREADS, queue, *job);
}

/* Where an element of a row's window is in the input, or -1 for padding of any kind. */
__device__ inline int64_t source_of(const integer_product_job &job, int64_t group, int64_t row,
                                    int64_t depth) {
    const packed_sizes &s = job.sizes;
    int64_t k = depth / s.padded_run * s.run_length + depth % s.padded_run;
    int64_t tap = k / job.channels;
    int64_t pixel = job.first_row + row;
    int64_t line = pixel / job.across.positions;
    int64_t y = line % job.down.positions * job.down.stride - job.down.padding +
                tap / job.across.kernel * job.down.dilation;
    int64_t x = pixel % job.across.positions * job.across.stride - job.across.padding +
                tap % job.across.kernel * job.across.dilation;
    bool inside = row < job.rows && depth % s.padded_run < s.run_length && y >= 0 &&
                  y < job.down.length && x >= 0 && x < job.across.length;
    int64_t source = (line / job.down.positions * job.down.length + y) * job.across.length + x;
    return inside ? (source * s.groups + group) * job.channels + k % job.channels : -1;
}

template <int N> static __global__ void gather_windows(integer_product_job job) {
    int64_t depth = packed_depth(&job.sizes);
    for (int64_t at = N * grid_thread(); at < job.sizes.groups * job.padded_rows * depth;
         at += N * grid_threads()) {
        int64_t row = at / depth;
        int64_t from = source_of(job, row / job.padded_rows, row % job.padded_rows, at % depth);
        neighbours<uint8_t, N> bytes = {};
        if (from >= 0) {
            bytes = *reinterpret_cast<const neighbours<uint8_t, N> *>(job.x + from);
        }
#pragma unroll
        for (int i = 0; i < N; i++) {
            bytes.of[i] = uint8_t((from >= 0 ? bytes.of[i] : job.zero) ^ SIGNED_ZERO);
        }
        *reinterpret_cast<neighbours<uint8_t, N> *>(job.windows + at) = bytes;
    }
}

cudaError_t launch_gather_windows(const integer_product_job *job, cudaStream_t queue) {
    bool packed = job->channels % INTEGER_MULTIPLE == 0;
    int64_t count = job->sizes.groups * job->padded_rows * packed_depth(&job->sizes);
    return launch(packed ? gather_windows<INTEGER_MULTIPLE> : gather_windows<1>,
                  blocks_for(count / (packed ? INTEGER_MULTIPLE : 1)), BLOCK_THREADS, queue, *job);
}

static __global__ void rescale(integer_product_job job) {
    const packed_sizes &s = job.sizes;
    int64_t channels = s.groups * s.columns;
    for (int64_t i = grid_thread(); i < job.rows * channels; i += grid_threads()) {
        int64_t out = i % channels;
        int64_t at = job.first_row * channels + i;
        int32_t sum =
            job.sums[(out / s.columns * job.padded_rows + i / channels) * s.padded_columns +
                     out % s.columns] +
            (SIGNED_ZERO - job.zero) * job.column_sums[out];
        int64_t image = at / channels / (job.down.positions * job.across.positions);
        float y = rescaled(sum, job.multipliers[out],
                           job.row_scales != nullptr ? job.row_scales[image] : 1, job.offsets[out]);
        if (job.residual != nullptr) {
            y += rounded_product(float(job.residual[at] - job.residual_zero),
                                 *job.residual_multiplier);
        }
        if (job.ceiling != nullptr) {
            y = capped(y, *job.ceiling);
        }
        if (job.floats != nullptr) {
            job.floats[at] = y;
        } else {
            job.bytes[at] = nearest_byte(y, job.result_zero);
        }
    }
}

cudaError_t launch_rescale(const integer_product_job *job, cudaStream_t queue) {
    return launch(rescale, blocks_for(job->rows * job->sizes.groups * job->sizes.columns),
                  BLOCK_THREADS, queue, *job);
}
