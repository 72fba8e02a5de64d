/* Memory, copies and reductions for devices in the host's memory. */
#include "backends/host.h"

#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "base/system.h"

trga_status host_describe(trga_device_info *info, const device *d) {
    memory_status memory = system_memory();
    *info = (trga_device_info){.size = sizeof *info,
                               .name = d->name,
                               .description = system_cpu_name(),
                               .features = "portable",
                               .kernels = "portable",
                               .cores = system_core_count(),
                               .total_memory = memory.total,
                               .free_memory = memory.free};
    return TRGA_OK;
}

trga_status host_allocate(device_memory **memory, const device *d, uint64_t bytes) {
    *memory = memory_allocate_aligned(bytes < SIZE_MAX ? (size_t)bytes : SIZE_MAX);
    if (*memory == NULL) {
        error_prefix("%s", d->name);
        return TRGA_ERROR_MEMORY;
    }
    system_advise_huge_pages(*memory, (size_t)bytes);
    return TRGA_OK;
}

void host_release(const device *d, device_memory *memory) {
    (void)d;
    memory_free(memory);
}

trga_status host_synchronize(stream *s) {
    (void)s;
    return TRGA_OK;
}

trga_status host_event_create(event **created, const device *d) {
    TRY(ALLOCATE(*created, 1));
    (*created)->device = d;
    return TRGA_OK;
}

void host_event_destroy(event *e) {
    memory_free(e);
}

trga_status host_event_record(stream *s, event *e) {
    (void)e;
    return host_synchronize(s);
}

trga_status host_event_await(stream *s, event *e) {
    (void)e;
    return host_synchronize(s);
}

trga_status host_copy(stream *s, device_memory *to, const device_memory *from, uint64_t bytes) {
    (void)s;
    if (bytes > 0 && to != from) {
        memcpy(to, from, (size_t)bytes);
    }
    return TRGA_OK;
}

trga_status host_upload(stream *s, device_memory *to, const void *from, uint64_t bytes) {
    return host_copy(s, to, from, bytes);
}

trga_status host_download(stream *s, void *to, const device_memory *from, uint64_t bytes) {
    return host_copy(s, to, from, bytes);
}

trga_status host_zero(stream *s, device_memory *to, uint64_t bytes) {
    (void)s;
    if (bytes > 0) {
        memset(to, 0, (size_t)bytes);
    }
    return TRGA_OK;
}

/* A block's running result stays in the first-level cache, so that each source is read from memory
 * once and each destination written once, after all the sources that it may overwrite. */
enum { BLOCK_BYTES = 4096 };

/* Integers are added as `sum_type`, which wraps. A NaN wins every comparison, as in PyTorch. */
#define DEFINE_COMBINE(name, type, sum_type, is_nan)                                               \
    static void name##_fold(type result[restrict], const type next[restrict], int64_t count,       \
                            trga_reduction reduction) {                                            \
        for (int64_t i = 0; reduction == TRGA_SUM && i < count; i++) {                             \
            result[i] = (type)((sum_type)result[i] + (sum_type)next[i]);                           \
        }                                                                                          \
        for (int64_t i = 0; reduction == TRGA_MAX && i < count; i++) {                             \
            result[i] = next[i] > result[i] || is_nan(next[i]) ? next[i] : result[i];              \
        }                                                                                          \
        for (int64_t i = 0; reduction == TRGA_MIN && i < count; i++) {                             \
            result[i] = next[i] < result[i] || is_nan(next[i]) ? next[i] : result[i];              \
        }                                                                                          \
    }                                                                                              \
                                                                                                   \
    static trga_status name(const combination *what, int64_t first, int64_t end) {                 \
        _Alignas(MEMORY_ALIGNMENT) type result[BLOCK_BYTES / sizeof(type)];                        \
        for (int64_t at = first; at < end; at += COUNT_OF(result)) {                               \
            int64_t count = min_i64(COUNT_OF(result), end - at);                                   \
            size_t bytes = (size_t)count * sizeof(type);                                           \
            memcpy(result, (const type *)what->from[0] + at, bytes);                               \
            for (int i = 1; i < what->from_count; i++) {                                           \
                name##_fold(result, (const type *)what->from[i] + at, count, what->reduction);     \
            }                                                                                      \
            for (int i = 0; i < what->to_count; i++) {                                             \
                memcpy((type *)what->to[i] + at, result, bytes);                                   \
            }                                                                                      \
        }                                                                                          \
        return TRGA_OK;                                                                            \
    }

#define NEVER(x) false

DEFINE_COMBINE(combine_f32, float, float, isnan)
DEFINE_COMBINE(combine_f64, double, double, isnan)
DEFINE_COMBINE(combine_i32, int32_t, uint32_t, NEVER)
DEFINE_COMBINE(combine_i64, int64_t, uint64_t, NEVER)

trga_status host_combine_part(stream *s, const combination *what, range part) {
    int64_t end = part.first + part.count;
    switch (what->dtype) {
    case TRGA_F32:
        return combine_f32(what, part.first, end);
    case TRGA_F64:
        return combine_f64(what, part.first, end);
    case TRGA_I32:
        return combine_i32(what, part.first, end);
    case TRGA_I64:
        return combine_i64(what, part.first, end);
    default:
        return FAIL(TRGA_ERROR_UNSUPPORTED, "%s can reduce only F32, F64, I32 and I64 elements",
                    s->device->name);
    }
}

trga_status host_combine(stream *s, const combination *what) {
    return host_combine_part(s, what, (range){0, what->count});
}
