#include "backends/cuda/kernels/conv_weights.h"
#include "backends/cuda/kernels/tensor_core.cuh"

/* Each of a block's eight warps has this much of its tile. */
constexpr int WARP_ROWS = 64;
constexpr int WARP_COLUMNS = 32;

/* One step of one operand, a row for each pixel. The spare pack keeps rows in different banks. */
template <int WIDTH> struct alignas(16) panel { unsigned short of[WEIGHT_STEP][WIDTH + PACK]; };

/* A thread's share of a panel, on its way there: one column of packs, in every STRIDE-th row. */
template <int WIDTH> struct share {
    static constexpr int STRIDE = BLOCK_THREADS / (WIDTH / PACK);
    static constexpr int COUNT = WEIGHT_STEP / STRIDE;
    uint4 packs[COUNT];

    __device__ static int row() {
        return int(threadIdx.x) / (WIDTH / PACK);
    }

    __device__ static int column() {
        return int(threadIdx.x) % (WIDTH / PACK) * PACK;
    }

    __device__ void fetch(int i, bool exists, cuda_operand from, int64_t at) {
        const unsigned short *halves = static_cast<const unsigned short *>(from.data);
        packs[i] = exists ? *reinterpret_cast<const uint4 *>(halves + at) : uint4{0, 0, 0, 0};
    }

    __device__ void put(panel<WIDTH> &to) const {
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            *reinterpret_cast<uint4 *>(&to.of[row() + i * STRIDE][column()]) = packs[i];
        }
    }
};

/* A pixel of y, or a distance between two. Adding these spares the inner loop any division. */
struct place {
    int image, row, column;
};

__device__ inline place place_of(const weights_job &job, int64_t pixel) {
    int64_t line = pixel / job.across.out;
    return {int(line / job.down.out), int(line % job.down.out), int(pixel % job.across.out)};
}

__device__ inline place moved(const weights_job &job, place p, place by) {
    bool next_row = p.column + by.column >= job.across.out;
    bool next_image = p.row + by.row + next_row >= job.down.out;
    return {p.image + by.image + next_image,
            p.row + by.row + next_row - (next_image ? job.down.out : 0),
            p.column + by.column - (next_row ? job.across.out : 0)};
}

template <int ROWS, int COLUMNS> struct reader {
    share<ROWS> dy;
    share<COLUMNS> x;
    int64_t pixel; /* the first of the next step */
    int left;      /* of the slice's, from that one */
    int out_channel, in_channel, tap_row, tap_column;
    bool has_tap;
    place next, stride;

    __device__ reader(const weights_job &job, int first_row, int first_column) {
        pixel = blockIdx.y * job.slice_pixels;
        left = int(min_i64(job.slice_pixels, job.pixels - pixel));
        out_channel = first_row + dy.column();
        in_channel = (first_column + x.column()) % job.in_channels;
        int tap = (first_column + x.column()) / job.in_channels;
        has_tap = tap < job.down.kernel * job.across.kernel;
        tap_row = tap / job.across.kernel * job.down.dilation - job.down.padding;
        tap_column = tap % job.across.kernel * job.across.dilation - job.across.padding;
        next = place_of(job, pixel + x.row());
        stride = place_of(job, x.STRIDE);
    }

    __device__ void fetch(const weights_job &job) {
#pragma unroll
        for (int i = 0; i < share<ROWS>::COUNT; i++) {
            int row = dy.row() + i * dy.STRIDE;
            dy.fetch(i, row < left && out_channel < job.out_channels, job.dy,
                     (pixel + row) * job.out_channels + out_channel);
        }
#pragma unroll
        for (int i = 0; i < share<COLUMNS>::COUNT; i++) {
            int row = next.row * job.down.stride + tap_row;
            int column = next.column * job.across.stride + tap_column;
            bool inside = row >= 0 && row < job.down.in && column >= 0 && column < job.across.in;
            int64_t source = (int64_t(next.image) * job.down.in + row) * job.across.in + column;
            x.fetch(i, has_tap && inside && x.row() + i * x.STRIDE < left, job.x,
                    source * job.in_channels + in_channel);
            next = moved(job, next, stride);
        }
        pixel += WEIGHT_STEP;
        left -= WEIGHT_STEP;
    }
};

using warp_sums = float[WARP_ROWS / 16][WARP_COLUMNS / 8][4];

/* Both panels have the summed axis down their rows, so both are loaded transposed. */
template <trga_dtype HALF, int ROWS, int COLUMNS>
__device__ inline void add_step(warp_sums &sums, const panel<ROWS> &dy, const panel<COLUMNS> &x,
                                int row, int column) {
    int lane = int(threadIdx.x) % WARP;
#pragma unroll
    for (int k = 0; k < WEIGHT_STEP; k += 16) {
        unsigned b[WARP_COLUMNS / 16][4];
#pragma unroll
        for (int n = 0; n < WARP_COLUMNS / 16; n++) {
            load_blocks<true>(b[n], &x.of[k + lane % 16][column + 16 * n + lane / 16 * 8]);
        }
#pragma unroll
        for (int m = 0; m < WARP_ROWS / 16; m++) {
            unsigned a[4];
            load_blocks<true>(a, &dy.of[k + lane % 8 + lane / 16 * 8][row + 16 * m + (lane & 8)]);
#pragma unroll
            for (int n = 0; n < WARP_COLUMNS / 8; n++) {
                multiply_blocks<HALF>(sums[m][n], a, b[n / 2][n % 2 * 2], b[n / 2][n % 2 * 2 + 1]);
            }
        }
    }
}

__host__ __device__ inline int columns_of(const weights_job &job) {
    return job.down.kernel * job.across.kernel * job.in_channels;
}

__device__ inline void write_sums(const weights_job &job, const warp_sums &sums, int first_row,
                                  int first_column) {
    int lane = int(threadIdx.x) % WARP;
    int columns = columns_of(job);
    float *to = job.slices == 1 ? job.dweight
                                : job.partial + int64_t(blockIdx.y) * job.out_channels * columns;
#pragma unroll
    for (int m = 0; m < WARP_ROWS / 8; m++) {
#pragma unroll
        for (int n = 0; n < WARP_COLUMNS / 8; n++) {
            int row = first_row + 8 * m + lane / 4;
            int column = first_column + 8 * n + lane % 4 * 2;
            if (row < job.out_channels && column < columns) {
                *reinterpret_cast<float2 *>(to + int64_t(row) * columns + column) =
                    float2{sums[m / 2][n][m % 2 * 2], sums[m / 2][n][m % 2 * 2 + 1]};
            }
        }
    }
}

/* The next step is fetched while this one is multiplied. */
template <trga_dtype HALF, int ROWS>
static __global__ void __launch_bounds__(BLOCK_THREADS, 2) sum_slice(weights_job job) {
    constexpr int COLUMNS = WEIGHT_TILE_AREA / ROWS;
    __shared__ panel<ROWS> dy[2];
    __shared__ panel<COLUMNS> x[2];
    int tiles_across = (columns_of(job) + COLUMNS - 1) / COLUMNS;
    int first_row = int(blockIdx.x) / tiles_across * ROWS;
    int first_column = int(blockIdx.x) % tiles_across * COLUMNS;
    int warp = int(threadIdx.x) / WARP;
    int row = warp % (ROWS / WARP_ROWS) * WARP_ROWS;
    int column = warp / (ROWS / WARP_ROWS) * WARP_COLUMNS;
    bool busy = first_row + row < job.out_channels && first_column + column < columns_of(job);

    warp_sums sums = {};
    reader<ROWS, COLUMNS> input(job, first_row, first_column);
    input.fetch(job);
    for (int turn = 0; input.left > -WEIGHT_STEP; turn ^= 1) {
        input.dy.put(dy[turn]);
        input.x.put(x[turn]);
        __syncthreads();
        input.fetch(job);
        if (busy) {
            add_step<HALF>(sums, dy[turn], x[turn], row, column);
        }
    }
    write_sums(job, sums, first_row + row, first_column + column);
}

/* The warps of a block share the slices of a run of the gradient between them. */
static __global__ void add_slices(weights_job job) {
    constexpr int WARPS = BLOCK_THREADS / WARP;
    __shared__ pack<PACK> totals[WARPS][WARP];
    int warp = int(threadIdx.x) / WARP;
    int lane = int(threadIdx.x) % WARP;
    int64_t count = int64_t(job.out_channels) * columns_of(job);
    int64_t at = (int64_t(blockIdx.x) * WARP + lane) * PACK;
    pack<PACK> total = {};
    for (int slice = warp; at < count && slice < job.slices; slice += WARPS) {
        pack<PACK> part = load_pack<PACK>({job.partial, TRGA_F32}, slice * count + at);
#pragma unroll
        for (int i = 0; i < PACK; i++) {
            total.of[i] += part.of[i];
        }
    }
    totals[warp][lane] = total;
    __syncthreads();
    at = int64_t(blockIdx.x) * BLOCK_THREADS + threadIdx.x;
    float sum = 0;
    for (int i = 0; i < WARPS; i++) {
        sum += totals[i][threadIdx.x / PACK].of[threadIdx.x % PACK];
    }
    if (at < count) {
        job.dweight[at] = sum;
    }
}

template <trga_dtype HALF> static cudaError_t launch_slices(weights_job job, cudaStream_t queue) {
    return launch(weight_tile_rows(job.out_channels) == 64 ? sum_slice<HALF, 64>
                                                           : sum_slice<HALF, 128>,
                  dim3(unsigned(job.tiles), unsigned(job.slices)), BLOCK_THREADS, queue, job);
}

cudaError_t launch_weight_gradient(const weights_job *job, cudaStream_t queue) {
    cudaError_t result = job->x.dtype == TRGA_BF16 ? launch_slices<TRGA_BF16>(*job, queue)
                                                   : launch_slices<TRGA_F16>(*job, queue);
    if (result != cudaSuccess || job->slices == 1) {
        return result;
    }
    int64_t count = int64_t(job->out_channels) * columns_of(*job);
    return launch(add_slices, unsigned(ceil_div(count, BLOCK_THREADS)), BLOCK_THREADS, queue, *job);
}
