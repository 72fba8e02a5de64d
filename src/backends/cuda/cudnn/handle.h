/* The cuDNN handle of a stream. */
#ifndef TRIGA_BACKENDS_CUDA_CUDNN_HANDLE_H
#define TRIGA_BACKENDS_CUDA_CUDNN_HANDLE_H

#include "backends/cuda/cudnn/graph.h"
#include "backends/cuda/stream.h"

/* It lasts as long as the stream, and so longer than any plan made with it. */
trga_status dnn_target_of(dnn_target *target, cuda_stream *s);

#endif
