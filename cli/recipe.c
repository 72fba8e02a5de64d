/* The flags of a recipe, and what they default to. */
#include "recipe.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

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

/* Each has AdamW and, unless it names another, a cosine schedule. */
typedef struct usual_recipe {
    int64_t batch_size, epochs;
    const char *lr, *weight_decay;
    int64_t fewest_steps; /* that little data gets, by more epochs */
    const char *schedule;
} usual_recipe;

enum { MOST_USUAL_EPOCHS = 500, LARGEST_TINY_IMAGE = 64, LARGEST_TINY_TRANSFORMER = 20000000 };

/* A transformer warms up over a tenth of its run, within this. */
enum { LONGEST_USUAL_WARMUP = 2000 };

static bool is_deep(const char *architecture) {
    return strncmp(architecture, "resnet", strlen("resnet")) == 0 ||
           strcmp(architecture, "alexnet") == 0;
}

static bool is_trained(const settings *flags) {
    return given(&flags->weights) || !is_builtin_model(flags->model.text);
}

static int64_t divide_up(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

/* An exported training step has no data, so what the model has learned stands in. */
static reading reading_of_run(const subject *opened) {
    return opened->data != NULL ? reading_of_data(opened->data) : reading_of_model(opened->model);
}

static bool is_for_text(const subject *opened) {
    return opened->data != NULL ? opened->tokenizer != NULL : model_reads_text(opened->model);
}

static usual_recipe usual_transformer_recipe(const settings *flags, const subject *opened) {
    static const usual_recipe tuning = {16, 3, "0.00003", "0.01", 0, "linear"};
    static const usual_recipe tiny_tuning = {16, 3, "0.0003", "0.01", 0, "linear"};
    static const usual_recipe large = {16, 3, "0.0001", "0.1", 0, "linear"};
    static const usual_recipe tiny_encoder = {16, 3, "0.0005", "0.1", 1000, "linear"};
    static const usual_recipe tiny_decoder = {16, 1, "0.002", "0.1", 1500, "linear"};
    enum { BATCH_TOKENS = 1024 };

    trga_task task = reading_of_run(opened).task;
    bool tiny = count_parameters(opened->model) <= LARGEST_TINY_TRANSFORMER;
    usual_recipe usual = large;
    if (is_trained(flags)) {
        usual = tiny ? tiny_tuning : tuning;
    } else if (tiny) {
        usual = task == TRGA_TASK_LM ? tiny_decoder : tiny_encoder;
    }
    if (task == TRGA_TASK_LM) {
        int64_t length = opened->data != NULL ? subject_seq_len(opened) : opened->seq_len;
        usual.batch_size = divide_up(BATCH_TOKENS, length);
    }
    return usual;
}

static usual_recipe usual_recipe_for(const settings *flags, const subject *opened) {
    static const usual_recipe lenet = {64, 4, "0.008", "0.01", 0, NULL};
    static const usual_recipe mlp = {128, 10, "0.002", "0.01", 0, NULL};
    static const usual_recipe linear = {128, 10, "0.003", "0.01", 0, NULL};
    static const usual_recipe mlp_on_table = {64, 10, "0.003", "0.01", 1500, NULL};
    static const usual_recipe linear_on_table = {64, 10, "0.02", "0.01", 1500, NULL};
    static const usual_recipe resnet = {64, 30, "0.001", "0.05", 0, NULL};
    static const usual_recipe alexnet = {64, 30, "0.0002", "0.05", 0, NULL};
    static const usual_recipe deep_tuning = {32, 5, "0.0003", "0.01", 0, NULL};
    static const usual_recipe tuning = {64, 3, "0.001", "0.01", 0, NULL};

    if (is_for_text(opened)) {
        return usual_transformer_recipe(flags, opened);
    }
    const char *name = subject_architecture(opened);
    bool table = preprocessing_is(reading_of_run(opened).preprocessing, "table");
    if (is_deep(name) && is_trained(flags)) {
        return deep_tuning;
    }
    if (!is_builtin_model(flags->model.text)) {
        return tuning;
    }
    if (is_deep(name)) {
        return strcmp(name, "alexnet") == 0 ? alexnet : resnet;
    }
    if (strcmp(name, "linear") == 0) {
        return table ? linear_on_table : linear;
    }
    if (strcmp(name, "mlp") == 0) {
        return table ? mlp_on_table : mlp;
    }
    return lenet;
}

const char *recipe_usual_augment(const settings *flags, const subject *opened,
                                 const char *preprocessing) {
    if (!preprocessing_is(preprocessing, "image")) {
        return NULL;
    }
    if (given(&flags->optimizer) || !is_deep(subject_architecture(opened))) {
        return "none";
    }
    bool tiny = preprocessing_number(preprocessing, "size", 0) <= LARGEST_TINY_IMAGE;
    return tiny || is_trained(flags) ? "crop-flip" : "imagenet";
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

static int64_t usual_epochs(const usual_recipe *usual, int64_t steps_per_epoch) {
    int64_t epochs = divide_up(usual->fewest_steps, steps_per_epoch > 0 ? steps_per_epoch : 1);
    epochs = epochs < MOST_USUAL_EPOCHS ? epochs : MOST_USUAL_EPOCHS;
    return epochs > usual->epochs ? epochs : usual->epochs;
}

static int64_t count_steps(const settings *flags, int64_t samples) {
    return given(&flags->steps)
               ? flags->steps.integer
               : flags->epochs.integer * divide_up(samples, flags->batch_size.integer);
}

/* A run that is resumed for longer keeps the warm-up that it began with. */
static bool add_transformer_defaults(settings *flags, int64_t samples) {
    int64_t tenth = count_steps(flags, samples) / 10;
    past_run before = {.warmup = tenth < LONGEST_USUAL_WARMUP ? tenth : LONGEST_USUAL_WARMUP};
    if (flags->resume.integer && !read_past_run(&before, flags->out.text)) {
        return false;
    }
    setting_default(&flags->warmup, text_of("%" PRId64, before.warmup));
    setting_default(&flags->weight_decay_on, "matrices");
    setting_default(&flags->clip_norm, "1");
    return true;
}

bool recipe_resolve(settings *flags, const subject *opened) {
    usual_recipe usual = usual_recipe_for(flags, opened);
    int device_count = 0;
    if (!resolve_batch(&device_count, flags, usual.batch_size)) {
        return false;
    }
    if (!given(&flags->steps)) {
        int64_t per_epoch = divide_up(trga_dataset_size(opened->data), flags->batch_size.integer);
        setting_default(&flags->epochs, text_of("%" PRId64, usual_epochs(&usual, per_epoch)));
    }
    if (given(&flags->optimizer)) {
        trga_recipe defaults = recipe_of_optimizer((trga_optimizer)flags->optimizer.integer);
        usual.lr = text_of("%g", defaults.lr);
        usual.weight_decay = text_of("%g", defaults.weight_decay);
    } else if (is_for_text(opened) &&
               !add_transformer_defaults(flags, trga_dataset_size(opened->data))) {
        return false;
    } else if (usual.schedule != NULL && flags->schedule.integer != TRGA_SCHEDULE_STEP) {
        (void)setting_parse(&flags->schedule, usual.schedule, ORIGIN_DEFAULT, "schedule");
    }
    setting_default(&flags->lr, usual.lr);
    setting_default(&flags->weight_decay, usual.weight_decay);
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
