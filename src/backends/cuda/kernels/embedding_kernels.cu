#include <utility>

#include "backends/cuda/kernels/embedding.h"
#include "backends/cuda/kernels/tiling.cuh"

template <int N> __device__ inline pack<N> load_row(cuda_operand table, int64_t at) {
    if (table.dtype != TRGA_I8) {
        return load_pack<N>(table, at);
    }
    auto wholes = static_cast<const neighbours<int8_t, N> *>(table.data)[at / N];
    pack<N> p;
#pragma unroll
    for (int i = 0; i < N; i++) {
        p.of[i] = wholes.of[i];
    }
    return p;
}

template <int N> static __global__ void look_up(embedding_job job) {
    for (int64_t at = N * grid_thread(); at < job.count * job.features; at += N * grid_threads()) {
        int64_t id = job.ids[at / job.features];
        bool known = id >= 0 && id < job.rows;
        put(job.to, at,
            known ? load_row<N>(job.table, id * job.features + at % job.features) : filled<N>(NAN));
    }
}

cudaError_t launch_embedding(const embedding_job *job, cudaStream_t queue) {
    return launch_packs(look_up<PACK>, look_up<1>, job->features % PACK == 0,
                        job->count * job->features, queue, *job);
}

/* ---- Sorting. No two keys are equal, so a key's place is the number of lesser ones ---- */

constexpr int MERGE_WAYS = 16;

__device__ inline uint64_t key_of(int64_t row, int64_t place) {
    return uint64_t(row) << 32 | uint64_t(place);
}

__device__ inline int64_t row_of(uint64_t key) {
    return int64_t(key >> 32);
}

__device__ inline int64_t place_of(uint64_t key) {
    return int64_t(key & UINT32_MAX);
}

__device__ inline int64_t count_lesser(const uint64_t *keys, int64_t first, int64_t end,
                                       uint64_t key) {
    int64_t low = first;
    while (low < end) {
        int64_t middle = (low + end) / 2;
        bool lesser = keys[middle] < key;
        low = lesser ? middle + 1 : low;
        end = lesser ? end : middle;
    }
    return low - first;
}

static __global__ void sort_blocks(embedding_backward_job job) {
    __shared__ uint64_t keys[BLOCK_THREADS];
    int64_t place = grid_thread();
    int64_t first = place - threadIdx.x;
    int64_t id = place < job.count ? job.ids[place] : -1;
    bool learns = id >= 0 && id < job.rows && id != job.padding_id;
    uint64_t own = key_of(learns ? id : job.rows, place);
    keys[threadIdx.x] = own;
    __syncthreads();
    if (place < job.count) {
        int lesser = 0;
        for (int i = 0, count = int(min_i64(BLOCK_THREADS, job.count - first)); i < count; i++) {
            lesser += keys[i] < own;
        }
        job.keys[first + lesser] = own;
    }
}

/* Into `spare_keys`. A key has a lane for each of the runs that become one. */
static __global__ void merge_runs(embedding_backward_job job) {
    int64_t at = own_row();
    int64_t merged = at - at % (MERGE_WAYS * job.sorted);
    int64_t first = merged + threadIdx.x * job.sorted;
    uint64_t key = at < job.count ? job.keys[at] : 0;
    auto lesser = count_lesser(job.keys, first, min_i64(first + job.sorted, job.count), key);
    lesser = across_lanes(unsigned(lesser), sum_of());
    if (threadIdx.x == 0 && at < job.count) {
        job.spare_keys[merged + lesser] = key;
    }
}

static __global__ void find_starts(embedding_backward_job job) {
    for (int64_t row = grid_thread(); row <= job.rows; row += grid_threads()) {
        job.starts[row] = uint32_t(count_lesser(job.keys, 0, job.count, key_of(row, 0)));
    }
}

/* ---- Summing ---- */

/* Adds some neighbouring nodes of a level of the tree, whose leaves are level 0. */
template <int N>
__device__ inline void add_nodes(pack<N> &sum, const embedding_backward_job &job, int level,
                                 int64_t first, int64_t end, int64_t feature) {
    cuda_operand from = level == 0 ? job.dy : cuda_operand{job.nodes, TRGA_F32};
    int64_t below = nodes_up_to(job.count, level - 1);
    sweep<4>(
        first, end, 1,
        [&](int64_t i) {
            int64_t row = level == 0 ? place_of(job.keys[i]) : below + i;
            return fetch<N>(from, row * job.features + feature);
        },
        [&](int64_t, const fetched<N> &f) { add_to(sum, unpack(f, from.dtype)); });
}

EVERYWHERE int64_t leaves_of_node(int level) {
    int64_t leaves = 1;
    for (int i = 0; i < level; i++) {
        leaves *= TREE_FAN;
    }
    return leaves;
}

template <int N> static __global__ void sum_level(embedding_backward_job job) {
    int64_t leaves = leaves_of_node(job.level);
    int64_t count = job.count / leaves * job.features;
    float *to = job.nodes + nodes_up_to(job.count, job.level - 1) * job.features;
    for (int64_t at = N * grid_thread(); at < count; at += N * grid_threads()) {
        int64_t node = at / job.features;
        int64_t row = row_of(job.keys[node * leaves]);
        if (row < job.rows && row == row_of(job.keys[(node + 1) * leaves - 1])) {
            pack<N> sum = {};
            add_nodes(sum, job, job.level - 1, node * TREE_FAN, (node + 1) * TREE_FAN,
                      at % job.features);
            store_pack({to, TRGA_F32}, at, sum);
        }
    }
}

/* A run is its ragged ends, and between them a run of the level above. */
template <int N>
__device__ inline pack<N> sum_run(const embedding_backward_job &job, int64_t first, int64_t end,
                                  int64_t feature) {
    pack<N> sum = {};
#pragma unroll 1
    for (int level = 0; first < end; level++) {
        int64_t upper_first = ceil_div(first, TREE_FAN);
        int64_t upper_end = end / TREE_FAN;
        if (level == TREE_LEVELS || upper_first >= upper_end) {
            add_nodes(sum, job, level, first, end, feature);
            break;
        }
        add_nodes(sum, job, level, first, upper_first * TREE_FAN, feature);
        add_nodes(sum, job, level, upper_end * TREE_FAN, end, feature);
        first = upper_first;
        end = upper_end;
    }
    return sum;
}

template <int N> static __global__ void sum_rows(embedding_backward_job job) {
    const outlet &to = job.to;
    bool only_adds = to.addend.data == to.y.data && !to.relu && to.gate.data == nullptr;
    for (int64_t at = N * grid_thread(); at < job.rows * job.features; at += N * grid_threads()) {
        int64_t row = at / job.features;
        int64_t first = job.starts[row];
        int64_t end = job.starts[row + 1];
        if (first < end || !only_adds) {
            put(to, at, sum_run<N>(job, first, end, at - row * job.features));
        }
    }
}

static cudaError_t sort_ids(embedding_backward_job &job, cudaStream_t queue) {
    constexpr int KEYS_PER_BLOCK = BLOCK_THREADS / MERGE_WAYS;
    cudaError_t result =
        launch(sort_blocks, unsigned(max_i64(ceil_div(job.count, BLOCK_THREADS), 1)), BLOCK_THREADS,
               queue, job);
    for (job.sorted = BLOCK_THREADS; result == cudaSuccess && job.sorted < job.count;
         job.sorted *= MERGE_WAYS) {
        result = launch(merge_runs, unsigned(ceil_div(job.count, KEYS_PER_BLOCK)),
                        dim3(MERGE_WAYS, KEYS_PER_BLOCK), queue, job);
        std::swap(job.keys, job.spare_keys);
    }
    return result != cudaSuccess
               ? result
               : launch(find_starts, blocks_for(job.rows + 1), BLOCK_THREADS, queue, job);
}

static cudaError_t sort_and_sum(embedding_backward_job job, cudaStream_t queue) {
    bool packed = job.features % PACK == 0;
    cudaError_t result = sort_ids(job, queue);
    for (job.level = 1; job.level <= TREE_LEVELS; job.level++) {
        int64_t nodes = job.count / leaves_of_node(job.level);
        if (result == cudaSuccess && nodes > 0) {
            result = launch_packs(sum_level<PACK>, sum_level<1>, packed, nodes * job.features,
                                  queue, job);
        }
    }
    return result != cudaSuccess ? result
                                 : launch_packs(sum_rows<PACK>, sum_rows<1>, packed,
                                                job.rows * job.features, queue, job);
}

cudaError_t launch_embedding_backward(const embedding_backward_job *job, cudaStream_t queue) {
    return sort_and_sum(*job, queue);
}
