#include "backends/cuda/staging.h"

#include <string.h>

#include "base/numbers.h"

enum {
    LEAST_STAGING_BYTES = 1 << 20,
    CHUNK_BYTES = 16 << 20,  /* so that the bus starts before a large upload has all been pinned */
    DIRECT_BYTES = 64 << 10, /* below this, a second stream costs more than it hides */
    MOST_CHUNKS = 256
};

typedef struct chunk {
    uint64_t start; /* counted over all the turns of the ring */
    cudaEvent_t used;
} chunk;

typedef struct staging {
    cudaStream_t copies;
    cudaEvent_t arrived;
    char *pinned, *landing;
    uint64_t capacity;
    uint64_t next;          /* as `start` */
    uint64_t oldest, count; /* of the chunks in flight, likewise */
    chunk chunks[MOST_CHUNKS];
} staging;

static void free_rings(staging *r) {
    (void)cudaFreeHost(r->pinned);
    (void)cudaFree(r->landing);
    r->pinned = r->landing = NULL;
    r->capacity = 0;
}

void staging_free(staging *r) {
    if (r == NULL) {
        return;
    }
    free_rings(r);
    for (int i = 0; i < MOST_CHUNKS && r->chunks[i].used != NULL; i++) {
        (void)cudaEventDestroy(r->chunks[i].used);
    }
    if (r->arrived != NULL) {
        (void)cudaEventDestroy(r->arrived);
    }
    if (r->copies != NULL) {
        (void)cudaStreamDestroy(r->copies);
    }
    memory_free(r);
}

static trga_status retire_oldest(cuda_stream *s) {
    staging *r = s->staging;
    TRY(cuda_wait(s, r->chunks[r->oldest % MOST_CHUNKS].used));
    r->oldest++;
    r->count--;
    return TRGA_OK;
}

/* Room for several uploads of this size, so that one step's can be staged during the step before.
 */
static trga_status grow(cuda_stream *s, uint64_t bytes) {
    TRY(s->staging == NULL ? ALLOCATE(s->staging, 1) : TRGA_OK);
    staging *r = s->staging;
    uint64_t wanted = LEAST_STAGING_BYTES;
    while (wanted < MOST_STAGING_BYTES && wanted / 4 < bytes) {
        wanted *= 2;
    }
    if (wanted <= r->capacity) {
        return TRGA_OK;
    }
    if (r->copies == NULL) {
        CUDA_TRY(s, cudaStreamCreateWithFlags(&r->copies, cudaStreamNonBlocking));
    }
    for (int i = -1; i < MOST_CHUNKS; i++) {
        cudaEvent_t *e = i < 0 ? &r->arrived : &r->chunks[i].used;
        CUDA_TRY(s, *e == NULL ? cudaEventCreateWithFlags(e, cudaEventDisableTiming) : cudaSuccess);
    }
    while (r->count > 0) {
        TRY(retire_oldest(s));
    }
    free_rings(r);
    TRY(cuda_check(cudaMallocHost((void **)&r->pinned, wanted), s->base.device,
                   "pinning memory for uploads"));
    TRY(cuda_allocate((device_memory **)&r->landing, s->base.device, wanted));
    r->capacity = wanted;
    r->next = 0;
    return TRGA_OK;
}

static trga_status upload_chunk(cuda_stream *s, void *to, const void *from, uint64_t bytes) {
    staging *r = s->staging;
    uint64_t left = r->capacity - r->next % r->capacity;
    uint64_t start = r->next + (bytes > left ? left : 0);
    while (
        r->count == MOST_CHUNKS ||
        (r->count > 0 && start + bytes - r->chunks[r->oldest % MOST_CHUNKS].start > r->capacity)) {
        TRY(retire_oldest(s));
    }
    uint64_t offset = start % r->capacity;
    memcpy(r->pinned + offset, from, bytes);
    if (bytes < DIRECT_BYTES) {
        CUDA_TRY(s,
                 cudaMemcpyAsync(to, r->pinned + offset, bytes, cudaMemcpyHostToDevice, s->queue));
    } else {
        CUDA_TRY(s, cudaMemcpyAsync(r->landing + offset, r->pinned + offset, bytes,
                                    cudaMemcpyHostToDevice, r->copies));
        CUDA_TRY(s, cudaEventRecord(r->arrived, r->copies));
        CUDA_TRY(s, cudaStreamWaitEvent(s->queue, r->arrived, 0));
        CUDA_TRY(
            s, cudaMemcpyAsync(to, r->landing + offset, bytes, cudaMemcpyDeviceToDevice, s->queue));
    }
    chunk *added = &r->chunks[(r->oldest + r->count++) % MOST_CHUNKS];
    added->start = start;
    r->next = start + (uint64_t)round_up((int64_t)bytes, MEMORY_ALIGNMENT);
    CUDA_TRY(s, cudaEventRecord(added->used, s->queue));
    return TRGA_OK;
}

trga_status cuda_upload(stream *base, device_memory *to, const void *from, uint64_t bytes) {
    cuda_stream *s = as_cuda(base);
    TRY(cuda_enter(base->device));
    TRY(grow(s, bytes));
    for (uint64_t done = 0; done < bytes; done += CHUNK_BYTES) {
        TRY(upload_chunk(s, device_offset(to, done), (const char *)from + done,
                         bytes - done < CHUNK_BYTES ? bytes - done : CHUNK_BYTES));
    }
    return TRGA_OK;
}

trga_status cuda_allocate_pinned(void **memory, stream *s, uint64_t bytes) {
    *memory = NULL;
    TRY(cuda_enter(s->device));
    return cuda_check(cudaMallocHost(memory, bytes), s->device, "pinning memory");
}

void cuda_release_pinned(stream *s, void *memory) {
    if (cudaSetDevice(s->device->index) == cudaSuccess) {
        (void)cudaFreeHost(memory);
    }
}
