/* Each node is looked at once, in order. What it can be in integers is added before it, with floats
 * made from that for whatever still wants them. A later node that takes the work further, such as
 * the quantizer after a product, adds it anew, and what is left unread goes when the graph is
 * tidied. */
#include "ops/elementwise.h"
#include "ops/embedding.h"
#include "ops/integer.h"
#include "ops/movement.h"
#include "ops/packed.h"
#include "ops/pool.h"
#include "passes/prepare.h"

/* A float value as bytes. */
typedef struct coding {
    value *bytes; /* NULL if it is not known so */
    value *scale; /* one, or each row's */
    int zero;
} coding;

/* A product or an average of bytes, that has yet to be given its result's type. */
typedef struct draft {
    const node *start; /* NULL if there is none */
    coding x, residual;
    packed_attributes packed;
    value *weight, *multipliers, *offsets;
    const node *rectifier; /* a ReLU, or a clamp from 0; or NULL */
} draft;

typedef struct note {
    coding coded;
    draft drafted;
} note;

typedef struct lowering {
    graph *graph;
    const partition *partition;
    packing order;
    note *notes; /* by the ids of the values that the graph had */
} lowering;

static note *note_of(const lowering *l, const value *v) {
    return &l->notes[v->id];
}

static bool is_static(coding c) {
    return c.bytes != NULL && c.scale->type.shape.rank == 0;
}

static value *times(value *a, value *b) {
    return emit_binary(&op_mul, a, b);
}

static void give_coding(const lowering *l, const node *n, coding c) {
    note_of(l, n->outputs[0])->coded = c;
    n->outputs[0]->replacement = times(APPLY(&op_to_float, &c.zero, NULL, c.bytes), c.scale);
}

/* ---- Drafts ---- */

static value *divided(value *x, value *scale) {
    return scale != NULL ? emit_binary(&op_div, x, scale) : x;
}

/* As floats if `scale` is NULL, and otherwise as bytes. */
static value *emit_product(const draft *d, value *scale, int zero) {
    integer_attributes a = {.packed = d->packed,
                            .zero = d->x.zero,
                            .residual_zero = d->residual.zero,
                            .result_zero = zero,
                            .has_row_scales = !is_static(d->x),
                            .has_residual = d->residual.bytes != NULL,
                            .has_ceiling = scale != NULL && d->rectifier != NULL &&
                                           d->rectifier->op == &op_clamp};
    value *inputs[MOST_INTEGER_INPUTS] = {
        d->x.bytes, d->weight, d->weight != NULL ? d->weight->producer->outputs[1] : NULL,
        divided(d->multipliers, scale), divided(d->offsets, scale)};
    int count = INTEGER_OFFSETS + 1;
    if (a.has_row_scales) {
        inputs[count++] = d->x.scale;
    } else if (a.has_residual) {
        inputs[count++] = d->residual.bytes;
        inputs[count++] = divided(d->residual.scale, scale);
    }
    if (a.has_ceiling) {
        const scalar_pair *bounds = d->rectifier->attributes;
        inputs[count++] = divided(emit_scalar(scale->graph, bounds->b), scale);
    }
    value *y = graph_apply(&op_integer_product, &a, NULL, inputs, count);
    if (y != NULL) {
        y->producer->origin = d->start->origin;
    }
    return y;
}

static void give_draft(const lowering *l, const node *n, draft d) {
    note_of(l, n->outputs[0])->drafted = d;
    value *y = emit_product(&d, NULL, FLOAT_RESULT);
    n->outputs[0]->replacement =
        d.rectifier != NULL ? APPLY(d.rectifier->op, d.rectifier->attributes, NULL, y) : y;
}

/* That of an input, if the node may take it further. */
static const draft *draft_for(const lowering *l, const node *n, int input) {
    const draft *d = &note_of(l, n->inputs[input])->drafted;
    return d->start != NULL && n->inputs[input]->use_count == 1 &&
                   share_stage(l->partition, d->start, n)
               ? d
               : NULL;
}

static bool is_product(const draft *d) {
    return d != NULL && d->start->op != &op_avg_pool2d;
}

/* ---- By op ---- */

/* The I8 parameter, if the weight is that times factors along `axis`, whose product it gives. */
static value *whole_weight(value **factor, const value *weight, int axis) {
    trga_shape columns = TRGA_SHAPE(weight->type.shape.dims[axis]);
    *factor = NULL;
    for (const node *n = weight->producer; n != NULL; n = n->inputs[0]->producer) {
        if (n->op == &op_to_float && input_type(n, 0)->dtype == TRGA_I8) {
            return *factor != NULL ? n->inputs[0] : NULL;
        }
        if (n->op != &op_mul || !n->inputs[1]->fixed || !goes_by_axis(n->inputs[1], weight, axis)) {
            break;
        }
        value *own = emit_reshape(n->inputs[1], &columns);
        *factor = *factor != NULL ? times(own, *factor) : own;
    }
    return NULL;
}

static void lower_product(const lowering *l, const node *n) {
    draft d = {.start = n,
               .x = note_of(l, n->inputs[0])->coded,
               .packed = packed_attributes_for(n, l->order)};
    value *weight = whole_weight(&d.multipliers, n->inputs[1], weight_column_axis(n));
    if (d.x.bytes == NULL || weight == NULL ||
        d.packed.sizes.runs * d.packed.sizes.run_length > DEEPEST_INTEGER_SUM) {
        return;
    }
    d.weight = emit_pack(weight, &d.packed);
    d.offsets = emit_fill(l->graph, &d.multipliers->type.shape, 0);
    d.multipliers = is_static(d.x) ? times(d.multipliers, d.x.scale) : d.multipliers;
    give_draft(l, n, d);
}

static void lower_lookup(const node *n) {
    value *scales = NULL;
    value *table = whole_weight(&scales, n->inputs[1], 0);
    if (table != NULL) {
        scales = emit_reshape(scales, &TRGA_SHAPE(table->type.shape.dims[0], 1));
        n->outputs[0]->replacement =
            times(APPLY(&op_embedding, n->attributes, NULL, n->inputs[0], table),
                  APPLY(&op_embedding, n->attributes, NULL, n->inputs[0], scales));
    }
}

static void lower_sum(const lowering *l, const node *n) {
    for (int i = 0; i < 2; i++) {
        const draft *before = draft_for(l, n, i);
        if (!is_product(before) || before->rectifier != NULL || before->residual.bytes != NULL ||
            !shape_equal(input_shape(n, i), output_shape(n, 0))) {
            continue;
        }
        draft d = *before;
        value *other = n->inputs[1 - i];
        if (other->fixed &&
            goes_by_axis(other, n->outputs[0], first_row_axis(output_shape(n, 0)))) {
            d.offsets =
                emit_binary(&op_add, d.offsets, emit_reshape(other, &d.multipliers->type.shape));
        } else if (is_static(d.x) && is_static(note_of(l, other)->coded) &&
                   shape_equal(&other->type.shape, output_shape(n, 0))) {
            d.residual = note_of(l, other)->coded;
        } else {
            continue;
        }
        give_draft(l, n, d);
        return;
    }
}

static bool rectifies(const node *n) {
    return n->op == &op_relu ||
           (n->op == &op_clamp && ((const scalar_pair *)n->attributes)->a == 0);
}

static void lower_rectifier(const lowering *l, const node *n) {
    const draft *before = draft_for(l, n, 0);
    if (is_product(before) && before->rectifier == NULL) {
        draft d = *before;
        d.rectifier = n;
        give_draft(l, n, d);
    }
}

static value *emit_pool(const node *pool, coding x, value *ratio) {
    integer_pool_attributes a = {*(const window *)pool->attributes, x.zero};
    return graph_apply(&op_integer_pool, &a, NULL, (value *[]){x.bytes, ratio},
                       ratio != NULL ? 2 : 1);
}

/* A scale is detached so that a later stage, which lacks the parameter, is sent it. */
static void lower_quantizer(const lowering *l, const node *n) {
    coding c = {.scale = n->inputs[1], .zero = fake_quantize_zero(n)};
    const draft *d = input_shape(n, 1)->rank == 0 ? draft_for(l, n, 0) : NULL;
    c.scale = c.scale->fixed ? APPLY(&op_detach, NULL, NULL, c.scale) : c.scale;
    if (is_product(d) && (d->rectifier == NULL || c.zero == 0)) { /* saturating is then the ReLU */
        c.bytes = emit_product(d, c.scale, c.zero);
    } else if (d != NULL && !is_product(d) && d->x.zero == c.zero) {
        c.bytes = emit_pool(d->start, d->x, divided(d->x.scale, c.scale));
    } else {
        c.bytes = APPLY(&op_quantize, &c.zero, NULL, n->inputs[0], c.scale);
    }
    give_coding(l, n, c);
}

static void lower_on_bytes(const lowering *l, const node *n, coding x) {
    if (n->op == &op_avg_pool2d) {
        note_of(l, n->outputs[0])->drafted = (draft){.start = n, .x = x};
    } else if (n->op == &op_max_pool2d) {
        x.bytes = emit_pool(n, x, NULL);
        give_coding(l, n, x);
    } else if (n->op == &op_reshape || n->op == &op_slice) {
        x.bytes = APPLY(n->op, n->attributes, &n->shape, x.bytes);
        give_coding(l, n, x);
    }
}

static void lower(const lowering *l, const node *n) {
    if (n->op == &op_fake_quantize) {
        lower_quantizer(l, n);
    } else if (node_can_be_packed(n)) {
        lower_product(l, n);
    } else if (n->op == &op_embedding) {
        lower_lookup(n);
    } else if (n->op == &op_add) {
        lower_sum(l, n);
    } else if (rectifies(n)) {
        lower_rectifier(l, n);
    } else if (n->input_count == 1 && is_static(note_of(l, n->inputs[0])->coded)) {
        lower_on_bytes(l, n, note_of(l, n->inputs[0])->coded);
    }
}

trga_status pass_lower_integers(graph *g, const partition *p, packing order) {
    graph_mark_fixed(g);
    lowering l = {g, p, order, NULL};
    TRY(ALLOCATE(l.notes, g->value_count));
    for (node *n = g->first; n != NULL && g->error.status == TRGA_OK; n = n->next) {
        g->cursor = n;
        lower(&l, n);
    }
    memory_free(l.notes);
    return pass_finish(g, "lower_integers");
}
