#include "backends/cuda/cudnn/handle.h"

#include "backends/cuda/shared.h"

static trga_status make(void *object, const void *key, cuda_stream *s) {
    (void)key;
    dnn_target *target = object;
    TRY(dnn_check(cudnnCreate(&target->handle), "start"));
    return dnn_check(cudnnSetStream(target->handle, s->queue), "take a stream");
}

static void destroy(void *object) {
    const dnn_target *target = object;
    if (target->handle != NULL) {
        (void)cudnnDestroy(target->handle);
    }
}

trga_status dnn_target_of(dnn_target *target, cuda_stream *s) {
    static const shared_kind kind = {0, sizeof(dnn_target), make, destroy};
    void *shared = NULL;
    TRY(shared_take(&shared, s, &kind, NULL));
    *target = *(const dnn_target *)shared;
    return TRGA_OK;
}
