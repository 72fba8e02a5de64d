/* `triga predict`: a line for each image, row or text, to the terminal, as JSON, or in a CSV file.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "files.h"
#include "inputs.h"
#include "precision.h"
#include "setup.h"
#include "sheet.h"
#include "subject.h"

static const double STATUS_INTERVAL = 0.1; /* seconds */

/* Nothing that is done for each prediction may use text_of, whose results are never freed. */
typedef struct report {
    const settings *flags;
    sheet out;            /* with --out */
    const char **columns; /* the first table's, which --keep-columns writes to it */
    int column_count;
    int64_t count;
    double last_shown;
    int status; /* of a failure in here */
} report;

static int kept_columns(const report *to, const trga_prediction *it) {
    return to->flags->keep_columns.integer ? it->column_count : 0;
}

/* The logits, or a regression's values. */
static int64_t shown_values(const report *to, const trga_prediction *it) {
    return it->label == NULL || to->flags->logits.integer ? it->value_count : 0;
}

/* ---- Standard output ------------------------------------------------------------------------ */

static void print_plain(const report *to, const trga_prediction *it) {
    char *text = NULL;
    size_t size = 0;
    FILE *line = allocated(open_memstream(&text, &size));
    (void)fputs(it->input, line);
    if (it->label != NULL) {
        (void)fprintf(line, "  %s  %.2f%%", it->label, 100 * it->probability);
    }
    for (int64_t i = 0; i < shown_values(to, it); i++) {
        (void)fprintf(line, "  %.7g", it->values[i]);
    }
    for (int i = 0; i < kept_columns(to, it); i++) {
        (void)fprintf(line, "  %s=%s", it->columns[i], it->cells[i]);
    }
    (void)fclose(line);
    print_result("%s", (char *)allocated(text));
    free(text);
}

static void print_as_json(const report *to, const trga_prediction *it) {
    json_t *line = allocated(json_pack("{so}", "input", json_text(it->input)));
    if (it->label != NULL) {
        json_object_set_new(line, "label", json_text(it->label));
        json_object_set_new(line, "probability", json_figure(it->probability));
    }
    if (it->label == NULL && it->value_count == 1) {
        json_object_set_new(line, "value", json_figure(it->values[0]));
    } else if (shown_values(to, it) > 0) {
        json_t *values = json_array();
        for (int64_t i = 0; i < it->value_count; i++) {
            json_array_append_new(values, json_figure(it->values[i]));
        }
        json_object_set_new(line, it->label != NULL ? "logits" : "value", values);
    }
    if (kept_columns(to, it) > 0) {
        json_t *cells = json_object();
        for (int i = 0; i < it->column_count; i++) {
            json_object_set_new(cells, it->columns[i], json_text(it->cells[i]));
        }
        json_object_set_new(line, "columns", cells);
    }
    print_json(line);
}

/* ---- The CSV file --------------------------------------------------------------------------- */

/* Looks at `likely` first, since tables mostly share an order. Returns -1 if it is absent. */
static int find_name(const char *const *names, int count, const char *name, int likely) {
    for (int i = 0; i < count; i++) {
        if (strcasecmp(names[(likely + i) % count], name) == 0) {
            return (likely + i) % count;
        }
    }
    return -1;
}

static const char *value_name(const trga_prediction *it, int64_t index) {
    const char *name = it->label != NULL ? "logit" : "value";
    return it->value_count == 1 ? name : text_of("%s_%" PRId64, name, index);
}

/* A kept column that is named like one of the prediction's gets "input_" before its name. */
static bool write_header(report *to, const trga_prediction *it) {
    const char **own = allocate_lasting((size_t)shown_values(to, it) + 3, sizeof *own);
    int own_count = 0;
    own[own_count++] = "input";
    if (it->label != NULL) {
        own[own_count++] = "label";
        own[own_count++] = "probability";
    }
    for (int64_t i = 0; i < shown_values(to, it); i++) {
        own[own_count++] = value_name(it, i);
    }
    for (int i = 0; i < own_count; i++) {
        sheet_text(&to->out, own[i]);
    }
    to->column_count = kept_columns(to, it);
    to->columns = allocate_lasting((size_t)to->column_count, sizeof *to->columns);
    for (int i = 0; i < to->column_count; i++) {
        const char *name = to->columns[i] = text_of("%s", it->columns[i]);
        bool taken = find_name(own, own_count, name, 0) >= 0;
        while (taken) {
            name = text_of("input_%s", name);
            taken = find_name(it->columns, it->column_count, name, 0) >= 0;
        }
        sheet_text(&to->out, name);
    }
    return sheet_end_row(&to->out);
}

static bool write_kept_cells(report *to, const trga_prediction *it) {
    for (int i = 0; i < to->column_count; i++) {
        int place = find_name(it->columns, it->column_count, to->columns[i], i);
        if (place < 0 || it->column_count != to->column_count) {
            to->status = EXIT_USAGE;
            return REFUSE(
                "%s: --keep-columns needs the columns of the first table in each; predict "
                "for this one separately",
                it->input);
        }
        sheet_text(&to->out, it->cells[place]);
    }
    return true;
}

static bool write_row(report *to, const trga_prediction *it) {
    if (to->count == 0 && !write_header(to, it)) {
        return false;
    }
    sheet_text(&to->out, it->input);
    if (it->label != NULL) {
        sheet_text(&to->out, it->label);
        sheet_number(&to->out, it->probability);
    }
    for (int64_t i = 0; i < shown_values(to, it); i++) {
        sheet_number(&to->out, it->values[i]);
    }
    return write_kept_cells(to, it) && sheet_end_row(&to->out);
}

/* ---- The command ---------------------------------------------------------------------------- */

static void show_count(report *to) {
    if (seconds_now() - to->last_shown >= STATUS_INTERVAL) {
        char line[48];
        (void)snprintf(line, sizeof line, "%" PRId64 " predicted", to->count);
        print_status(line);
        to->last_shown = seconds_now();
    }
}

static bool writes_file(const settings *flags) {
    return given(&flags->out) && processes().rank == 0;
}

static bool take(const trga_prediction *it, void *user) {
    report *to = user;
    bool to_file = writes_file(to->flags);
    if (to->count == 0) {
        output_release();
    }
    if (to_file && !write_row(to, it)) {
        to->status = to->status != EXIT_DONE ? to->status : EXIT_FAILED;
        return false;
    }
    to->count++;
    if (to->flags->json.integer) {
        print_as_json(to, it);
    } else if (to_file) {
        show_count(to);
    } else {
        print_plain(to, it);
    }
    return to_file || output_is_open();
}

static bool check_out(const settings *flags) {
    const char *dot = strrchr(flags->out.text, '.');
    if (dot == NULL || strcasecmp(dot, ".csv") != 0) {
        return REFUSE("--out writes CSV, so '%s' must end in .csv; for JSON, redirect --json",
                      flags->out.text);
    }
    for (int i = 0; i < flags->input_count; i++) {
        if (paths_match(flags->inputs[i], flags->out.text)) {
            return REFUSE("--out %s is also an input, which would be lost; give another name",
                          flags->out.text);
        }
    }
    return true;
}

static bool check_flags_suit(const subject *opened, const settings *flags) {
    const trga_model *model = opened->model;
    if (model_task(model) == TRGA_TASK_LM) {
        return REFUSE("%s is a language model, with no classes to predict; use `triga generate`",
                      opened->name);
    }
    if (model_task(model) == TRGA_TASK_MLM && given(&flags->classes)) {
        return REFUSE("--classes does nothing for a masked language model; drop it, or train it on "
                      "labelled text first");
    }
    bool table = opened->tokenizer != NULL ||
                 preprocessing_is(trga_model_metadata(model, "triga.preprocessing"), "table");
    if (flags->keep_columns.integer && !table) {
        return REFUSE("--keep-columns does nothing for a model that reads no tables; drop it");
    }
    if (trga_model_class_count(model) == 0 && (flags->logits.integer || given(&flags->classes))) {
        return REFUSE("--%s does nothing for a regression; drop it",
                      flags->logits.integer ? "logits" : "classes");
    }
    return true;
}

static int stream(const subject *opened, const settings *flags, bool texts) {
    report to = {.flags = flags, .last_shown = seconds_now()};
    bool to_file = writes_file(flags);
    if (to_file && !sheet_begin(&to.out, flags->out.text)) {
        return EXIT_USAGE;
    }
    trga_predict_options options = TRGA_INIT(trga_predict_options);
    options.batch_size = flags->batch_size.integer;
    options.classes_path = flags->classes.text;
    options.skip_bad = flags->skip_bad.integer;
    options.text = opened->text_columns[0];
    options.text_pair = opened->text_columns[1];
    options.seq_len = flags->seq_len.integer;
    options.pairs = flags->pair.texts;
    trga_status status = (texts ? trga_predict_texts : trga_predict_files)(
        opened->model, flags->inputs, flags->input_count, take, &to, &options);
    if (to.status == EXIT_DONE && !succeeded(status)) {
        to.status = exit_status_of(status);
    } else if (to.status == EXIT_DONE && to.count == 0) {
        output_release(); /* what was skipped */
        print_error(
            "the inputs hold no sample that can be read; name images, tables with rows, or texts");
        to.status = EXIT_USAGE;
    }
    if (to_file && !draft_end(&to.out.draft, to.status == EXIT_DONE)) {
        return to.status != EXIT_DONE ? to.status : EXIT_FAILED;
    }
    if (to_file && !flags->json.integer) {
        print_result("Wrote %s to %s.", text_plural(to.count, "prediction"), flags->out.text);
    }
    return to.status;
}

static int predict(settings *flags) {
    int device_count = 0;
    if (!check_model_name(flags->operand) || (given(&flags->out) && !check_out(flags)) ||
        !resolve_batch(&device_count, flags, 64)) {
        return EXIT_USAGE;
    }
    subject opened = {0};
    bool texts = false;
    bool ready = subject_open_alone(&opened, flags, flags->operand) &&
                 check_flags_suit(&opened, flags) && inputs_take_standard_input(flags) &&
                 (opened.tokenizer == NULL || inputs_are_texts(&texts, flags));
    int status = ready ? stream(&opened, flags, texts) : EXIT_USAGE;
    subject_free(&opened);
    return status;
}

static const flag model_table[] = {
    WEIGHTS_FLAG,
    MODEL_CONFIG_FLAG,
    CLASSES_FLAG,
    FLAG("image-size", image_size, COUNT, "N", "for weights that do not record it"),
};

static const flag text_table[] = {
    FLAG("literal", literal, SWITCH, "",
         "each INPUT is a text, even if it looks like a file's name"),
    FLAG("pair", pair, TEXTS, "TEXT", "the second text of a sample; once for each INPUT"),
    TEXT_FLAG,
    SEQ_LEN_FLAG,
    TOKENIZER_FLAG,
};

static const flag output_table[] = {
    FLAG("out", out, TEXT, "FILE.csv", "write the predictions there: all of them, or none"),
    FLAG("keep-columns", keep_columns, SWITCH, "", "add each row's own cells"),
    FLAG("logits", logits, SWITCH, "", "add a classifier's logits"),
    SKIP_BAD_FLAG,
    FLAG("json", json, SWITCH, "", "print a line of JSON for each prediction"),
    CONFIG_FLAG,
};

static const flag_group model_flags = FLAG_GROUP("Model", model_table);
static const flag_group text_flags = FLAG_GROUP("Text", text_table);
static const flag_group output_flags = FLAG_GROUP("Output", output_table);

const command predict_command = {
    .name = "predict",
    .operand = "MODEL",
    .takes_inputs = true,
    .usage = "MODEL INPUT... [FLAGS]",
    .summary = "Predict a class or a value for each image, row or text",
    .details =
        "MODEL is a run, a .safetensors or .onnx file, a Hugging Face folder, hf:OWNER/NAME, or a "
        "built-in name with --weights. INPUT is an image, a folder of them, an array file, "
        "or a table. For a model of text it is a table, a file with a text on each line, or "
        "a text itself. - is standard input.",
    .example = "triga predict runs/resnet18-1 photos/ --out predictions.csv",
    .groups = (const flag_group *const[]){&output_flags, &model_flags, &text_flags, &batch_flags,
                                          &precision_flags, &device_flags, &process_flags, NULL},
    .run = predict,
};
