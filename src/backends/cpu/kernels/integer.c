/* Between floats and bytes, and pooling of bytes. */
#include "ops/integer.h"

#include <string.h>

#include "backends/cpu/chain.h"
#include "ops/pool.h"
#include "ops/scalar_functions.h"

enum { PIECE_ELEMENTS = 1024 };

static int zero_of(const cpu_call *call) {
    return *(const int *)call->node->attributes;
}

static int64_t result_elements(const cpu_call *call) {
    return shape_elements(output_shape(call->node, 0));
}

/* ---- Floats to bytes ---- */

static void scale_rows(const void *context, range rows, int worker) {
    (void)worker;
    const cpu_call *call = context;
    int64_t length = scaled_row_length(input_shape(call->node, 0));
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        float largest = 0;
        for (int64_t done = 0; done < length; done += PIECE_ELEMENTS) {
            float buffer[PIECE_ELEMENTS];
            int64_t count = min_i64(PIECE_ELEMENTS, length - done);
            floats x = floats_at(input_floats(call, 0), row * length + done);
            largest = greatest(
                largest, call->integers->largest(staged_input(call->isa, x, count, buffer), count));
        }
        ((float *)call->outputs[0])[row] = scale_for(largest, byte_levels(zero_of(call)));
    }
}

static void launch_scales(const cpu_call *call) {
    workers_run(call->workers, result_elements(call),
                grain_of(scaled_row_length(input_shape(call->node, 0))), scale_rows, call);
}

const cpu_kernel cpu_row_scales = {.launch = launch_scales};

static void quantize_lines(const void *context, range lines, int worker) {
    (void)worker;
    const cpu_call *call = context;
    range elements = line_elements(lines, result_elements(call));
    int64_t per_scale = result_elements(call) / shape_elements(input_shape(call->node, 1));
    for (int64_t at = elements.first, end = at + elements.count; at < end;) {
        int64_t count = min_i64(end - at, per_scale - at % per_scale);
        call->integers->quantize((uint8_t *)call->outputs[0] + at,
                                 (const float *)call->inputs[0] + at, count,
                                 ((const float *)call->inputs[1])[at / per_scale], zero_of(call));
        at += count;
    }
}

static void launch_quantize(const cpu_call *call) {
    run_by_lines(call, result_elements(call), quantize_lines);
}

const cpu_kernel cpu_quantize = {.launch = launch_quantize};

/* ---- Bytes to floats ---- */

static trga_status prepare_floats(cpu_planning *p) {
    chain_plan(p->plan, p);
    return TRGA_OK;
}

static void float_lines(const void *context, range lines, int worker) {
    (void)worker;
    const cpu_call *call = context;
    range elements = line_elements(lines, result_elements(call));
    int flip = input_type(call->node, 0)->dtype == TRGA_I8 ? SIGNED_ZERO : 0;
    for (int64_t done = 0; done < elements.count; done += PIECE_ELEMENTS) {
        float buffer[PIECE_ELEMENTS];
        range piece = {elements.first + done, min_i64(PIECE_ELEMENTS, elements.count - done)};
        call->integers->to_float(buffer, (const uint8_t *)call->inputs[0] + piece.first,
                                 piece.count, flip, flip + zero_of(call));
        chain_finish(call->plan, call, piece, buffer);
    }
}

static void launch_floats(const cpu_call *call) {
    run_by_lines(call, result_elements(call), float_lines);
}

const cpu_kernel cpu_to_float = {sizeof(chain), prepare_floats, launch_floats, chain_can_follow};

/* ---- Pooling ---- */

static void take_maxima(uint8_t *y, const pooled_window *w, const cpu_call *call) {
    memset(y, 0, (size_t)w->channels);
    for (int64_t row = 0; row < w->rows; row++) {
        for (int64_t column = 0; column < w->columns; column++) {
            call->integers->keep_greater(y, w->corner + row * w->line_bytes + column * w->channels,
                                         w->channels);
        }
    }
}

static void pool_lines(const void *context, range lines, int worker) {
    (void)worker;
    const cpu_call *call = context;
    const integer_pool_attributes *pool = call->node->attributes;
    const int64_t *from = input_shape(call->node, 0)->dims;
    const int64_t *to = output_shape(call->node, 0)->dims;
    uint8_t *y = (uint8_t *)call->outputs[0] + lines.first * to[3] * to[1];
    pooled_window w = {.channels = from[1], .line_bytes = from[3] * from[1]};
    for (int64_t line = lines.first; line < lines.first + lines.count; line++) {
        pool_span rows = pool_span_at(&pool->window, 0, line % to[2], from[2]);
        const uint8_t *top =
            (const uint8_t *)call->inputs[0] + (line / to[2] * from[2] + rows.first) * w.line_bytes;
        w.rows = rows.end - rows.first;
        for (int64_t x = 0; x < to[3]; x++, y += to[1]) {
            pool_span columns = pool_span_at(&pool->window, 1, x, from[3]);
            w.corner = top + columns.first * w.channels;
            w.columns = columns.end - columns.first;
            w.divisor = rows.padded * columns.padded;
            if (call->node->input_count == 1) {
                take_maxima(y, &w, call);
            } else {
                call->integers->average(y, &w, *(const float *)call->inputs[1], pool->zero);
            }
        }
    }
}

static void launch_pool(const cpu_call *call) {
    const int64_t *to = output_shape(call->node, 0)->dims;
    workers_run(call->workers, to[0] * to[2], grain_of(to[3] * to[1]), pool_lines, call);
}

const cpu_kernel cpu_integer_pool = {.launch = launch_pool};
