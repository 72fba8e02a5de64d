#include "backends/cuda/kernels/reduce.h"
#include "backends/cuda/kernels/tiling.cuh"

template <bool GREATEST> struct fold {
    template <class T> __device__ T operator()(T a, T b) const {
        /* NOLINTNEXTLINE(misc-redundant-expression): a test for NaN that integers have too */
        return !GREATEST ? a + b : a > b || a != a ? a : b;
    }
    __device__ static float start() {
        return GREATEST ? -INFINITY : 0;
    }
};

template <int N, class Fold> static __global__ void TILED reduce_columns(reduce_job job) {
    const tiling &t = job.tiles;
    int64_t column = own_column<N>();
    int64_t origin = column / job.inner * t.rows * job.inner + column % job.inner;
    pack<N> own = filled<N>(Fold::start());
    sweep_down<4>(
        column < t.columns ? t.rows : 0,
        [&](int64_t row) { return fetch<N>(job.x, origin + row * job.inner); },
        [&](int64_t, const fetched<N> &f) {
            pack<N> x = unpack(f, job.x.dtype);
#pragma unroll
            for (int i = 0; i < N; i++) {
                own.of[i] = Fold()(own.of[i], x.of[i]);
            }
        });
    fold_down<TILE_THREADS>(own.of, column - N * threadIdx.x, t.columns, Fold(),
                            [&](int64_t at, float result) {
                                put(job.to, blockIdx.y * t.columns + at, pack<1>{{result}});
                            });
}

template <class Fold> static __global__ void ROW_WISE reduce_rows(reduce_job job) {
    int64_t row = own_row();
    range whole = run_of_row(job.tiles, row);
    range part = range_part(whole.count, gridDim.y, blockIdx.y);
    float own = Fold::start();
    visit_run(job.x, {whole.first + part.first, part.count}, [&](int64_t, auto x) {
        float of_pack = x.of[0];
#pragma unroll
        for (int i = 1; i < width_of(x); i++) {
            of_pack = Fold()(of_pack, x.of[i]);
        }
        own = Fold()(own, of_pack);
    });
    own = across_lanes(own, Fold());
    if (threadIdx.x == 0 && row < job.tiles.rows) {
        put(job.to, blockIdx.y * job.tiles.rows + row, pack<1>{{own}});
    }
}

template <class Fold> static cudaError_t reduce(const reduce_job &job, cudaStream_t queue) {
    const tiling &t = job.tiles;
    if (job.inner == 1) {
        return launch(reduce_rows<Fold>, dim3(row_grid(t).x, unsigned(t.parts)), block_of(t), queue,
                      job);
    }
    return launch(t.width == PACK ? reduce_columns<PACK, Fold> : reduce_columns<1, Fold>,
                  column_grid(t), block_of(t), queue, job);
}

cudaError_t launch_reduce(const reduce_job *job, cudaStream_t queue) {
    return job->greatest ? reduce<fold<true>>(*job, queue) : reduce<fold<false>>(*job, queue);
}

/* ---- The second stage ---- */

constexpr int TOTAL_LANES = 8; /* a sector of floats */

template <class T, class Fold> static __global__ void total_partials(totals_job job) {
    int64_t column = own_column<1>();
    const T *partials = static_cast<const T *>(job.partials.data) + blockIdx.y * job.columns;
    double own[] = {Fold::start()};
    sweep<4>(
        threadIdx.y, column < job.columns ? job.parts : 0, blockDim.y,
        [&](int64_t part) { return partials[part * job.count * job.columns + column]; },
        [&](int64_t, double partial) { own[0] = Fold()(own[0], partial); });
    outlet to = blockIdx.y == 0 ? job.first : outlet{job.second, {}, {}, false};
    fold_down<TILE_THREADS>(own, column - threadIdx.x, job.columns, Fold(),
                            [&](int64_t at, double total) {
                                if constexpr (sizeof(T) == sizeof(double)) {
                                    static_cast<double *>(to.y.data)[at] = total;
                                } else {
                                    put(to, at, pack<1>{{float(total)}});
                                }
                            });
}

cudaError_t launch_totals(const totals_job *job, cudaStream_t queue) {
    auto kernel = job->partials.dtype == TRGA_F64 ? total_partials<double, fold<false>>
                  : job->greatest                 ? total_partials<float, fold<true>>
                                                  : total_partials<float, fold<false>>;
    int64_t depth = min_i64(round_up(job->parts, WARP / TOTAL_LANES), TILE_THREADS / TOTAL_LANES);
    return launch(kernel, dim3(unsigned(ceil_div(job->columns, TOTAL_LANES)), unsigned(job->count)),
                  dim3(TOTAL_LANES, unsigned(depth)), queue, *job);
}

/* ---- argmax ---- */

/* Nothing is greater than NaN, nor NaN than anything, so one wins only by coming first. */
static __global__ void ROW_WISE argmax(argmax_job job) {
    int64_t row = own_row();
    range run = run_of_row(job.tiles, row);
    float best = -INFINITY;
    long long place = 0;
    visit_run(job.x, run, [&](int64_t at, auto x) {
#pragma unroll
        for (int i = 0; i < width_of(x); i++) {
            place = x.of[i] > best ? at + i - run.first : place;
            best = fmaxf(best, x.of[i]);
        }
    });
    bool has_best = across_lanes(best, max_of()) == best;
    place = across_lanes<long long>(has_best ? place : run.count,
                                    [](long long a, long long b) { return a < b ? a : b; });
    if (threadIdx.x == 0 && row < job.tiles.rows) {
        float first = run.count > 0 ? load(job.x, run.first) : 0;
        job.places[row] = first != first ? 0 : place;
    }
}

cudaError_t launch_argmax(const argmax_job *job, cudaStream_t queue) {
    return launch(argmax, row_grid(job->tiles), block_of(job->tiles), queue, *job);
}
