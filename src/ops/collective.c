#include "ops/collective.h"

#include "graph/partition.h"
#include "ops/movement.h"
#include "ops/rules.h"

static value *emit_change(const op *operation, value *x) {
    value *y =
        x != NULL ? APPLY(operation, &(exchange_attributes){.group = GROUP_DATA}, &x->type.shape, x)
                  : NULL;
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
    return n->op->exchange != EXCHANGE_NONE ? node_exchange(n)->group == GROUP_DATA
                                            : n->op == &op_take_rows;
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
                          .attributes_size = sizeof(exchange_attributes),
                          .infer = infer_like_input,
                          .precision = PRECISION_MOVE,
                          .gradient = gradient,
                          .places = replicated,
                          .exchange = EXCHANGE_ALL_REDUCE,
                          .layout = NEEDS_ONE_LAYOUT,
                          .in_place = true};

const op op_all_gather = {.name = "all_gather",
                          .attributes_size = sizeof(exchange_attributes),
                          .infer = infer_rows,
                          .precision = PRECISION_MOVE,
                          .gradient = gradient,
                          .places = replicated,
                          .exchange = EXCHANGE_ALL_GATHER};

const op op_reduce_scatter = {.name = "reduce_scatter",
                              .attributes_size = sizeof(exchange_attributes),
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

/* ---- Shards ---- */

#define BETWEEN_SHARDS                                                                             \
    .attributes_size = sizeof(exchange_attributes), .infer = infer_rows,                           \
    .precision = PRECISION_MOVE, .places = replicated, .layout = NEEDS_CHANNELS_LAST

const op op_gather_shards = {
    .name = "gather_shards", BETWEEN_SHARDS, .exchange = EXCHANGE_ALL_GATHER};
const op op_scatter_shards = {
    .name = "scatter_shards", BETWEEN_SHARDS, .exchange = EXCHANGE_REDUCE_SCATTER};

static value *emit_between_shards(const op *operation, value *x, const trga_shape *shape,
                                  int64_t elements) {
    exchange_attributes how = {.group = GROUP_DATA,
                               .rows = ceil_div(elements, SHARD_GRAIN),
                               .grain = SHARD_GRAIN,
                               .overlaps = true};
    return with_placement(APPLY(operation, &how, shape, x), REPLICATED);
}

value *emit_gather_shards(value *shard, const trga_shape *whole) {
    return emit_between_shards(&op_gather_shards, shard, whole, shape_elements(whole));
}

value *emit_scatter_shards(value *term, int64_t own) {
    return term != NULL ? emit_between_shards(&op_scatter_shards, term, &TRGA_SHAPE(1, own),
                                              shape_elements(&term->type.shape))
                        : NULL;
}

value *emit_all_reduce(value *x, int group) {
    return with_placement(APPLY(&op_all_reduce, &(exchange_attributes){.group = group}, NULL, x),
                          REPLICATED);
}

/* ---- Between stages ---- */

typedef struct receipt {
    exchange_attributes exchange;
    trga_dtype dtype;
    placement placement;
} receipt;

static trga_status receive_infer(tensor_type *type, const node *n, int index) {
    (void)index;
    *type = (tensor_type){.dtype = ((const receipt *)n->attributes)->dtype, .shape = n->shape};
    return TRGA_OK;
}

static placement as_sent(const node *n) {
    return ((const receipt *)n->attributes)->placement;
}

static trga_status send_infer(tensor_type *type, const node *n, int index) {
    (void)n;
    (void)index;
    *type = (tensor_type){.dtype = TRGA_U8, .shape = {1, {0}}};
    return TRGA_OK;
}

const op op_send = {.name = "send",
                    .attributes_size = sizeof(exchange_attributes),
                    .infer = send_infer,
                    .places = replicated,
                    .exchange = EXCHANGE_SEND,
                    .layout = NEEDS_CHANNELS_LAST};

const op op_receive = {.name = "receive",
                       .attributes_size = sizeof(receipt),
                       .infer = receive_infer,
                       .places = as_sent,
                       .exchange = EXCHANGE_RECEIVE,
                       .layout = NEEDS_CHANNELS_LAST};

value *emit_send(value *const *values, int count, int group, int peer) {
    exchange_attributes to = {.group = group, .peer = peer};
    return with_placement(graph_apply(&op_send, &to, NULL, values, count), REPLICATED);
}

value *emit_receive(const value *sent, int group, int peer) {
    receipt from = {{.group = group, .peer = peer}, sent->type.dtype, sent->placement};
    node_spec spec = {.op = &op_receive, .attributes = &from, .shape = &sent->type.shape};
    return with_placement(graph_add(sent->graph, &spec), sent->placement);
}
