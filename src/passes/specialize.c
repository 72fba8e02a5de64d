#include "ops/collective.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/parts.h"
#include "passes/passes.h"

static void resolve(value *v, const piece_shape *piece) {
    for (int axis = 0; axis < v->type.shape.rank; axis++) {
        bool split = placement_equal(v->placement, SPLIT(axis));
        int64_t *dim = &v->type.shape.dims[axis];
        *dim = dim_resolve(
            *dim, (batch_dims){split ? piece->rows.count : piece->batch_rows, piece->length});
    }
    v->placement = (placement){PLACEMENT_UNKNOWN, 0};
}

/* Changes of placement become ordinary ops and plain collectives. */
static void lower(graph *g, node *n, const piece_shape *piece) {
    g->cursor = n;
    if (n->op == &op_keep_own || (node_joins_pieces(n) && piece->rank_count == 1)) {
        for (int i = 0; i < n->output_count; i++) {
            n->outputs[i]->replacement = n->inputs[i];
        }
    } else if (n->op == &op_take_rows) {
        int64_t per_row = input_shape(n, 0)->dims[0] / max_i64(piece->batch_rows, 1);
        slice_attributes rows = {0, piece->rows.first * per_row, 1, piece->rows.count * per_row};
        n->outputs[0]->replacement = APPLY(&op_slice, &rows, NULL, n->inputs[0]);
    } else if (n->op == &op_keep_once) {
        n->op = &op_mul;
    } else if (n->op == &op_all_gather || n->op == &op_reduce_scatter) {
        ((exchange_attributes *)n->attributes)->rows = piece->batch_rows;
    } else if (n->outputs[0]->replacement == NULL) {
        n->outputs[0]->replacement = emit_lowered_parts(n);
    }
}

trga_status pass_specialize(graph *g, const piece_shape *piece) {
    for (int id = 0; id < g->value_count; id++) {
        resolve(g->values[id], piece);
    }
    for (node *n = g->first; n != NULL; n = n->next) {
        for (int i = 0; i < operand_count(n); i++) {
            TRY(shape_check(&node_operand(n, i)->type.shape, false));
        }
        n->shape = *output_shape(n, 0);
        lower(g, n, piece);
    }
    return pass_finish(g, "specialize");
}
