/* The inner loops of INT8 inference. Each instruction set has one set of them, and another if it
 * may have instructions for dot products of bytes. All give the same bits. */
#ifndef TRIGA_BACKENDS_CPU_INTEGERS_ROUTINES_H
#define TRIGA_BACKENDS_CPU_INTEGERS_ROUTINES_H

#include "backends/cpu/isa.h"
#include "ops/packed.h"

/* Some rows and columns of an op_integer_product. Arrays begin at the block's corner. */
typedef struct integer_block {
    int64_t rows, columns;
    const uint8_t *a;      /* staged */
    const int64_t *a_rows; /* offsets in bytes, the last repeated up to a multiple of TILE_ROWS */
    const int64_t *runs;   /* likewise, from a row */
    int64_t run_count, run_steps;
    const int8_t *b;
    int64_t a_step; /* in bytes, if A is gathered taps, of which each column has its own; else 0 */

    const int32_t *column_sums;
    int32_t shortfall; /* what a staged element lacks of the byte's distance from its zero point */
    const float *multipliers, *offsets;
    const float *row_scales; /* or NULL */
    const uint8_t *residual; /* laid out as C; or NULL */
    float residual_multiplier;
    bool has_ceiling;
    float ceiling;
    int residual_zero, result_zero;
    void *c;
    int64_t c_stride; /* in elements */
} integer_block;

/* A line of a depthwise convolution's input. For each position across the result, and each step
 * along a line of the kernel, `to` gets a 32-bit word per channel, which holds that step's staged
 * elements. */
typedef struct tap_line {
    uint8_t *to;
    int64_t to_step;        /* in bytes, with room for whole vectors */
    const uint8_t *from;    /* NULL if it is all padding */
    const uint8_t *padding; /* a pixel of it */
    const window *window;
    int64_t in_width, out_width, channels;
} tap_line;

/* The pixels under one of a pooling's result. */
typedef struct pooled_window {
    const uint8_t *corner;
    int64_t rows, columns, channels, line_bytes;
    int64_t divisor; /* of an average, which counts the padding */
} pooled_window;

typedef struct integer_routines {
    const char *name;
    packing packing;
    int products_per_cycle; /* roughly */

    /* A staged element is the byte less `shift`, in `staged_size` bytes. */
    int shift, staged_size;
    void (*stage)(void *to, const uint8_t *from, int64_t count);

    void (*gather_taps)(const tap_line *line);

    /* Reads whole steps, so up to one past the end of a run; and of gathered taps, whole panels. */
    void (*multiply)(const integer_block *block);

    /* The same from sums of the bytes as they are, which are laid out as C is. */
    void (*finish)(const integer_block *block, const int32_t *sums);

    float (*largest)(const float *from, int64_t count); /* magnitude, or a NaN */
    void (*quantize)(uint8_t *to, const float *from, int64_t count, float scale, int zero);
    /* Each is (byte ^ flip) - zero. */
    void (*to_float)(float *to, const uint8_t *from, int64_t count, int flip, int zero);
    void (*keep_greater)(uint8_t *to, const uint8_t *from, int64_t count);
    /* Each channel's pooled_average. */
    void (*average)(uint8_t *to, const pooled_window *w, float ratio, int zero);
} integer_routines;

extern const integer_routines integers_avx512_vnni, integers_avx512, integers_avx2;
extern const integer_routines integers_neon_dot, integers_neon, integers_portable;

/* Those that go with an instruction set: with dot products, if allowed and the processor has them.
 */
const integer_routines *integer_routines_for(const isa *routines, bool may_use_dot);

#endif
