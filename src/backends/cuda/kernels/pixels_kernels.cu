#include "backends/cuda/kernels/common.cuh"
#include "backends/cuda/kernels/pixels.h"

template <int N> struct alignas(N) byte_pack { uint8_t of[N]; };

/* Indexing an argument by a variable would copy it to local memory. */
__device__ inline float of_channel(const float (&values)[MOST_PIXEL_CHANNELS], int channel) {
    return channel == 0 ? values[0] : channel == 1 ? values[1] : values[2];
}

template <int N> static __global__ void scale_pixels(pixels_job job) {
    for (int64_t at = N * grid_thread(); at < job.count; at += N * grid_threads()) {
        int channel = int(at / job.run % job.scale.channels);
        float mean = of_channel(job.scale.mean, channel);
        float deviation = of_channel(job.scale.deviation, channel);
        byte_pack<N> bytes = *reinterpret_cast<const byte_pack<N> *>(job.bytes + at);
        pack<N> scaled;
#pragma unroll
        for (int i = 0; i < N; i++) {
            scaled.of[i] = pixel_value(bytes.of[i], job.scale.divide_by, mean, deviation);
        }
        store_pack(job.y, at, scaled);
    }
}

cudaError_t launch_pixels(const pixels_job *job, cudaStream_t queue) {
    bool packed = job->run % PACK == 0;
    return launch(packed ? scale_pixels<PACK> : scale_pixels<1>,
                  blocks_for(job->count / (packed ? PACK : 1)), BLOCK_THREADS, queue, *job);
}
