/* It runs on the forward and backward passes together, so no gradient rule need think of types. A
 * gradient is stored as its value is. What has no batch dimension is a parameter, a statistic or a
 * sum over the batch, and stays F32. */
#include "base/dtype.h"
#include "ops/elementwise.h"
#include "passes/passes.h"

/* What is known of a value that was in the graph before the pass. */
typedef struct note {
    value *cast;  /* its latest copy in another type */
    bool rounded; /* a weight that is used in half precision although it is stored in F32 */
} note;

static bool is_float(const value *v) {
    return dtype_widened(v->type.dtype) == TRGA_F32;
}

static bool is_activation(const value *v) {
    return is_float(v) && shape_batch_axis(&v->type.shape) >= 0 &&
           v->placement.kind != PLACEMENT_PARTIAL;
}

static bool stays_float(const value *v) {
    for (int i = 0; v->producer != NULL && i < v->producer->output_count; i++) {
        if (v->producer->outputs[i] == v && (v->producer->op->float_outputs >> i & 1U) != 0) {
            return true;
        }
    }
    return false;
}

/* Of the activations among the inputs; `otherwise` if there are none. */
static trga_dtype widest_input(const node *n, trga_dtype otherwise) {
    trga_dtype widest = TRGA_SAME_DTYPE;
    for (int i = 0; i < n->input_count; i++) {
        if (is_activation(n->inputs[i])) {
            trga_dtype own = input_type(n, i)->dtype;
            widest = widest == TRGA_SAME_DTYPE || widest == own ? own : TRGA_F32;
        }
    }
    return widest != TRGA_SAME_DTYPE ? widest : otherwise;
}

static trga_dtype type_by_class(const node *n, trga_dtype half, trga_level level) {
    switch (n->op->precision) {
    case PRECISION_PRODUCT:
    case PRECISION_NORM:
        return half;
    case PRECISION_WIDE:
        return level == TRGA_O1 ? TRGA_F32 : widest_input(n, TRGA_F32);
    case PRECISION_LOOKUP:
        return level == TRGA_O1 ? TRGA_F32 : half;
    case PRECISION_SUM:
        return TRGA_F32;
    default:
        return widest_input(n, TRGA_F32);
    }
}

static trga_dtype output_dtype(const graph *g, const node *n, const value *y, trga_dtype half,
                               trga_level level) {
    if (!is_activation(y) || value_has_home(y) || stays_float(y)) {
        return TRGA_F32;
    }
    if (n->op->precision == PRECISION_MOVE) {
        return widest_input(n, TRGA_F32);
    }
    if (y->gradient_of > 0) {
        return g->values[y->gradient_of - 1]->type.dtype;
    }
    return half == TRGA_F32 && n->origin.inside ? TRGA_F32 : type_by_class(n, half, level);
}

static bool has_activation(const node *n) {
    return widest_input(n, TRGA_SAME_DTYPE) != TRGA_SAME_DTYPE;
}

static trga_dtype input_dtype(const node *n, const value *x, trga_dtype half) {
    switch (n->op->precision) {
    case PRECISION_PRODUCT:
        return has_activation(n) && !stays_float(x) ? half : TRGA_F32;
    case PRECISION_MOVE:
        return output_type(n, 0)->dtype;
    case PRECISION_LOOKUP:
        return x->type.dtype;
    default:
        return is_activation(x) ? x->type.dtype : TRGA_F32;
    }
}

/* An activation's cast is shared, so that the backward pass keeps only the half copy. A weight is
 * cast again for each use, so that there need be no second copy of the model. */
static value *converted(const node *n, value *x, note *known, trga_dtype half) {
    trga_dtype wanted = input_dtype(n, x, half);
    if (wanted == TRGA_F32 && known->rounded && half != TRGA_F32 &&
        n->op->precision != PRECISION_LOOKUP) {
        value *y = APPLY(&op_round, &half, NULL, x);
        if (y != NULL) {
            y->placement = x->placement;
        }
        return y;
    }
    if (wanted == x->type.dtype || !is_activation(x)) {
        return emit_cast(x, wanted);
    }
    if (known->cast == NULL || known->cast->type.dtype != wanted) {
        known->cast = emit_cast(x, wanted);
    }
    return known->cast;
}

static void note_parameters(note *notes, graph *g, const definition *model) {
    for (int id = 0; id < g->value_count; id++) {
        int index = g->values[id]->variable - 1;
        if (index >= 0 && index < model->parameter_count) {
            const variable *v = &model->parameters[index];
            g->values[id]->type.dtype = v->storage;
            notes[id].rounded = model->level == TRGA_O2 && !v->info.is_statistic;
        }
    }
    for (const batch_norm *norm = model->norms; norm < model->norms + model->norm_count; norm++) {
        notes[norm->weight].rounded = false;
        notes[norm->bias].rounded = false;
    }
}

trga_status pass_autocast(graph *g, const definition *model) {
    note *notes = NULL;
    TRY(ALLOCATE(notes, g->value_count));
    note_parameters(notes, g, model);
    for (node *n = g->first; n != NULL && g->error.status == TRGA_OK; n = n->next) {
        int layer = n->origin.inside ? n->origin.layers_begun : 0;
        trga_dtype half = definition_layer_precision(model, layer);
        n->tf32 = model->tf32 && n->op->precision == PRECISION_PRODUCT &&
                  !definition_layer_has_precision(model, layer);
        for (int i = 0; i < n->output_count; i++) {
            value *y = n->outputs[i];
            y->type.dtype = is_float(y) ? output_dtype(g, n, y, half, model->level) : y->type.dtype;
        }
        g->cursor = n;
        for (int i = 0; i < n->input_count; i++) {
            value *x = n->inputs[i];
            value *taken = is_float(x) ? converted(n, x, &notes[x->id], half) : x;
            n->inputs[i] = taken != NULL ? taken : x;
        }
    }
    memory_free(notes);
    return pass_finish(g, "autocast");
}
