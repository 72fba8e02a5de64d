/* Laying a weight out for the products, a panel to a task. */
#include <string.h>

#include "backends/cpu/kernel.h"

/* `size` is a constant wherever this is inlined. */
static inline __attribute__((always_inline)) void pack_columns(const cpu_call *call, int64_t group,
                                                               range columns, int64_t size) {
    const packed_attributes *a = call->node->attributes;
    const packed_sizes *s = &a->sizes;
    int64_t depth_stride = size * (a->columns_last ? s->columns : 1);
    int64_t column_stride = size * (a->columns_last ? 1 : s->runs * s->run_length);
    int64_t step = s->order.step;
    const char *from =
        (const char *)call->inputs[0] + (group * s->columns + columns.first) * column_stride;
    char *to = (char *)call->outputs[0] + packed_offset(s, group, columns.first, 0) * size;
    memset(to, 0, (size_t)(packed_depth(s) * s->order.panel * size));
    for (int64_t run = 0; run < s->runs && columns.count > 0; run++) {
        for (int64_t k = 0; k < s->run_length; k += step, to += s->order.panel * step * size) {
            for (int64_t i = 0; i < min_i64(step, s->run_length - k); i++, from += depth_stride) {
                for (int64_t column = 0; column < columns.count; column++) {
                    memcpy(to + (column * step + i) * size, from + column * column_stride,
                           (size_t)size);
                }
            }
        }
    }
}

static void sum_columns(const cpu_call *call, range columns) {
    const packed_attributes *a = call->node->attributes;
    int64_t depth = a->sizes.runs * a->sizes.run_length;
    const int8_t *weight = call->inputs[0];
    for (int64_t column = columns.first; column < columns.first + columns.count; column++) {
        int32_t sum = 0;
        for (int64_t k = 0; k < depth; k++) {
            sum += weight[a->columns_last ? k * a->sizes.columns + column : column * depth + k];
        }
        ((int32_t *)call->outputs[1])[column] = sum;
    }
}

static void pack_panels(const void *context, range panels, int worker) {
    (void)worker;
    const cpu_call *call = context;
    const packed_sizes *s = &((const packed_attributes *)call->node->attributes)->sizes;
    int64_t per_group = s->padded_columns / s->order.panel;
    for (int64_t i = panels.first; i < panels.first + panels.count; i++) {
        range columns = range_block(s->columns, s->order.panel, i % per_group);
        if (input_type(call->node, 0)->dtype == TRGA_F32) {
            pack_columns(call, i / per_group, columns, sizeof(float));
        } else {
            pack_columns(call, i / per_group, columns, 1);
            sum_columns(call, (range){i / per_group * s->columns + columns.first, columns.count});
        }
    }
}

static void launch(const cpu_call *call) {
    const packed_sizes *s = &((const packed_attributes *)call->node->attributes)->sizes;
    workers_run(call->workers, s->groups * s->padded_columns / s->order.panel,
                grain_of(packed_depth(s) * s->order.panel), pack_panels, call);
}

const cpu_kernel cpu_pack = {.launch = launch};
