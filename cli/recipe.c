/* The flags of a recipe, and what they default to. */
#include "recipe.h"

#include <inttypes.h>
#include <math.h>

#include "past_run.h"
#include "precision.h"
#include "setup.h"

static const flag length_table[] = {
    FLAG("epochs", epochs, COUNT, "N", "passes over the data"),
    FLAG("steps", steps, COUNT, "N", "steps in all, in place of --epochs"),
    FLAG("stop-after", stop_after, COUNT, "N",
         "checkpoint and stop at step N, for --resume to go on"),
};

/* The choices of --optimizer and --schedule are in the order of the library's enums. */
static const flag optimizer_table[] = {
    FLAG("optimizer", optimizer, CHOICE, "sgd|adam|adamw",
         "start from PyTorch's defaults for it, with a constant rate, in place of the model's own "
         "recipe"),
    LR_FLAG,
    FLAG("scale-lr", scale_lr, CHOICE, "linear|sqrt",
         "multiply the rate by the number of devices, or by its root"),
    UPDATE_FLAGS,
    FLAG("schedule", schedule, CHOICE, "constant|cosine|linear|step",
         "how the rate moves after the warm-up"),
    FLAG("lr-milestones", lr_milestones, COUNTS, "EPOCHS",
         "epochs after which a step schedule drops, such as 30,60"),
    FLAG("lr-gamma", lr_gamma, POSITIVE, "G", "the factor of each drop; default 0.1"),
    STEADYING_FLAGS,
};

const flag_group length_flags = FLAG_GROUP("Length", length_table);
const flag_group optimizer_flags = FLAG_GROUP("Optimizer", optimizer_table);

enum { SCALE_LINEAR, SCALE_SQRT };
enum { DECAY_ALL, DECAY_MATRICES };

static int64_t divide_up(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

trga_recipe recipe_of_optimizer(trga_optimizer optimizer) {
    static const trga_recipe defaults[] = {TRGA_RECIPE_SGD, TRGA_RECIPE_ADAM, TRGA_RECIPE_ADAMW};
    return defaults[optimizer];
}

static bool resolve_optimizer(settings *flags) {
    setting_default(&flags->optimizer, "adamw");
    if (flags->optimizer.integer != TRGA_SGD) {
        const char *reason =
            text_of("does nothing for %s; add --optimizer sgd, or drop it", flags->optimizer.text);
        return setting_unused(&flags->momentum, &flags->optimizer, reason) &&
               setting_unused(&flags->nesterov, &flags->optimizer, reason);
    }
    setting_default(&flags->momentum, "0");
    return flags->momentum.number > 0 ||
           setting_unused(&flags->nesterov, &flags->momentum,
                          "does nothing without momentum; add --momentum 0.9, or drop it");
}

static bool resolve_schedule(settings *flags, const char *usual) {
    if (flags->lr_milestones.origin > flags->schedule.origin) {
        setting_clear(&flags->schedule);
        usual = "step";
    }
    setting_default(&flags->schedule, usual);
    if (flags->schedule.integer == TRGA_SCHEDULE_STEP) {
        setting_default(&flags->lr_gamma, "0.1");
        return given(&flags->lr_milestones) ||
               REFUSE("--schedule step needs the epochs to drop after, as in --lr-milestones 3,6");
    }
    const char *reason = "does nothing without a step schedule; use --schedule step with "
                         "--lr-milestones, or drop it";
    return setting_unused(&flags->lr_milestones, &flags->schedule, reason) &&
           setting_unused(&flags->lr_gamma, &flags->schedule, reason);
}

bool recipe_check(settings *flags) {
    int device_count = 0;
    return resolve_devices(&device_count, flags) &&
           settings_exclude(&flags->epochs, &flags->steps) && resolve_optimizer(flags) &&
           resolve_schedule(flags, given(&flags->optimizer) ? "constant" : "cosine");
}

static int64_t count_steps(const settings *flags, int64_t samples) {
    return given(&flags->steps)
               ? flags->steps.integer
               : flags->epochs.integer * divide_up(samples, flags->batch_size.integer);
}

/* With the batch and the length that the flags have so far. An exported step has no data. */
static bool find_usual(trga_recipe *usual, const settings *flags, const subject *opened) {
    trga_recipe_options settled = TRGA_INIT(trga_recipe_options);
    settled.batch_size = flags->batch_size.integer;
    settled.epochs = flags->epochs.integer;
    settled.steps = flags->steps.integer;
    settled.seq_len = opened->data == NULL ? opened->seq_len : 0;
    settled.weights = opened->weights;
    *usual = (trga_recipe)TRGA_INIT(trga_recipe);
    return succeeded(trga_recipe_for(usual, opened->model, opened->data, &settled));
}

/* A run that is resumed for longer keeps the warm-up that it began with. */
static bool add_steadying_defaults(settings *flags, const trga_recipe *usual) {
    past_run before = {.warmup = usual->warmup_steps};
    if (flags->resume.integer && !read_past_run(&before, flags->out.text)) {
        return false;
    }
    setting_default(&flags->warmup, text_of("%" PRId64, before.warmup));
    setting_default_choice(&flags->weight_decay_on, usual->decay_matrices_only);
    setting_default(&flags->clip_norm, text_of("%g", usual->clip_norm));
    return true;
}

bool recipe_resolve(settings *flags, const subject *opened) {
    trga_recipe usual;
    int device_count = 0;
    if (!find_usual(&usual, flags, opened) ||
        !resolve_batch(&device_count, flags, usual.batch_size) ||
        !find_usual(&usual, flags, opened)) {
        return false;
    }
    if (!given(&flags->steps)) {
        int64_t per_epoch = divide_up(trga_dataset_size(opened->data), usual.batch_size);
        setting_default(&flags->epochs, text_of("%" PRId64, usual.steps / per_epoch));
    }
    if (given(&flags->optimizer)) {
        usual = recipe_of_optimizer((trga_optimizer)flags->optimizer.integer);
    } else if (usual.clip_norm > 0 && !add_steadying_defaults(flags, &usual)) {
        return false;
    } else if (flags->schedule.origin == ORIGIN_DEFAULT &&
               flags->schedule.integer != TRGA_SCHEDULE_STEP) {
        setting_clear(&flags->schedule);
        setting_default_choice(&flags->schedule, usual.schedule);
    }
    setting_default(&flags->lr, text_of("%g", usual.lr));
    setting_default(&flags->weight_decay, text_of("%g", usual.weight_decay));
    if (given(&flags->scale_lr)) {
        flags->lr.number *=
            flags->scale_lr.integer == SCALE_SQRT ? sqrt(device_count) : device_count;
        setting_clear(&flags->scale_lr);
    }
    return flags->weight_decay.number > 0 ||
           setting_unused(&flags->weight_decay_on, &flags->weight_decay,
                          "does nothing without decay; add --weight-decay 0.01, or drop it");
}

static bool set_milestones(trga_recipe *recipe, const setting *epochs, int64_t steps_per_epoch) {
    int64_t *milestones = allocate_lasting((size_t)epochs->integer, sizeof *milestones);
    for (int64_t i = 0; i < epochs->integer; i++) {
        milestones[i] = epochs->items[i] * steps_per_epoch;
        if (milestones[i] >= recipe->steps) {
            return REFUSE("--lr-milestones: the run is over by the end of epoch %s; drop that "
                          "milestone, or train for longer",
                          text_count(epochs->items[i]));
        }
    }
    recipe->milestones = milestones;
    recipe->milestone_count = (int)epochs->integer;
    return true;
}

bool recipe_make(trga_recipe *recipe, const settings *flags, int64_t samples) {
    *recipe = recipe_of_optimizer((trga_optimizer)flags->optimizer.integer);
    recipe->batch_size = flags->batch_size.integer;
    int64_t steps_per_epoch = divide_up(samples, recipe->batch_size);
    recipe->steps = count_steps(flags, samples);
    recipe->lr = flags->lr.number;
    recipe->momentum = flags->momentum.number;
    recipe->nesterov = flags->nesterov.integer;
    recipe->weight_decay = flags->weight_decay.number;
    recipe->decay_matrices_only = flags->weight_decay_on.integer == DECAY_MATRICES;
    recipe->clip_norm = flags->clip_norm.number;
    recipe->loss_scale = precision_loss_scale(flags);
    recipe->schedule = (trga_schedule)flags->schedule.integer;
    recipe->gamma = flags->lr_gamma.number;
    recipe->warmup_steps = flags->warmup.integer;
    if (recipe->warmup_steps > recipe->steps) {
        return REFUSE("--warmup %s is longer than the run's %s; shorten it, or train for longer",
                      flags->warmup.text, text_plural(recipe->steps, "step"));
    }
    return !given(&flags->lr_milestones) ||
           set_milestones(recipe, &flags->lr_milestones, steps_per_epoch);
}

const char *recipe_describe(const settings *flags) {
    const setting *const extras[] = {
        &flags->momentum,      &flags->weight_decay,    &flags->weight_decay_on,
        &flags->lr_milestones, &flags->lr_gamma,        &flags->warmup,
        &flags->clip_norm,     &flags->label_smoothing, &flags->augment};
    const char *text = text_of("%s%s, lr %g, %s schedule", flags->optimizer.text,
                               flags->nesterov.integer ? " (Nesterov)" : "", flags->lr.number,
                               flags->schedule.text);
    for (int i = 0; i < COUNT_OF(extras); i++) {
        if (extras[i]->number > 0 || extras[i]->integer > 0) {
            text = text_of("%s, %s %s", text, extras[i]->flag->name, extras[i]->text);
        }
    }
    return given(&flags->class_weights) ? text_of("%s, balanced class weights", text) : text;
}
