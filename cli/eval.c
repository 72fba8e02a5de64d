/* `triga eval`: scores a model on a part of some data. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "files.h"
#include "past_run.h"
#include "precision.h"
#include "setup.h"
#include "subject.h"

/* In the order of the choices of --split. */
typedef enum part { PART_TRAIN, PART_VAL, PART_ALL } part;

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
    return resolve_devices(&device_count, flags) &&
           settings_exclude(&flags->batch_size, &flags->batch_size_per_device);
}

/* A language model's logits, a vocabulary's for each token, are what takes its memory. */
static bool choose_batch(const subject *opened, settings *flags) {
    enum { USUAL_BATCH = 256, TEXT_BATCH = 32, MOST_LOGITS = 1 << 25 };
    int64_t usual = opened->tokenizer != NULL ? TEXT_BATCH : USUAL_BATCH;
    if (is_language_task(reading_of_data(opened->data).task)) {
        int64_t fitting =
            MOST_LOGITS / (subject_seq_len(opened) * trga_tokenizer_size(opened->tokenizer));
        usual = fitting < usual ? fitting + 1 : usual;
    }
    int device_count = 0;
    return resolve_batch(&device_count, flags, usual);
}

/* Smoothing would make a language model's loss something else than its log perplexity. */
static void choose_loss(subject *opened, const past_run *run) {
    bool language = is_language_task(reading_of_data(opened->data).task);
    if (run->label_smoothing > 0) {
        opened->options.label_smoothing = language ? 0 : run->label_smoothing;
        print_notice("The loss %s the run's label smoothing of %g.",
                     language ? "is without" : "has", run->label_smoothing);
    }
    if (run->class_weights) {
        print_notice("The loss is without the run's class weights.");
    }
}

/* The same seed draws other samples from changed data, most of which the model has trained on. */
static bool split_as_before(subject *opened, const settings *flags, const past_run *run) {
    const char *before = trga_model_metadata(opened->model, SPLIT_SOURCE_KEY);
    if (before != NULL && strcmp(before, subject_fingerprint(opened)) != 0) {
        return REFUSE("%s is not as it was when the run split it, so its held-out part cannot be "
                      "found; %s, or use --split all",
                      flags->data.text, given(&flags->seq_len) ? "drop --seq-len" : "restore it");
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

/* None for a language model, whose vocabulary is too long to list. */
static int64_t listed_classes(const subject *opened) {
    return is_language_task(model_task(opened->model)) ? 0 : trga_model_class_count(opened->model);
}

static void report_json(const subject *opened, part chosen, const trga_scores *scores,
                        const double *recall) {
    static const char *const parts[] = {"train", "val", "all"};
    json_t *names = json_array();
    json_t *recalls = json_array();
    for (int64_t i = 0; i < listed_classes(opened); i++) {
        json_array_append_new(names, json_text(class_name(opened, i)));
        json_array_append_new(recalls, json_figure(recall[i]));
    }
    json_t *result = json_pack("{ss sI so so so so so}", "split", parts[chosen], "samples",
                               (json_int_t)scores->samples, "loss", json_figure(scores->loss),
                               "accuracy", json_figure(scores->accuracy), "macro_f1",
                               json_figure(scores->macro_f1), "classes", names, "recall", recalls);
    if (trga_model_class_count(opened->model) == 0) {
        json_object_set_new(result, "rmse", json_figure(subject_rmse(opened, scores->loss)));
    } else if (listed_classes(opened) == 0) {
        json_object_set_new(result, "perplexity", json_figure(exp(scores->loss)));
    }
    print_json(result);
}

static void report(const subject *opened, const char *source, part chosen,
                   const trga_scores *scores, const double *recall) {
    static const char *const parts[] = {"the training part", "the validation part", "all"};
    print_result("samples     %s (%s of %s)", text_count(scores->samples), parts[chosen], source);
    print_result("loss        %.4f", scores->loss);
    if (trga_model_class_count(opened->model) == 0) {
        print_result("rmse        %.6g", subject_rmse(opened, scores->loss));
        return;
    }
    print_result("accuracy    %.2f%%", 100 * scores->accuracy);
    if (listed_classes(opened) == 0) {
        print_result("perplexity  %.3f", exp(scores->loss));
        return;
    }
    print_result("macro F1    %.4f", scores->macro_f1);
    print_result("%s", "");
    print_result(" recall  class");
    for (int64_t i = 0; i < listed_classes(opened); i++) {
        print_result("%7s  %s", isnan(recall[i]) ? "-" : text_of("%.2f%%", 100 * recall[i]),
                     class_name(opened, i));
    }
}

static int score(const subject *opened, const settings *flags, part chosen) {
    size_t classes = (size_t)listed_classes(opened);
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
    subject opened = {0};
    part chosen = PART_ALL;
    bool ready = subject_begin(&opened, flags, flags->operand, options) &&
                 subject_open_data(&opened, flags, true) && choose_batch(&opened, flags);
    if (ready) {
        choose_loss(&opened, &run);
        ready = subject_size_model(&opened) && subject_place_model(&opened, flags) &&
                choose_part(&chosen, &opened, flags, &run);
    }
    if (ready) {
        mention_gpus(opened.model, flags);
    }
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
    .summary = "Score a model: loss, accuracy, macro F1, recall or perplexity",
    .details = "MODEL is a run, a .safetensors file, a Hugging Face folder, hf:OWNER/NAME, or a "
               "built-in name with --weights.",
    .example = "triga eval runs/lenet-1 --data fashion-mnist",
    .groups = (const flag_group *const[]){&data_flags, &reading_flags, &model_flags, &batch_flags,
                                          &precision_flags, &device_flags, &process_flags,
                                          &format_flags, NULL},
    .run = evaluate,
};
