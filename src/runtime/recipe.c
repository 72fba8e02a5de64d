#include "runtime/recipe.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "base/versioned.h"

static trga_status check_number(const char *name, double number, double below) {
    if (!(number >= 0 && number < below)) {
        return isinf(below)
                   ? FAIL(TRGA_ERROR_INVALID, "%s is %g; it must be 0 or more", name, number)
                   : FAIL(TRGA_ERROR_INVALID, "%s is %g; it must be 0 or more, and below %g", name,
                          number, below);
    }
    return TRGA_OK;
}

trga_status recipe_check_lr(double lr) {
    return check_number("the learning rate", lr, lr >= FLT_MAX ? FLT_MAX : INFINITY);
}

static trga_status check_optimizer(const trga_recipe *r) {
    if ((unsigned)r->optimizer > TRGA_ADAMW) {
        return FAIL(TRGA_ERROR_INVALID, "optimizer %d is not a trga_optimizer", (int)r->optimizer);
    }
    TRY(recipe_check_lr(r->lr));
    TRY(check_number("momentum", r->momentum, INFINITY));
    TRY(check_number("beta1", r->beta1, 1));
    TRY(check_number("beta2", r->beta2, 1));
    TRY(check_number("epsilon", r->epsilon, INFINITY));
    TRY(check_number("weight decay", r->weight_decay, INFINITY));
    TRY(check_number("the norm to clip to", r->clip_norm, INFINITY));
    if (r->optimizer == TRGA_SGD && (r->beta1 != 0 || r->beta2 != 0 || r->epsilon != 0)) {
        return FAIL(TRGA_ERROR_INVALID, "SGD has no betas or epsilon; start from TRGA_RECIPE_SGD");
    }
    if (r->optimizer != TRGA_SGD && (r->momentum != 0 || r->nesterov)) {
        return FAIL(TRGA_ERROR_INVALID, "momentum and Nesterov are for SGD, not for Adam or AdamW");
    }
    if (r->optimizer != TRGA_SGD && r->epsilon == 0) {
        return FAIL(
            TRGA_ERROR_INVALID,
            "Adam needs a positive epsilon; start from TRGA_RECIPE_ADAM or TRGA_RECIPE_ADAMW");
    }
    if (r->nesterov && r->momentum == 0) {
        return FAIL(TRGA_ERROR_INVALID, "Nesterov needs a momentum above 0");
    }
    return TRGA_OK;
}

static trga_status read_schedule(update_rule *rule) {
    trga_recipe *r = &rule->recipe;
    if ((unsigned)r->schedule > TRGA_SCHEDULE_STEP) {
        return FAIL(TRGA_ERROR_INVALID, "schedule %d is not a trga_schedule", (int)r->schedule);
    }
    if (r->steps < 0 || r->warmup_steps < 0) {
        return FAIL(TRGA_ERROR_INVALID,
                    "the numbers of steps and of warm-up steps must be 0 or more");
    }
    if (r->schedule != TRGA_SCHEDULE_STEP) {
        return r->milestone_count == 0 && r->gamma == 0
                   ? TRGA_OK
                   : FAIL(TRGA_ERROR_INVALID,
                          "milestones and gamma are for the step schedule only");
    }
    if (r->milestone_count < 1 || r->milestone_count > MAX_MILESTONES || r->milestones == NULL ||
        !(r->gamma > 0 && isfinite(r->gamma))) {
        return FAIL(TRGA_ERROR_INVALID,
                    "the step schedule needs 1 to %d milestones and a positive gamma",
                    MAX_MILESTONES);
    }
    for (int i = 0; i < r->milestone_count; i++) {
        rule->milestones[i] = r->milestones[i];
        if (rule->milestones[i] <= (i > 0 ? rule->milestones[i - 1] : 0)) {
            return FAIL(TRGA_ERROR_INVALID, "the milestones must be positive and increasing");
        }
    }
    return TRGA_OK;
}

trga_status recipe_read(update_rule *rule, const trga_recipe *recipe) {
    *rule = (update_rule){0};
    TRY(OPTIONS_READ(&rule->recipe, recipe));
    if (rule->recipe.batch_size < 1) {
        return FAIL(TRGA_ERROR_INVALID, "the batch size is %" PRId64 "; it must be 1 or more",
                    rule->recipe.batch_size);
    }
    double scale = rule->recipe.loss_scale;
    if (scale != 0 && scale != TRGA_DYNAMIC_LOSS_SCALE && !(scale >= 1 && scale <= FLT_MAX)) {
        return FAIL(TRGA_ERROR_INVALID, "the loss scale is %g; it must be dynamic, or 1 or more",
                    scale);
    }
    TRY(check_optimizer(&rule->recipe));
    TRY(read_schedule(rule));
    rule->recipe.milestones = NULL;
    return TRGA_OK;
}

trga_status recipe_check_length(const trga_recipe *recipe) {
    if (recipe_decays(recipe) && recipe->steps == 0) {
        return FAIL(TRGA_ERROR_INVALID, "a cosine or linear schedule needs the recipe's `steps`");
    }
    return TRGA_OK;
}
