#include "backends/cuda/stream.h"

#include <sched.h>
#include <time.h>

#include "backends/cuda/shared.h"
#include "backends/cuda/staging.h"

static trga_status set_up(cuda_stream *s) {
    TRY(cuda_enter(s->base.device));
    CUDA_TRY(s, cudaStreamCreateWithFlags(&s->queue, cudaStreamNonBlocking));
    CUDA_TRY(s, cudaEventCreateWithFlags(&s->marker, cudaEventDisableTiming));
    CUDA_TRY(s, cudaEventCreateWithFlags(&s->before_latest, cudaEventDisableTiming));
    CUDA_TRY(s, cudaEventCreateWithFlags(&s->before_previous, cudaEventDisableTiming));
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
        const cudaEvent_t events[] = {s->marker, s->before_latest, s->before_previous, NULL};
        for (int i = 0; events[i] != NULL; i++) {
            (void)cudaEventDestroy(events[i]);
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

/* It spins while the wait is short, and then naps. */
double cuda_pause(cuda_patience *p) {
    if (p->waited < 0.01) {
        (void)sched_yield();
    } else {
        (void)nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
    }
    double now = seconds_now();
    double passed = p->last > 0 ? now - p->last : 0;
    p->last = now;
    p->waited += passed < 1 ? passed : 1;
    return p->waited;
}

trga_status cuda_wait(cuda_stream *s, cudaEvent_t reached) {
    if (s->watch == NULL) {
        return cuda_check(cudaEventSynchronize(reached), s->base.device, "running its work");
    }
    cuda_patience patience = {0};
    cudaError_t result = cudaSuccess;
    while ((result = cudaEventQuery(reached)) == cudaErrorNotReady) {
        TRY(s->watch->check(s->watch, cuda_pause(&patience)));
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

trga_status cuda_event_synchronize(stream *s, event *e) {
    TRY(cuda_enter(s->device));
    return cuda_wait(as_cuda(s), ((cuda_event *)e)->own);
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
