/* The two products that attention is made of, on tiles of tokens in shared memory: on Tensor Cores
 * for a half type, and in plain FP32.
 *
 * A warp has 16 rows of each result, in registers, as a run of the 16x8 results of multiply_blocks.
 * So what one product gives is already where the next wants it. */
#ifndef TRIGA_BACKENDS_CUDA_KERNELS_ATTENTION_TILES_CUH
#define TRIGA_BACKENDS_CUDA_KERNELS_ATTENTION_TILES_CUH

#include "backends/cuda/kernels/tensor_core.cuh"

constexpr int DEPTH = 64; /* the features of a head that a tile holds */
constexpr int WARP_TOKENS = 16;

template <int COLUMNS> using strip = float[COLUMNS / 8][4];

/* Where `strip[n][i]` is in the block's result. */
__device__ inline int strip_row(int i) {
    return int(threadIdx.x / WARP * WARP_TOKENS + threadIdx.x % WARP / 4) + i / 2 * 8;
}

__device__ inline int strip_column(int n, int i) {
    return 8 * n + int(threadIdx.x % 4 * 2) + i % 2;
}

/* What a tile is a copy of. The rest of the tile is zeros, and so are masked rows. */
struct region {
    cuda_operand tensor;
    int64_t start, row_stride;
    int rows, depth;
    bool packed;
    const int64_t *mask;

    __device__ bool holds(int row, int column) const {
        return row < rows && column < depth;
    }

    __device__ bool shows(int row, int column) const {
        return holds(row, column) && (mask == nullptr || mask[row] != 0);
    }

    __device__ int64_t at(int row, int column) const {
        return start + row * row_stride + column;
    }
};

/* Rows are 16 bytes longer than their contents, which keeps them in different banks. */
template <trga_dtype HALF> struct alignas(16) tile {
    static constexpr int TOKENS = 64;
    static constexpr int THREADS = TOKENS / WARP_TOKENS * WARP;
    unsigned short of[TOKENS][DEPTH + 8];

    __device__ void fill(const region &from) {
        constexpr int ROWS_AT_ONCE = THREADS / (DEPTH / PACK);
        const unsigned short *halves = static_cast<const unsigned short *>(from.tensor.data);
        int first = int(threadIdx.x) / (DEPTH / PACK);
        int column = int(threadIdx.x) % (DEPTH / PACK) * PACK;
        uint4 packs[TOKENS / ROWS_AT_ONCE];
        bool shown[TOKENS / ROWS_AT_ONCE]; /* applied later, so that no load waits for the mask */
#pragma unroll
        for (int i = 0; i < TOKENS / ROWS_AT_ONCE; i++) {
            int row = first + i * ROWS_AT_ONCE;
            shown[i] = from.shows(row, column);
            packs[i] = from.holds(row, column)
                           ? *reinterpret_cast<const uint4 *>(halves + from.at(row, column))
                           : uint4{0, 0, 0, 0};
        }
#pragma unroll
        for (int i = 0; i < TOKENS / ROWS_AT_ONCE; i++) {
            *reinterpret_cast<uint4 *>(&of[first + i * ROWS_AT_ONCE][column]) =
                shown[i] ? packs[i] : uint4{0, 0, 0, 0};
        }
    }

    /* sums += this other' */
    __device__ void add_dots(strip<TOKENS> &sums, const tile &other, int depth) const {
        int lane = int(threadIdx.x) % WARP;
#pragma unroll
        for (int k = 0; k < DEPTH; k += 16) {
            if (k >= depth) {
                break;
            }
            unsigned a[4];
            load_blocks<false>(
                a, &of[threadIdx.x / WARP * WARP_TOKENS + lane % 16][k + lane / 16 * 8]);
#pragma unroll
            for (int n = 0; n < TOKENS / 8; n += 2) {
                unsigned b[4];
                load_blocks<false>(b, &other.of[8 * n + lane % 8 + lane / 16 * 8][k + (lane & 8)]);
                multiply_blocks<HALF>(sums[n], a, b[0], b[1]);
                multiply_blocks<HALF>(sums[n + 1], a, b[2], b[3]);
            }
        }
    }

    /* sums += weights this */
    __device__ void add_weighted(strip<DEPTH> &sums, const strip<TOKENS> &weights) const {
        int lane = int(threadIdx.x) % WARP;
#pragma unroll
        for (int k = 0; k < TOKENS / 8; k += 2) {
            const unsigned a[] = {pair_of<HALF>(weights[k][0], weights[k][1]),
                                  pair_of<HALF>(weights[k][2], weights[k][3]),
                                  pair_of<HALF>(weights[k + 1][0], weights[k + 1][1]),
                                  pair_of<HALF>(weights[k + 1][2], weights[k + 1][3])};
#pragma unroll
            for (int n = 0; n < DEPTH / 8; n += 2) {
                unsigned b[4];
                load_blocks<true>(b, &of[8 * k + lane % 16][8 * n + lane / 16 * 8]);
                multiply_blocks<HALF>(sums[n], a, b[0], b[1]);
                multiply_blocks<HALF>(sums[n + 1], a, b[2], b[3]);
            }
        }
    }

    /* An element at an even column, and the next. */
    __device__ static void store_two(const region &to, int row, int column, float a, float b) {
        int64_t at = to.at(row, column);
        if (to.tensor.dtype == HALF) {
            static_cast<unsigned *>(to.tensor.data)[at / 2] = pair_of<HALF>(a, b);
        } else {
            store(to.tensor, at, a);
            store(to.tensor, at + 1, b);
        }
    }
};

template <> struct alignas(16) tile<TRGA_F32> {
    static constexpr int TOKENS = 32;
    static constexpr int THREADS = TOKENS / WARP_TOKENS * WARP;
    float of[TOKENS][DEPTH + 4];

    __device__ void fill(const region &from) {
        if (!from.packed) {
#pragma unroll 1
            for (int i = int(threadIdx.x); i < TOKENS * DEPTH; i += THREADS) {
                int row = i / DEPTH;
                int column = i % DEPTH;
                of[row][column] =
                    from.shows(row, column) ? load(from.tensor, from.at(row, column)) : 0;
            }
            return;
        }
        int column = int(threadIdx.x) % (DEPTH / PACK) * PACK;
        for (int row = int(threadIdx.x) / (DEPTH / PACK); row < TOKENS;
             row += THREADS / (DEPTH / PACK)) {
            pack<PACK> p = from.shows(row, column)
                               ? load_pack<PACK>(from.tensor, from.at(row, column))
                               : pack<PACK>{};
            store_pack({of[row], TRGA_F32}, column, p);
        }
    }

    __device__ float4 four(int row, int column) const {
        return *reinterpret_cast<const float4 *>(&of[row][column]);
    }

    __device__ void add_dots(strip<TOKENS> &sums, const tile &other, int depth) const {
#pragma unroll 2
        for (int k = 0; k < depth; k += 4) {
#pragma unroll
            for (int i = 0; i < TOKENS / 2; i++) {
                float4 a = four(strip_row(i % 4), k);
                float4 b = other.four(strip_column(i / 4, i % 4), k);
                float &sum = sums[i / 4][i % 4];
                sum = fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
            }
        }
    }

    /* A row of weights is spread over four lanes. */
    __device__ void add_weighted(strip<DEPTH> &sums, const strip<TOKENS> &weights) const {
#pragma unroll 1
        for (int holder = 0; holder < 4; holder++) {
            int lane = int(threadIdx.x % WARP / 4 * 4) + holder;
#pragma unroll
            for (int k = 0; k < TOKENS / 4; k++) {
                float top = __shfl_sync(WHOLE_WARP, weights[k / 2][k % 2], lane);
                float bottom = __shfl_sync(WHOLE_WARP, weights[k / 2][2 + k % 2], lane);
                const float *row = of[k / 2 * 8 + 2 * holder + k % 2];
#pragma unroll
                for (int n = 0; n < DEPTH / 8; n++) {
                    float2 b = *reinterpret_cast<const float2 *>(row + strip_column(n, 0));
                    sums[n][0] += top * b.x;
                    sums[n][1] += top * b.y;
                    sums[n][2] += bottom * b.x;
                    sums[n][3] += bottom * b.y;
                }
            }
        }
    }

    __device__ static void store_two(const region &to, int row, int column, float a, float b) {
        store(to.tensor, to.at(row, column), a);
        if (column + 1 < to.depth) {
            store(to.tensor, to.at(row, column + 1), b);
        }
    }
};

#endif
