#include "backends/cuda/kernels/chain.cuh"

static __global__ void __launch_bounds__(BLOCK_THREADS, 4)
    elementwise(const __grid_constant__ chain c) {
    for (int64_t at = PACK * grid_thread(); at < c.count; at += PACK * grid_threads()) {
        run_chain(c, at, [](pack<PACK> &) {});
    }
}

cudaError_t launch_chain(const chain *c, cudaStream_t queue) {
    return launch(elementwise, blocks_for(ceil_div(c->count, PACK)), BLOCK_THREADS, queue, *c);
}
