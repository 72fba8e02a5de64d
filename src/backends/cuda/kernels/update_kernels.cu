#include "backends/cuda/kernels/common.cuh"
#include "backends/cuda/kernels/update.h"

/* The last row that begins at or before the chunk, which passes over empty ones. */
__device__ inline update_row row_of(const update_table &table, int64_t chunk) {
    int low = 0;
    for (int high = table.row_count - 1; low < high;) {
        int middle = (low + high + 1) / 2;
        if (table.rows[middle].first_chunk <= chunk) {
            low = middle;
        } else {
            high = middle - 1;
        }
    }
    return table.rows[low];
}

__device__ inline cuda_operand tensor_of(const update_table &table, const update_row &row,
                                         int role) {
    return {table.first_row[role] + row.offsets[role],
            role == ROLE_PARAMETER ? row.dtype : TRGA_F32};
}

template <int N> struct width { static constexpr int value = N; };

/* Calls `visit(width, row, at)` for this thread's packs, and for its elements after the last. */
template <class Visit> __device__ inline void visit_chunks(const update_table &table, Visit visit) {
    for (int64_t chunk = blockIdx.x; chunk < table.chunk_count; chunk += gridDim.x) {
        update_row row = row_of(table, chunk);
        int64_t first = (chunk - row.first_chunk) * UPDATE_CHUNK;
        int count = int(min_i64(row.elements - first, UPDATE_CHUNK));
        int packed = count / PACK * PACK;
        for (int i = PACK * int(threadIdx.x); i < packed; i += PACK * BLOCK_THREADS) {
            visit(width<PACK>(), row, first + i);
        }
        if (packed + int(threadIdx.x) < count) {
            visit(width<1>(), row, first + packed + threadIdx.x);
        }
    }
}

/* ---- The gradient norm. It is in FP64, so only a gradient that is not finite overflows it ---- */

static __global__ void sum_squares(const __grid_constant__ squares_job job) {
    double sum = 0;
    visit_chunks(job.table, [&](auto n, const update_row &row, int64_t at) {
        constexpr int N = decltype(n)::value;
        pack<N> x = load_pack<N>(tensor_of(job.table, row, ROLE_GRADIENT), at);
#pragma unroll
        for (int i = 0; i < N; i++) {
            sum += double(x.of[i]) * x.of[i];
        }
    });
    sum = block_reduce(sum, sum_of());
    if (threadIdx.x == 0) {
        *(gridDim.x == 1 ? job.sum : &job.partial_sums[blockIdx.x]) = sum;
    }
}

/* The same on every GPU, so that all ranks get the same bits and decide alike. */
EVERYWHERE int squares_blocks(const squares_job &job) {
    return int(min_i64(max_i64(job.table.chunk_count, 1), MOST_SQUARES_BLOCKS));
}

static __global__ void total_squares(const __grid_constant__ squares_job job) {
    double sum = 0;
    for (int i = int(threadIdx.x); i < squares_blocks(job); i += BLOCK_THREADS) {
        sum += job.partial_sums[i];
    }
    sum = block_reduce(sum, sum_of());
    if (threadIdx.x == 0) {
        *job.sum = sum;
    }
}

cudaError_t launch_sum_of_squares(const squares_job *job, cudaStream_t queue) {
    int blocks = squares_blocks(*job);
    cudaError_t result = launch(sum_squares, unsigned(blocks), BLOCK_THREADS, queue, *job);
    return result == cudaSuccess && blocks > 1
               ? launch(total_squares, 1, BLOCK_THREADS, queue, *job)
               : result;
}

/* ---- The decision ---- */

static __global__ void decide(const __grid_constant__ decision_job job) {
    step_figures figures = {*job.squares, *job.loss, *job.lr, job.count_count > 0};
    for (int i = 0; i < job.count_count; i++) {
        figures.counts_are_zero = figures.counts_are_zero && job.counts[i] == 0;
    }
    update_state state = *job.state;
    decide_step(&state, &job.rule, figures);
    *job.next = state;
}

cudaError_t launch_decision(const decision_job *job, cudaStream_t queue) {
    return launch(decide, 1, 1, queue, *job);
}

/* ---- The optimizers, by their number of moments ---- */

template <int MOMENTS>
__device__ inline void step_element(const optimizer_job &job, const update_state &s,
                                    const update_row &row, float gradient, float &parameter,
                                    float &mean, float &square) {
    float decay = row.weight_decay * parameter;
    float direction = gradient * s.gradient_scale + (job.decoupled ? 0 : decay);
    if constexpr (MOMENTS == 1) {
        mean = job.beta1 * mean + direction;
        direction = job.nesterov ? direction + job.beta1 * mean : mean;
    } else if constexpr (MOMENTS == 2) {
        mean += job.rest1 * (direction - mean);
        square = job.beta2 * square + job.rest2 * direction * direction;
        direction = mean / (sqrtf(square) * s.moment_scale + job.epsilon);
    }
    float step = s.step_size * direction + (job.decoupled ? float(s.lr) * decay : 0);
    parameter = row.keeps_zeros && parameter == 0 ? 0 : parameter - step;
}

template <int MOMENTS> static __global__ void optimize(const __grid_constant__ optimizer_job job) {
    const update_state state = *job.state;
    if (state.skip) {
        return;
    }
    visit_chunks(job.table, [&](auto n, const update_row &row, int64_t at) {
        constexpr int N = decltype(n)::value;
        pack<N> x[ROLE_COUNT] = {};
        /* The parameter comes last, since to widen it is to wait for it. */
        x[ROLE_GRADIENT] = load_pack<N>(tensor_of(job.table, row, ROLE_GRADIENT), at);
#pragma unroll
        for (int role = ROLE_PARAMETER + MOMENTS; role >= ROLE_PARAMETER; role--) {
            x[role] = load_pack<N>(tensor_of(job.table, row, role), at);
        }
#pragma unroll
        for (int i = 0; i < N; i++) {
            step_element<MOMENTS>(job, state, row, x[ROLE_GRADIENT].of[i], x[ROLE_PARAMETER].of[i],
                                  x[ROLE_MEAN].of[i], x[ROLE_SQUARE].of[i]);
        }
#pragma unroll
        for (int role = ROLE_PARAMETER; role <= ROLE_PARAMETER + MOMENTS; role++) {
            store_pack(tensor_of(job.table, row, role), at, x[role]);
        }
    });
}

cudaError_t launch_optimizer(const optimizer_job *job, cudaStream_t queue) {
    const update_table &table = job->table;
    return launch(table.first_row[ROLE_SQUARE] != nullptr ? optimize<2>
                  : table.first_row[ROLE_MEAN] != nullptr ? optimize<1>
                                                          : optimize<0>,
                  blocks_for(table.chunk_count, 1), BLOCK_THREADS, queue, *job);
}
