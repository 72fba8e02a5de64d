#include "backends/cuda/kernels/common.cuh"
#include "backends/cuda/kernels/extend_cache.h"

template <int N> static __global__ void extend_cache(cache_job job) {
    int64_t run = job.added * job.features;
    for (int64_t at = N * grid_thread(); at < job.batch * run; at += N * grid_threads()) {
        int64_t start = (at / run * job.capacity + *job.offset) * job.features;
        store_pack(job.cache, start + at % run, load_pack<N>(job.rows, at));
    }
}

cudaError_t launch_extend_cache(const cache_job *job, cudaStream_t queue) {
    bool packed = job->features % PACK == 0;
    return launch(packed ? extend_cache<PACK> : extend_cache<1>,
                  blocks_for(job->batch * job->added * job->features / (packed ? PACK : 1)),
                  BLOCK_THREADS, queue, *job);
}
