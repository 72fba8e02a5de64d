#include "backends/cuda/stream.h"

#include <sched.h>
#include <time.h>

#include "backends/cuda/shared.h"
#include "backends/cuda/staging.h"

static trga_status set_up(cuda_stream *s) {
    TRY(cuda_enter(s->base.device));
    CUDA_TRY(s, cudaStreamCreateWithFlags(&s->queue, cudaStreamNonBlocking));
    CUDA_TRY(s, cudaEventCreateWithFlags(&s->marker, cudaEventDisableTiming));
    return TRGA_OK;
}

trga_status cuda_stream_create(stream **created, const device *d, int threads, bool crowded) {
    (void)threads;
    (void)crowded;
    *created = NULL;
    cuda_stream *s = NULL;
    TRY(ALLOCATE(s, 1));
    s->base.device = d;
    trga_status status = set_up(s);
    if (status != TRGA_OK) {
        cuda_stream_destroy(&s->base);
        return status;
    }
    *created = &s->base;
    return TRGA_OK;
}

void cuda_stream_destroy(stream *base) {
    cuda_stream *s = as_cuda(base);
    if (s != NULL && s->queue != NULL && cudaSetDevice(base->device->index) == cudaSuccess) {
        (void)cudaStreamSynchronize(s->queue);
        shared_release_all(s);
        staging_free(s->staging);
        cuda_release(base->device, s->combining);
        if (s->marker != NULL) {
            (void)cudaEventDestroy(s->marker);
        }
        (void)cudaStreamDestroy(s->queue);
    }
    memory_free(s);
}

static double seconds_now(void) {
    struct timespec now;
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* A watched wait spins while it is short, and then naps. */
trga_status cuda_wait(cuda_stream *s, cudaEvent_t reached) {
    if (s->watch == NULL) {
        return cuda_check(cudaEventSynchronize(reached), s->base.device, "running its work");
    }
    double start = seconds_now();
    cudaError_t result = cudaSuccess;
    while ((result = cudaEventQuery(reached)) == cudaErrorNotReady) {
        double waited = seconds_now() - start;
        TRY(s->watch->check(s->watch, waited));
        if (waited < 0.01) {
            (void)sched_yield();
        } else {
            (void)nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
        }
    }
    return cuda_check(result, s->base.device, "running its work");
}

trga_status cuda_synchronize(stream *base) {
    cuda_stream *s = as_cuda(base);
    TRY(cuda_enter(base->device));
    CUDA_TRY(s, cudaEventRecord(s->marker, s->queue));
    return cuda_wait(s, s->marker);
}

/* ---- Events ---- */

typedef struct cuda_event {
    event base;
    cudaEvent_t own;
} cuda_event;

trga_status cuda_event_create(event **created, const device *d) {
    *created = NULL;
    TRY(cuda_enter(d));
    cuda_event *e = NULL;
    TRY(ALLOCATE(e, 1));
    e->base.device = d;
    trga_status status =
        cuda_check(cudaEventCreateWithFlags(&e->own, cudaEventDisableTiming), d, "making an event");
    if (status != TRGA_OK) {
        memory_free(e);
        return status;
    }
    *created = &e->base;
    return TRGA_OK;
}

void cuda_event_destroy(event *e) {
    if (e != NULL) {
        (void)cudaEventDestroy(((cuda_event *)e)->own);
        memory_free(e);
    }
}

trga_status cuda_event_record(stream *s, event *e) {
    TRY(cuda_enter(s->device));
    return cuda_check(cudaEventRecord(((cuda_event *)e)->own, as_cuda(s)->queue), s->device,
                      "recording an event");
}

trga_status cuda_event_await(stream *s, event *e) {
    TRY(cuda_enter(s->device));
    return cuda_check(cudaStreamWaitEvent(as_cuda(s)->queue, ((cuda_event *)e)->own, 0), s->device,
                      "awaiting an event");
}

/* ---- Copies ---- */

/* A copy to pageable memory blocks the host with no deadline, so the waiting is done first. */
trga_status cuda_download(stream *s, void *to, const device_memory *from, uint64_t bytes) {
    TRY(cuda_synchronize(s));
    return bytes == 0 ? TRGA_OK
                      : cuda_check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost,
                                                   as_cuda(s)->queue),
                                   s->device, "copying to the host");
}

trga_status cuda_copy(stream *s, device_memory *to, const device_memory *from, uint64_t bytes) {
    TRY(cuda_enter(s->device));
    return bytes == 0
               ? TRGA_OK
               : cuda_check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, as_cuda(s)->queue),
                            s->device, "copying");
}

trga_status cuda_zero(stream *s, device_memory *to, uint64_t bytes) {
    TRY(cuda_enter(s->device));
    return bytes == 0
               ? TRGA_OK
               : cuda_check(cudaMemsetAsync(to, 0, bytes, as_cuda(s)->queue), s->device, "zeroing");
}

/* ---- Recording ---- */

/* Thread-local, so that other ranks and the program around may go on calling CUDA. */
trga_status cuda_record_begin(stream *s) {
    TRY(cuda_enter(s->device));
    return cuda_check(cudaStreamBeginCapture(as_cuda(s)->queue, cudaStreamCaptureModeThreadLocal),
                      s->device, "capturing a step");
}

trga_status cuda_record_end(recording **made, stream *s) {
    cudaGraph_t captured = NULL;
    cudaGraphExec_t ready = NULL;
    cudaError_t result = cudaStreamEndCapture(as_cuda(s)->queue, &captured);
    if (result == cudaSuccess && made != NULL) {
        result = cudaGraphInstantiateWithFlags(&ready, captured,
                                               cudaGraphInstantiateFlagUseNodePriority);
        *made = result == cudaSuccess ? (recording *)ready : NULL;
    }
    if (captured != NULL) {
        (void)cudaGraphDestroy(captured);
    }
    return cuda_check(result, s->device, "capturing a step");
}

trga_status cuda_replay(stream *s, recording *r) {
    TRY(cuda_enter(s->device));
    return cuda_check(cudaGraphLaunch((cudaGraphExec_t)r, as_cuda(s)->queue), s->device,
                      "replaying a step");
}

/* CUDA lets a replay that is under way finish first. */
void cuda_recording_free(stream *s, recording *r) {
    (void)s;
    (void)cudaGraphExecDestroy((cudaGraphExec_t)r);
}
