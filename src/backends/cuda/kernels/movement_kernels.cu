#include "backends/cuda/kernels/movement.h"
#include "backends/cuda/kernels/route.cuh"

constexpr int IN_FLIGHT = 4; /* units that a thread reads before it writes any */
constexpr int BLOCK_UNITS = IN_FLIGHT * BLOCK_THREADS;

template <class Unit> static __global__ void move(const __grid_constant__ move_job job) {
    const move_part &part = job.parts[blockIdx.y];
    for (int64_t first = int64_t(blockIdx.x) * BLOCK_UNITS + threadIdx.x; first < part.count;
         first += int64_t(gridDim.x) * BLOCK_UNITS) {
        Unit units[IN_FLIGHT] = {};
        int64_t to[IN_FLIGHT] = {};
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) {
            if (first + i * BLOCK_THREADS < part.count) {
                route_offsets at = route_seek(part.order, first + i * BLOCK_THREADS);
                units[i] = static_cast<const Unit *>(part.from)[at.from];
                to[i] = at.to;
            }
        }
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) {
            if (first + i * BLOCK_THREADS < part.count) {
                static_cast<Unit *>(part.to)[to[i]] = units[i];
            }
        }
    }
}

/* A warp reads down a tile and writes across it. The spare column spreads it over the banks. */
template <class Unit> static __global__ void transpose(const __grid_constant__ transpose_job job) {
    constexpr int WARPS = BLOCK_THREADS / MOVE_TILE;
    __shared__ Unit tile[MOVE_TILE][MOVE_TILE + 1];
    int lane = int(threadIdx.x % MOVE_TILE);
    int warp = int(threadIdx.x / MOVE_TILE);
    const route &order = job.tiles.order;
    for (int64_t index = blockIdx.x; index < job.tiles.count; index += gridDim.x) {
        route_offsets corner = route_seek(order, index);
        int64_t rest = index;
        int64_t width = job.across.length - split_off(rest, order.axes[0]) * MOVE_TILE;
        int64_t height = job.down.length - split_off(rest, order.axes[1]) * MOVE_TILE;
        const Unit *from = static_cast<const Unit *>(job.tiles.from) + corner.from;
        Unit *to = static_cast<Unit *>(job.tiles.to) + corner.to;
#pragma unroll
        for (int i = 0; i < MOVE_TILE; i += WARPS) {
            if (warp + i < width && lane < height) {
                tile[warp + i][lane] = from[(warp + i) * job.across.from + lane];
            }
        }
        __syncthreads();
#pragma unroll
        for (int i = 0; i < MOVE_TILE; i += WARPS) {
            if (lane < width && warp + i < height) {
                to[(warp + i) * job.down.to + lane * job.across.to] = tile[lane][warp + i];
            }
        }
        __syncthreads();
    }
}

cudaError_t launch_move(const move_job *job, cudaStream_t queue) {
    int64_t longest = 0;
    for (int i = 0; i < job->part_count; i++) {
        longest = max_i64(longest, job->parts[i].count);
    }
    int bytes = job->unit_bytes;
    return launch(bytes == 16  ? move<uint4>
                  : bytes == 8 ? move<uint64_t>
                  : bytes == 4 ? move<uint32_t>
                  : bytes == 2 ? move<uint16_t>
                               : move<uint8_t>,
                  dim3(blocks_for(longest, BLOCK_UNITS), unsigned(job->part_count)), BLOCK_THREADS,
                  queue, *job);
}

cudaError_t launch_transpose(const transpose_job *job, cudaStream_t queue) {
    int bytes = job->unit_bytes;
    return launch(bytes == 8   ? transpose<uint64_t>
                  : bytes == 4 ? transpose<uint32_t>
                  : bytes == 2 ? transpose<uint16_t>
                               : transpose<uint8_t>,
                  blocks_for(job->tiles.count, 1), BLOCK_THREADS, queue, *job);
}
