/* Streams, events and copies. */
#ifndef TRIGA_BACKENDS_CUDA_STREAM_H
#define TRIGA_BACKENDS_CUDA_STREAM_H

#include "backends/cuda/device.h"

/* A stream that may be waiting for other ranks has one of these, so that no wait for it hangs. */
typedef struct cuda_watch {
    /* Called again and again while the host waits. A failure ends the wait. */
    trga_status (*check)(struct cuda_watch *watch, double seconds_waited);
} cuda_watch;

typedef struct cuda_stream {
    stream base;
    cudaStream_t queue;
    cudaEvent_t marker;       /* for cuda_synchronize */
    cuda_watch *watch;        /* or NULL */
    struct staging *staging;  /* made on first use */
    device_memory *combining; /* likewise, by combine.c */
    struct shared *shared;    /* see shared.h */

    recording *recordings;                      /* the newest */
    cudaEvent_t before_latest, before_previous; /* of the replays that have collectives */
    bool capturing;
    bool captured_exchange;
} cuda_stream;

static inline cuda_stream *as_cuda(const stream *s) {
    return (cuda_stream *)s;
}

/* `CUDA_TRY(s, cudaEventRecord(e, s->queue));` */
#define CUDA_TRY(s, call) TRY(cuda_check(call, (s)->base.device, #call))

trga_status cuda_stream_create(stream **created, const device *d, int threads, bool crowded);
void cuda_stream_destroy(stream *base);

typedef struct cuda_patience {
    double waited, last;
} cuda_patience;

/* Passes time between two polls, and returns the seconds since the first, which is given zeros.
 * Time for which the process was suspended counts as a second at most. */
double cuda_pause(cuda_patience *p);

/* The only way in which the host waits for a device. */
trga_status cuda_wait(cuda_stream *s, cudaEvent_t reached);
trga_status cuda_synchronize(stream *base);

trga_status cuda_event_create(event **created, const device *d);
void cuda_event_destroy(event *e);
trga_status cuda_event_record(stream *s, event *e);
trga_status cuda_event_await(stream *s, event *e);
trga_status cuda_event_synchronize(stream *s, event *e);

trga_status cuda_download(stream *s, void *to, const device_memory *from, uint64_t bytes);
trga_status cuda_copy(stream *s, device_memory *to, const device_memory *from, uint64_t bytes);
trga_status cuda_zero(stream *s, device_memory *to, uint64_t bytes);

#endif
