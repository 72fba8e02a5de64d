/* The runtime's copies and fills. */
#include <stdlib.h>
#include <string.h>

#include "cuda/sim/memory.h"
#include "cuda/sim/work.h"

enum { PAGEABLE = -1 };

typedef struct copy {
    char *to;
    const char *from;
    size_t bytes;
    bool to_pageable;
    bool from_pageable;
    char *queued; /* the host's bytes as they were, or NULL */
} copy;

static int owner_of(const void *address) {
    const allocation *a = allocation_near(address);
    if (a == NULL && in_region(address)) {
        sim_violation("a copy at %p, which is not allocated", address);
    }
    return a != NULL ? a->owner : PAGEABLE;
}

static bool on_device(int owner) {
    return owner != PAGEABLE && owner != PINNED;
}

static void run_copy(const void *arguments) {
    const copy *c = arguments;
    const char *from =
        c->from_pageable && c->queued != NULL ? c->queued : sim_read(c->from, c->bytes);
    if (c->queued != NULL && memcmp(from, c->queued, c->bytes) != 0) {
        sim_violation("pinned memory was changed before its copy to the device had run");
    }
    if (from < c->to + c->bytes && c->to < from + c->bytes) {
        sim_violation("a copy's source and destination overlap");
    }
    memcpy(c->to_pageable ? c->to : sim_write(c->to, c->bytes), from, c->bytes);
    free(c->queued);
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    LOCKED;
    sim_stream *s = stream_checked(stream, __func__);
    if (count == 0) {
        return cudaSuccess;
    }
    int to = owner_of(dst);
    int from = owner_of(src);
    enum cudaMemcpyKind actual =
        on_device(from) ? (on_device(to) ? cudaMemcpyDeviceToDevice : cudaMemcpyDeviceToHost)
                        : (on_device(to) ? cudaMemcpyHostToDevice : cudaMemcpyHostToHost);
    if (actual == cudaMemcpyHostToHost || (kind != cudaMemcpyDefault && kind != actual)) {
        sim_violation("a copy's pointers are not of the kinds that it says");
    }
    copy c = {dst, src, count, to == PAGEABLE, from == PAGEABLE, NULL};
    if (s->capture != NULL && (c.to_pageable || c.from_pageable)) {
        sim_violation("a copy of pageable memory during a capture");
    }
    if (s->capture == NULL && !on_device(from)) {
        c.queued = memcpy(must_allocate(count), src, count);
    }
    counted.pageable_bytes += c.from_pageable ? (int64_t)count : 0;
    counted.pinned_bytes += from == PINNED ? (int64_t)count : 0;
    counted.beside_bytes += from == PINNED && !s->has_launched ? (int64_t)count : 0;
    counted.download_bytes += on_device(to) ? 0 : (int64_t)count;
    stream_submit(s, &(task){"a copy", run_copy, NULL, &c, sizeof c, true});
    return c.to_pageable ? cudaStreamSynchronize(s) : cudaSuccess;
}

/* It waits for itself, but like the real one is not behind any non-blocking stream's work. */
cudaError_t cudaMemcpy(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind) {
    LOCKED;
    sim_forbid_in_capture(__func__);
    sim_stream *s = stream_open(sim_device());
    cudaError_t result = cudaMemcpyAsync(dst, src, count, kind, s);
    wait_for(&s->clock);
    stream_close(s);
    return result;
}

typedef struct fill {
    void *to;
    int byte;
    size_t bytes;
} fill;

static void run_fill(const void *arguments) {
    const fill *f = arguments;
    memset(sim_write(f->to, f->bytes), f->byte, f->bytes);
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream) {
    LOCKED;
    sim_stream *s = stream_checked(stream, __func__);
    if (count > 0 && owner_of(devPtr) != s->device) {
        sim_violation("a fill on device %d of the host's memory or another device's", s->device);
    }
    fill f = {devPtr, value, count};
    if (count > 0) {
        stream_submit(s, &(task){"a fill", run_fill, NULL, &f, sizeof f, true});
    }
    return cudaSuccess;
}
