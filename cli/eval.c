/* `triga eval`: scores a model on a part of some data. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "files.h"
#include "setup.h"
#include "subject.h"

/* In the order of the choices of --split. */
typedef enum part { PART_TRAIN, PART_VAL, PART_ALL } part;

/* What the run that wrote the weights did. All is zero if they are not a run's. */
typedef struct past_run {
    const char *data, *val_data, *classes, *model_config;
    double val_split, label_smoothing;
    int64_t seed;
    bool skip_bad, class_weights;
} past_run;

static const char *lasting_string(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text == NULL ? NULL : text_of("%s", text);
}

static bool read_past_run(past_run *run, const char *weights) {
    const char *slash = strrchr(weights, '/');
    const char *name = slash == NULL ? weights : slash + 1;
    const char *path = strcmp(name, "model.safetensors") == 0
                           ? text_of("%.*sconfig.json", (int)(name - weights), weights)
                           : text_of("%s/config.json", weights);
    if (!path_exists(path)) {
        return true;
    }
    json_t *file = file_read_object(path);
    if (file == NULL) {
        return false;
    }
    const json_t *flags = json_object_get(file, "triga");
    const json_t *model_config = json_object_get(flags, "model_config");
    *run = (past_run){
        .data = lasting_string(flags, "data"),
        .val_data = lasting_string(flags, "val_data"),
        .classes = lasting_string(flags, "classes"),
        .model_config = json_is_object(model_config) ? text_json(model_config) : NULL,
        .val_split = json_number_value(json_object_get(flags, "val_split")),
        .label_smoothing = json_number_value(json_object_get(flags, "label_smoothing")),
        .seed = json_integer_value(json_object_get(flags, "seed")),
        .skip_bad = json_is_true(json_object_get(flags, "skip_bad")),
        .class_weights = json_is_string(json_object_get(flags, "class_weights")),
    };
    json_decref(file);
    return true;
}

static bool is_source(const char *source, const settings *flags) {
    return source != NULL && paths_match(source, flags->data.text);
}

/* Fills in what the flags leave open from the run that wrote the weights. */
static bool resolve_flags(settings *flags, past_run *run) {
    const char *model = flags->operand;
    bool builtin = is_builtin_model(model);
    if (builtin && !given(&flags->weights)) {
        print_warning("%s has random weights; give --weights, or a run, to score trained ones",
                      model);
    } else if (!read_past_run(run, given(&flags->weights) ? flags->weights.text : model)) {
        return false;
    }
    if (builtin && run->model_config != NULL) {
        setting_default(&flags->model_config, run->model_config);
    }
    if (builtin && run->classes != NULL && path_exists(run->classes)) {
        setting_default(&flags->classes, run->classes);
    }
    bool wants_val = !given(&flags->split) || flags->split.integer == PART_VAL;
    const char *data = wants_val && run->val_data != NULL ? run->val_data : run->data;
    if (data != NULL) {
        setting_default(&flags->data, data);
    }
    if (flags->data.text == NULL) {
        return REFUSE("--data is missing; for example: triga eval %s --data fashion-mnist",
                      path_quoted(model));
    }
    if (run->skip_bad && (is_source(run->data, flags) || is_source(run->val_data, flags))) {
        setting_default(&flags->skip_bad, "true"); /* or the run's split would not repeat */
    }
    int device_count = 0;
    return resolve_batch(&device_count, flags, 256);
}

/* The same seed draws other samples from changed data, most of which the model has trained on. */
static bool split_as_before(subject *opened, const settings *flags, const past_run *run) {
    const char *before = trga_model_metadata(opened->model, SPLIT_SOURCE_KEY);
    if (before != NULL && strcmp(before, subject_fingerprint(opened)) != 0) {
        return REFUSE("%s is not as it was when the run split it, so its held-out part cannot be "
                      "found; restore it, or use --split all",
                      flags->data.text);
    }
    return succeeded(subject_split(opened, run->val_split, run->seed));
}

/* Leaves the part that --split asks for in `opened->data`, and its name in `chosen`. */
static bool choose_part(part *chosen, subject *opened, const settings *flags, const past_run *run) {
    bool asked = given(&flags->split);
    *chosen = asked ? (part)flags->split.integer : PART_VAL;
    if (*chosen == PART_ALL) {
        trga_dataset *first = opened->data;
        if (opened->held_out == NULL) {
            return true;
        }
        trga_status status = trga_dataset_join(&opened->data, first, opened->held_out);
        trga_dataset_free(first);
        return succeeded(status);
    }

    /* Other data than the run's is split only on request: it may be a copy, or a test set. */
    bool repeat_split = is_source(run->data, flags) || (asked && opened->held_out == NULL);
    if (run->val_split > 0 && repeat_split && !split_as_before(opened, flags, run)) {
        return false;
    }
    if (*chosen == PART_TRAIN) {
        return true;
    }
    if (opened->held_out != NULL) {
        trga_dataset_free(opened->data);
        opened->data = opened->held_out;
        opened->held_out = NULL;
    } else if (!is_source(run->val_data, flags)) {
        *chosen = PART_ALL;
        return !asked ||
               REFUSE("--split val: %s has no validation part, and no run held one out of it; "
                      "use --split all",
                      flags->data.text);
    }
    return true;
}

static const char *class_name(const subject *opened, int64_t index) {
    const char *name = trga_model_class_name(opened->model, index);
    name = name != NULL ? name : trga_dataset_class_name(opened->data, index);
    return name != NULL ? name : text_of("%" PRId64, index);
}

static void report_json(const subject *opened, part chosen, const trga_scores *scores,
                        const double *recall) {
    static const char *const parts[] = {"train", "val", "all"};
    json_t *names = json_array();
    json_t *recalls = json_array();
    for (int64_t i = 0; i < trga_model_class_count(opened->model); i++) {
        json_array_append_new(names, json_text(class_name(opened, i)));
        json_array_append_new(recalls, json_figure(recall[i]));
    }
    json_t *result = json_pack("{ss sI so so so so so}", "split", parts[chosen], "samples",
                               (json_int_t)scores->samples, "loss", json_figure(scores->loss),
                               "accuracy", json_figure(scores->accuracy), "macro_f1",
                               json_figure(scores->macro_f1), "classes", names, "recall", recalls);
    if (trga_model_class_count(opened->model) == 0) {
        json_object_set_new(result, "rmse", json_figure(subject_rmse(opened, scores->loss)));
    }
    print_json(result);
}

static void report(const subject *opened, const char *source, part chosen,
                   const trga_scores *scores, const double *recall) {
    static const char *const parts[] = {"the training part", "the validation part", "all"};
    print_result("samples   %s (%s of %s)", text_count(scores->samples), parts[chosen], source);
    print_result("loss      %.4f", scores->loss);
    if (trga_model_class_count(opened->model) == 0) {
        print_result("rmse      %.6g", subject_rmse(opened, scores->loss));
        return;
    }
    print_result("accuracy  %.2f%%", 100 * scores->accuracy);
    print_result("macro F1  %.4f", scores->macro_f1);
    print_result("%s", "");
    print_result(" recall  class");
    for (int64_t i = 0; i < trga_model_class_count(opened->model); i++) {
        print_result("%7s  %s", isnan(recall[i]) ? "-" : text_of("%.2f%%", 100 * recall[i]),
                     class_name(opened, i));
    }
}

static int score(const subject *opened, const settings *flags, part chosen) {
    size_t classes = (size_t)trga_model_class_count(opened->model);
    double *recall = allocate_lasting(classes, sizeof *recall);
    trga_evaluate_options options = TRGA_INIT(trga_evaluate_options);
    options.batch_size = flags->batch_size.integer;
    options.recall = classes > 0 ? recall : NULL;
    trga_scores scores = TRGA_INIT(trga_scores);
    trga_status status = trga_evaluate(&scores, opened->model, opened->data, &options);
    if (!succeeded(status)) {
        return exit_status_of(status);
    }
    output_release();
    if (flags->json.integer) {
        report_json(opened, chosen, &scores, recall);
    } else {
        report(opened, flags->data.text, chosen, &scores, recall);
    }
    return EXIT_DONE;
}

static int evaluate(settings *flags) {
    past_run run = {0};
    if (!check_model_name(flags->operand) || !resolve_flags(flags, &run)) {
        return EXIT_USAGE;
    }
    trga_model_options options = TRGA_INIT(trga_model_options);
    options.label_smoothing = run.label_smoothing;
    if (run.label_smoothing > 0) {
        print_notice("The loss has the run's label smoothing of %g.", run.label_smoothing);
    }
    if (run.class_weights) {
        print_notice("The loss is without the run's class weights.");
    }
    subject opened = {0};
    part chosen = PART_ALL;
    bool ready = subject_begin(&opened, flags, flags->operand, options) &&
                 subject_open_data(&opened, flags, true) && subject_finish_model(&opened, flags) &&
                 choose_part(&chosen, &opened, flags, &run);
    int status = ready ? score(&opened, flags, chosen) : EXIT_USAGE;
    subject_free(&opened);
    return status;
}

static const flag data_table[] = {
    FLAG("data", data, TEXT, "DATA", "by default the run's own"),
    FLAG("split", split, CHOICE, "train|val|all",
         "by default the validation part, if the data has one or the run held one out of it"),
};

static const flag model_table[] = {WEIGHTS_FLAG, MODEL_CONFIG_FLAG};

static const flag_group data_flags = FLAG_GROUP("Data", data_table);
static const flag_group model_flags = FLAG_GROUP("Model", model_table);

const command eval_command = {
    .name = "eval",
    .operand = "MODEL",
    .usage = "MODEL [--data DATA] [FLAGS]",
    .summary = "Score a model: loss, accuracy, macro F1 and each class's recall",
    .details = "MODEL is a run, a .safetensors file, a Hugging Face folder, hf:OWNER/NAME, or a "
               "built-in name with --weights.",
    .example = "triga eval runs/lenet-1 --data fashion-mnist",
    .groups = (const flag_group *const[]){&data_flags, &reading_flags, &model_flags, &batch_flags,
                                          &device_flags, &format_flags, NULL},
    .run = evaluate,
};
