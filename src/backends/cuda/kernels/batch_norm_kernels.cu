/* A thread keeps its channels, and so has their sums or their coefficients in registers. */
#include "backends/cuda/kernels/batch_norm.h"
#include "backends/cuda/kernels/tiling.cuh"
#include "ops/moments.h"

/* The thread's channels in one row of a small tensor. */
template <int N> __device__ inline pack<N> own_of(float *rows, int row, const tiling &t) {
    return load_pack<N>({rows, TRGA_F32}, row * t.columns + own_column<N>());
}

/* ---- Sums over the pixels ---- */

/* Each thread sums about its own first pixel, which keeps a large mean out of the F32 sums. */
template <int N> static __global__ void TILED channel_moments(batch_norm_job job) {
    const tiling &t = job.tiles;
    int64_t column = own_column<N>();
    pack<N> centre = {};
    pack<N> sum = {};
    pack<N> squares = {};
    int64_t count = 0;
    sweep_down<4>(
        column < t.columns ? t.rows : 0,
        [&](int64_t row) { return fetch<N>(job.x, row * t.columns + column); },
        [&](int64_t, const fetched<N> &f) {
            pack<N> x = unpack(f, job.x.dtype);
            if (count++ == 0) {
                centre = x;
            }
#pragma unroll
            for (int i = 0; i < N; i++) {
                float apart = x.of[i] - centre.of[i];
                sum.of[i] += apart;
                squares.of[i] += apart * apart;
            }
        });
    double whole_sum[N];
    double whole_squares[N];
#pragma unroll
    for (int i = 0; i < N; i++) {
        whole_sum[i] = sum.of[i] + double(count) * centre.of[i];
        whole_squares[i] = squares.of[i] + centre.of[i] * (sum.of[i] + whole_sum[i]);
        if (blockIdx.y == 0 && threadIdx.y == 0 && column < t.columns) {
            job.moments[MOMENT_COUNT * t.columns + column + i] = double(t.rows);
        }
    }
    leave_partials<TILE_THREADS>(job.partials, blockIdx.y, column - N * threadIdx.x, t.columns,
                                 whole_sum, whole_squares);
}

template <int N>
__device__ inline fetched_pair<N> fetch_dy_and_x(const batch_norm_job &job, int64_t at) {
    return {fetch<N>(job.dy, at), fetch<N>(job.x, at)};
}

template <int N> static __global__ void TILED normalize_sums(batch_norm_job job) {
    const tiling &t = job.tiles;
    int64_t column = own_column<N>();
    pack<N> plain = {};
    pack<N> weighted = {};
    if (column < t.columns) {
        pack<N> mean = own_of<N>(job.statistics, STATISTIC_MEAN, t);
        sweep_down<2>(
            t.rows, [&](int64_t row) { return fetch_dy_and_x<N>(job, row * t.columns + column); },
            [&](int64_t, const fetched_pair<N> &f) {
                pack<N> dy = unpack(f.first, job.dy.dtype);
                pack<N> x = unpack(f.second, job.x.dtype);
#pragma unroll
                for (int i = 0; i < N; i++) {
                    plain.of[i] += dy.of[i];
                    weighted.of[i] += dy.of[i] * (x.of[i] - mean.of[i]);
                }
            });
        weighted = product(weighted, own_of<N>(job.statistics, STATISTIC_SCALE, t));
    }
    leave_partials<TILE_THREADS>(job.partials, blockIdx.y, column - N * threadIdx.x, t.columns,
                                 plain.of, weighted.of);
}

/* ---- Normalizing, and its gradient ---- */

/* These go from the last row up, since the sums have just left the last rows in the cache. */
template <int N> __device__ inline int64_t from_the_end(const tiling &t, int64_t row) {
    return (t.rows - 1 - row) * t.columns + own_column<N>();
}

template <int N> __device__ inline pack<N> gain_of(const batch_norm_job &job) {
    return product(own_of<N>(job.statistics, STATISTIC_SCALE, job.tiles),
                   load_pack<N>(job.weight, own_column<N>()));
}

template <int N> static __global__ void TILED normalize(batch_norm_job job) {
    const tiling &t = job.tiles;
    if (own_column<N>() >= t.columns) {
        return;
    }
    pack<N> mean = own_of<N>(job.statistics, STATISTIC_MEAN, t);
    pack<N> gain = gain_of<N>(job);
    pack<N> bias = load_pack<N>(job.bias, own_column<N>());
    sweep_down<2>(
        t.rows,
        [&](int64_t row) {
            int64_t at = from_the_end<N>(t, row);
            return fetched_pair<N>{fetch<N>(job.x, at), fetch_addend<N>(job.to, at)};
        },
        [&](int64_t row, const fetched_pair<N> &f) {
            pack<N> y = unpack(f.first, job.x.dtype);
#pragma unroll
            for (int i = 0; i < N; i++) {
                y.of[i] = (y.of[i] - mean.of[i]) * gain.of[i] + bias.of[i];
            }
            put(job.to, from_the_end<N>(t, row), y, f.second);
        });
}

template <int N> static __global__ void TILED normalize_backward(batch_norm_job job) {
    const tiling &t = job.tiles;
    if (own_column<N>() >= t.columns) {
        return;
    }
    pack<N> mean = own_of<N>(job.statistics, STATISTIC_MEAN, t);
    pack<N> gain = gain_of<N>(job);
    pack<N> share = own_of<N>(job.statistics, STATISTIC_SHARE, t);
    pack<N> level = product(own_of<N>(job.sums, SUM_OF_DY, t), share);
    pack<N> slope = product(product(own_of<N>(job.sums, SUM_OF_DY_NORMALIZED, t), share),
                            own_of<N>(job.statistics, STATISTIC_SCALE, t));
    sweep_down<1>(
        t.rows, [&](int64_t row) { return fetch_dy_and_x<N>(job, from_the_end<N>(t, row)); },
        [&](int64_t row, const fetched_pair<N> &f) {
            pack<N> dx = unpack(f.first, job.dy.dtype);
            pack<N> x = unpack(f.second, job.x.dtype);
#pragma unroll
            for (int i = 0; i < N; i++) {
                dx.of[i] -= level.of[i] + (x.of[i] - mean.of[i]) * slope.of[i];
            }
            store_pack(job.to.y, from_the_end<N>(t, row), product(dx, gain));
        });
}

using image_kernel = void (*)(batch_norm_job);

static cudaError_t launch_on_image(image_kernel packed, image_kernel single,
                                   const batch_norm_job *job, cudaStream_t queue) {
    const tiling &t = job->tiles;
    return launch(t.width == PACK ? packed : single, column_grid(t), block_of(t), queue, *job);
}

cudaError_t launch_channel_moments(const batch_norm_job *job, cudaStream_t queue) {
    return launch_on_image(channel_moments<PACK>, channel_moments<1>, job, queue);
}

cudaError_t launch_normalize_sums(const batch_norm_job *job, cudaStream_t queue) {
    return launch_on_image(normalize_sums<PACK>, normalize_sums<1>, job, queue);
}

cudaError_t launch_normalize(const batch_norm_job *job, cudaStream_t queue) {
    return launch_on_image(normalize<PACK>, normalize<1>, job, queue);
}

cudaError_t launch_normalize_backward(const batch_norm_job *job, cudaStream_t queue) {
    return launch_on_image(normalize_backward<PACK>, normalize_backward<1>, job, queue);
}

/* ---- What is made of the moments ---- */

static __global__ void use_moments(moments_job job) {
    float *floats = static_cast<float *>(job.result);
    for (int64_t c = grid_thread(); c < job.channels; c += grid_threads()) {
        if (job.use == MOMENTS_ADD) {
            for (int64_t at = c; at < MOMENT_ROWS * job.channels; at += job.channels) {
                static_cast<double *>(job.result)[at] = job.moments[at] + job.others[at];
            }
            continue;
        }
        spread s = spread_of(job.moments, job.channels, c);
        if (job.use == MOMENTS_TO_STATISTICS) {
            set_statistics(floats, job.channels, c, s, job.setting);
        } else if (*job.skip == 0) {
            track_spread(&floats[c], &job.variance[c], s, job.setting);
        }
    }
}

/* Small blocks, since some GPUs have little F64 on each multiprocessor. */
cudaError_t launch_use_moments(const moments_job *job, cudaStream_t queue) {
    return launch(use_moments, blocks_for(job->channels, WARP), WARP, queue, *job);
}
