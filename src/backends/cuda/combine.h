/* Reductions across GPUs, for transports other than NCCL. */
#ifndef TRIGA_BACKENDS_CUDA_COMBINE_H
#define TRIGA_BACKENDS_CUDA_COMBINE_H

#include "backends/cuda/stream.h"

trga_status cuda_combine(stream *s, const combination *what);

#endif
