/* Looking up rows of a table, and adding their gradients back. */
#include "ops/embedding.h"

#include <math.h>
#include <string.h>

#include "backends/cpu/staging.h"
#include "ops/elementwise.h"

enum { PIECE_ELEMENTS = 1024 };

static void copy_row(const isa *routines, floats to, floats from, int64_t count) {
    if (to.dtype == from.dtype) {
        memcpy(to.data, from.data, (size_t)(count * float_bytes(to.dtype)));
        return;
    }
    for (int64_t i = 0; i < count; i += PIECE_ELEMENTS) {
        float buffer[PIECE_ELEMENTS];
        int64_t length = min_i64(PIECE_ELEMENTS, count - i);
        floats piece = floats_at(to, i);
        store_staged(
            routines, piece,
            staged_input(routines, floats_at(from, i), length, staged_output(piece, buffer)),
            length);
    }
}

static void look_up(const void *context, range places, int worker) {
    (void)worker;
    const cpu_call *call = context;
    const int64_t *ids = call->inputs[0];
    const trga_shape *table = input_shape(call->node, 1);
    int64_t features = table->dims[1];
    for (int64_t i = places.first; i < places.first + places.count; i++) {
        floats y = floats_at(output_floats(call, 0), i * features);
        if (ids[i] < 0 || ids[i] >= table->dims[0]) {
            fill_floats(y, features, NAN);
        } else if (input_type(call->node, 1)->dtype == TRGA_I8) { /* whose result is F32 */
            call->integers->to_float(y.data, (const uint8_t *)call->inputs[1] + ids[i] * features,
                                     features, SIGNED_ZERO, SIGNED_ZERO);
        } else {
            copy_row(call->isa, y, floats_at(input_floats(call, 1), ids[i] * features), features);
        }
    }
}

static void launch_forward(const cpu_call *call) {
    workers_run(call->workers, shape_elements(input_shape(call->node, 0)),
                grain_of(input_shape(call->node, 1)->dims[1]), look_up, call);
}

const cpu_kernel cpu_embedding = {.launch = launch_forward};

static void add_row(const isa *routines, map_fn add, float *to, floats from, int64_t count) {
    for (int64_t i = 0; i < count; i += PIECE_ELEMENTS) {
        float buffer[PIECE_ELEMENTS];
        int64_t length = min_i64(PIECE_ELEMENTS, count - i);
        add(to + i, to + i, staged_input(routines, floats_at(from, i), length, buffer), length,
            NULL);
    }
}

/* Whoever has some rows of the table reads all the ids, so each row is summed in their order. */
static void scatter(const void *context, range rows, int worker) {
    (void)worker;
    const cpu_call *call = context;
    const node *n = call->node;
    const int64_t *ids = call->inputs[1];
    int64_t padding_id = *(const int64_t *)n->attributes;
    int64_t features = output_shape(n, 0)->dims[1];
    float *table = call->outputs[0];
    if (n->step_count == 0) {
        memset(table + rows.first * features, 0, (size_t)(rows.count * features) * sizeof(float));
    }
    map_fn add = isa_map(call->isa, &op_add);
    for (int64_t i = 0, count = shape_elements(input_shape(n, 1)); i < count; i++) {
        if (ids[i] >= rows.first && ids[i] < rows.first + rows.count && ids[i] != padding_id) {
            add_row(call->isa, add, table + ids[i] * features,
                    floats_at(input_floats(call, 0), i * features), features);
        }
    }
}

static void launch_backward(const cpu_call *call) {
    const trga_shape *table = output_shape(call->node, 0);
    int64_t uses = ceil_div(shape_elements(input_shape(call->node, 1)), table->dims[0]);
    workers_run(call->workers, table->dims[0], grain_of((1 + uses) * table->dims[1]), scatter,
                call);
}

/* Only an addition to what the output holds already, which then touches no row but the ids'. */
static bool can_fuse_backward(const node *n) {
    return n->step_count == 1 && n->steps[0].op == &op_add && step_reads_output(n, &n->steps[0]);
}

const cpu_kernel cpu_embedding_backward = {.launch = launch_backward,
                                           .can_fuse = can_fuse_backward};
