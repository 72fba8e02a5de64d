#include "backends/cuda/kernels/common.cuh"
#include "cuda/doubles/planted.h"

static __device__ void mirror(const planted_job &job, unsigned t) {
    __shared__ float row[PLANTED_THREADS];
    if (job.kind != PLANTED_STALE_MIRROR || t < PLANTED_THREADS / 2) {
        row[t] = job.x[t];
    }
    if (job.kind != PLANTED_RACY_MIRROR) {
        __syncthreads();
    }
    job.y[t] = row[PLANTED_THREADS - 1 - t];
}

static __global__ void planted(planted_job job) {
    unsigned t = threadIdx.x;
    switch (job.kind) {
    case PLANTED_COPY:
        job.y[t] = job.x[t];
        break;
    case PLANTED_VECTOR_COPY:
        if (t < PLANTED_THREADS / 4) {
            reinterpret_cast<float4 *>(job.y)[t] = reinterpret_cast<const float4 *>(job.x)[t];
        }
        break;
    case PLANTED_EARLY_EXIT:
    case PLANTED_TWO_BARRIERS:
        if (t < WARP) { /* NOLINT(bugprone-branch-clone): two barriers are the fault */
            __syncthreads();
        } else if (job.kind == PLANTED_TWO_BARRIERS) {
            __syncthreads();
        }
        break;
    case PLANTED_LONELY_SHUFFLE:
        if (t == 0) {
            job.y[0] = __shfl_sync(WHOLE_WARP, job.x[0], 1);
        }
        __syncthreads();
        break;
    case PLANTED_SUMS:
        job.y[t] = block_reduce(job.x[t], sum_of());
        job.y[t] += __shfl_down_sync(WHOLE_WARP, job.x[t], 1, 8);
        break;
    default:
        mirror(job, t);
    }
}

cudaError_t planted_launch(const planted_job *job, cudaStream_t queue) {
    return launch(planted, dim3(1, job->grid_rows), PLANTED_THREADS, queue, *job);
}
