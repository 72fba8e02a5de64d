#include "backends/cuda/kernels/common.cuh"
#include "backends/cuda/kernels/fold.h"

/* Integers are added as `Sum`, which wraps. A NaN wins every comparison, as on the host. */
template <class T, class Sum> static __global__ void fold(fold_job job) {
    T *result = static_cast<T *>(job.result);
    for (int64_t i = grid_thread(); i < job.count; i += grid_threads()) {
        T a = result[i];
        T b = static_cast<const T *>(job.next)[i];
        /* NOLINTNEXTLINE(misc-redundant-expression): a test for NaN that integers have too */
        bool wins = (job.reduction == TRGA_MAX ? b > a : b < a) || b != b;
        result[i] = job.reduction == TRGA_SUM ? T(Sum(a) + Sum(b)) : wins ? b : a;
    }
}

cudaError_t launch_fold(const fold_job *job, cudaStream_t queue) {
    return launch(job->dtype == TRGA_F32   ? fold<float, float>
                  : job->dtype == TRGA_F64 ? fold<double, double>
                  : job->dtype == TRGA_I32 ? fold<int32_t, uint32_t>
                                           : fold<int64_t, uint64_t>,
                  blocks_for(job->count), BLOCK_THREADS, queue, *job);
}
