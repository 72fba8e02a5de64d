/* What `triga train` prints before, during and after a run. */
#include "training.h"

#include <math.h>
#include <stdio.h>

#include "files.h"
#include "precision.h"
#include "profiling.h"
#include "recipe.h"
#include "setup.h"

static const char *describe_weights(const settings *flags, const subject *opened) {
    if (given(&flags->weights)) {
        return text_of("from %s", flags->weights.text);
    }
    if (!is_builtin_model(flags->model.text)) {
        return text_of("from %s", flags->model.text);
    }
    const char *usual =
        opened->tokenizer != NULL ? "Hugging Face's initializers" : "PyTorch's initializers";
    return text_of("random (%s)", given(&flags->init) ? flags->init.text : usual);
}

/* Such as "; frozen: conv1.*, layer1.*". */
static const char *describe_frozen(const setting *patterns) {
    const char *list = "";
    for (int64_t i = 0; i < patterns->integer; i++) {
        list = text_list(list, patterns->texts[i]);
    }
    return patterns->integer > 0 ? text_of("; frozen: %s", list) : "";
}

static const char *describe_samples(const subject *opened) {
    trga_shape shape = trga_model_input(opened->model, 0)->shape;
    int64_t classes = trga_model_class_count(opened->model);
    const char *from = opened->tokenizer == NULL
                           ? text_shape(shape)
                           : text_of("up to %s", text_plural(subject_seq_len(opened), "token"));
    if (is_language_task(opened->options.task)) {
        return text_of("%s to %s, of %s", from,
                       opened->options.task == TRGA_TASK_LM ? "each next one" : "the masked ones",
                       text_count(classes));
    }
    return text_of("%s to %s", from, classes > 0 ? text_plural(classes, "class") : "a regression");
}

static void report_start(const training *run, const trga_progress *progress) {
    const settings *flags = run->flags;
    const trga_model *model = run->subject.model;
    int64_t samples = trga_dataset_size(run->subject.data);
    int64_t classes = trga_dataset_class_count(run->subject.data);
    int64_t held_out = run->subject.held_out == NULL ? 0 : trga_dataset_size(run->subject.held_out);
    trga_memory_plan plan = memory_plan(model);

    output_release();
    print_notice("model       %s, %s, from %s", flags->model.text,
                 text_plural(count_parameters(model), "parameter"),
                 describe_samples(&run->subject));
    print_notice("weights     %s%s", describe_weights(flags, &run->subject),
                 describe_frozen(&flags->freeze));
    print_notice("data        %s, %s%s, %s", flags->data.text, text_plural(samples, "sample"),
                 classes > 0 ? text_of(" of %s", text_plural(classes, "class")) : "",
                 flags->no_shuffle.integer ? "in order" : "shuffled");
    print_notice("validation  %s", held_out == 0 ? "none"
                                                 : text_of("%s, %s", run->validation_source,
                                                           text_plural(held_out, "sample")));
    print_notice(
        "length      %s%s, %s, seed %s",
        given(&flags->steps) ? "" : text_of("%s, ", text_plural(flags->epochs.integer, "epoch")),
        text_plural(run->recipe.steps, "step"), describe_batch(&plan, flags), flags->seed.text);
    print_notice("recipe      %s", recipe_describe(flags));
    print_notice("precision   %s%s%s%s", precision_describe(flags), precision_describe_scale(flags),
                 model_is_aware(model) ? ", rounded as INT8" : "",
                 flags->prune.number > 0
                     ? text_of(", pruned to %g%% zeros", 100 * flags->prune.number)
                     : "");
    print_notice("devices     %s", describe_devices(model, flags));
    print_notice("memory      %s (%s)", text_bytes(plan.total), describe_plan(&plan));
    print_notice("out         %s%s", run->out,
                 progress->resumed_from > 0
                     ? text_of(", resumed after step %s", text_count(progress->resumed_from))
                     : "");
    if (flags->json.integer) {
        json_t *line = json_pack(
            "{ss so sO sI sI sI sI sI}", "event", "start", "out", json_text(run->out), "config",
            run->config, "parameters", (json_int_t)count_parameters(model), "samples",
            (json_int_t)samples, "val_samples", (json_int_t)held_out, "total_steps",
            (json_int_t)run->recipe.steps, "resumed_from", (json_int_t)progress->resumed_from);
        print_json(with_plan(line, &plan));
    }
}

/* A label-smoothed loss has no perplexity. */
static double validation_perplexity(const training *run, const trga_progress *progress) {
    return run->flags->label_smoothing.number == 0 ? exp(progress->val_loss) : NAN;
}

/* The figure that says most of the latest validation, such as "accuracy 91.20%". */
static phrase describe_score(const training *run, const trga_progress *progress) {
    phrase text = {""};
    trga_task task = run->subject.options.task;
    if (task == TRGA_TASK_REGRESSION) {
        (void)snprintf(text.chars, sizeof text.chars, "rmse %.6g",
                       subject_rmse(&run->subject, progress->val_loss));
    } else if (is_language_task(task) && !isnan(validation_perplexity(run, progress))) {
        (void)snprintf(text.chars, sizeof text.chars, "perplexity %.5g",
                       validation_perplexity(run, progress));
    } else {
        (void)snprintf(text.chars, sizeof text.chars, "accuracy %.2f%%",
                       100 * progress->val_accuracy);
    }
    return text;
}

/* Each sample of a language model is a whole window of its text. Others vary, and give 0. */
static int64_t tokens_per_sample(const training *run) {
    return is_language_task(run->subject.options.task) ? subject_seq_len(&run->subject) : 0;
}

static json_t *with_scores(json_t *line, const training *run, const trga_progress *progress) {
    json_object_set_new(line, "val_loss", json_figure(progress->val_loss));
    json_object_set_new(line, "val_accuracy", json_figure(progress->val_accuracy));
    json_object_set_new(line, "val_macro_f1", json_figure(progress->val_macro_f1));
    if (run->subject.options.task == TRGA_TASK_REGRESSION) {
        json_object_set_new(line, "rmse",
                            json_figure(subject_rmse(&run->subject, progress->val_loss)));
    } else if (is_language_task(run->subject.options.task)) {
        json_object_set_new(line, "perplexity", json_figure(validation_perplexity(run, progress)));
    }
    return line;
}

void training_report_event(trga_event event, const trga_progress *progress, void *user) {
    training *run = user;
    json_t *line = NULL;
    if (event == TRGA_EVENT_START) {
        run->started = true;
        report_start(run, progress);
        progress_start(&run->display, tokens_per_sample(run));
    } else if (event == TRGA_EVENT_STEP) {
        progress_step(&run->display, progress);
        line = json_pack("{ss sI sI so so so so}", "event", "step", "step",
                         (json_int_t)progress->step, "epoch", (json_int_t)progress->epoch, "loss",
                         json_figure(progress->loss), "lr", json_figure(progress->lr), "grad_norm",
                         json_figure(progress->grad_norm), "loss_scale",
                         json_figure(progress->loss_scale));
    } else if (event == TRGA_EVENT_VALIDATION) {
        progress_validation(&run->display, progress, describe_score(run, progress).chars);
        line =
            with_scores(json_pack("{ss sI sI}", "event", "validation", "step",
                                  (json_int_t)progress->step, "epoch", (json_int_t)progress->epoch),
                        run, progress);
    }
    if (line != NULL && run->flags->json.integer) {
        print_json(line);
    } else {
        json_decref(line);
    }
}

static void report_json(const training *run, const trga_progress *result) {
    json_t *line =
        json_pack("{ss sI so so sI so sb sb sb sI sI so}", "event", "result", "steps",
                  (json_int_t)result->step, "loss", json_figure(result->loss), "samples_per_s",
                  json_figure(result->samples_per_s), "skipped_steps",
                  (json_int_t)result->skipped_steps, "seconds", json_figure(result->seconds),
                  "interrupted", result->interrupted, "stopped", result->stopped, "out_of_patience",
                  result->out_of_patience, "resumed_from", (json_int_t)result->resumed_from,
                  "best_step", (json_int_t)result->best_step, "out", json_text(run->out));
    json_object_set_new(line, "loss_scale", json_figure(result->loss_scale));
    if (tokens_per_sample(run) > 0) {
        json_object_set_new(line, "tokens_per_s",
                            json_figure(result->samples_per_s * (double)tokens_per_sample(run)));
    }
    print_json(with_profile(with_scores(line, run, result), run->profile));
}

static void report_validation(const training *run, const trga_progress *result) {
    if (!isnan(result->val_loss)) {
        print_result("Validation %s, loss %.4f.", describe_score(run, result).chars,
                     result->val_loss);
    }
    if (run->flags->keep.integer == KEEP_BEST && result->best_step > 0) {
        print_result("Kept the weights of step %s, which were the best.",
                     text_count(result->best_step));
    }
}

void training_report_result(const training *run, const trga_progress *result) {
    if (run->flags->json.integer) {
        report_json(run, result);
        return;
    }
    print_profile(run->profile);
    bool finished = !result->interrupted && !result->stopped;
    if (!finished) {
        print_result("%s after %s of %s. To go on, give the same flags with --resume%s.",
                     result->interrupted ? "Interrupted" : "Stopped", text_count(result->step),
                     text_plural(result->total_steps, "step"),
                     given(&run->flags->out) ? "" : text_of(" --out %s", path_quoted(run->out)));
    } else if (result->step == result->resumed_from) {
        print_result("The run was finished already, after %s.", text_plural(result->step, "step"));
    } else {
        print_result("Trained %s in %.1f s (%s), to a loss of %.4f.",
                     text_plural(result->step, "step"), result->seconds,
                     progress_speed(&run->display, result).chars, result->loss);
    }
    if (result->out_of_patience) {
        print_result("It ended early, with no better validation since step %s.",
                     text_count(result->best_step));
    }
    if (result->skipped_steps > 0 && precision_loss_scale(run->flags) == 1) {
        print_result("Skipped %s that had nothing to learn from.",
                     text_plural(result->skipped_steps, "step"));
    } else if (result->skipped_steps > 0) {
        print_result(
            "Skipped %s that overflowed or had nothing to learn from; the loss scale is %.9g.",
            text_plural(result->skipped_steps, "step"), result->loss_scale);
    }
    if (finished) {
        report_validation(run, result);
    }
    bool generates = run->subject.options.task == TRGA_TASK_LM;
    print_result("Saved in %s. To %s %s", run->out,
                 generates ? "sample from it: triga generate" : "score it: triga eval",
                 path_quoted(run->out));
    print_result("Its plots are in %s/report.html", run->out);
    if (finished && model_is_aware(run->subject.model)) {
        print_result("To make it INT8: triga quantize %s --out DIR", path_quoted(run->out));
    }
}
