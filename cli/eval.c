/* `triga eval`: scores a model on a part of some data. */
#include <inttypes.h>
#include <math.h>

#include "files.h"
#include "precision.h"
#include "scoring.h"
#include "setup.h"

/* In the order of the choices of --split. */
typedef enum part { PART_TRAIN, PART_VAL, PART_ALL } part;

/* Smoothing would make a language model's loss something else than its log perplexity. */
static void choose_loss(subject *opened, const past_run *run) {
    bool language = is_language_task(data_task(opened->data));
    if (run->label_smoothing > 0) {
        opened->options.label_smoothing = language ? 0 : run->label_smoothing;
        print_notice("The loss %s the run's label smoothing of %g.",
                     language ? "is without" : "has", run->label_smoothing);
    }
    if (run->class_weights) {
        print_notice("The loss is without the run's class weights.");
    }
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
    if (run->val_split > 0 && repeat_split &&
        !split_as_before(opened, flags, run, "use --split all")) {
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
    bool wants_val = !given(&flags->split) || flags->split.integer == PART_VAL;
    if (!check_model_name(flags->operand) || !scoring_resolve_flags(flags, &run, wants_val)) {
        return EXIT_USAGE;
    }
    if (flags->data.text == NULL) {
        print_error("--data is missing; for example: triga eval %s --data fashion-mnist",
                    path_quoted(flags->operand));
        return EXIT_USAGE;
    }
    trga_model_options options = TRGA_INIT(trga_model_options);
    subject opened = {0};
    part chosen = PART_ALL;
    bool ready = subject_begin(&opened, flags, flags->operand, options) &&
                 subject_open_data(&opened, flags, true) && scoring_choose_batch(&opened, flags);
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
    .details =
        "MODEL is a run, a .safetensors or .onnx file, a Hugging Face folder, hf:OWNER/NAME, or a "
        "built-in name with --weights.",
    .example = "triga eval runs/lenet-1 --data fashion-mnist",
    .groups = (const flag_group *const[]){&data_flags, &reading_flags, &model_flags, &batch_flags,
                                          &precision_flags, &device_flags, &process_flags,
                                          &format_flags, NULL},
    .run = evaluate,
};
