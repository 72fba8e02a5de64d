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

/* What the schedule multiplies the rate by after `done` updates. */
static double schedule_factor(const update_rule *rule, int64_t done) {
    const trga_recipe *r = &rule->recipe;
    double factor = 1;
    for (int i = 0; i < r->milestone_count && rule->milestones[i] <= done; i++) {
        factor *= r->gamma;
    }
    if (done < r->warmup_steps) {
        return factor * (double)(done + 1) / (double)r->warmup_steps;
    }
    double progress = done < r->steps
                          ? (double)(done - r->warmup_steps) / (double)(r->steps - r->warmup_steps)
                          : 1;
    if (r->schedule == TRGA_SCHEDULE_COSINE) {
        return (1 + cos(M_PI * progress)) / 2;
    }
    return r->schedule == TRGA_SCHEDULE_LINEAR ? 1 - progress : factor;
}

enum { PLAN_STATE, PLAN_SQUARES, PLAN_LOSS, PLAN_LR, PLAN_FIRST_COUNT };

static bool counts_are_zero(const kernel_call *call) {
    bool zero = call->node->own_input_count > PLAN_FIRST_COUNT;
    for (int i = PLAN_FIRST_COUNT; i < call->node->own_input_count; i++) {
        zero = zero && *(const float *)call->inputs[i] == 0;
    }
    return zero;
}

static bool survives_overflow(const update_state *s, const trga_recipe *r) {
    return s->loss_scale > 1 && (r->loss_scale == TRGA_DYNAMIC_LOSS_SCALE ||
                                 s->overflows + 1 < MOST_FIXED_SCALE_OVERFLOWS);
}

static void adjust_loss_scale(update_state *s, const trga_recipe *r, bool overflowed) {
    s->overflows = overflowed ? s->overflows + 1 : 0;
    if (r->loss_scale == TRGA_DYNAMIC_LOSS_SCALE &&
        (overflowed || ++s->clean_steps == LOSS_SCALE_GROWTH_INTERVAL)) {
        s->loss_scale =
            overflowed ? s->loss_scale / 2 : fminf(s->loss_scale * 2, GREATEST_LOSS_SCALE);
        s->clean_steps = 0;
    }
}

static void plan_update_reference(const kernel_call *call) {
    const update_rule *rule = call->node->attributes;
    const trga_recipe *r = &rule->recipe;
    update_state s = *(const update_state *)call->inputs[PLAN_STATE];
    if (s.diverged_step == 0) { /* else it keeps the figures of the step that did */
        s.loss = *(const float *)call->inputs[PLAN_LOSS];
        s.grad_norm = sqrt(*(const double *)call->inputs[PLAN_SQUARES]) / s.loss_scale;
        s.lr = *(const double *)call->inputs[PLAN_LR] * schedule_factor(rule, s.updates);
        s.skip = 1;
        bool overflowed = !isfinite(s.loss) || !isfinite(s.grad_norm);
        if (counts_are_zero(call) && s.grad_norm == 0) {
            s.skipped++;
        } else if (overflowed && survives_overflow(&s, r)) {
            s.skipped++;
            adjust_loss_scale(&s, r, true);
        } else if (overflowed) {
            s.diverged_step = s.updates + s.skipped + 1;
        } else {
            double t = (double)++s.updates;
            double clipped = r->clip_norm / (s.grad_norm + 1e-6);
            s.skip = 0;
            s.gradient_scale = (float)((r->clip_norm > 0 ? fmin(clipped, 1) : 1) / s.loss_scale);
            s.step_size = (float)(s.lr / (1 - pow(r->beta1, t)));
            s.moment_scale = (float)(1 / sqrt(1 - pow(r->beta2, t)));
            adjust_loss_scale(&s, r, false);
        }
    }
    *(update_state *)call->outputs[0] = s;
}

const op op_plan_update = {.name = "plan_update",
                           .attributes_size = sizeof(update_rule),
                           .infer = infer_like_input,
                           .reference = plan_update_reference};

/* ---- sgd and adam ---- */

enum { UPDATE_STATE, UPDATE_GRADIENT, UPDATE_PARAMETER };

static trga_status update_infer(tensor_type *type, const node *n, int index) {
    return infer_like_input(type, n, UPDATE_PARAMETER + index);
}

static int64_t elements_to_update(const kernel_call *call) {
    const update_state *s = call->inputs[UPDATE_STATE];
    return s->skip ? 0 : shape_elements(output_shape(call->node, 0));
}

static void sgd_reference(const kernel_call *call) {
    const trga_recipe *r = &((const update_rule *)call->node->attributes)->recipe;
    const update_state *s = call->inputs[UPDATE_STATE];
    const float *gradient = call->inputs[UPDATE_GRADIENT];
    float *parameter = call->outputs[0];
    for (int64_t i = 0, count = elements_to_update(call); i < count; i++) {
        double step = (double)gradient[i] * s->gradient_scale + r->weight_decay * parameter[i];
        if (call->node->output_count == 2) {
            float *velocity = call->outputs[1];
            velocity[i] = (float)(r->momentum * velocity[i] + step);
            step = r->nesterov ? step + r->momentum * velocity[i] : velocity[i];
        }
        parameter[i] = (float)(parameter[i] - s->step_size * step);
    }
}

static void adam_reference(const kernel_call *call) {
    const trga_recipe *r = &((const update_rule *)call->node->attributes)->recipe;
    const update_state *s = call->inputs[UPDATE_STATE];
    const float *gradient = call->inputs[UPDATE_GRADIENT];
    float *parameter = call->outputs[0];
    float *mean = call->outputs[1];
    float *square = call->outputs[2];
    bool decoupled = r->optimizer == TRGA_ADAMW;
    for (int64_t i = 0, count = elements_to_update(call); i < count; i++) {
        double decay = r->weight_decay * parameter[i];
        double g = (double)gradient[i] * s->gradient_scale + (decoupled ? 0 : decay);
        mean[i] = (float)(r->beta1 * mean[i] + (1 - r->beta1) * g);
        square[i] = (float)(r->beta2 * square[i] + (1 - r->beta2) * g * g);
        double step = mean[i] / (sqrt((double)square[i]) * s->moment_scale + r->epsilon);
        parameter[i] =
            (float)(parameter[i] - s->step_size * step - (decoupled ? s->lr * decay : 0));
    }
}

const op op_sgd = {.name = "sgd",
                   .attributes_size = sizeof(update_rule),
                   .infer = update_infer,
                   .layout = NEEDS_ONE_LAYOUT,
                   .reference = sgd_reference};

const op op_adam = {.name = "adam",
                    .attributes_size = sizeof(update_rule),
                    .infer = update_infer,
                    .layout = NEEDS_ONE_LAYOUT,
                    .reference = adam_reference};
