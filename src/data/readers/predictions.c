/* Streams samples from files, or texts, through a model, a batch at a time, and says what its
 * outputs mean. */
#include "triga/predict.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/file.h"
#include "base/log.h"
#include "base/shape.h"
#include "base/text.h"
#include "base/versioned.h"
#include "data/readers/classes.h"
#include "data/readers/input_stream.h"
#include "data/readers/text_batch.h"
#include "formats/json.h"

enum { USUAL_BATCH_SIZE = 64 };

typedef struct predictor {
    trga_model *model;
    trga_prediction_fn take;
    void *user;
    bool stopped;

    input_source source;
    bool reads_tables;
    text_batch text;
    double target_mean, target_std;
    class_list classes;
    int64_t sample_length, output_length; /* in elements */
    arena memory;

    /* The batch. It may span inputs, so it has its own copy of their text, in `batch_text`. */
    int64_t rows, capacity;
    float *samples, *outputs;
    text_sample *texts; /* in place of `samples` */
    double *values;     /* of one row */
    trga_prediction *pending;
    arena batch_text;
} predictor;

/* ---- What the model takes and gives --------------------------------------------------------- */

static trga_status read_array_shapes(predictor *p) {
    const trga_tensor_info *input = trga_model_input(p->model, 0);
    const trga_tensor_info *output = trga_model_output(p->model, 0);
    if (input == NULL || output == NULL || input->dtype != TRGA_F32 || output->dtype != TRGA_F32 ||
        input->shape.dims[0] != TRGA_BATCH || output->shape.dims[0] != TRGA_BATCH) {
        return FAIL(TRGA_ERROR_UNSUPPORTED, "to predict from files, a model must take a batch of "
                                            "F32 and give one; use trga_model_predict");
    }
    p->source.sample_shape = shape_without(&input->shape, 0);
    p->sample_length = shape_elements(&p->source.sample_shape);
    p->output_length = shape_product(&output->shape, 1, output->shape.rank);
    return TRGA_OK;
}

static trga_status read_shapes(predictor *p) {
    p->output_length = p->text.output_length;
    TRY(p->text.tokenizer == NULL ? read_array_shapes(p) : TRGA_OK);
    int64_t classes = trga_model_class_count(p->model);
    if (classes > 0 && classes != p->output_length) {
        return FAIL(TRGA_ERROR_UNSUPPORTED, "the model's output is not one logit for each class; "
                                            "use trga_model_predict");
    }
    return TRGA_OK;
}

static double number_or(const json_t *object, const char *key, double otherwise) {
    const json_t *member = json_object_get(object, key);
    return json_is_number(member) ? json_number_value(member) : otherwise;
}

static trga_status read_preprocessing(predictor *p) {
    const char *text = trga_model_metadata(p->model, "triga.preprocessing");
    json_t *object = NULL;
    if (text != NULL) {
        TRY(json_parse(&object, JSON_OBJECT, text, strlen(text), "the model's preprocessing"));
    }
    const char *kind = json_string_value(json_object_get(object, "kind"));
    p->source.preprocessing = text;
    p->reads_tables = kind != NULL && strcmp(kind, "table") == 0;
    p->target_mean = number_or(object, "target_mean", 0);
    p->target_std = number_or(object, "target_std", 1);
    json_decref(object);
    return TRGA_OK;
}

static trga_status read_classes(predictor *p, const char *path) {
    TRY(classes_from_options(&p->classes, TRGA_OPTIONS(trga_dataset_options, .classes_path = path),
                             &p->memory));
    int64_t count = trga_model_class_count(p->model);
    if (path != NULL && p->classes.count != count) {
        return FAIL(TRGA_ERROR_INVALID,
                    "%s names %" PRId64 " classes, but the model has %" PRId64
                    "; give the file that it was trained with",
                    path, p->classes.count, count);
    }
    return TRGA_OK;
}

static trga_status allocate_batch(predictor *p) {
    size_t rows = (size_t)p->capacity;
    p->samples = arena_allocate(&p->memory, rows, (size_t)p->sample_length * sizeof(float));
    p->outputs = arena_allocate(&p->memory, rows, (size_t)p->output_length * sizeof(float));
    p->values = arena_allocate(&p->memory, (size_t)p->output_length, sizeof *p->values);
    p->pending = arena_allocate(&p->memory, rows, sizeof *p->pending);
    p->texts = arena_allocate(&p->memory, rows, sizeof *p->texts);
    bool all = p->samples != NULL && p->texts != NULL && p->outputs != NULL && p->values != NULL &&
               p->pending != NULL;
    return all ? TRGA_OK : TRGA_ERROR_MEMORY;
}

/* ---- A batch -------------------------------------------------------------------------------- */

static trga_status run_model(predictor *p, int64_t rows) {
    if (p->text.tokenizer != NULL) {
        return text_batch_run(p->outputs, &p->text, p->texts, rows, &p->batch_text);
    }
    trga_tensor *input = NULL;
    trga_tensor *output = NULL;
    TRY(trga_tensor_create(&input, trga_model_device(p->model, 0), TRGA_F32,
                           shape_with(&p->source.sample_shape, 0, rows), p->samples));
    trga_status status = trga_model_predict(&output, 1, p->model, &input, 1, NULL);
    if (status == TRGA_OK) {
        size_t bytes = (size_t)(rows * p->output_length) * sizeof(float);
        status = trga_tensor_read(output, p->outputs, bytes);
    }
    trga_tensor_free(output);
    trga_tensor_free(input);
    return status;
}

/* `number` holds the label of a class that has no name. */
static trga_status classify(trga_prediction *it, short_text *number, const predictor *p) {
    int64_t best = 0;
    for (int64_t i = 1; i < it->value_count; i++) {
        best = it->values[i] > it->values[best] ? i : best;
    }
    double sum = 0;
    for (int64_t i = 0; i < it->value_count; i++) {
        sum += exp(it->values[i] - it->values[best]);
    }
    it->class_index = best;
    it->probability = 1 / sum;
    if (p->text.fills_masks && best < trga_tokenizer_size(p->text.tokenizer)) {
        size_t length = 0;
        return trga_tokenizer_decode(&it->label, &length, p->text.tokenizer, &best, 1);
    }
    it->label =
        p->classes.names != NULL ? p->classes.names[best] : trga_model_class_name(p->model, best);
    if (it->label == NULL) {
        text_append(number->chars, sizeof number->chars, "%" PRId64, best);
        it->label = number->chars;
    }
    return TRGA_OK;
}

static trga_status hand_over(predictor *p, int64_t row) {
    trga_prediction it = p->pending[row];
    for (int64_t i = 0; i < p->output_length; i++) {
        p->values[i] = p->target_mean + p->target_std * p->outputs[row * p->output_length + i];
    }
    it.values = p->values;
    it.value_count = p->output_length;
    short_text number = {""};
    if (trga_model_class_count(p->model) > 0 || p->text.fills_masks) {
        TRY(classify(&it, &number, p));
    }
    p->stopped = !p->take(&it, p->user);
    return TRGA_OK;
}

/* Leaves the batch empty, after a failure too. */
static trga_status finish_batch(predictor *p) {
    trga_status status = p->rows > 0 ? run_model(p, p->rows) : TRGA_OK;
    for (int64_t row = 0; status == TRGA_OK && row < p->rows && !p->stopped; row++) {
        status = hand_over(p, row);
    }
    p->rows = 0;
    arena_release(&p->batch_text);
    return status;
}

static const char *const *copy_texts(arena *memory, const char *const *texts, int count) {
    const char **copies = arena_allocate(memory, (size_t)count, sizeof *copies);
    for (int i = 0; copies != NULL && i < count; i++) {
        copies[i] = arena_copy_string(memory, texts[i]);
        if (copies[i] == NULL) {
            return NULL;
        }
    }
    return copies;
}

/* Adds the stream's latest sample to the batch. Rows of one table share a copy of its header. */
static trga_status add_row(predictor *p, const input_stream *stream, bool first_of_stream) {
    trga_prediction *it = &p->pending[p->rows];
    *it = (trga_prediction){.input = arena_copy_string(&p->batch_text, stream->name),
                            .column_count = stream->column_count};
    if (it->column_count > 0) {
        it->columns = first_of_stream || p->rows == 0
                          ? copy_texts(&p->batch_text, stream->columns, it->column_count)
                          : it[-1].columns;
        it->cells = copy_texts(&p->batch_text, stream->cells, it->column_count);
    }
    if (it->input == NULL || (it->column_count > 0 && (it->columns == NULL || it->cells == NULL))) {
        return TRGA_ERROR_MEMORY;
    }
    if (p->text.tokenizer != NULL) {
        trga_status status =
            text_batch_encode(&p->texts[p->rows], &p->text, stream->texts, &p->batch_text);
        if (status != TRGA_OK) {
            error_prefix(p->source.path != NULL ? "%s" : "the text \"%.60s\"", stream->name);
            return status;
        }
    }
    return ++p->rows == p->capacity ? finish_batch(p) : TRGA_OK;
}

/* ---- The inputs ----------------------------------------------------------------------------- */

static trga_status drain(predictor *p, input_stream *stream) {
    for (bool first = true; !p->stopped; first = false) {
        bool ended = false;
        TRY(stream->next(stream, p->samples + p->rows * p->sample_length, &ended));
        if (ended) {
            break;
        }
        TRY(add_row(p, stream, first));
    }
    return TRGA_OK;
}

static trga_status predict_path(predictor *p, const char *path) {
    input_stream *stream = NULL;
    p->source.path = path;
    TRY(p->text.tokenizer != NULL ? text_inputs_open(&stream, &p->source, &p->text.settings)
        : p->reads_tables         ? table_stream_open(&stream, &p->source)
                                  : image_stream_open(&stream, &p->source));
    trga_status status = drain(p, stream);
    stream->close(stream);
    return status;
}

/* A slip in the last path should not take hours to show. */
static trga_status check_paths(const char *const *paths, int count) {
    for (int i = 0; i < count; i++) {
        REQUIRE(paths[i]);
        if (!path_exists(paths[i])) {
            return FAIL(TRGA_ERROR_INVALID, "cannot open the input \"%s\": %s", paths[i],
                        text_errno(errno).chars);
        }
    }
    return TRGA_OK;
}

static trga_status predict_paths(predictor *p, const char *const *paths, int count,
                                 const trga_predict_options *options) {
    if (options->pairs != NULL) {
        return FAIL(TRGA_ERROR_INVALID,
                    "`pairs` goes with trga_predict_texts; a file's pairs are in its columns");
    }
    TRY(check_paths(paths, count));
    for (int i = 0; i < count && !p->stopped; i++) {
        TRY(predict_path(p, paths[i]));
    }
    return TRGA_OK;
}

static trga_status predict_texts(predictor *p, const char *const *texts, int count,
                                 const trga_predict_options *options) {
    if (p->text.tokenizer == NULL) {
        return FAIL(
            TRGA_ERROR_INVALID,
            "the model has no tokenizer, so it cannot take text; give it data of its own kind");
    }
    if (options->text != NULL || options->text_pair != NULL || options->skip_bad) {
        return FAIL(TRGA_ERROR_INVALID, "--text and --skip-bad are for files; leave them out");
    }
    if (options->pairs == NULL && p->text.settings.texts[1] != NULL) {
        return FAIL(TRGA_ERROR_INVALID, "the model takes pairs of texts; give a second for each");
    }
    for (int i = 0; i < count && !p->stopped; i++) {
        REQUIRE(texts[i]);
        const input_stream one = {
            .name = texts[i],
            .texts = {texts[i], options->pairs != NULL ? options->pairs[i] : NULL}};
        if (options->pairs != NULL) {
            REQUIRE(options->pairs[i]);
        }
        TRY(add_row(p, &one, true));
    }
    return TRGA_OK;
}

/* ---- The whole ------------------------------------------------------------------------------ */

static trga_status prepare(predictor *p, const trga_predict_options *o) {
    TRY(text_batch_init(&p->text, p->model, o));
    if (p->text.tokenizer == NULL && (o->text != NULL || o->text_pair != NULL || o->seq_len != 0)) {
        return FAIL(TRGA_ERROR_INVALID,
                    "--text and --seq-len are for models of text; leave them out");
    }
    /* A masked language model gives a vocabulary of logits for every token. */
    p->capacity = o->batch_size > 0 ? o->batch_size : p->text.fills_masks ? 1 : USUAL_BATCH_SIZE;
    p->source.skip_bad = o->skip_bad;
    TRY(read_shapes(p));
    TRY(read_preprocessing(p));
    TRY(read_classes(p, o->classes_path));
    return allocate_batch(p);
}

typedef trga_status (*input_feeder)(predictor *p, const char *const *inputs, int count,
                                    const trga_predict_options *options);

static trga_status predict(predictor p, input_feeder feed, const char *const *inputs, int count,
                           const trga_predict_options *options) {
    trga_predict_options o;
    TRY(OPTIONS_READ(&o, options));
    if (o.batch_size < 0 || count < 0) {
        return FAIL(TRGA_ERROR_INVALID, "`batch_size` and the number of inputs must be 0 or more");
    }
    saved_error first = {0};
    error_save(&first, prepare(&p, &o));
    if (first.status == TRGA_OK) {
        error_save(&first, feed(&p, inputs, count, &o));
        error_save(&first, finish_batch(&p));
        text_encoder_report(&p.text.encoder,
                            count == 1 && p.source.path != NULL ? p.source.path : "the inputs");
    }
    text_batch_release(&p.text);
    arena_release(&p.memory);
    return error_restore(&first);
}

trga_status trga_predict_files(trga_model *model, const char *const *paths, int path_count,
                               trga_prediction_fn take, void *user,
                               const trga_predict_options *options) {
    REQUIRE(model);
    REQUIRE(paths);
    REQUIRE(take);
    return predict((predictor){.model = model, .take = take, .user = user}, predict_paths, paths,
                   path_count, options);
}

trga_status trga_predict_texts(trga_model *model, const char *const *texts, int count,
                               trga_prediction_fn take, void *user,
                               const trga_predict_options *options) {
    REQUIRE(model);
    REQUIRE(texts);
    REQUIRE(take);
    return predict((predictor){.model = model, .take = take, .user = user}, predict_texts, texts,
                   count, options);
}
