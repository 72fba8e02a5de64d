/* Working on floats of any storage through F32 pieces that stay in the cache. F32 arrays are used
 * where they lie. */
#ifndef TRIGA_BACKENDS_CPU_STAGING_H
#define TRIGA_BACKENDS_CPU_STAGING_H

#include "backends/cpu/kernel.h"
#include "base/half.h"

static inline const float *staged_input(const isa *routines, floats from, int64_t count,
                                        float *buffer) {
    if (from.dtype == TRGA_F32) {
        return from.data;
    }
    routines->widen(buffer, from, count);
    return buffer;
}

/* Where to compute what store_staged is then given. */
static inline float *staged_output(floats to, float *buffer) {
    return to.dtype == TRGA_F32 ? to.data : buffer;
}

static inline void store_staged(const isa *routines, floats to, const float *results,
                                int64_t count) {
    if (results != to.data) {
        routines->narrow(to, results, count);
    }
}

/* A buffer for each thread, in the workspace. */
typedef struct scratch {
    int64_t offset, stride;
} scratch;

static inline scratch scratch_plan(cpu_planning *p, int64_t count) {
    scratch planned = {whole_lines(p->workspace_floats), whole_lines(count)};
    p->workspace_floats = planned.offset + p->threads * planned.stride;
    return planned;
}

/* For staging `count` elements of an operand, which takes none if it is F32. */
static inline scratch scratch_for(cpu_planning *p, const tensor_type *operand, int64_t count) {
    return scratch_plan(p, operand->dtype == TRGA_F32 ? 0 : count);
}

static inline float *scratch_of(const cpu_call *call, scratch planned, int worker) {
    return planned.stride > 0 ? (float *)call->workspace + planned.offset + worker * planned.stride
                              : NULL;
}

static inline float float_at(floats array, int64_t index) {
    if (array.dtype == TRGA_F32) {
        return ((const float *)array.data)[index];
    }
    uint16_t half = ((const uint16_t *)array.data)[index];
    return array.dtype == TRGA_F16 ? f16_to_float(half) : bf16_to_float(half);
}

static inline void set_float(floats array, int64_t index, float number) {
    if (array.dtype == TRGA_F32) {
        ((float *)array.data)[index] = number;
    } else {
        ((uint16_t *)array.data)[index] =
            array.dtype == TRGA_F16 ? f16_from_float(number) : bf16_from_float(number);
    }
}

static inline void fill_floats(floats array, int64_t count, float number) {
    if (array.dtype == TRGA_F32) {
        for (int64_t i = 0; i < count; i++) {
            ((float *)array.data)[i] = number;
        }
        return;
    }
    uint16_t half = 0;
    set_float((floats){&half, array.dtype}, 0, number);
    for (int64_t i = 0; i < count; i++) {
        ((uint16_t *)array.data)[i] = half;
    }
}

#endif
