#include "formats/stablehlo/lower.h"

#include "formats/stablehlo/rules.h"

static const hlo_rule *rule_for(const op *operation) {
    static const hlo_rule *const families[] = {
        hlo_elementwise_rules, hlo_movement_rules, hlo_window_rules,    hlo_norm_rules,
        hlo_class_rules,       hlo_dropout_rules,  hlo_attention_rules, hlo_update_rules};
    for (int i = 0; i < COUNT_OF(families); i++) {
        for (const hlo_rule *r = families[i]; r->op != NULL; r++) {
            if (r->op == operation) {
                return r;
            }
        }
    }
    return NULL;
}

static bool is_first_of_its_op(const node *n) {
    const node *earlier = n->previous;
    while (earlier != NULL && earlier->op != n->op) {
        earlier = earlier->previous;
    }
    return earlier == NULL;
}

static trga_status check_ops(const graph *g) {
    char names[ERROR_MESSAGE_SIZE / 2] = "";
    for (const node *n = g->first; n != NULL; n = n->next) {
        if (rule_for(n->op) == NULL && is_first_of_its_op(n)) {
            text_append(names, sizeof names, "%s%s", names[0] != '\0' ? ", " : "", n->op->name);
        }
    }
    return names[0] == '\0' ? TRGA_OK
                            : FAIL(TRGA_ERROR_UNSUPPORTED,
                                   "the model has ops that StableHLO export lacks: %s", names);
}

hlo_element lowered_element(trga_dtype dtype) {
    if (dtype == TRGA_I64) {
        return HLO_I32;
    }
    return dtype == TRGA_BF16 ? HLO_BF16 : HLO_F32;
}

/* ---- Homes ---- */

static binding *binding_at(const lowering *l, home at) {
    for (int i = 0; i < l->binding_count; i++) {
        if (home_equal(l->bindings[i].at, at)) {
            return &l->bindings[i];
        }
    }
    return NULL;
}

void lowering_bind(lowering *l, home at, hlo x) {
    binding *place = binding_at(l, at);
    place = place != NULL ? place : ARENA_APPEND(&l->memory, l->bindings, l->binding_count);
    if (place != NULL) {
        *place = (binding){at, x};
    } else {
        l->writer->text.status = TRGA_ERROR_MEMORY;
    }
}

hlo lowering_find(const lowering *l, home at) {
    const binding *found = binding_at(l, at);
    return found != NULL ? found->latest : (hlo){0};
}

/* ---- Nodes ---- */

static trga_status gather_inputs(hlo *x, const lowering *l, const node *n, const hlo *made) {
    bool takes_half = n->op->precision == PRECISION_PRODUCT || n->op->precision == PRECISION_MOVE;
    for (int i = 0; i < n->input_count; i++) {
        const value *v = n->inputs[i];
        x[i] = v->producer != NULL ? made[v->id] : lowering_find(l, v->home);
        if (x[i].writer == NULL) {
            return FAIL(TRGA_ERROR_INTERNAL, "a defect in triga: input %d of %s has no StableHLO",
                        i, n->op->name);
        }
        if (x[i].element == HLO_BF16 && !takes_half) {
            x[i] = hlo_convert(x[i], HLO_F32);
        }
    }
    return TRGA_OK;
}

static hlo apply(const hlo_rule *r, const site *s) {
    if (r->lower != NULL) {
        return r->lower(s);
    }
    return s->node->input_count == 1 ? hlo_unary(r->name, s->x[0])
                                     : hlo_binary(r->name, s->x[0], s->x[1]);
}

/* `made` goes by the values' ids, and `operands` has room for the node's. */
static trga_status lower_node(lowering *l, const node *n, hlo *made, hlo *operands) {
    hlo *y = operands + n->input_count;
    TRY(gather_inputs(operands, l, n, made));
    y[0] = apply(rule_for(n->op), &(site){l, n, operands, y});
    for (int i = 0; i < n->output_count; i++) {
        const value *v = n->outputs[i];
        made[v->id] = v->type.dtype == TRGA_BF16 ? hlo_convert(y[i], HLO_BF16) : y[i];
        if (value_has_home(v)) {
            lowering_bind(l, v->home, made[v->id]);
        }
    }
    return l->writer->text.status;
}

trga_status lower_graph(lowering *l, const graph *g) {
    TRY(l->writer->text.status);
    TRY(check_ops(g));
    int64_t most_operands = 0;
    for (const node *n = g->first; n != NULL; n = n->next) {
        most_operands = max_i64(most_operands, operand_count(n));
    }
    hlo *made = NULL;
    trga_status status = ALLOCATE(made, g->value_count + most_operands);
    for (const node *n = g->first; status == TRGA_OK && n != NULL; n = n->next) {
        status = lower_node(l, n, made, made + g->value_count);
    }
    memory_free(made);
    return status;
}
