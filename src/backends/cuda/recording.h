/* The recording of a stream's work as a CUDA graph. */
#ifndef TRIGA_BACKENDS_CUDA_RECORDING_H
#define TRIGA_BACKENDS_CUDA_RECORDING_H

#include "backends/cuda/stream.h"

trga_status cuda_record_begin(stream *base);
trga_status cuda_record_end(recording **made, stream *base);
trga_status cuda_replay(stream *base, recording *r);
void cuda_recording_free(stream *s, recording *r);

/* Destroys the graphs that have collectives, which no communicator of the stream can end before.
 * Their recordings fail from then on. */
void cuda_drop_exchanges(cuda_stream *s);

#endif
