/* Objects of the libraries, such as handles and plans, that a stream's kernels share. A model has
 * the same shapes many times over, and planning one can take milliseconds. */
#ifndef TRIGA_BACKENDS_CUDA_SHARED_H
#define TRIGA_BACKENDS_CUDA_SHARED_H

#include "backends/cuda/stream.h"

typedef struct shared_kind {
    size_t key_size; /* keys are compared by their bytes, so their padding must be zeroed */
    size_t size;

    /* Fills a zeroed object. After a failure too, it is given to `destroy`. */
    trga_status (*make)(void *object, const void *key, cuda_stream *s);
    void (*destroy)(void *object);
} shared_kind;

/* Finds or makes the object with this key, and counts a use of it. Objects are destroyed when their
 * last use is given back, or else with the stream, the newest first. */
trga_status shared_take(void **object, cuda_stream *s, const shared_kind *kind, const void *key);
void shared_give_back(cuda_stream *s, void *object);

void shared_release_all(cuda_stream *s);

#endif
