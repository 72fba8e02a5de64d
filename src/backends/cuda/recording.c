#include "backends/cuda/recording.h"

struct recording {
    cudaGraphExec_t graph; /* NULL once it has been dropped */
    bool has_exchange;
    recording *older; /* of the same stream */
};

/* Thread-local, so that other ranks and the program around may go on calling CUDA. */
trga_status cuda_record_begin(stream *base) {
    cuda_stream *s = as_cuda(base);
    TRY(cuda_enter(base->device));
    TRY(cuda_check(cudaStreamBeginCapture(s->queue, cudaStreamCaptureModeThreadLocal), base->device,
                   "capturing a step"));
    s->capturing = true;
    s->captured_exchange = false;
    return TRGA_OK;
}

static trga_status instantiate(recording **made, cuda_stream *s, cudaGraph_t captured) {
    recording *r = NULL;
    TRY(ALLOCATE(r, 1));
    trga_status status = cuda_check(
        cudaGraphInstantiateWithFlags(&r->graph, captured, cudaGraphInstantiateFlagUseNodePriority),
        s->base.device, "capturing a step");
    if (status != TRGA_OK) {
        memory_free(r);
        return status;
    }
    r->has_exchange = s->captured_exchange;
    r->older = s->recordings;
    *made = s->recordings = r;
    return TRGA_OK;
}

trga_status cuda_record_end(recording **made, stream *base) {
    cuda_stream *s = as_cuda(base);
    cudaGraph_t captured = NULL;
    s->capturing = false;
    trga_status status =
        cuda_check(cudaStreamEndCapture(s->queue, &captured), base->device, "capturing a step");
    status = status == TRGA_OK && made != NULL ? instantiate(made, s, captured) : status;
    if (captured != NULL) {
        (void)cudaGraphDestroy(captured);
    }
    return status;
}

/* The host stays at most two replays, which may be one step, ahead of one that waits for other
 * ranks. That keeps the device busy, and the host out of a launch that blocks on a full queue,
 * where nothing watches. */
trga_status cuda_replay(stream *base, recording *r) {
    cuda_stream *s = as_cuda(base);
    TRY(cuda_enter(base->device));
    if (r->graph == NULL) {
        return FAIL(TRGA_ERROR_RANK,
                    "%s cannot replay a step, since its ranks have been disconnected",
                    base->device->name);
    }
    if (r->has_exchange) {
        cudaEvent_t reused = s->before_previous;
        s->before_previous = s->before_latest;
        s->before_latest = reused;
        CUDA_TRY(s, cudaEventRecord(s->before_latest, s->queue));
    }
    TRY(cuda_check(cudaGraphLaunch(r->graph, s->queue), base->device, "replaying a step"));
    return r->has_exchange ? cuda_wait(s, s->before_previous) : TRGA_OK;
}

/* CUDA lets a replay that is under way finish first. */
static void drop(recording *r) {
    if (r->graph != NULL) {
        (void)cudaGraphExecDestroy(r->graph);
        r->graph = NULL;
    }
}

void cuda_drop_exchanges(cuda_stream *s) {
    for (recording *r = s->recordings; r != NULL; r = r->older) {
        if (r->has_exchange) {
            drop(r);
        }
    }
}

void cuda_recording_free(stream *s, recording *r) {
    recording **link = &as_cuda(s)->recordings;
    while (*link != r) {
        link = &(*link)->older;
    }
    *link = r->older;
    drop(r);
    memory_free(r);
}
