/* A thread holds one pack of a row in registers, so a row is read once. Only of a row that is WIDE,
 * with more packs than a block has lanes, is the rest read again for each use. */
#include "backends/cuda/kernels/layer_norm.h"
#include "backends/cuda/kernels/tiling.cuh"

template <int N> struct piece { pack<N> x, dy; };

template <int N, bool WIDE, bool BACKWARD> struct lane_of_row {
    const layer_norm_job &job;
    range run;
    piece<N> held = {};

    __device__ lane_of_row(const layer_norm_job &of, int64_t row)
        : job(of), run(run_of_row(of.tiles, row)) {
        if (N * threadIdx.x < run.count) {
            held = read(N * threadIdx.x);
        }
    }

    __device__ piece<N> read(int64_t column) const {
        fetched<N> x = fetch<N>(job.x, run.first + column);
        pack<N> dy = BACKWARD ? load_pack<N>(job.dy, run.first + column) : pack<N>{};
        return {unpack(x, job.x.dtype), dy};
    }

    /* Calls `use(column, piece, whether it is the one held)`. */
    template <class Use> __device__ void each(Use use) const {
        if (N * threadIdx.x < run.count) {
            use(N * threadIdx.x, held, true);
        }
        if constexpr (WIDE) {
#pragma unroll 1
            for (int64_t c = N * (blockDim.x + threadIdx.x); c < run.count; c += N * blockDim.x) {
                use(c, read(c), false);
            }
        }
    }

    __device__ float mean() const {
        float sum = 0;
        each([&](int64_t, const piece<N> &p, bool) {
#pragma unroll
            for (int i = 0; i < N; i++) {
                sum += p.x.of[i];
            }
        });
        return across_lanes(sum, sum_of()) / float(job.tiles.columns);
    }

    __device__ float scale(float squares) const {
        return rsqrtf(squares * job.share + job.epsilon);
    }
};

template <int N, bool WIDE> static __global__ void ROW_WISE layer_norm(layer_norm_job job) {
    lane_of_row<N, WIDE, false> lane(job, own_row());
    float mean = lane.mean();
    float squares = 0;
    lane.each([&](int64_t, const piece<N> &p, bool) {
#pragma unroll
        for (int i = 0; i < N; i++) {
            squares += (p.x.of[i] - mean) * (p.x.of[i] - mean);
        }
    });
    float scale = lane.scale(across_lanes(squares, sum_of()));
    lane.each([&](int64_t column, const piece<N> &p, bool) {
        pack<N> weight = load_pack<N>(job.weight, column);
        pack<N> y = load_pack<N>(job.bias, column);
#pragma unroll
        for (int i = 0; i < N; i++) {
            y.of[i] += (p.x.of[i] - mean) * scale * weight.of[i];
        }
        put(job.to, lane.run.first + column, y);
    });
}

template <int N> __device__ inline void add_in_memory(float *sums, int64_t at, pack<N> term) {
    add_to(term, load_pack<N>({sums, TRGA_F32}, at));
    store_pack({sums, TRGA_F32}, at, term);
}

/* A block goes through many rows, summing the parameters' gradients in registers. Those of the rest
 * of a WIDE row, which has a block to itself, are summed in the block's partial results. */
template <int N, bool WIDE>
static __global__ void __launch_bounds__(MOST_LANES, WIDE ? 1 : 2)
    layer_norm_backward(layer_norm_job job) {
    const tiling &t = job.tiles;
    float *partials = job.partials + blockIdx.x * 2 * t.columns;
    for (int64_t c = N * (blockDim.x + threadIdx.x); WIDE && c < t.columns; c += N * blockDim.x) {
        store_pack({partials, TRGA_F32}, c, pack<N>{});
        store_pack({partials, TRGA_F32}, t.columns + c, pack<N>{});
    }
    pack<N> dweight = {};
    pack<N> dbias = {};
    for (int64_t row = blockIdx.x * blockDim.y; row < t.rows; row += gridDim.x * blockDim.y) {
        lane_of_row<N, WIDE, true> lane(job, row + threadIdx.y);
        float mean = lane.mean();
        enum { SQUARES, LEVEL, SLOPE };
        float sums[3] = {};
        lane.each([&](int64_t column, const piece<N> &p, bool) {
            pack<N> pull = product(p.dy, load_pack<N>(job.weight, column));
#pragma unroll
            for (int i = 0; i < N; i++) {
                float apart = p.x.of[i] - mean;
                sums[SQUARES] += apart * apart;
                sums[LEVEL] += pull.of[i];
                sums[SLOPE] += pull.of[i] * apart;
            }
        });
        fold_lanes(sums, sum_of());
        float scale = lane.scale(sums[SQUARES]);
        float level = sums[LEVEL] * job.share;
        float slope = sums[SLOPE] * job.share * scale;
        lane.each([&](int64_t column, const piece<N> &p, bool held) {
            pack<N> dx = product(p.dy, load_pack<N>(job.weight, column));
            pack<N> standard;
#pragma unroll
            for (int i = 0; i < N; i++) {
                standard.of[i] = (p.x.of[i] - mean) * scale;
                dx.of[i] = (dx.of[i] - level - standard.of[i] * slope) * scale;
            }
            if (held) {
                add_to(dweight, product(p.dy, standard));
                add_to(dbias, p.dy);
            } else {
                add_in_memory(partials, column, product(p.dy, standard));
                add_in_memory(partials, t.columns + column, p.dy);
            }
            put(job.to, lane.run.first + column, dx);
        });
    }
    leave_partials<MOST_LANES>(job.partials, blockIdx.x, 0, t.columns, dweight.of, dbias.of);
}

/* Rows that cannot be packed are rare, and have the one kernel that takes any length. */
static int variant_of(const tiling &t) {
    return t.width == 1 ? 0 : t.columns > t.lanes * PACK ? 1 : 2;
}

cudaError_t launch_layer_norm(const layer_norm_job *job, cudaStream_t queue) {
    void (*const kernels[])(layer_norm_job) = {layer_norm<1, true>, layer_norm<PACK, true>,
                                               layer_norm<PACK, false>};
    const tiling &t = job->tiles;
    return launch(kernels[variant_of(t)], row_grid(t), block_of(t), queue, *job);
}

cudaError_t launch_layer_norm_backward(const layer_norm_job *job, cudaStream_t queue) {
    void (*const kernels[])(layer_norm_job) = {layer_norm_backward<1, true>,
                                               layer_norm_backward<PACK, true>,
                                               layer_norm_backward<PACK, false>};
    const tiling &t = job->tiles;
    return launch(kernels[variant_of(t)], unsigned(t.parts), block_of(t), queue, *job);
}
