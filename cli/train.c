/* `triga train`: resolves the flags, runs trga_fit, and reports on it. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "files.h"
#include "progress.h"
#include "recipe.h"
#include "setup.h"
#include "signals.h"

static const char RUNS_FOLDER[] = "runs";

typedef struct training {
    settings *flags;
    subject subject;
    const char *validation_source; /* in words */
    trga_recipe recipe;
    json_t *config;
    const char *out;
    size_t existing_length; /* of the part of `out` that was there before */
    bool started;
    progress_display display;
} training;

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

static bool resolve_flags(settings *flags) {
    if (!given(&flags->model) || !given(&flags->data)) {
        return REFUSE("--%s is missing; for example: %s", given(&flags->model) ? "data" : "model",
                      train_command.example);
    }
    if (flags->overwrite.integer && !given(&flags->out)) {
        return REFUSE("--overwrite does nothing without --out; name the run to replace");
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
    return settings_exclude(&flags->weights, &flags->init) &&
           settings_exclude(&flags->val_data, &flags->val_split) && recipe_resolve(flags);
}

/* A built-in model or dataset goes before a file of its name. */
static bool is_builtin(const settings *flags, const setting *value) {
    if (value == &flags->data || value == &flags->val_data) {
        return strcmp(value->text, "fashion-mnist") == 0;
    }
    return value == &flags->model && is_builtin_model(value->text);
}

/* The flags that decide the run. Where it goes and how it is shown are left out, so that a repeat
 * writes the same file. */
static json_t *recorded_flags(const training *run) {
    settings flags = *run->flags;
    setting_clear(&flags.out);
    setting_clear(&flags.overwrite);
    setting_clear(&flags.json);
    setting_clear(&flags.config);
    setting *const paths[] = {&flags.model, &flags.data, &flags.val_data, &flags.classes,
                              &flags.weights};
    for (int i = 0; i < COUNT_OF(paths); i++) {
        if (given(paths[i]) && !is_builtin(&flags, paths[i])) {
            paths[i]->text = path_absolute(paths[i]->text);
        }
    }
    if (strcmp(flags.devices.text, "auto") == 0) {
        const char *devices = trga_model_device(run->subject.model, 0);
        for (int i = 1; trga_model_device(run->subject.model, i) != NULL; i++) {
            devices = text_of("%s,%s", devices,
                              strchr(trga_model_device(run->subject.model, i), ':') + 1);
        }
        flags.devices.text = devices;
    }
    return flags_to_json(&flags, &train_command);
}

/* ---- Data ----------------------------------------------------------------------------------- */

static bool open_validation_data(training *run) {
    const settings *flags = run->flags;
    trga_dataset_options options = TRGA_INIT(trga_dataset_options);
    options.classes_path = flags->classes.text;
    options.class_count = given(&flags->classes) ? 0 : trga_model_class_count(run->subject.model);
    trga_dataset *whole = NULL;
    if (!succeeded(
            trga_dataset_open(&whole, &run->subject.held_out, flags->val_data.text, &options))) {
        return false;
    }
    if (run->subject.held_out == NULL) {
        run->subject.held_out = whole;
        run->validation_source = flags->val_data.text;
    } else {
        trga_dataset_free(whole);
        run->validation_source = text_of("the held-out part of %s", flags->val_data.text);
    }
    return true;
}

static bool choose_validation(training *run) {
    setting *split = &run->flags->val_split;
    if (given(&run->flags->val_data)) {
        return open_validation_data(run);
    }
    if (run->subject.held_out != NULL) {
        run->validation_source = "the data's held-out part";
        return true;
    }
    setting_default(split, "0.1");
    run->validation_source = text_of("a seeded %g%% of the data", 100 * split->number);
    if (split->number == 0) {
        return true;
    }
    trga_status status = subject_split(&run->subject, split->number, run->flags->seed.integer);
    if (status == TRGA_ERROR_INVALID && !given(split)) {
        print_warning("%s has too few samples to hold any out, so there is no validation",
                      run->flags->data.text);
        split->number = 0;
        return true;
    }
    return status == TRGA_OK || REFUSE("--val-split: %s", trga_error_message());
}

/* ---- The folder ----------------------------------------------------------------------------- */

/* Without --out, takes the first free name like runs/lenet-1. Making the folder at once keeps
 * another run from taking it. */
static bool choose_folder(training *run) {
    run->out = given(&run->flags->out) ? run->flags->out.text : RUNS_FOLDER;
    run->existing_length = path_existing_length(run->out);
    if (given(&run->flags->out)) {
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

/* ---- Reports -------------------------------------------------------------------------------- */

static const char *describe_weights(const settings *flags) {
    if (given(&flags->weights)) {
        return text_of("from %s", flags->weights.text);
    }
    if (!is_builtin_model(flags->model.text)) {
        return text_of("from %s", flags->model.text);
    }
    return text_of("random (%s)",
                   given(&flags->init) ? flags->init.text : "PyTorch's initializers");
}

static void report_start(const training *run) {
    const settings *flags = run->flags;
    const trga_model *model = run->subject.model;
    int64_t samples = trga_dataset_size(run->subject.data);
    int64_t classes = trga_model_class_count(model);
    int64_t held_out = run->subject.held_out == NULL ? 0 : trga_dataset_size(run->subject.held_out);
    int64_t pieces = flags->micro_batches.integer;
    trga_memory_plan plan = TRGA_INIT(trga_memory_plan);
    (void)trga_model_memory(&plan, model);

    output_release();
    print_notice("model       %s, %s", flags->model.text,
                 text_plural(count_parameters(model), "parameter"));
    print_notice("weights     %s", describe_weights(flags));
    print_notice("data        %s, %s%s, %s", flags->data.text, text_plural(samples, "sample"),
                 classes > 0 ? text_of(" of %s", text_plural(classes, "class")) : "",
                 flags->no_shuffle.integer ? "in order" : "shuffled");
    print_notice("validation  %s", held_out == 0 ? "none"
                                                 : text_of("%s, %s", run->validation_source,
                                                           text_plural(held_out, "sample")));
    print_notice(
        "length      %s%s, batch %s%s, seed %s",
        given(&flags->steps) ? "" : text_of("%s, ", text_plural(flags->epochs.integer, "epoch")),
        text_plural(run->recipe.steps, "step"), flags->batch_size.text,
        pieces > 1 ? text_of(" in %s micro-batches", text_count(pieces)) : "", flags->seed.text);
    print_notice("recipe      %s", recipe_describe(flags));
    print_notice("devices     %s", describe_devices(model, flags));
    print_notice("memory      %s (weights %s, gradients %s, optimizer %s, activations %s)",
                 text_bytes(plan.total), text_bytes(plan.parameters), text_bytes(plan.gradients),
                 text_bytes(plan.optimizer), text_bytes(plan.activations));
    print_notice("out         %s", run->out);
    if (flags->json.integer) {
        print_json(json_pack(
            "{ss so sO sI sI sI sI sf}", "event", "start", "out", json_text(run->out), "config",
            run->config, "parameters", (json_int_t)count_parameters(model), "samples",
            (json_int_t)samples, "val_samples", (json_int_t)held_out, "total_steps",
            (json_int_t)run->recipe.steps, "planned_mib", (double)plan.total / 0x1p20));
    }
}

static void on_event(trga_event event, const trga_progress *progress, void *user) {
    training *run = user;
    json_t *line = NULL;
    if (event == TRGA_EVENT_START) {
        run->started = true;
        report_start(run);
        progress_start(&run->display);
    } else if (event == TRGA_EVENT_STEP) {
        progress_step(&run->display, progress);
        line = json_pack("{ss sI sI so so so}", "event", "step", "step", (json_int_t)progress->step,
                         "epoch", (json_int_t)progress->epoch, "loss", json_figure(progress->loss),
                         "lr", json_figure(progress->lr), "grad_norm",
                         json_figure(progress->grad_norm));
    } else if (event == TRGA_EVENT_VALIDATION) {
        progress_validation(progress);
        line = json_pack("{ss sI sI so so}", "event", "validation", "step",
                         (json_int_t)progress->step, "epoch", (json_int_t)progress->epoch,
                         "val_loss", json_figure(progress->val_loss), "val_accuracy",
                         json_figure(progress->val_accuracy));
    }
    if (line != NULL && run->flags->json.integer) {
        print_json(line);
    } else {
        json_decref(line);
    }
}

static void report_result(const training *run, const trga_progress *result) {
    if (run->flags->json.integer) {
        print_json(json_pack(
            "{ss sI so so so so sI so sb so}", "event", "result", "steps", (json_int_t)result->step,
            "loss", json_figure(result->loss), "val_loss", json_figure(result->val_loss),
            "val_accuracy", json_figure(result->val_accuracy), "samples_per_s",
            json_figure(result->samples_per_s), "skipped_steps", (json_int_t)result->skipped_steps,
            "seconds", json_figure(result->seconds), "interrupted", result->interrupted, "out",
            json_text(run->out)));
        return;
    }
    if (result->interrupted) {
        print_result("Interrupted after %s of %s.", text_count(result->step),
                     text_plural(result->total_steps, "step"));
    } else {
        print_result("Trained %s in %.1f s (%s samples/s), to a loss of %.4f.",
                     text_plural(result->step, "step"), result->seconds,
                     text_count(llround(result->samples_per_s)), result->loss);
    }
    if (result->skipped_steps > 0) {
        print_result("%s had nothing to learn from.", text_plural(result->skipped_steps, "step"));
    }
    if (!result->interrupted && !isnan(result->val_accuracy)) {
        print_result("Validation accuracy %.2f%%, loss %.4f.", 100 * result->val_accuracy,
                     result->val_loss);
    } else if (!result->interrupted && !isnan(result->val_loss)) {
        print_result("Validation loss %.4f.", result->val_loss);
    }
    print_result("Saved in %s. To score it: triga eval %s", run->out, path_quoted(run->out));
}

/* ---- The run -------------------------------------------------------------------------------- */

static bool prepare(training *run) {
    settings *flags = run->flags;
    trga_model_options options = TRGA_INIT(trga_model_options);
    if (!resolve_flags(flags) || !read_init(&options.init_std, &flags->init)) {
        return false;
    }
    options.label_smoothing = flags->label_smoothing.number;
    trga_set_seed((uint64_t)flags->seed.integer);
    bool own_validation = !given(&flags->val_data) && !given(&flags->val_split);
    return subject_open(&run->subject, flags, flags->model.text, options, own_validation) &&
           choose_validation(run) &&
           recipe_make(&run->recipe, flags, trga_dataset_size(run->subject.data));
}

static int fit(training *run) {
    const settings *flags = run->flags;
    run->config = recorded_flags(run);
    trga_fit_options options = TRGA_INIT(trga_fit_options);
    options.validation = run->subject.held_out;
    options.log_every = flags->log_every.integer;
    options.on_event = on_event;
    options.user = run;
    options.out = run->out;
    options.config = text_json(run->config);
    options.overwrite = flags->overwrite.integer;
    options.no_shuffle = flags->no_shuffle.integer;

    trga_progress result = TRGA_INIT(trga_progress);
    if (!succeeded(
            trga_fit(&result, run->subject.model, run->subject.data, &run->recipe, &options))) {
        return run->started ? EXIT_FAILED : EXIT_USAGE;
    }
    report_result(run, &result);
    return signals_received() != 0 ? EXIT_SIGNALLED + signals_received() : EXIT_DONE;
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
    subject_free(&run.subject);
    return status;
}

static const flag model_table[] = {
    FLAG("model", model, TEXT, "MODEL", "lenet, mlp, linear, a run, or a .safetensors file"),
    MODEL_CONFIG_FLAG,
    WEIGHTS_FLAG,
    FLAG("init", init, TEXT, "normal:STD", "draw new weights from N(0, STD), with biases of 0"),
    FLAG("seed", seed, WHOLE, "N", "of weights, split, order and dropout; default 0"),
};

static const flag data_table[] = {
    FLAG("data", data, TEXT, "DATA", "fashion-mnist, or a file or folder of IDX files"),
    FLAG("val-data", val_data, TEXT, "DATA", "validate on this"),
    FLAG("val-split", val_split, FRACTION, "FRACTION",
         "validate on this share of the data, or with 0 on nothing; by default on the data's "
         "held-out part, or else on 0.1"),
    CLASSES_FLAG,
    FLAG("no-shuffle", no_shuffle, SWITCH, "", "take the samples in order"),
};

static const flag output_table[] = {
    FLAG("out", out, TEXT, "DIR", "the run's folder; by default a new one under runs/"),
    FLAG("overwrite", overwrite, SWITCH, "", "replace a run that --out holds"),
    FLAG("log-every", log_every, COUNT, "N", "steps between lines of metrics; default 10"),
    JSON_FLAG,
    CONFIG_FLAG,
};

static const flag_group model_flags = FLAG_GROUP("Model", model_table);
static const flag_group data_flags = FLAG_GROUP("Data", data_table);
static const flag_group output_flags = FLAG_GROUP("Output", output_table);

const command train_command = {
    .name = "train",
    .usage = "--model MODEL --data DATA [FLAGS]",
    .summary = "Train a model, validate it and save it",
    .details = "A model and data are enough: the rest defaults to a recipe that suits the model, "
               "and the run begins by printing it. Ctrl-C stops and saves.",
    .example = "triga train --model lenet --data fashion-mnist --devices cpu:0-1",
    .groups = (const flag_group *const[]){&model_flags, &data_flags, &length_flags, &batch_flags,
                                          &optimizer_flags, &device_flags, &output_flags, NULL},
    .run = train,
};
