#include "ops/optimizer.h"

#include <math.h>

#include "ops/rules.h"

/* ---- sum_of_squares ---- */

static trga_status sum_of_squares_infer(tensor_type *type, const node *n, int index) {
    (void)index;
    *type = (tensor_type){.dtype = TRGA_F64};
    return require_floats(n);
}

static void sum_of_squares_reference(const kernel_call *call) {
    double sum = 0;
    for (int input = 0; input < call->node->own_input_count; input++) {
        const float *x = call->inputs[input];
        for (int64_t i = 0, count = shape_elements(input_shape(call->node, input)); i < count;
             i++) {
            sum += (double)x[i] * x[i];
        }
    }
    *(double *)call->outputs[0] = sum;
}

const op op_sum_of_squares = {.name = "sum_of_squares",
                              .infer = sum_of_squares_infer,
                              .layout = NEEDS_NOTHING,
                              .reference = sum_of_squares_reference};

/* ---- plan_update ---- */

static bool counts_are_zero(const kernel_call *call) {
    bool zero = call->node->own_input_count > PLAN_FIRST_COUNT;
    for (int i = PLAN_FIRST_COUNT; i < call->node->own_input_count; i++) {
        zero = zero && *(const float *)call->inputs[i] == 0;
    }
    return zero;
}

static void plan_update_reference(const kernel_call *call) {
    step_figures figures = {*(const double *)call->inputs[PLAN_SQUARES],
                            *(const float *)call->inputs[PLAN_LOSS],
                            *(const double *)call->inputs[PLAN_LR], counts_are_zero(call)};
    update_state s = *(const update_state *)call->inputs[PLAN_STATE];
    decide_step(&s, call->node->attributes, figures);
    *(update_state *)call->outputs[0] = s;
}

const op op_plan_update = {.name = "plan_update",
                           .attributes_size = sizeof(update_rule),
                           .infer = infer_like_input,
                           .reference = plan_update_reference};

/* ---- sgd and adam ---- */

static trga_status update_infer(tensor_type *type, const node *n, int index) {
    return infer_like_input(type, n, 1 + index);
}

static void sgd(const kernel_call *call, const update_state *s, updated_parameter p) {
    const trga_recipe *r = recipe_of(call->node);
    const float *gradient = call->inputs[p.gradient];
    float *parameter = call->outputs[p.output];
    arrears due = arrears_of(r, s->staleness);
    for (int64_t i = 0; i < p.elements; i++) {
        double g = (double)gradient[i] * s->gradient_scale + p.weight_decay * parameter[i];
        double step = g;
        if (moment_count(r) > 0) {
            float *velocity = call->outputs[p.output + 1];
            velocity[i] = (float)(r->momentum * velocity[i] + g);
            step = r->nesterov ? g + r->momentum * velocity[i] : velocity[i];
            step = due.held * step + due.owed * g;
        }
        parameter[i] =
            p.keeps_zeros && parameter[i] == 0 ? 0 : (float)(parameter[i] - s->step_size * step);
    }
}

static void adam(const kernel_call *call, const update_state *s, updated_parameter p) {
    const trga_recipe *r = recipe_of(call->node);
    const float *gradient = call->inputs[p.gradient];
    float *parameter = call->outputs[p.output];
    float *mean = call->outputs[p.output + 1];
    float *square = call->outputs[p.output + 2];
    bool decoupled = r->optimizer == TRGA_ADAMW;
    arrears due = arrears_of(r, s->staleness);
    for (int64_t i = 0; i < p.elements; i++) {
        double decay = p.weight_decay * parameter[i];
        double g = (double)gradient[i] * s->gradient_scale + (decoupled ? 0 : decay);
        mean[i] = (float)(r->beta1 * mean[i] + (1 - r->beta1) * g);
        square[i] = (float)(r->beta2 * square[i] + (1 - r->beta2) * g * g);
        double step = (due.held * mean[i] + due.owed * g) /
                      (sqrt((double)square[i]) * s->moment_scale + r->epsilon);
        double next = parameter[i] - s->step_size * step - (decoupled ? s->lr * decay : 0);
        parameter[i] = p.keeps_zeros && parameter[i] == 0 ? 0 : (float)next;
    }
}

static void update_reference(const kernel_call *call) {
    const update_state *s = call->inputs[0];
    for (int i = 0; !s->skip && i < updated_count(call->node); i++) {
        (call->node->op == &op_adam ? adam : sgd)(call, s, updated_parameter_of(call->node, i));
    }
}

const op op_sgd = {.name = "sgd",
                   .attributes_size = sizeof(update_rule),
                   .infer = update_infer,
                   .layout = NEEDS_ONE_LAYOUT,
                   .reference = update_reference};

const op op_adam = {.name = "adam",
                    .attributes_size = sizeof(update_rule),
                    .infer = update_infer,
                    .layout = NEEDS_ONE_LAYOUT,
                    .reference = update_reference};

const node *emit_optimizer(graph *g, const update_rule *rule, value *const *inputs, int count) {
    int tensors = count * (1 + moment_count(&rule->recipe));
    value *updated =
        graph_add(g, &(node_spec){.op = rule->recipe.optimizer == TRGA_SGD ? &op_sgd : &op_adam,
                                  .attributes = rule,
                                  .inputs = inputs,
                                  .input_count = 1 + tensors + count,
                                  .output_count = tensors});
    for (int i = 0; updated != NULL && i < tensors; i++) {
        value_succeed(updated->producer->outputs[i], inputs[1 + i]);
    }
    return updated != NULL ? updated->producer : NULL;
}
