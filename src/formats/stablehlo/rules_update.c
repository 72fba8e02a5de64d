/* The step's decisions and the optimizers. Of the update_state only `updates` is carried from step
 * to step, as an I32 scalar: without a loss scale, the rest follows from it. */
#include <math.h>

#include "formats/stablehlo/rules.h"
#include "runtime/recipe.h"

static hlo lower_sum_of_squares(const site *s) {
    hlo sum = hlo_number(s->x[0], 0);
    for (const hlo *x = s->x; x < s->x + s->node->input_count; x++) {
        sum = hlo_add(sum, hlo_reshape(hlo_sum(hlo_mul(*x, *x), hlo_all_axes(*x)), TRGA_SCALAR));
    }
    return sum;
}

/* ---- The plan ---- */

static hlo over(hlo x, int64_t count) {
    return hlo_div(x, hlo_number(x, (double)count));
}

static hlo has_done(hlo updates, int64_t count) {
    return hlo_is(updates, "GE", (double)min_i64(count, INT32_MAX));
}

/* As schedule_factor. */
static hlo rate_factor(const update_rule *update, hlo updates) {
    const trga_recipe *r = &update->recipe;
    hlo done = hlo_convert(updates, HLO_F32);
    hlo factor = hlo_number(done, 1);
    for (int i = 0; i < r->milestone_count; i++) {
        hlo passed = has_done(updates, update->milestones[i]);
        factor = hlo_select(passed, hlo_times(factor, r->gamma), factor);
    }
    hlo warming = hlo_mul(factor, over(hlo_plus(done, 1), max_i64(r->warmup_steps, 1)));
    if (recipe_decays(r)) {
        hlo left = hlo_sub(hlo_number(done, (double)r->steps), done);
        factor = over(left, max_i64(r->steps - r->warmup_steps, 1));
        factor = hlo_select(has_done(updates, r->steps), hlo_number(done, 0), factor);
    }
    if (r->schedule == TRGA_SCHEDULE_COSINE) { /* as a square, which F32 holds well to the end */
        hlo root = hlo_unary("sine", hlo_times(factor, M_PI_2));
        factor = hlo_mul(root, root);
    }
    return hlo_select(has_done(updates, r->warmup_steps), factor, warming);
}

/* 1 - beta^t, without the cancellation that F32 would suffer for a beta near 1. */
static hlo bias_correction(double beta, hlo t) {
    if (beta == 0) {
        return hlo_number(t, 1);
    }
    return hlo_unary("negate", hlo_unary("exponential_minus_one", hlo_times(t, log(beta))));
}

static hlo is_finite(hlo x) {
    return hlo_emit_plain((hlo_op){"is_finite", HLO_INPUTS(x)}, HLO_BOOL, x.shape);
}

static hlo goes_on(const site *s, hlo grad_norm) {
    hlo finite = hlo_binary("and", is_finite(s->x[PLAN_LOSS]), is_finite(grad_norm));
    if (s->node->input_count == PLAN_FIRST_COUNT) {
        return finite;
    }
    hlo learns = hlo_is(grad_norm, "NE", 0);
    for (int i = PLAN_FIRST_COUNT; i < s->node->input_count; i++) {
        learns = hlo_binary("or", learns, hlo_is(s->x[i], "NE", 0));
    }
    return hlo_binary("and", finite, learns);
}

/* As decide_step. */
static hlo lower_plan(const site *s) {
    const trga_recipe *r = recipe_of(s->node);
    step_plan *plan = &s->lowering->plan;
    hlo updates = s->x[PLAN_STATE];
    hlo t = hlo_convert(hlo_plus(updates, 1), HLO_F32);
    plan->grad_norm = hlo_unary("sqrt", s->x[PLAN_SQUARES]);
    plan->goes_on = goes_on(s, plan->grad_norm);
    plan->lr = hlo_mul(s->x[PLAN_LR], rate_factor(s->node->attributes, updates));
    plan->step_size = hlo_div(plan->lr, bias_correction(r->beta1, t));
    plan->moment_scale = hlo_unary("rsqrt", bias_correction(r->beta2, t));
    plan->gradient_scale = hlo_number(t, 1);
    if (r->clip_norm > 0) {
        hlo clipped = hlo_div(hlo_number(t, r->clip_norm), hlo_plus(plan->grad_norm, 1e-6));
        plan->gradient_scale = hlo_binary("minimum", clipped, plan->gradient_scale);
    }
    return hlo_add(updates, hlo_convert(plan->goes_on, HLO_I32));
}

/* ---- The optimizers. `tensors` are a parameter and its moments, which they move on. ---- */

static hlo plus_scaled(hlo x, double factor, hlo other) {
    return factor != 0 ? hlo_add(x, hlo_times(other, factor)) : x;
}

static void sgd(hlo *tensors, hlo gradient, double decay, const site *s) {
    const trga_recipe *r = recipe_of(s->node);
    hlo step = plus_scaled(gradient, decay, tensors[0]);
    if (moment_count(r) > 0) {
        tensors[1] = plus_scaled(step, r->momentum, tensors[1]);
        step = r->nesterov ? plus_scaled(step, r->momentum, tensors[1]) : tensors[1];
    }
    tensors[0] = hlo_sub(tensors[0], hlo_mul(step, s->lowering->plan.step_size));
}

static void adam(hlo *tensors, hlo gradient, double decay, const site *s) {
    const trga_recipe *r = recipe_of(s->node);
    const step_plan *plan = &s->lowering->plan;
    bool decoupled = r->optimizer == TRGA_ADAMW;
    hlo g = plus_scaled(gradient, decoupled ? 0 : decay, tensors[0]);
    tensors[1] = plus_scaled(hlo_times(g, 1 - r->beta1), r->beta1, tensors[1]);
    tensors[2] = plus_scaled(hlo_times(hlo_mul(g, g), 1 - r->beta2), r->beta2, tensors[2]);
    hlo size = hlo_plus(hlo_mul(hlo_unary("sqrt", tensors[2]), plan->moment_scale), r->epsilon);
    hlo step = hlo_mul(hlo_div(tensors[1], size), plan->step_size);
    if (decoupled && decay != 0) {
        step = hlo_add(step, hlo_mul(tensors[0], hlo_times(plan->lr, decay)));
    }
    tensors[0] = hlo_sub(tensors[0], step);
}

static hlo lower_optimizer(const site *s) {
    const node *n = s->node;
    const step_plan *plan = &s->lowering->plan;
    const hlo *before = s->x + 1;
    for (int i = 0; i < n->output_count; i++) {
        s->y[i] = before[i];
    }
    for (int i = 0; i < updated_count(n); i++) {
        updated_parameter p = updated_parameter_of(n, i);
        hlo gradient = hlo_mul(s->x[p.gradient], plan->gradient_scale);
        (n->op == &op_adam ? adam : sgd)(&s->y[p.output], gradient, p.weight_decay, s);
    }
    for (int i = 0; i < n->output_count; i++) {
        s->y[i] = hlo_select(plan->goes_on, s->y[i], before[i]);
    }
    return s->y[0];
}

const hlo_rule hlo_update_rules[] = {
    {&op_sum_of_squares, .lower = lower_sum_of_squares},
    {&op_plan_update, .lower = lower_plan},
    {&op_sgd, .lower = lower_optimizer},
    {&op_adam, .lower = lower_optimizer},
    {0},
};
