/* The back end interface: memory, streams, events and kernels of one kind of device. */
#ifndef TRIGA_DEVICE_BACKEND_H
#define TRIGA_DEVICE_BACKEND_H

#include "device/packing.h"
#include "graph/op.h"
#include "triga/collective.h"
#include "triga/profile.h"

typedef struct backend backend;

/* There is one of these per device name, for the life of the process, so == compares them. */
typedef struct device {
    const backend *backend;
    int index;
    char name[24];
} device;

/* An address on a device. It is never defined: only the back end may look behind one. */
typedef struct device_memory device_memory;

static inline device_memory *device_offset(const device_memory *memory, uint64_t bytes) {
    return (device_memory *)((const char *)memory + bytes);
}

/* A queue of work that runs in order, maybe after the call that queued it has returned. One thread
 * uses it at a time. A back end's own struct begins with this one. */
typedef struct stream {
    const device *device;
} stream;

/* A point in a stream that other streams can wait for. Likewise. A wait is for the latest record
 * made before it, and for nothing if there is none. */
typedef struct event {
    const device *device;
} event;

/* Work that a stream has taken down, to be queued again as a whole. */
typedef struct recording recording;

/* A node that a back end has prepared to run. */
typedef struct kernel {
    const node *node;
    const void *plan;       /* the back end's own */
    size_t workspace_bytes; /* scratch that it needs during a launch */
    const char *method;     /* the name of the one that it chose for the op, or NULL */
} kernel;

/* In the order of the node's values. The workspace and every operand of more than one element are
 * aligned to MEMORY_ALIGNMENT. An output shares memory with an input only if they have the same
 * home or the op is `in_place`, and then they coincide exactly. Floats with homes in one slot are
 * as far apart as those are. */
typedef struct kernel_operands {
    device_memory *const *inputs;
    device_memory *const *outputs;
    device_memory *workspace;
} kernel_operands;

/* Each element of every `to` becomes the reduction of that element of every `from`, taken in their
 * order. A `to` may also be a `from`. They lie on any devices of the back end. */
typedef struct combination {
    device_memory *const *to;
    const device_memory *const *from;
    int to_count;
    int from_count;
    int64_t count; /* of elements */
    trga_dtype dtype;
    trga_reduction reduction;
} combination;

struct backend {
    const char *name;
    bool shares_host;     /* its devices divide the host's cores and memory among them */
    bool single_threaded; /* its streams use only the calling thread */

    bool has_tf32;

    /* Its own, which a team of several of its devices uses; or NULL. */
    const struct transport *transport;

    /* How many devices there are; NULL if any number can be had. */
    int (*device_count)(void);

    trga_status (*describe)(trga_device_info *info, const device *d);

    /* Aligned to MEMORY_ALIGNMENT, and not zeroed. */
    trga_status (*allocate)(device_memory **memory, const device *d, uint64_t bytes);
    void (*release)(const device *d, device_memory *memory);

    /* Host memory that its copies reach directly. NULL if it `shares_host`. */
    trga_status (*allocate_pinned)(void **memory, stream *s, uint64_t bytes);
    void (*release_pinned)(stream *s, void *memory);

    /* `threads` counts the calling thread. `crowded` says that the process runs more threads than
     * it has cores, so that they should not spin. */
    trga_status (*stream_create)(stream **created, const device *d, int threads, bool crowded);
    void (*stream_destroy)(stream *s);
    trga_status (*synchronize)(stream *s); /* the host waits for all that is queued */

    trga_status (*event_create)(event **created, const device *d);
    void (*event_destroy)(event *e);
    trga_status (*event_record)(stream *s, event *e);
    trga_status (*event_await)(stream *s, event *e); /* the stream waits, not the host */

    /* The host waits for a point in `s`. NULL if that would be no sooner than `synchronize`. */
    trga_status (*event_synchronize)(stream *s, event *e);

    /* An upload has read its source when it returns; a download is done after `synchronize`. A
     * copy may cross between devices of the back end. */
    trga_status (*upload)(stream *s, device_memory *to, const void *from, uint64_t bytes);
    trga_status (*download)(stream *s, void *to, const device_memory *from, uint64_t bytes);
    trga_status (*copy)(stream *s, device_memory *to, const device_memory *from, uint64_t bytes);
    trga_status (*zero)(stream *s, device_memory *to, uint64_t bytes);
    trga_status (*combine)(stream *s, const combination *what);

    /* Whether it has a kernel for the node with all its fused steps. NULL if it never fuses. */
    bool (*can_fuse)(const stream *s, const node *candidate);

    /* Whether `can_fuse` may be offered a half product with the cast of its input 1 left out. The
     * kernel then rounds that input as it reads it. */
    bool rounds_weights;

    /* Whether the bias of a half product may be cast to that type, where only that lets it fuse. */
    bool rounds_biases;

    /* How its products want a weight of I8 or F32 laid out. For F32 it may have no `panel`, to take
     * the weight as it is. */
    packing (*packing_for)(const stream *s, trga_dtype dtype);

    /* Chooses how `s` will run `k->node`, by shape and hardware and never by timing, and keeps the
     * plan in `plans`. At least one output has elements; an input may have none. */
    trga_status (*prepare)(kernel *k, const stream *s, arena *plans);

    /* Allocates nothing, and gives the same bits every time. */
    trga_status (*launch)(stream *s, const kernel *k, const kernel_operands *operands);

    /* Frees what `prepare` keeps outside `plans`, once the stream is idle. May be NULL. */
    void (*discard)(stream *s, const kernel *k);

    /* For comparisons; each may be NULL. The first is as `prepare`, but with another library's
     * kernel, and leaves `k->plan` NULL if there is none. */
    trga_status (*prepare_rival)(kernel *k, const stream *s, arena *plans);
    trga_status (*measure)(trga_roofline *limits, stream *s);

    /* All NULL, or else: between the first two, launches and a `recordable` transport's collectives
     * are taken down and not run, and the stream is given nothing else. `record_end` ends that even
     * if it fails, and drops the work if `made` is NULL. */
    trga_status (*record_begin)(stream *s);
    trga_status (*record_end)(recording **made, stream *s);
    trga_status (*replay)(stream *s, recording *r);
    void (*recording_free)(stream *s, recording *r);
};

static inline const backend *stream_backend(const stream *s) {
    return s->device->backend;
}

/* Frees memory, if there is any, once the stream is done with it. */
static inline void device_release(stream *s, device_memory **memory) {
    if (*memory != NULL) {
        (void)stream_backend(s)->synchronize(s);
        stream_backend(s)->release(s->device, *memory);
        *memory = NULL;
    }
}

#endif
