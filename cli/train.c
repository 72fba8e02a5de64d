/* `triga train`: resolves the flags and runs trga_fit. */
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "files.h"
#include "placement.h"
#include "precision.h"
#include "profiling.h"
#include "recipe.h"
#include "setup.h"
#include "signals.h"
#include "training.h"

static const char RUNS_FOLDER[] = "runs";

/* ---- Flags ---------------------------------------------------------------------------------- */

static bool read_init(double *std, const setting *init) {
    static const char prefix[] = "normal:";
    if (!given(init)) {
        return true;
    }
    char *end = NULL;
    if (strncmp(init->text, prefix, strlen(prefix)) == 0) {
        *std = strtod(init->text + strlen(prefix), &end);
    }
    return (end != NULL && *end == '\0' && *std > 0 && isfinite(*std)) ||
           REFUSE("--init must be normal:STD with STD above 0, such as normal:0.01, not '%s'",
                  init->text);
}

/* A restart by `triga launch` goes on from the last checkpoint, whatever the first start did. */
static void resume_if_restarted(settings *flags) {
    const char *restarts = getenv(RESTART_COUNT_VARIABLE);
    if (restarts == NULL || strtol(restarts, NULL, 10) <= 0) {
        return;
    }
    if (!given(&flags->out)) {
        print_warning("without --out, a restart begins a new run");
        return;
    }
    setting_clear(&flags->overwrite);
    setting_clear(&flags->resume);
    setting_default(&flags->resume, "true");
}

static bool resolve_flags(settings *flags) {
    if (!given(&flags->model) || !given(&flags->data)) {
        return REFUSE("--%s is missing; for example: %s", given(&flags->model) ? "data" : "model",
                      train_command.example);
    }
    if (flags->overwrite.integer && !given(&flags->out)) {
        return REFUSE("--overwrite does nothing without --out; name the run to replace");
    }
    if (flags->resume.integer && !given(&flags->out)) {
        return REFUSE("--resume needs --out; name the run's folder");
    }
    if (flags->resume.integer && flags->overwrite.integer &&
        !settings_exclude(&flags->resume, &flags->overwrite)) {
        return false;
    }
    resume_if_restarted(flags);
    if (flags->resume.integer && !precision_inherit(flags, flags->out.text)) {
        return false;
    }
    if (given(&flags->best_metric) && flags->keep.integer != KEEP_BEST &&
        !given(&flags->patience) &&
        !setting_unused(&flags->best_metric, &flags->keep,
                        "does nothing without --keep best or --patience; add one, or drop it")) {
        return false;
    }
    if (!check_model_name(flags->model.text)) {
        return false;
    }
    if (!is_builtin_model(flags->model.text)) {
        const char *reason = "does nothing for a saved model; use a built-in one, or drop it";
        if (!setting_unused(&flags->init, &flags->model, reason) ||
            !setting_unused(&flags->model_config, &flags->model, reason)) {
            return false;
        }
        if (flags->weights.origin < flags->model.origin) {
            setting_clear(&flags->weights);
        }
    }
    setting_default(&flags->seed, "0");
    setting_default(&flags->log_every, "10");
    return (!flags->qat.integer || settings_exclude(&flags->qat, &flags->parallel)) &&
           settings_exclude(&flags->weights, &flags->init) &&
           settings_exclude(&flags->val_data, &flags->val_split) && recipe_check(flags);
}

/* A built-in model, dataset or tokenizer goes before a file of its name. */
static bool is_builtin(const settings *flags, const setting *value) {
    if (value == &flags->data || value == &flags->val_data) {
        return strcmp(value->text, "fashion-mnist") == 0;
    }
    if (value == &flags->tokenizer) {
        return strcmp(value->text, "bytes") == 0 || strcmp(value->text, "bytes-bert") == 0;
    }
    return value == &flags->model && is_builtin_model(value->text);
}

/* The flags that decide the run. Where it goes, how it is shown, and where this start of it begins
 * and ends are left out, so that a repeat writes the same file. */
static json_t *recorded_flags(const training *run) {
    settings flags = *run->flags;
    setting_clear(&flags.out);
    setting_clear(&flags.overwrite);
    setting_clear(&flags.resume);
    setting_clear(&flags.stop_after);
    setting_clear(&flags.json);
    setting_clear(&flags.trace);
    setting_clear(&flags.profile);
    setting_clear(&flags.trace_steps);
    setting_clear(&flags.config);
    setting_clear(&flags.local_rank);
    setting *const paths[] = {&flags.model,   &flags.data,    &flags.val_data,
                              &flags.classes, &flags.weights, &flags.tokenizer};
    for (int i = 0; i < COUNT_OF(paths); i++) {
        if (given(paths[i]) && !is_builtin(&flags, paths[i])) {
            paths[i]->text = path_absolute(paths[i]->text);
        }
    }
    flags.devices.text = chosen_devices(run->subject.model, &flags);
    return flags_to_json(&flags, &train_command);
}

/* ---- Data ----------------------------------------------------------------------------------- */

/* The flags then record what the library has chosen. */
static bool open_training_data(subject *opened, settings *flags) {
    if (!subject_open_data(opened, flags, !given(&flags->val_data) && !given(&flags->val_split))) {
        return false;
    }
    if (opened->tokenizer != NULL) {
        setting_default(&flags->seq_len, text_of("%" PRId64, subject_seq_len(opened)));
    }
    if (preprocessing_is(trga_dataset_preprocessing(opened->data), "image")) {
        setting_default_choice(&flags->augment, trga_dataset_augment(opened->data));
    }
    return true;
}

static bool choose_validation(training *run) {
    setting *split = &run->flags->val_split;
    if (given(&run->flags->val_data)) {
        bool took_part = false;
        bool opened = subject_open_validation(&run->subject, &took_part, run->flags);
        run->validation_source =
            text_of("%s%s", took_part ? "the held-out part of " : "", run->flags->val_data.text);
        return opened;
    }
    if (run->subject.held_out != NULL) {
        run->validation_source = "the data's held-out part";
        return true;
    }
    setting_default(split, "0.1");
    bool running_text = is_language_task(data_task(run->subject.data));
    run->validation_source = text_of("a %s %g%% of the data",
                                     running_text ? "contiguous" : "seeded", 100 * split->number);
    if (split->number == 0) {
        return true;
    }
    run->split_source = subject_fingerprint(&run->subject);
    trga_status status = subject_split(&run->subject, split->number, run->flags->seed.integer);
    if (status == TRGA_ERROR_INVALID && !given(split)) {
        print_warning("%s has too few samples to hold any out, so there is no validation",
                      run->flags->data.text);
        split->number = 0;
        return true;
    }
    return status == TRGA_OK || REFUSE("--val-split: %s", trga_error_message());
}

static bool check_validation_flags(const training *run) {
    settings *flags = run->flags;
    setting *const dependent[] = {&flags->eval_every, &flags->eval_samples, &flags->keep,
                                  &flags->patience, &flags->best_metric};
    for (int i = 0; run->subject.held_out == NULL && i < COUNT_OF(dependent); i++) {
        bool needed = dependent[i] != &flags->keep || flags->keep.integer == KEEP_BEST;
        if (needed &&
            !setting_unused(dependent[i], &flags->val_split,
                            "needs validation; give --val-data, or a --val-split above 0")) {
            return false;
        }
    }
    return true;
}

/* Gives each class of the training samples the same weight in all. One without samples gets 1. */
static bool balance_classes(subject *opened) {
    int64_t count = trga_dataset_class_count(opened->data);
    if (count == 0) {
        return REFUSE("--class-weights does nothing for %s; drop it",
                      is_language_task(data_task(opened->data)) ? "a language model"
                                                                : "a regression");
    }
    int64_t *sizes = allocate_lasting((size_t)count, sizeof *sizes);
    if (!succeeded(trga_dataset_class_sizes(sizes, count, opened->data))) {
        return false;
    }
    double present = 0;
    for (int64_t i = 0; i < count; i++) {
        present += sizes[i] > 0;
    }
    double share = (double)trga_dataset_size(opened->data) / present;
    float *weights = allocate_lasting((size_t)count, sizeof *weights);
    for (int64_t i = 0; i < count; i++) {
        weights[i] = sizes[i] > 0 ? (float)(share / (double)sizes[i]) : 1;
    }
    opened->options.class_weights = weights;
    return true;
}

/* ---- The folder ----------------------------------------------------------------------------- */

/* Without --out, takes the first free name like runs/lenet-1. Making the folder at once keeps
 * another run from taking it. */
static bool choose_folder(training *run) {
    run->out = given(&run->flags->out) ? run->flags->out.text : RUNS_FOLDER;
    bool writes = processes().rank == 0;
    run->existing_length = writes ? path_existing_length(run->out) : strlen(run->out);
    if (given(&run->flags->out) || !writes) {
        return true;
    }
    const char *model = is_builtin_model(run->flags->model.text) ? run->flags->model.text : "tuned";
    int error = mkdir(RUNS_FOLDER, 0777) == 0 ? EEXIST : errno;
    for (int number = 1; error == EEXIST; number++) {
        run->out = text_of("%s/%s-%d", RUNS_FOLDER, model, number);
        error = mkdir(run->out, 0777) == 0 ? 0 : errno;
    }
    return error == 0 || REFUSE("cannot make a folder under %s/: %s; choose one with --out",
                                RUNS_FOLDER, strerror(error));
}

/* ---- The run -------------------------------------------------------------------------------- */

static bool choose_placement(const training *run) {
    trga_recipe recipe = run->recipe;
    recipe.seq_len = subject_seq_len(&run->subject);
    return placement_choose(run->subject.model, &recipe, run->flags);
}

/* The run calibrates the ranges before its first step, so here one sample is enough. */
static bool make_aware(subject *opened, const settings *flags) {
    trga_quantize_options options = TRGA_INIT(trga_quantize_options);
    options.mode = TRGA_QUANTIZE_AWARE;
    options.calibration = opened->data;
    options.calibration_samples = 1;
    if (flags->qat.integer && !model_is_aware(opened->model)) {
        return quantize_in_place(&opened->model, &options);
    }
    return flags->qat.integer || !given(&flags->qat) || !model_is_aware(opened->model) ||
           REFUSE("--qat=false: the weights were trained with --qat, and go on so");
}

static bool prepare(training *run) {
    settings *flags = run->flags;
    trga_model_options options = TRGA_INIT(trga_model_options);
    if (!resolve_flags(flags) || !profiling_check(flags) ||
        !read_init(&options.init_std, &flags->init)) {
        return false;
    }
    options.label_smoothing = flags->label_smoothing.number;
    options.replace_head = true;
    trga_set_seed((uint64_t)flags->seed.integer);
    subject *opened = &run->subject;
    return subject_begin(opened, flags, flags->model.text, options) &&
           open_training_data(opened, flags) && choose_validation(run) &&
           check_validation_flags(run) && recipe_resolve(flags, opened) &&
           recipe_make(&run->recipe, flags, trga_dataset_size(opened->data)) &&
           (!given(&flags->class_weights) || balance_classes(opened)) &&
           subject_size_model(opened) && freeze_model(opened->model, flags) &&
           choose_placement(run) && subject_place_model(opened, flags) &&
           make_aware(opened, flags) &&
           (run->split_source == NULL ||
            succeeded(trga_model_set_metadata(opened->model, SPLIT_SOURCE_KEY, run->split_source)));
}

/* A signal to one process has stopped them all. */
static int common_exit_status(void) {
    const double *signals = gather_numbers(signals_received());
    for (int rank = 0; signals != NULL && rank < processes().ranks; rank++) {
        if (signals[rank] != 0) {
            return EXIT_SIGNALLED + (int)signals[rank];
        }
    }
    return signals != NULL ? EXIT_DONE : EXIT_FAILED;
}

static int fit(training *run) {
    const settings *flags = run->flags;
    run->config = recorded_flags(run);
    trga_fit_options options = TRGA_INIT(trga_fit_options);
    options.validation = run->subject.held_out;
    options.log_every = flags->log_every.integer;
    options.on_event = training_report_event;
    options.user = run;
    options.out = run->out;
    options.config = text_json(run->config);
    options.overwrite = flags->overwrite.integer;
    options.no_shuffle = flags->no_shuffle.integer;
    options.checkpoint_every = flags->checkpoint_every.integer;
    options.stop_after = flags->stop_after.integer;
    options.resume = flags->resume.integer;
    options.eval_every = flags->eval_every.integer;
    options.eval_samples = flags->eval_samples.integer;
    options.patience = flags->patience.integer;
    options.best_metric = (trga_metric)(flags->best_metric.integer + given(&flags->best_metric));
    options.prune = flags->prune.number;
    options.keep_best = flags->keep.integer == KEEP_BEST;
    if (is_language_task(run->subject.options.task) && !given(&flags->best_metric) &&
        (options.keep_best || options.patience > 0)) {
        options.best_metric = TRGA_METRIC_LOSS;
    }

    trga_progress result = TRGA_INIT(trga_progress);
    if (!succeeded(trga_model_record(run->subject.model, profiling_steps(flags))) ||
        !succeeded(
            trga_fit(&result, run->subject.model, run->subject.data, &run->recipe, &options))) {
        return run->started ? EXIT_FAILED : EXIT_USAGE;
    }
    bool profiled = profiling_finish(&run->profile, run->subject.model, flags);
    training_report_result(run, &result);
    return profiled ? common_exit_status() : EXIT_FAILED;
}

static int train(settings *flags) {
    training run = {.flags = flags};
    int status = EXIT_USAGE;
    signals_interrupt(NULL);
    if (prepare(&run)) {
        signals_interrupt(run.subject.model);
        status = choose_folder(&run) ? fit(&run) : EXIT_USAGE;
        if (!run.started) {
            path_remove_new_folders(run.out, run.existing_length);
        }
        signals_interrupt(NULL);
    }
    json_decref(run.config);
    json_decref(run.profile);
    subject_free(&run.subject);
    return status;
}

static const flag model_table[] = {
    FLAG("model", model, TEXT, "MODEL",
         "what to train: resnet18, resnet34, resnet50, resnet18-small, alexnet, lenet, mlp, "
         "linear, bert, bert-tiny, gpt2, gpt2-tiny, a run, a .safetensors or .onnx file, a Hugging "
         "Face folder, or hf:OWNER/NAME"),
    MODEL_CONFIG_FLAG,
    WEIGHTS_FLAG,
    FLAG("init", init, TEXT, "normal:STD", "draw new weights from N(0, STD), with biases of 0"),
    FREEZE_FLAG,
    LOCAL_BN_FLAG,
    FLAG("seed", seed, WHOLE, "N", "of weights, split, order, augmentation and dropout; default 0"),
};

/* The choices of --augment, and of --best-metric after the default, are in the order of the
 * library's enums. */
static const flag data_table[] = {
    FLAG("data", data, TEXT, "DATA",
         "what to train on: folders or tar shards of images, a CSV, TSV or JSON Lines table, text "
         "files, CIFAR, NumPy or IDX files, or fashion-mnist"),
    FLAG("augment", augment, CHOICE, "none|crop-flip|imagenet",
         "by default what suits the model, and none with --optimizer"),
    FLAG("class-weights", class_weights, CHOICE, "balanced",
         "make each class count the same in the loss"),
    FLAG("no-shuffle", no_shuffle, SWITCH, "", "take the samples in order"),
};

static const flag validation_table[] = {
    FLAG("val-data", val_data, TEXT, "DATA", "validate on this"),
    FLAG("val-split", val_split, FRACTION, "FRACTION",
         "validate on this share of the data, or with 0 on nothing; by default on the data's "
         "held-out part, or else on 0.1"),
    FLAG("eval-every", eval_every, COUNT, "STEPS", "validate this often; by default each epoch"),
    FLAG("eval-samples", eval_samples, COUNT, "N", "validate on at most N samples"),
    FLAG("keep", keep, CHOICE, "last|best", "the weights to end with; default last"),
    FLAG("best-metric", best_metric, CHOICE, "loss|accuracy|macro_f1",
         "by default accuracy, and loss for a regression or a language model"),
    FLAG("patience", patience, COUNT, "N", "finish after N validations without a new best"),
};

static const flag shrinking_table[] = {
    FLAG("qat", qat, SWITCH, "", "round as static INT8 does while training, for `triga quantize`"),
    FLAG("prune", prune, FRACTION, "FRACTION",
         "make this share of the weights 0, smallest first, by six tenths of the run"),
};

static const flag output_table[] = {
    FLAG("out", out, TEXT, "DIR", "the run's folder; by default a new one under runs/"),
    FLAG("overwrite", overwrite, SWITCH, "", "replace a run that --out holds"),
    FLAG(
        "resume", resume, SWITCH, "",
        "go on with the run in --out, start it if there is none, and do nothing if it is finished"),
    FLAG("checkpoint-every", checkpoint_every, COUNT, "STEPS", "by default every ten minutes"),
    FLAG("log-every", log_every, COUNT, "N", "steps between lines of metrics; default 10"),
    JSON_FLAG,
    CONFIG_FLAG,
};

static const flag_group model_flags = FLAG_GROUP("Model", model_table);
static const flag_group data_flags = FLAG_GROUP("Data", data_table);
static const flag_group validation_flags = FLAG_GROUP("Validation", validation_table);
static const flag_group shrinking_flags = FLAG_GROUP("Shrinking", shrinking_table);
static const flag_group output_flags = FLAG_GROUP("Output", output_table);

const command train_command = {
    .name = "train",
    .usage = "--model MODEL --data DATA [FLAGS]",
    .summary = "Train a model, validate it and save it",
    .details = "A model and data are enough: the rest defaults to a recipe that suits the model, "
               "and the run begins by printing it. Ctrl-C stops at a checkpoint.",
    .example = "triga train --model lenet --data fashion-mnist --devices cpu:0-1",
    .groups = (const flag_group *const[]){&model_flags, &data_flags, &reading_flags,
                                          &validation_flags, &length_flags, &batch_flags,
                                          &optimizer_flags, &training_precision_flags,
                                          &shrinking_flags, &device_flags, &parallel_flags,
                                          &process_flags, &output_flags, &profiling_flags, NULL},
    .run = train,
};
