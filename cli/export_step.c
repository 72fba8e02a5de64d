#include "export_step.h"

#include "past_run.h"
#include "recipe.h"
#include "setup.h"

/* `train`'s, but for those that count epochs or devices. The choices keep its order. */
static const flag step_table[] = {
    FLAG("batch-size", batch_size, COUNT, "N", "samples in a batch"),
    FLAG("seq-len", seq_len, COUNT, "N", "tokens in a sample"),
    FLAG("optimizer", optimizer, CHOICE, "sgd|adam|adamw",
         "start from PyTorch's defaults for it, in place of the run's recipe or the usual one"),
    LR_FLAG,
    UPDATE_FLAGS,
    FLAG("steps", steps, COUNT, "N", "the schedule's length; without one the rate is constant"),
    FLAG("schedule", schedule, CHOICE, "constant|cosine|linear",
         "how the rate moves after the warm-up"),
    STEADYING_FLAGS,
    FREEZE_FLAG,
};

const flag_group step_flags = FLAG_GROUP("StableHLO's shapes and training step", step_table);

static bool inherit(settings *flags) {
    if (is_builtin_model(flags->operand)) {
        return true;
    }
    setting *const always[] = {&flags->batch_size, &flags->seq_len, &flags->steps,
                               &flags->label_smoothing, &flags->freeze};
    setting *const tuned[] = {&flags->optimizer, &flags->lr,           &flags->momentum,
                              &flags->nesterov,  &flags->weight_decay, &flags->weight_decay_on,
                              &flags->schedule,  &flags->warmup,       &flags->clip_norm};
    const char *run = run_folder(flags->operand);
    return flags_inherit(always, COUNT_OF(always), run) &&
           (given(&flags->optimizer) || flags_inherit(tuned, COUNT_OF(tuned), run));
}

/* Epochs cannot be counted without data, so a schedule needs a number of steps. */
static bool settle_length(settings *flags) {
    setting *schedule = &flags->schedule;
    if (given(&flags->steps) && schedule->integer != TRGA_SCHEDULE_STEP) {
        return true;
    }
    if (schedule->integer != TRGA_SCHEDULE_CONSTANT) {
        if (schedule->origin == ORIGIN_COMMAND_LINE) {
            return REFUSE("--schedule %s needs a length; give --steps", schedule->text);
        }
        print_notice("The run's %s schedule went by epochs, so the step has a constant rate; "
                     "--steps and --schedule give it one.",
                     schedule->text);
    }
    return setting_parse(schedule, "constant", ORIGIN_COMMAND_LINE, "--schedule") &&
           setting_parse(&flags->steps, flags->warmup.integer > 0 ? flags->warmup.text : "1",
                         ORIGIN_CONFIG, "--warmup");
}

bool step_check_flags(settings *flags) {
    return inherit(flags) && settle_length(flags) && recipe_check(flags);
}

/* The loss is part of the model, so that is opened again. */
static bool smooth_labels(subject *opened, const settings *flags) {
    if (flags->label_smoothing.number == 0) {
        return true;
    }
    opened->options.label_smoothing = flags->label_smoothing.number;
    trga_model_free(opened->model);
    return open_model(&opened->model, opened->name, &opened->options) &&
           subject_place_model(opened, flags);
}

bool step_resolve(trga_export_options *options, settings *flags, subject *opened) {
    trga_recipe *recipe = allocate_lasting(1, sizeof *recipe);
    if (!smooth_labels(opened, flags) || !freeze_model(opened->model, flags) ||
        !recipe_resolve(flags, opened) || !recipe_make(recipe, flags, 0)) {
        return false;
    }
    options->batch_size = recipe->batch_size;
    options->seq_len = recipe->seq_len = opened->seq_len;
    options->recipe = recipe;
    print_notice("The training step takes %s, with %s.", text_plural(recipe->batch_size, "sample"),
                 recipe_describe(flags));
    return true;
}
