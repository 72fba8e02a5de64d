/* A product's input is quantized as early as can be: where an integer op makes it, if one does,
 * which then gives bytes to all its readers. So are the residuals and the inputs of averages that
 * lead to such a place, and activations stay bytes from layer to layer. */
#include "ops/batch_norm.h"
#include "ops/dropout.h"
#include "ops/elementwise.h"
#include "ops/embedding.h"
#include "ops/integer.h"
#include "ops/movement.h"
#include "ops/packed.h"
#include "ops/pool.h"
#include "passes/prepare.h"
#include "passes/quantize.h"

int quantizable_weight(const node *n, const definition *d) {
    bool is_product = node_can_be_packed(n);
    int index = is_product || n->op == &op_embedding ? n->inputs[1]->variable - 1 : -1;
    if (index < 0 || index >= d->parameter_count || d->parameters[index].info.is_statistic) {
        return -1;
    }
    if (!is_product) {
        return index;
    }
    const trga_shape *x = input_shape(n, 0);
    int batch_axis = shape_batch_axis(x);
    int64_t depth =
        shape_elements(input_shape(n, 1)) / input_shape(n, 1)->dims[weight_column_axis(n)];
    return batch_axis >= 0 && batch_axis < first_row_axis(x) && depth <= DEEPEST_INTEGER_SUM ? index
                                                                                             : -1;
}

/* What an integer op could make in one go. */
typedef struct reach {
    int weight;   /* as in activation_point; 0 if no integer op makes the value */
    bool is_open; /* it can still take a bias, a norm or a residual */
    int from;     /* the input that it goes on from, or -1 */
    int bytes;    /* the input that it needs as bytes, or -1 */
    int uses;
    bool leads_on, leads_to_needed; /* to a point that is for all */
} reach;

static bool keeps_grid(const node *n) {
    return n->op == &op_reshape || n->op == &op_dropout || n->op == &op_max_pool2d;
}

static const value *source_of(const value *v) {
    while (v->producer != NULL && keeps_grid(v->producer)) {
        v = v->producer->inputs[0];
    }
    return v;
}

static bool gives_positive(const node *n, const activation_point *points) {
    if (keeps_grid(n) || n->op == &op_avg_pool2d) {
        return points[n->inputs[0]->id].is_positive;
    }
    return n->op == &op_relu || n->op == &op_sigmoid ||
           (n->op == &op_clamp && ((const scalar_pair *)n->attributes)->a >= 0);
}

static const reach *sole_reach(const reach *all, const node *n, int input) {
    const reach *r = &all[n->inputs[input]->id];
    return r->weight > 0 && r->uses == 1 && shape_equal(input_shape(n, input), output_shape(n, 0))
               ? r
               : NULL;
}

static reach sum_reach(const reach *all, const node *n) {
    for (int i = 0; i < 2; i++) {
        const reach *r = sole_reach(all, n, i);
        const value *other = n->inputs[1 - i];
        if (r == NULL || !r->is_open) {
            continue;
        }
        if (other->fixed &&
            goes_by_axis(other, n->outputs[0], first_row_axis(output_shape(n, 0)))) {
            return (reach){.weight = r->weight, .is_open = true, .from = i, .bytes = -1};
        }
        if (all[source_of(other)->id].weight > 0 &&
            shape_equal(&other->type.shape, output_shape(n, 0))) {
            return (reach){.weight = r->weight, .from = i, .bytes = 1 - i};
        }
    }
    return (reach){0};
}

static reach reach_of(const reach *all, const node *n, const definition *d) {
    if (n->op != &op_embedding && quantizable_weight(n, d) >= 0) {
        return (reach){.weight = n->inputs[1]->variable, .is_open = true, .from = -1, .bytes = -1};
    }
    if (n->op == &op_add) {
        return sum_reach(all, n);
    }
    if (n->op == &op_avg_pool2d) {
        return (reach){.weight = all[source_of(n->inputs[0])->id].weight, .from = -1, .bytes = 0};
    }
    const reach *r = n->op == &op_relu || n->op == &op_normalize ? sole_reach(all, n, 0) : NULL;
    if (r != NULL && (n->op == &op_relu || r->is_open)) {
        return (reach){.weight = r->weight, .is_open = n->op != &op_relu, .from = 0, .bytes = -1};
    }
    return (reach){0};
}

static void count_uses(reach *all, const definition *d) {
    for (const node *n = d->graph->first; n != NULL; n = n->next) {
        for (int i = 0; n->op != &op_channel_moments && i < n->input_count; i++) {
            all[n->inputs[i]->id].uses++;
        }
    }
    for (int i = 0; i < d->output_count; i++) {
        all[d->outputs[i].value].uses++;
    }
}

/* Going backward, the last to name a point is the first that reads it. */
static void place(activation_point *points, reach *all, const value *v, int reader, bool needed) {
    const value *source = source_of(v);
    reach *r = &all[source->id];
    activation_point *p = &points[r->weight > 0 ? source->id : v->id];
    if (reader > 0 || p->weight == 0) {
        p->weight = reader > 0 ? reader : r->weight;
        p->is_output = reader == 0;
    }
    p->for_all = r->weight > 0;
    p->is_needed |= needed;
    r->leads_on |= p->for_all;
    r->leads_to_needed |= p->for_all && needed;
}

static bool stays_float(const bool *in_float, int weight) {
    return in_float != NULL && in_float[weight - 1];
}

trga_status find_activation_points(activation_point *points, const definition *d,
                                   const bool *in_float) {
    graph *g = d->graph;
    reach *all = NULL;
    TRY(ALLOCATE(all, g->value_count));
    graph_mark_fixed(g);
    count_uses(all, d);
    for (const node *n = g->first; n != NULL; n = n->next) {
        reach found = reach_of(all, n, d);
        found.uses = all[n->outputs[0]->id].uses;
        all[n->outputs[0]->id] = found;
        points[n->outputs[0]->id].is_positive = gives_positive(n, points);
    }
    for (const node *n = g->last; n != NULL; n = n->previous) {
        const reach *r = &all[n->outputs[0]->id];
        if (r->weight > 0 && r->from < 0 && r->bytes < 0) {
            place(points, all, n->inputs[0], r->weight, !stays_float(in_float, r->weight));
        } else if (r->weight > 0 && r->leads_on) {
            bool needed = r->leads_to_needed && !stays_float(in_float, r->weight);
            if (r->bytes >= 0) {
                place(points, all, n->inputs[r->bytes], 0, needed);
            }
            if (r->from >= 0) {
                all[n->inputs[r->from]->id].leads_on = true;
                all[n->inputs[r->from]->id].leads_to_needed |= needed;
            }
        }
    }
    memory_free(all);
    return TRGA_OK;
}
