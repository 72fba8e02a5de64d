/* Copies, changes of layout, and fills. */
#include "ops/movement.h"

#include <string.h>

#include "backends/cpu/staging.h"
#include "backends/walk.h"
#include "base/dtype.h"

/* The side of the squares in which a transposition is shared out. */
enum { SQUARE = 64 };

typedef struct copy_job {
    const isa *isa;
    walk order;
    size_t size;
    char *to;
    const char *from;
    walk_axis across, down; /* of a transposition: dense in `to`, and dense in `from` */
} copy_job;

static void copy_bytes(const void *context, range bytes, int worker) {
    (void)worker;
    const copy_job *job = context;
    if (job->from == NULL) {
        memset(job->to + bytes.first, 0, (size_t)bytes.count);
    } else {
        memcpy(job->to + bytes.first, job->from + bytes.first, (size_t)bytes.count);
    }
}

void parallel_copy(workers *pool, void *to, const void *from, int64_t bytes) {
    if (to != from) {
        workers_run(pool, bytes, GRAIN_ELEMENTS * sizeof(float), copy_bytes,
                    &(copy_job){.to = to, .from = from});
    }
}

static void copy_rows(const void *context, range elements, int worker) {
    (void)worker;
    const copy_job *job = context;
    walk_copy(&job->order, elements, job->size, job->to, 0, job->from);
}

static void copy_squares(const void *context, range squares, int worker) {
    (void)worker;
    const copy_job *job = context;
    int64_t per_row = job->order.axes[0].length;
    for (int64_t i = squares.first; i < squares.first + squares.count; i++) {
        walk_cursor at = walk_seek(&job->order, i);
        int64_t row = i / per_row % job->order.axes[1].length * SQUARE;
        job->isa->transpose(&(transposition){
            .to = job->to + at.to * (int64_t)job->size,
            .from = job->from + at.from * (int64_t)job->size,
            .element_size = job->size,
            .to_stride = job->down.to,
            .from_stride = job->across.from,
            .rows = min_i64(SQUARE, job->down.length - row),
            .columns = min_i64(SQUARE, job->across.length - i % per_row * SQUARE)});
    }
}

static walk_axis in_squares(walk_axis axis) {
    return (walk_axis){ceil_div(axis.length, SQUARE), axis.to * SQUARE, axis.from * SQUARE};
}

/* If the copy is a batch of transpositions, makes its order a walk over their squares. */
static bool find_transposition(copy_job *job) {
    walk_axis *axes = job->order.axes;
    bool fits_lanes = job->size == sizeof(float) || job->size == sizeof(uint16_t);
    for (int i = 1; i < job->order.rank && fits_lanes && axes[0].to == 1; i++) {
        if (axes[i].from == 1 && axes[0].from > 1) {
            job->across = axes[0];
            job->down = axes[i];
            axes[i] = axes[1];
            axes[0] = in_squares(job->across);
            axes[1] = in_squares(job->down);
            return true;
        }
    }
    return false;
}

static void copy_input(const cpu_call *call, int index) {
    strided_copy copy = movement_of(call->node, index);
    if (shape_elements(&copy.shape) == 0) {
        return;
    }
    size_t size = dtype_size(output_type(call->node, 0)->dtype);
    copy_job job = {.isa = call->isa,
                    .order = walk_create(&copy.shape, &copy.to, &copy.from),
                    .size = size,
                    .to = (char *)call->outputs[0] + copy.to_offset * (int64_t)size,
                    .from = (const char *)call->inputs[index] + copy.from_offset * (int64_t)size};
    if (walk_is_dense(&job.order)) {
        parallel_copy(call->workers, job.to, job.from, walk_elements(&job.order) * (int64_t)size);
    } else if (find_transposition(&job)) {
        int64_t area = min_i64(job.across.length, SQUARE) * min_i64(job.down.length, SQUARE);
        workers_run(call->workers, walk_elements(&job.order), grain_of(area), copy_squares, &job);
    } else {
        workers_run(call->workers, walk_elements(&job.order), GRAIN_ELEMENTS, copy_rows, &job);
    }
}

static void launch(const cpu_call *call) {
    const node *n = call->node;
    if (n->op == &op_slice_backward) {
        parallel_copy(call->workers, call->outputs[0], NULL,
                      (int64_t)type_bytes(output_type(n, 0)));
    }
    for (int i = 0; i < n->input_count; i++) {
        copy_input(call, i);
    }
}

const cpu_kernel cpu_movement = {.launch = launch};

static void fill_part(const void *context, range elements, int worker) {
    (void)worker;
    const cpu_call *call = context;
    fill_floats(floats_at(output_floats(call, 0), elements.first), elements.count,
                *(const float *)call->node->attributes);
}

static void launch_fill(const cpu_call *call) {
    workers_run(call->workers, shape_elements(output_shape(call->node, 0)), GRAIN_ELEMENTS,
                fill_part, call);
}

const cpu_kernel cpu_fill = {.launch = launch_fill};
