#include "comm/relay/depot.h"

#include <string.h>

#include "backends/host.h"
#include "base/dtype.h"
#include "base/half.h"

enum { BLOCK_ELEMENTS = 1024 };

static trga_status allocate(depot *self, char **memory, uint64_t bytes) {
    if (self->copies != NULL) {
        return stream_backend(self->copies)->allocate_pinned((void **)memory, self->copies, bytes);
    }
    *memory = memory_allocate_aligned((size_t)bytes);
    return *memory != NULL ? TRGA_OK : TRGA_ERROR_MEMORY;
}

static void release(depot *self, char **memory) {
    if (self->copies == NULL) {
        memory_free(*memory);
    } else if (*memory != NULL) {
        stream_backend(self->copies)->release_pinned(self->copies, *memory);
    }
    *memory = NULL;
}

trga_status depot_init(depot *self, const device *d, uint64_t round_bytes) {
    *self = (depot){.gate = PTHREAD_MUTEX_INITIALIZER, .round_bytes = round_bytes};
    if (d != NULL && !d->backend->shares_host) {
        TRY(d->backend->stream_create(&self->copies, d, 1, true));
    }
    TRY(allocate(self, &self->wide, 2 * round_bytes));
    return depot_reserve(self, 2 * round_bytes);
}

void depot_free(depot *self) {
    release(self, &self->memory);
    release(self, &self->wide);
    if (self->copies != NULL) {
        stream_backend(self->copies)->stream_destroy(self->copies);
        self->copies = NULL;
    }
}

trga_status depot_reserve(depot *self, uint64_t bytes) {
    if (bytes > self->capacity) {
        release(self, &self->memory);
        self->capacity = 0;
        TRY(allocate(self, &self->memory, bytes));
        self->capacity = bytes;
    }
    return TRGA_OK;
}

void depot_seal(depot *self) {
    pthread_mutex_lock(&self->gate);
    atomic_store(&self->sealed, true);
    pthread_mutex_unlock(&self->gate);
}

static trga_status enter(depot *self) {
    pthread_mutex_lock(&self->gate);
    if (atomic_load(&self->sealed)) {
        pthread_mutex_unlock(&self->gate);
        return FAIL(TRGA_ERROR_RANK, "a collective was dropped, since this rank has failed");
    }
    return TRGA_OK;
}

static trga_status leave(depot *self, trga_status status) {
    if (self->copies != NULL && status == TRGA_OK) {
        status = stream_backend(self->copies)->synchronize(self->copies);
    }
    pthread_mutex_unlock(&self->gate);
    return status;
}

size_t depot_width(const collective *what) {
    return dtype_size(what->as_bf16 ? TRGA_BF16 : what->dtype);
}

static uint64_t bytes_of(const collective *what, int64_t elements) {
    return (uint64_t)elements * dtype_size(what->dtype);
}

trga_status depot_fetch(depot *self, void *to, const collective *what, range elements) {
    if (elements.count == 0) {
        return TRGA_OK;
    }
    const device_memory *from = device_offset(what->from, bytes_of(what, elements.first));
    uint64_t bytes = bytes_of(what, elements.count);
    stream *s = self->copies;
    TRY(enter(self));
    if (s != NULL) {
        TRY(leave(self,
                  stream_backend(s)->download(s, what->as_bf16 ? self->wide : to, from, bytes)));
        bf16_from_floats(to, self->wide, what->as_bf16 ? (size_t)elements.count : 0);
        return TRGA_OK;
    }
    if (what->as_bf16) {
        bf16_from_floats(to, from, (size_t)elements.count);
    } else {
        memcpy(to, from, (size_t)bytes);
    }
    return leave(self, TRGA_OK);
}

static trga_status upload(depot *self, const collective *what, range elements, const void *from) {
    device_memory *to = device_offset(what->to, bytes_of(what, elements.first));
    stream *s = self->copies;
    TRY(enter(self));
    return leave(self, (s != NULL ? stream_backend(s)->upload
                                  : host_upload)(s, to, from, bytes_of(what, elements.count)));
}

trga_status depot_deliver(depot *self, const collective *what, range elements, const void *from) {
    if (elements.count == 0) {
        return TRGA_OK;
    }
    if (what->as_bf16) {
        bf16_to_floats(self->wide, from, (size_t)elements.count);
    }
    return upload(self, what, elements, what->as_bf16 ? self->wide : from);
}

static void sum_bf16(float *sums, int64_t elements, const void *const *terms, int count) {
    float next[BLOCK_ELEMENTS];
    for (int64_t at = 0; at < elements; at += BLOCK_ELEMENTS) {
        size_t length = (size_t)min_i64(BLOCK_ELEMENTS, elements - at);
        bf16_to_floats(sums + at, (const uint16_t *)terms[0] + at, length);
        for (int term = 1; term < count; term++) {
            bf16_to_floats(next, (const uint16_t *)terms[term] + at, length);
            for (size_t i = 0; i < length; i++) {
                sums[(size_t)at + i] += next[i];
            }
        }
    }
}

/* The result is of `what->dtype`. */
static trga_status reduce(void *to, const collective *what, int64_t elements,
                          const void *const *terms, int count) {
    if (what->as_bf16) {
        sum_bf16(to, elements, terms, count);
        return TRGA_OK;
    }
    static const device host = {.name = "the host"};
    device_memory *result = to;
    return host_combine(&(stream){&host},
                        &(combination){.to = &result,
                                       .from = (const device_memory *const *)terms,
                                       .to_count = 1,
                                       .from_count = count,
                                       .count = elements,
                                       .dtype = what->dtype,
                                       .reduction = what->reduction});
}

trga_status depot_deliver_reduced(depot *self, const collective *what, range elements,
                                  const void *const *terms, int count) {
    if (elements.count == 0) {
        return TRGA_OK;
    }
    if (self->copies != NULL) {
        TRY(reduce(self->wide, what, elements.count, terms, count));
        return upload(self, what, elements, self->wide);
    }
    void *to = device_offset(what->to, bytes_of(what, elements.first));
    TRY(enter(self));
    return leave(self, reduce(to, what, elements.count, terms, count));
}

trga_status depot_reduce(depot *self, void *to, const collective *what, int64_t elements,
                         const void *const *terms, int count) {
    TRY(reduce(what->as_bf16 ? self->wide : to, what, elements, terms, count));
    bf16_from_floats(to, self->wide, what->as_bf16 ? (size_t)elements : 0);
    return TRGA_OK;
}
