/* The ops that move elements of any type, each a strided copy per input. */
#include "backends/cuda/kernels/movement.h"

#include "backends/cuda/kernel_list.h"
#include "base/dtype.h"
#include "ops/movement.h"

enum { WIDEST_UNIT = 16, SHORTEST_TILED_AXIS = MOVE_TILE / 2 };

typedef struct input_copy {
    int input;
    walk order;
    int64_t to_offset, from_offset; /* in elements */
} input_copy;

typedef struct move_plan {
    input_copy *copies; /* of the inputs that have elements */
    int count;
    int64_t element_bytes;
    int64_t unit; /* in elements, for all the copies */
} move_plan;

static bool divides_into(const input_copy *copy, int64_t unit) {
    const walk *w = &copy->order;
    int64_t all = copy->to_offset | copy->from_offset | w->axes[0].length;
    for (int i = 1; i < w->rank; i++) {
        all |= w->axes[i].to | w->axes[i].from;
    }
    return w->axes[0].to == 1 && w->axes[0].from == 1 && all % unit == 0;
}

static trga_status prepare(cuda_planning *p) {
    const node *n = p->node;
    move_plan *plan = p->plan;
    plan->copies = arena_allocate(p->plans, (size_t)n->own_input_count, sizeof(input_copy));
    if (plan->copies == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    plan->element_bytes = (int64_t)dtype_size(output_type(n, 0)->dtype);
    plan->unit = WIDEST_UNIT / plan->element_bytes;
    for (int i = 0; i < n->own_input_count; i++) {
        strided_copy whole = movement_of(n, i);
        if (shape_elements(&whole.shape) == 0) {
            continue;
        }
        input_copy *copy = &plan->copies[plan->count++];
        *copy = (input_copy){i, walk_create(&whole.shape, &whole.to, &whole.from), whole.to_offset,
                             whole.from_offset};
        while (plan->unit > 1 && !divides_into(copy, plan->unit)) {
            plan->unit /= 2;
        }
    }
    return TRGA_OK;
}

static move_part part_of(const cuda_call *call, const input_copy *copy, const walk *order) {
    int64_t size = ((const move_plan *)call->plan)->element_bytes;
    return (move_part){(char *)call->outputs[0] + copy->to_offset * size,
                       (const char *)call->inputs[copy->input] + copy->from_offset * size,
                       walk_elements(order), route_of(order)};
}

static walk in_units(walk w, int64_t unit) {
    w.axes[0].length /= unit;
    for (int i = 1; i < w.rank; i++) {
        w.axes[i].to /= unit;
        w.axes[i].from /= unit;
    }
    return w;
}

/* The axis along which the source is dense, if tiles would pay; else 0. */
static int axis_to_tile(const walk *w) {
    for (int i = 1; w->axes[0].from > 1 && i < w->rank; i++) {
        if (w->axes[i].from == 1 &&
            min_i64(w->axes[0].length, w->axes[i].length) >= SHORTEST_TILED_AXIS) {
            return i;
        }
    }
    return 0;
}

static walk_axis in_tiles(walk_axis axis) {
    return (walk_axis){ceil_div(axis.length, MOVE_TILE), axis.to * MOVE_TILE,
                       axis.from * MOVE_TILE};
}

static trga_status transpose(const cuda_call *call, const input_copy *copy, int axis) {
    walk tiles = copy->order;
    walk_axis across = tiles.axes[0];
    walk_axis down = tiles.axes[axis];
    tiles.axes[axis] = tiles.axes[1];
    tiles.axes[0] = in_tiles(across);
    tiles.axes[1] = in_tiles(down);
    transpose_job job = {(int)((const move_plan *)call->plan)->element_bytes,
                         route_axis_of(across.length, across.to, across.from),
                         route_axis_of(down.length, down.to, down.from),
                         part_of(call, copy, &tiles)};
    return cuda_launched(call, launch_transpose(&job, call->stream->queue));
}

static trga_status launch(const cuda_call *call) {
    const move_plan *plan = call->plan;
    if (op_is(call->node->op, "slice_backward")) {
        TRY(cuda_zero(&call->stream->base, call->outputs[0],
                      type_bytes(output_type(call->node, 0))));
    }
    int tiled = plan->count == 1 ? axis_to_tile(&plan->copies->order) : 0;
    if (tiled > 0) {
        return transpose(call, plan->copies, tiled);
    }
    for (int first = 0; first < plan->count; first += MOST_MOVE_PARTS) {
        move_job job = {.unit_bytes = (int)(plan->unit * plan->element_bytes),
                        .part_count = (int)min_i64(plan->count - first, MOST_MOVE_PARTS)};
        for (int i = 0; i < job.part_count; i++) {
            const input_copy *copy = &plan->copies[first + i];
            walk order = in_units(copy->order, plan->unit);
            job.parts[i] = part_of(call, copy, &order);
        }
        TRY(cuda_launched(call, launch_move(&job, call->stream->queue)));
    }
    return TRGA_OK;
}

const cuda_kernel cuda_movement = {
    .ops = "copy detach reshape expand permute slice slice_backward concat",
    .plan_size = sizeof(move_plan),
    .prepare = prepare,
    .launch = launch};
