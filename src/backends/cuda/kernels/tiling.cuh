/* Walking and reducing the rows and the columns of a tiling. */
#ifndef TRIGA_BACKENDS_CUDA_KERNELS_TILING_CUH
#define TRIGA_BACKENDS_CUDA_KERNELS_TILING_CUH

#include "backends/cuda/kernels/outlet.cuh"
#include "backends/cuda/kernels/tiling.h"

#define TILED __launch_bounds__(TILE_THREADS, RESIDENT_TILES)
#define ROW_WISE __launch_bounds__(MOST_LANES, 2)

inline dim3 block_of(const tiling &t) {
    return dim3(unsigned(t.lanes), unsigned(t.depth));
}

/* Calls `use(i, get(i))` for i = first, first + step... below `end`, with the gets of TURNS turns
 * ahead of their uses. */
template <int TURNS, class Get, class Use>
__device__ inline void sweep(int64_t first, int64_t end, int64_t step, Get get, Use use) {
    for (; first + (TURNS - 1) * step < end; first += TURNS * step) {
        decltype(get(first)) held[TURNS];
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            held[turn] = get(first + turn * step);
        }
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            use(first + turn * step, held[turn]);
        }
    }
#pragma unroll 1
    for (; first < end; first += step) {
        use(first, get(first));
    }
}

template <int N> struct fetched_pair { fetched<N> first, second; };

/* ---- Down the columns ---- */

inline dim3 column_grid(const tiling &t) {
    return dim3(unsigned(ceil_div(t.columns / t.width, t.lanes)), unsigned(t.parts));
}

template <int N> __device__ inline int64_t own_column() {
    return N * grid_thread();
}

/* Over the thread's share of the rows. */
template <int TURNS, class Get, class Use>
__device__ inline void sweep_down(int64_t rows, Get get, Use use) {
    sweep<TURNS>(blockIdx.y * blockDim.y + threadIdx.y, rows, gridDim.y * blockDim.y, get, use);
}

/* Folds what the threads have for each of the block's columns, which begin at `first`, and has one
 * of them call `emit(column, result)` for each below `end`. Every thread calls it. */
template <int THREADS, class T, int N, class Combine, class Emit>
static __device__ inline void fold_down(const T (&own)[N], int64_t first, int64_t end,
                                        Combine combine, Emit emit) {
    __shared__ T staged[N][THREADS + 4]; /* so that neighbouring columns are in different banks */
    unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
    __syncthreads(); /* an earlier call's readers are done */
#pragma unroll
    for (int i = 0; i < N; i++) {
        staged[i][thread] = own[i];
    }
    __syncthreads();
    for (unsigned c = thread; c < N * blockDim.x && first + c < end; c += blockDim.x * blockDim.y) {
        const T *column = &staged[c % N][c / N];
        T result = column[0];
        for (unsigned row = 1; row < blockDim.y; row++) {
            result = combine(result, column[row * blockDim.x]);
        }
        emit(first + c, result);
    }
}

/* Sums a thread's two arrays into row `part` of the [parts][2][columns] of a totals_job. */
template <int THREADS, class T, int N>
__device__ inline void leave_partials(void *partials, int64_t part, int64_t first, int64_t columns,
                                      const T (&one)[N], const T (&other)[N]) {
    T *to = static_cast<T *>(partials) + part * 2 * columns;
    auto emit = [&](int64_t column, T sum) { to[column] = sum; };
    fold_down<THREADS>(one, first, columns, sum_of(), emit);
    to += columns;
    fold_down<THREADS>(other, first, columns, sum_of(), emit);
}

/* ---- Along the rows ---- */

inline dim3 row_grid(const tiling &t) {
    return dim3(unsigned(ceil_div(t.rows, t.depth)));
}

__device__ inline int64_t own_row() {
    return int64_t(blockIdx.x) * blockDim.y + threadIdx.y;
}

/* Folds each element over the lanes of a row, who all get the results. Every thread calls it. */
template <class T, int COUNT, class Combine>
static __device__ inline void fold_lanes(T (&values)[COUNT], Combine combine) {
    __shared__ T of_warps[MOST_LANES / WARP][COUNT];
#pragma unroll
    for (unsigned distance = 1; distance < WARP; distance *= 2) {
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            T other = __shfl_xor_sync(WHOLE_WARP, values[i], int(distance));
            values[i] = distance < blockDim.x ? combine(values[i], other) : values[i];
        }
    }
    unsigned warps = blockDim.x / WARP;
    if (warps <= 1) {
        return;
    }
    T(*of_row)[COUNT] = of_warps + threadIdx.y * warps;
    __syncthreads(); /* an earlier call's readers are done */
    for (int i = 0; i < COUNT && threadIdx.x % WARP == 0; i++) {
        of_row[threadIdx.x / WARP][i] = values[i];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        values[i] = of_row[0][i];
#pragma unroll 1
        for (unsigned warp = 1; warp < warps; warp++) {
            values[i] = combine(values[i], of_row[warp][i]);
        }
    }
}

template <class T, class Combine> __device__ inline T across_lanes(T value, Combine combine) {
    T values[] = {value};
    fold_lanes(values, combine);
    return values[0];
}

template <int N> __device__ constexpr int width_of(const pack<N> &) {
    return N;
}

/* Gives a lane its share of a run, in rising order: `single(offset)` for the few elements at the
 * ends, and `packs(first, end, step)` for the aligned ones between, wherever the run begins. */
template <class Single, class Packs>
__device__ inline void share_run(range run, Single single, Packs packs) {
    int64_t end = run.first + run.count;
    int64_t packed = min_i64((run.first + PACK - 1) & -PACK, end);
    int64_t packed_end = max_i64(end & -PACK, packed);
    auto singly = [&](int64_t first, int64_t last) {
#pragma unroll 1
        for (int64_t at = first + threadIdx.x; at < last; at += blockDim.x) {
            single(at);
        }
    };
    singly(run.first, packed);
    packs(packed + PACK * threadIdx.x, packed_end, PACK * blockDim.x);
    singly(packed_end, end);
}

/* Calls `use(offset, pack)`, with packs of both widths, for a lane's share of a run of x. */
template <class Use> __device__ inline void visit_run(cuda_operand x, range run, Use use) {
    share_run(
        run, [&](int64_t at) { use(at, load_pack<1>(x, at)); },
        [&](int64_t first, int64_t end, int64_t step) {
            sweep<3>(
                first, end, step, [&](int64_t at) { return fetch<PACK>(x, at); },
                [&](int64_t at, const fetched<PACK> &f) { use(at, unpack(f, x.dtype)); });
        });
}

/* A row's elements; none for one past the last, whose threads must still take part in folds. */
__device__ inline range run_of_row(const tiling &t, int64_t row) {
    return {row * t.columns, row < t.rows ? t.columns : 0};
}

#endif
