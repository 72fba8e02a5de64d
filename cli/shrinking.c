/* What `triga quantize` measures, writes and prints. */
#include "shrinking.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>

#include "draft.h"
#include "files.h"
#include "precision.h"
#include "random_batch.h"
#include "setup.h"

#define MODEL_FILE "model.safetensors"

/* ---- The folder ----------------------------------------------------------------------------- */

static const char *in_folder(const shrinking *s, const char *name) {
    return text_of("%s/%s", s->flags->out.text, name);
}

static bool holds_int8(const char *path) {
    trga_weights *file = NULL;
    bool is_int8 = trga_weights_open(&file, path) == TRGA_OK &&
                   names_int8(trga_weights_metadata(file, QUANTIZATION_KEY));
    trga_weights_free(file);
    return is_int8;
}

static bool check_folder(const shrinking *s) {
    const char *out = s->flags->out.text;
    if (path_exists(out) && !path_is_folder(out)) {
        return REFUSE("--out %s is a file; name a folder", out);
    }
    if (holds_int8(in_folder(s, MODEL_FILE))) {
        return s->flags->overwrite.integer ||
               REFUSE("%s already holds an INT8 model; choose another folder, or replace it with "
                      "--overwrite",
                      out);
    }
    return (!path_exists(in_folder(s, MODEL_FILE)) && !path_exists(in_folder(s, "config.json"))) ||
           REFUSE("%s holds a run or a model that is not INT8, which would be lost; choose another "
                  "folder",
                  out);
}

bool shrinking_make_folder(shrinking *s) {
    const char *out = s->flags->out.text;
    if (processes().rank > 0) {
        return true;
    }
    s->existing_length = path_existing_length(out);
    return check_folder(s) &&
           (path_make_folders(out) ||
            REFUSE("cannot write in %s: %s; choose another --out", out, strerror(errno)));
}

static uint64_t file_bytes(const char *path) {
    struct stat file;
    return stat(path, &file) == 0 && S_ISREG(file.st_mode) ? (uint64_t)file.st_size : 0;
}

/* Of its file; or of its tensors, where it has no one file. */
static uint64_t source_bytes(const shrinking *s) {
    const char *source = shrinking_source(s);
    uint64_t bytes =
        is_builtin_model(source)
            ? 0
            : file_bytes(path_is_folder(source) ? text_of("%s/" MODEL_FILE, source) : source);
    uint64_t tensors = 0;
    for (int i = 0; trga_model_parameter(s->subject.model, i) != NULL; i++) {
        tensors += (uint64_t)count_elements(trga_model_parameter(s->subject.model, i)->shape) *
                   sizeof(float);
    }
    return bytes > 0 ? bytes : tensors;
}

/* With the run's flags, by which `triga eval` finds the same samples. */
static bool write_config(const shrinking *s) {
    json_t *config =
        json_pack("{so}", "triga", s->run.flags != NULL ? parse_json(s->run.flags) : json_object());
    bool written = write_json(in_folder(s, "config.json"), allocated(config));
    json_decref(config);
    return written;
}

bool shrinking_save(shrinking *s) {
    if ((s->preprocessing != NULL &&
         !succeeded(trga_model_set_metadata(s->small, PREPROCESSING_KEY, s->preprocessing))) ||
        !succeeded(trga_model_save(s->small, in_folder(s, MODEL_FILE)))) {
        return false;
    }
    s->before.bytes = source_bytes(s);
    s->after.bytes = file_bytes(in_folder(s, MODEL_FILE));
    return processes().rank > 0 || write_config(s);
}

/* ---- Measuring ------------------------------------------------------------------------------ */

enum { TIMED_ROUNDS = 8, USUAL_SEQ_LEN = 128 };

/* The least of a few rounds, in which the two take turns. The first prepares them. */
static trga_status time_both(shrinking *s, const random_batch *batch) {
    trga_model *const models[] = {s->subject.model, s->small};
    double *const least[] = {&s->before.latency, &s->after.latency};
    trga_status status = TRGA_OK;
    *least[0] = *least[1] = INFINITY;
    for (int turn = 0; status == TRGA_OK && turn < 2 * (1 + TIMED_ROUNDS); turn++) {
        trga_tensor *output = NULL;
        double start = seconds_now();
        status =
            trga_model_predict(&output, 1, models[turn % 2], batch->tensors, batch->count, NULL);
        *least[turn % 2] = fmin(*least[turn % 2], seconds_now() - start);
        trga_tensor_free(output);
    }
    return status;
}

static int64_t timed_length(const shrinking *s) {
    int64_t longest = trga_model_longest_sequence(s->small);
    int64_t length = s->seq_len > 0 ? s->seq_len : USUAL_SEQ_LEN;
    return longest > 0 && longest < length ? longest : length;
}

static trga_status score(trga_scores *scores, trga_model *model, const shrinking *s) {
    trga_evaluate_options options = TRGA_INIT(trga_evaluate_options);
    options.batch_size = s->flags->batch_size.integer;
    *scores = (trga_scores){.size = sizeof *scores, .loss = NAN, .accuracy = NAN};
    return s->subject.held_out != NULL ? trga_evaluate(scores, model, s->subject.held_out, &options)
                                       : TRGA_OK;
}

trga_status shrinking_measure(shrinking *s) {
    trga_status status = score(&s->before.scores, s->subject.model, s);
    status = status == TRGA_OK ? score(&s->after.scores, s->small, s) : status;
    if (!succeeded(status)) {
        return status;
    }
    random_batch batch = {0};
    batch_request one = {.rows = 1, .seq_len = timed_length(s), .vocabulary = 1};
    status = random_batch_make(&batch, s->small, &one) ? TRGA_OK : TRGA_ERROR_MEMORY;
    if (status == TRGA_OK && !succeeded(time_both(s, &batch))) {
        status = TRGA_ERROR_DEVICE;
    }
    random_batch_free(&batch);
    return status;
}

/* ---- The report ----------------------------------------------------------------------------- */

/* The names of the matrices and kernels of one type, without their ".weight". */
static json_t *layers_in(const trga_model *model, trga_dtype dtype) {
    static const char ending[] = ".weight";
    json_t *names = json_array();
    const trga_tensor_info *tensor = NULL;
    for (int i = 0; (tensor = trga_model_parameter(model, i)) != NULL; i++) {
        if (tensor->dtype == dtype && tensor->shape.rank >= 2 && !tensor->is_statistic) {
            int length = (int)strlen(tensor->name) - (int)strlen(ending);
            bool is_layers = length > 0 && strcmp(tensor->name + length, ending) == 0;
            json_array_append_new(
                names, json_text(is_layers ? text_of("%.*s", length, tensor->name) : tensor->name));
        }
    }
    return names;
}

/* NaN unless it is a regression that has been scored. */
static double rmse_of(const shrinking *s, const figures *f) {
    return trga_model_class_count(s->small) == 0 ? subject_rmse(&s->subject, f->scores.loss) : NAN;
}

static void put_figures(json_t *line, const shrinking *s, const figures *f, const char *when) {
    json_object_set_new(line, text_of("rmse_%s", when), json_figure(rmse_of(s, f)));
    json_object_set_new(line, text_of("accuracy_%s", when), json_figure(f->scores.accuracy));
    json_object_set_new(line, text_of("loss_%s", when), json_figure(f->scores.loss));
    json_object_set_new(line, text_of("bytes_%s", when), json_integer((json_int_t)f->bytes));
    json_object_set_new(line, text_of("latency_ms_%s", when), json_figure(1e3 * f->latency));
}

static void print_table(const shrinking *s) {
    const figures *a = &s->before;
    const figures *b = &s->after;
    print_result("%-9s %12s %12s", "", "before", "after");
    if (!isnan(a->scores.accuracy)) {
        print_result("accuracy  %11.2f%% %11.2f%%", 100 * a->scores.accuracy,
                     100 * b->scores.accuracy);
    }
    if (!isnan(rmse_of(s, a))) {
        print_result("rmse      %12.6g %12.6g", rmse_of(s, a), rmse_of(s, b));
    }
    if (a->scores.samples > 0) {
        print_result("loss      %12.4f %12.4f  on %s", a->scores.loss, b->scores.loss,
                     text_plural(a->scores.samples, "sample"));
    }
    print_result("size      %12s %12s  %.2f of it", text_bytes(a->bytes), text_bytes(b->bytes),
                 (double)b->bytes / (double)a->bytes);
    print_result("latency   %9.3f ms %9.3f ms  %.2f times as fast, on one sample", 1e3 * a->latency,
                 1e3 * b->latency, a->latency / b->latency);
}

/* The folder names only the run's own data. */
static const char *how_to_score(const shrinking *s) {
    const setting *data = given(&s->flags->val_data) ? &s->flags->val_data : &s->flags->data;
    return data->text == NULL
               ? ""
               : text_of(" To score it: triga eval %s%s%s", path_quoted(s->flags->out.text),
                         given(data) ? " --data " : "", given(data) ? path_quoted(data->text) : "");
}

void shrinking_report(const shrinking *s) {
    json_t *small = layers_in(s->small, TRGA_I8);
    json_t *kept = layers_in(s->small, TRGA_F32);
    const char *out = s->flags->out.text;
    if (s->flags->json.integer) {
        json_t *line =
            json_pack("{ss so sI sI sO}", "mode", s->flags->mode.text, "out", json_text(out),
                      "samples", (json_int_t)s->before.scores.samples, "int8_layers",
                      (json_int_t)json_array_size(small), "float_layers", kept);
        put_figures(line, s, &s->before, "before");
        put_figures(line, s, &s->after, "after");
        print_json(line);
    } else {
        const char *list = "";
        for (size_t i = 0; i < json_array_size(kept); i++) {
            list = text_list(list, json_string_value(json_array_get(kept, i)));
        }
        print_table(s);
        print_result("%s in %s INT8%s%s.", text_plural((int64_t)json_array_size(small), "layer"),
                     s->flags->mode.text, list[0] != '\0' ? "; in float: " : "", list);
        print_result("Saved in %s.%s", out, how_to_score(s));
    }
    json_decref(small);
    json_decref(kept);
}
