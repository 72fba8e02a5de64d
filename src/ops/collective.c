#include "ops/collective.h"

#include "ops/movement.h"
#include "ops/rules.h"

static value *with_placement(value *x, placement where) {
    if (x != NULL) {
        x->placement = where;
    }
    return x;
}

static value *emit_change(const op *operation, value *x) {
    value *y = x != NULL ? APPLY(operation, NULL, &x->type.shape, x) : NULL;
    return y != NULL ? with_placement(y, operation->places(y->producer)) : NULL;
}

/* Swaps axis 0 with `axis`, which is the same thing both ways. */
static value *swapped(value *x, int axis) {
    if (x == NULL || axis == 0) {
        return x;
    }
    placement where = x->placement;
    if (where.kind == PLACEMENT_SPLIT) {
        where.axis = where.axis == 0 ? axis : 0;
    }
    return with_placement(emit_transpose(x, 0, axis), where);
}

value *emit_placed(value *x, placement to) {
    if (x == NULL || placement_equal(x->placement, to)) {
        return x;
    }
    if (x->placement.kind == PLACEMENT_SPLIT) {
        int axis = x->placement.axis;
        x = swapped(emit_change(&op_all_gather, swapped(x, axis)), axis);
        if (x == NULL || to.kind == PLACEMENT_REPLICATED) {
            return x;
        }
    }
    if (to.kind == PLACEMENT_SPLIT) {
        bool partial = x->placement.kind == PLACEMENT_PARTIAL;
        const op *operation = partial ? &op_reduce_scatter : &op_take_rows;
        return swapped(emit_change(operation, swapped(x, to.axis)), to.axis);
    }
    if (to.kind == PLACEMENT_PARTIAL) {
        value *leader = PIECE_FIELD(x->graph, leader, TRGA_F32);
        return with_placement(APPLY(&op_keep_once, NULL, NULL, x, leader), PARTIAL);
    }
    return emit_change(&op_all_reduce, x);
}

bool node_joins_pieces(const node *n) {
    return n->op->exchange != EXCHANGE_NONE || n->op == &op_take_rows;
}

bool node_pools_statistics(const node *n) {
    const node *source = n->op == &op_all_reduce ? n->inputs[0]->producer : NULL;
    return source != NULL && source->op->per_micro_batch;
}

/* Every term of a partial sum has the whole gradient, and rows have their own. The gradient of a
 * replicated value may stay a partial sum, to be reduced once, with the parameters' gradients. */
static value *gradient(const node *n, value *dy, int index) {
    placement from = n->inputs[index]->placement;
    if (from.kind == PLACEMENT_REPLICATED) {
        return dy;
    }
    return emit_placed(dy, from.kind == PLACEMENT_PARTIAL ? REPLICATED : from);
}

static trga_status infer_rows(tensor_type *type, const node *n, int index) {
    *type = (tensor_type){.dtype = input_type(n, index)->dtype, .shape = n->shape};
    return TRGA_OK;
}

static placement replicated(const node *n) {
    (void)n;
    return REPLICATED;
}

static placement split(const node *n) {
    (void)n;
    return SPLIT(0);
}

static placement partial(const node *n) {
    (void)n;
    return PARTIAL;
}

const op op_all_reduce = {.name = "all_reduce",
                          .infer = infer_like_input,
                          .precision = PRECISION_MOVE,
                          .gradient = gradient,
                          .places = replicated,
                          .exchange = EXCHANGE_ALL_REDUCE,
                          .layout = NEEDS_ONE_LAYOUT,
                          .in_place = true};

const op op_all_gather = {.name = "all_gather",
                          .infer = infer_rows,
                          .precision = PRECISION_MOVE,
                          .gradient = gradient,
                          .places = replicated,
                          .exchange = EXCHANGE_ALL_GATHER};

const op op_reduce_scatter = {.name = "reduce_scatter",
                              .infer = infer_rows,
                              .precision = PRECISION_MOVE,
                              .gradient = gradient,
                              .places = split,
                              .exchange = EXCHANGE_REDUCE_SCATTER};

const op op_take_rows = {.name = "take_rows",
                         .infer = infer_rows,
                         .precision = PRECISION_MOVE,
                         .gradient = gradient,
                         .places = split};

const op op_keep_once = {
    .name = "keep_once", .infer = infer_like_input, .gradient = gradient, .places = partial};

const op op_batch_total = {.name = "batch_total", .infer = infer_like_input, .places = replicated};

const op op_keep_own = {.name = "keep_own",
                        .infer = infer_like_input,
                        .precision = PRECISION_MOVE,
                        .places = replicated};
