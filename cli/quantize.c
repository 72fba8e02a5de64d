/* `triga quantize`: resolves the flags, divides the data and runs trga_model_quantize. */
#include <string.h>

#include "files.h"
#include "precision.h"
#include "setup.h"
#include "shrinking.h"

/* ---- Flags ---------------------------------------------------------------------------------- */

static bool resolve_flags(shrinking *s) {
    settings *flags = s->flags;
    if (!given(&flags->out)) {
        return REFUSE("--out is missing; for example: %s", quantize_command.example);
    }
    if (flags->max_drop.number > 100) {
        return REFUSE("--max-drop is in points of accuracy, so it is at most 100");
    }
    if (given(&flags->percentile)) {
        setting_default(&flags->ranges, "percentile");
    }
    setting_default(&flags->seed, "0");
    if (!check_model_name(flags->operand) || !scoring_resolve_flags(flags, &s->run, false)) {
        return false;
    }
    if (s->run.val_data != NULL && is_source(s->run.data, flags)) {
        setting_default(&flags->val_data, s->run.val_data);
    }
    const setting *const needy[] = {&flags->max_drop,
                                    &flags->val_data,
                                    &flags->eval_samples,
                                    &flags->batch_size,
                                    &flags->batch_size_per_device,
                                    &flags->classes,
                                    &flags->target,
                                    &flags->val_resize,
                                    &flags->skip_bad};
    for (int i = 0; flags->data.text == NULL && i < COUNT_OF(needy); i++) {
        if (given(needy[i])) {
            return REFUSE("--%s needs --data", needy[i]->flag->name);
        }
    }
    return shrinking_make_folder(s);
}

static bool says_how_to_calibrate(const settings *flags) {
    return flags->ranges.text != NULL || given(&flags->calibration_samples);
}

/* ---- Data ----------------------------------------------------------------------------------- */

/* Moves a fraction of the held-out part to `taken`, and leaves the rest. */
static bool take_held_out(trga_dataset **taken, shrinking *s, double fraction) {
    trga_dataset *rest = NULL;
    if (!succeeded(trga_dataset_split(&rest, taken, s->subject.held_out, fraction,
                                      (uint64_t)s->flags->seed.integer))) {
        return false;
    }
    trga_dataset_free(s->subject.held_out);
    s->subject.held_out = rest;
    return true;
}

static bool limit_held_out(shrinking *s) {
    double fraction =
        (double)s->flags->eval_samples.integer / (double)trga_dataset_size(s->subject.held_out);
    trga_dataset *kept = NULL;
    if (fraction > 0 && fraction < 1 && take_held_out(&kept, s, fraction)) {
        trga_dataset_free(s->subject.held_out);
        s->subject.held_out = kept;
    }
    return kept != NULL || fraction == 0 || fraction >= 1;
}

/* Also if it has been moved since. */
static bool is_data_that_was_split(const shrinking *s) {
    const char *split = trga_model_metadata(s->subject.model, SPLIT_SOURCE_KEY);
    return s->run.val_split > 0 &&
           (is_source(s->run.data, s->flags) ||
            (split != NULL && strcmp(split, subject_fingerprint(&s->subject)) == 0));
}

static void warn_if_trained_on(const shrinking *s, const char *source) {
    if (s->run.data != NULL && paths_match(s->run.data, source)) {
        print_warning("the run trained on %s, so the figures may flatter both models; give other "
                      "samples as --val-data",
                      source);
    }
}

/* No sample that is reported on has calibrated anything. */
static bool hold_out(shrinking *s, bool calibrates) {
    const settings *flags = s->flags;
    subject *opened = &s->subject;
    bool took_part = false;
    if (flags->val_data.text != NULL) {
        if (!subject_open_validation(opened, &took_part, flags)) {
            return false;
        }
        if (!took_part) {
            warn_if_trained_on(s, flags->val_data.text);
        }
        return took_part || !calibrates || !is_source(flags->val_data.text, flags) ||
               REFUSE("%s would both calibrate and be reported on; give other data for one of them",
                      flags->val_data.text);
    }
    if (is_data_that_was_split(s)) {
        return split_as_before(opened, flags, &s->run, "give --val-data");
    }
    if (opened->held_out != NULL) {
        return true;
    }
    warn_if_trained_on(s, flags->data.text);
    if (calibrates) {
        return subject_split(opened, 0.5, flags->seed.integer) == TRGA_OK ||
               REFUSE("half of the data is to be held out: %s", trga_error_message());
    }
    opened->held_out = opened->data;
    opened->data = NULL;
    return true;
}

static bool divide_data(shrinking *s, bool calibrates) {
    if (!hold_out(s, calibrates) || !limit_held_out(s)) {
        return false;
    }
    if (given(&s->flags->max_drop) && trga_dataset_size(s->subject.held_out) < 2) {
        return REFUSE("--max-drop needs held-out samples to tune on and others to report on, but "
                      "there is only one");
    }
    return !given(&s->flags->max_drop) || take_held_out(&s->tuning, s, 0.5);
}

/* ---- The run -------------------------------------------------------------------------------- */

static bool open_subject(shrinking *s) {
    settings *flags = s->flags;
    subject *opened = &s->subject;
    trga_set_seed((uint64_t)flags->seed.integer);
    if (flags->data.text == NULL) {
        return subject_open_alone(opened, flags, flags->operand);
    }
    if (!subject_begin(opened, flags, flags->operand,
                       (trga_model_options)TRGA_INIT(trga_model_options)) ||
        !subject_open_data(opened, flags, flags->val_data.text == NULL) ||
        !scoring_choose_batch(opened, flags) || !subject_size_model(opened) ||
        !subject_place_model(opened, flags)) {
        return false;
    }
    mention_gpus(opened->model, flags);
    /* As in `eval`, flags of reading are for this command alone, unless they change the model. */
    const char *own = trga_model_metadata(opened->model, PREPROCESSING_KEY);
    bool changed = given(&flags->image_size) || given(&flags->task) || given(&flags->tokenizer);
    s->preprocessing =
        text_copy(own != NULL && !changed ? own : trga_dataset_preprocessing(opened->data));
    return true;
}

static bool prepare(trga_quantize_options *options, shrinking *s) {
    settings *flags = s->flags;
    if (!resolve_flags(s) || !open_subject(s)) {
        return false;
    }
    const trga_model *model = s->subject.model;
    bool is_aware = model_is_aware(model);
    setting_default(&flags->mode, is_aware || says_how_to_calibrate(flags) || model_convolves(model)
                                      ? "static"
                                      : "dynamic");
    options->mode = (trga_quantize_mode)flags->mode.integer;
    bool is_static = options->mode == TRGA_QUANTIZE_STATIC;
    bool calibrates = is_static && (!is_aware || says_how_to_calibrate(flags));
    if (!is_static && says_how_to_calibrate(flags)) {
        return REFUSE("--mode dynamic calibrates nothing; drop --ranges, --percentile and "
                      "--calibration-samples");
    }
    if (calibrates && flags->data.text == NULL) {
        return REFUSE("--mode static needs --data to calibrate on; give it, or use --mode dynamic");
    }
    if (is_static && !calibrates) {
        print_notice("The ranges are those of the training; --ranges would calibrate afresh.");
    }
    s->seq_len = s->subject.data != NULL ? subject_seq_len(&s->subject) : 0;
    if (flags->data.text != NULL && !divide_data(s, calibrates)) {
        return false;
    }
    options->calibration = calibrates ? s->subject.data : NULL;
    options->calibration_samples = flags->calibration_samples.integer;
    options->ranges = (trga_ranges)(flags->ranges.integer + (flags->ranges.text != NULL));
    options->percentile = flags->percentile.number;
    options->tuning = s->tuning;
    options->max_drop = flags->max_drop.number / 100;
    options->batch_size = flags->batch_size.integer;
    return true;
}

static bool is_within_budget(const shrinking *s) {
    double before = 100 * s->before.scores.accuracy;
    double after = 100 * s->after.scores.accuracy;
    return !given(&s->flags->max_drop) || before - after <= s->flags->max_drop.number + 1e-9 ||
           REFUSE(
               "the accuracy on the %s that were not tuned on fell from %.2f%% to %.2f%%, by more "
               "than --max-drop %s, so nothing was saved; allow more, give more data, or train "
               "with --qat",
               text_plural(s->after.scores.samples, "sample"), before, after,
               s->flags->max_drop.text);
}

static int shrink(shrinking *s, const trga_quantize_options *options) {
    trga_status status = trga_model_quantize(&s->small, s->subject.model, options);
    if (!succeeded(status)) {
        bool missed = status == TRGA_ERROR_OUT_OF_REACH;
        return missed ? EXIT_FAILED : exit_status_of(status);
    }
    output_release();
    status = shrinking_measure(s);
    if (status != TRGA_OK) {
        return exit_status_of(status);
    }
    if (!is_within_budget(s) || !shrinking_save(s)) {
        return EXIT_FAILED;
    }
    shrinking_report(s);
    return EXIT_DONE;
}

static int quantize(settings *flags) {
    shrinking s = {.flags = flags, .existing_length = SIZE_MAX};
    trga_quantize_options options = TRGA_INIT(trga_quantize_options);
    int status = prepare(&options, &s) ? shrink(&s, &options) : EXIT_USAGE;
    if (status != EXIT_DONE && given(&flags->out)) {
        path_remove_new_folders(flags->out.text, s.existing_length);
    }
    trga_model_free(s.small);
    trga_dataset_free(s.tuning);
    subject_free(&s.subject);
    return status;
}

/* The choices of --mode, and of --ranges after the default, are in the order of the library's. */
static const flag method_table[] = {
    FLAG("mode", mode, CHOICE, "dynamic|static",
         "scale activations as they come, or by calibrated ranges; by default static for a model "
         "that convolves or was trained with --qat"),
    FLAG("ranges", ranges, CHOICE, "min-max|percentile|mse", "how to calibrate; default mse"),
    FLAG("percentile", percentile, POSITIVE, "P", "of the magnitudes; default 99.999"),
    FLAG("calibration-samples", calibration_samples, COUNT, "N", "default 512"),
    FLAG("max-drop", max_drop, NONNEGATIVE, "POINTS",
         "leave the fewest layers in float that keep the accuracy within this, or fail"),
    FLAG("seed", seed, WHOLE, "N", "of the samples that are drawn; default 0"),
};

static const flag data_table[] = {
    FLAG("data", data, TEXT, "DATA",
         "to calibrate on, or else to report on; by default the run's own"),
    FLAG("val-data", val_data, TEXT, "DATA",
         "to report on; by default what the run or the data holds out, or else half of the data"),
    FLAG("eval-samples", eval_samples, COUNT, "N", "use at most N held-out samples"),
};

static const flag model_table[] = {WEIGHTS_FLAG, MODEL_CONFIG_FLAG};

static const flag output_table[] = {
    FLAG("out", out, TEXT, "DIR", "the folder for the INT8 model"),
    FLAG("overwrite", overwrite, SWITCH, "", "replace an INT8 model that --out holds"),
    JSON_FLAG,
    CONFIG_FLAG,
};

static const flag_group method_flags = FLAG_GROUP("Method", method_table);
static const flag_group data_flags = FLAG_GROUP("Data", data_table);
static const flag_group model_flags = FLAG_GROUP("Model", model_table);
static const flag_group output_flags = FLAG_GROUP("Output", output_table);

const command quantize_command = {
    .name = "quantize",
    .operand = "MODEL",
    .usage = "MODEL --out DIR [FLAGS]",
    .summary = "Make an INT8 model, and compare its accuracy, size and latency",
    .details =
        "MODEL is a run, a .safetensors or .onnx file, a Hugging Face folder, hf:OWNER/NAME, or a "
        "built-in name with --weights. eval, predict, generate and inspect take the result.",
    .example = "triga quantize runs/lenet-1 --mode static --out runs/lenet-int8",
    .groups = (const flag_group *const[]){&method_flags, &data_flags, &reading_flags, &model_flags,
                                          &batch_flags, &precision_flags, &device_flags,
                                          &process_flags, &output_flags, NULL},
    .run = quantize,
};
