/* The runtime's streams and events. */
#include <stdlib.h>

#include "cuda/sim/graph.h"

typedef struct CUevent_st {
    int device;
    sim_point point;
} sim_event;

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags) {
    LOCKED;
    if (flags != cudaStreamNonBlocking) {
        sim_violation("a stream that waits for the default stream of the program around");
    }
    cudaError_t result = start_runtime();
    *pStream = result == cudaSuccess ? stream_open(sim_device()) : NULL;
    counted.live_objects += result == cudaSuccess;
    return result;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned flags, int priority) {
    (void)priority;
    return cudaStreamCreateWithFlags(pStream, flags);
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority) {
    if (leastPriority != NULL) {
        *leastPriority = 0;
    }
    if (greatestPriority != NULL) {
        *greatestPriority = -5;
    }
    return start_runtime();
}

static sim_stream *outside_capture(cudaStream_t stream, const char *call) {
    if (stream_checked(stream, call)->capture != NULL) {
        sim_violation("%s during a capture", call);
    }
    return stream;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    LOCKED;
    stream_close(outside_capture(stream, __func__));
    counted.live_objects--;
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    LOCKED;
    sim_forbid_in_capture(__func__);
    wait_for(&outside_capture(stream, __func__)->clock);
    return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
    LOCKED;
    sim_forbid_in_capture(__func__);
    return poll_for(&outside_capture(stream, __func__)->clock) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaDeviceSynchronize(void) {
    LOCKED;
    sim_forbid_in_capture(__func__);
    wait_for_device(sim_device());
    return cudaSuccess;
}

/* ---- Events ---- */

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    (void)flags;
    LOCKED;
    *event = must_allocate(sizeof **event);
    (*event)->device = sim_device();
    counted.live_objects++;
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    LOCKED;
    if (event == NULL) {
        sim_violation("cudaEventDestroy of no event");
    }
    free(event);
    counted.live_objects--;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    LOCKED;
    if (stream_checked(stream, __func__)->device != event->device) {
        sim_violation("an event of device %d is recorded on a stream of another device, %d",
                      event->device, stream->device);
    }
    event->point = stream_point(stream);
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    (void)flags;
    LOCKED;
    stream_follow(stream_checked(stream, __func__), &event->point);
    return cudaSuccess;
}

static const sim_clock *for_the_host(const sim_event *event, const char *call) {
    sim_forbid_in_capture(call);
    if (event->point.capture != 0) {
        sim_violation("%s of an event that was last recorded in a capture", call);
    }
    return &event->point.clock;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    LOCKED;
    wait_for(for_the_host(event, __func__));
    return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    LOCKED;
    return poll_for(for_the_host(event, __func__)) ? cudaSuccess : cudaErrorNotReady;
}
