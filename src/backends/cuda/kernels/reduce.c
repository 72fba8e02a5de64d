/* Reductions over any axes, as one pass for each run of them that lies together in memory. */
#include "backends/cuda/kernels/reduce.h"

#include "backends/cuda/kernel_list.h"
#include "ops/reduce.h"

enum { LEAST_PART = 8192 }; /* of a row that is shared among blocks */

typedef struct pass {
    int64_t outer, length, inner;
    tiling tiles;
    size_t partials, results; /* offsets in the workspace */
} pass;

typedef struct reduce_plan {
    pass passes[TRGA_MAX_RANK];
    int count;
} reduce_plan;

/* The innermost run goes first, so what lies inside a later one has only kept axes. */
static void find_passes(reduce_plan *plan, const node *n) {
    static const int channels_last[] = {0, 2, 3, 1};
    const tensor_type *x = input_type(n, 0);
    axis_set axes = *(const axis_set *)n->attributes;
    int64_t outer = shape_elements(&x->shape);
    if (outer == 0 || outer == shape_elements(output_shape(n, 0))) {
        plan->passes[plan->count++] =
            (pass){.outer = 1, .length = outer > 0, .inner = shape_elements(output_shape(n, 0))};
        return;
    }
    int64_t inner = 1;
    for (int i = x->shape.rank - 1; i >= 0; i--) {
        int axis = x->layout == LAYOUT_CHANNELS_LAST ? channels_last[i] : i;
        int64_t length = x->shape.dims[axis];
        outer /= length;
        if ((axes >> axis & 1U) == 0 || length == 1) {
            inner *= length;
            continue;
        }
        if (plan->count == 0 || plan->passes[plan->count - 1].inner != inner) {
            plan->passes[plan->count++] = (pass){.length = 1, .inner = inner};
        }
        plan->passes[plan->count - 1].length *= length;
        plan->passes[plan->count - 1].outer = outer;
    }
}

static tiling tile_pass(const pass *p, const gpu *g) {
    if (p->inner > 1) {
        return tile_columns(p->length, p->outer * p->inner, width_for(p->inner), g);
    }
    tiling t = tile_rows(p->outer, p->length);
    t.parts = (int)max_i64(min_i64(p->length / LEAST_PART, 2 * g->multiprocessors / p->outer), 1);
    return t;
}

static trga_status prepare(cuda_planning *p) {
    reduce_plan *plan = p->plan;
    find_passes(plan, p->node);
    for (int i = 0; i < plan->count; i++) {
        pass *own = &plan->passes[i];
        int64_t bytes = own->outer * own->inner * (int64_t)sizeof(float);
        own->tiles = tile_pass(own, p->gpu);
        own->partials = cuda_reserve(p, own->tiles.parts > 1 ? own->tiles.parts * bytes : 0);
        own->results = cuda_reserve(p, i < plan->count - 1 ? bytes : 0);
    }
    return TRGA_OK;
}

static trga_status launch(const cuda_call *call) {
    const reduce_plan *plan = call->plan;
    bool greatest = op_is(call->node->op, "amax");
    cuda_operand x = cuda_input(call, 0);
    for (int i = 0; i < plan->count; i++) {
        const pass *own = &plan->passes[i];
        outlet to = i == plan->count - 1
                        ? outlet_of(call)
                        : (outlet){.y = {cuda_reserved(call, own->results), TRGA_F32}};
        bool in_parts = own->tiles.parts > 1;
        outlet parts = {.y = {in_parts ? cuda_reserved(call, own->partials) : NULL, TRGA_F32}};
        reduce_job job = {x, in_parts ? parts : to, own->inner, own->tiles, greatest};
        TRY(cuda_launched(call, launch_reduce(&job, call->stream->queue)));
        if (in_parts) {
            totals_job totals = {
                parts.y, own->tiles.parts, 1, own->outer * own->inner, greatest, to, {0}};
            TRY(cuda_launched(call, launch_totals(&totals, call->stream->queue)));
        }
        x = to.y;
    }
    return TRGA_OK;
}

const cuda_kernel cuda_reduce = {"sum amax", sizeof(reduce_plan), prepare, launch, outlet_can_fuse};

static trga_status find_places(const cuda_call *call) {
    argmax_job job = {cuda_input(call, 0), call->outputs[0],
                      tile_last_axis(input_shape(call->node, 0))};
    return cuda_launched(call, launch_argmax(&job, call->stream->queue));
}

const cuda_kernel cuda_argmax = {.ops = "argmax", .launch = find_places};
