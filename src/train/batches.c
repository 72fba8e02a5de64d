#include "train/batches.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "base/system.h"
#include "data/dataset.h"
#include "runtime/company.h"

trga_status check_class_names(const trga_model *model, const trga_dataset *data) {
    for (int64_t i = 0; i < trga_model_class_count(model); i++) {
        const char *ours = trga_model_class_name(model, i);
        const char *theirs = trga_dataset_class_name(data, i);
        if (ours != NULL && theirs != NULL && strcmp(ours, theirs) != 0) {
            return FAIL(TRGA_ERROR_INVALID,
                        "%s: class %" PRId64 " is \"%s\", but the model's is \"%s\"; open the data "
                        "with the model's class names",
                        dataset_name(data), i, theirs, ours);
        }
    }
    return TRGA_OK;
}

trga_status model_learn_reading(trga_model *model, const trga_dataset *data) {
    if (trga_dataset_preprocessing(data) != NULL) {
        TRY(trga_model_set_metadata(model, "triga.preprocessing",
                                    trga_dataset_preprocessing(data)));
    }
    if (data->tokenizer != NULL) {
        TRY(trga_model_set_metadata(model, "triga.tokenizer", data->tokenizer));
    }
    int64_t count = trga_model_class_count(model);
    if (count == 0 || trga_dataset_class_count(data) != count ||
        trga_dataset_class_name(data, 0) == NULL) {
        return TRGA_OK;
    }
    const char **names = memory_allocate((size_t)count, sizeof(char *));
    if (names == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    for (int64_t i = 0; i < count; i++) {
        names[i] = trga_dataset_class_name(data, i);
    }
    trga_status status = model_set_class_names(model, names);
    memory_free(names);
    return status;
}

trga_status model_learn_positions(trga_model *model, const trga_dataset *data) {
    static const char key[] = "triga.trained_positions";
    const char *before = trga_model_metadata(model, key);
    int64_t length = data->tokenizer != NULL ? data->fields[0].shape.dims[0] : 0;
    if (length == 0 ||
        (before != NULL ? length <= strtoll(before, NULL, 10) : !model_is_new(model))) {
        return TRGA_OK;
    }
    short_text count = {""};
    text_append(count.chars, sizeof count.chars, "%" PRId64, length);
    return trga_model_set_metadata(model, key, count.chars);
}

static trga_status find_field(int *found, const definition *d, const port *input,
                              const trga_dataset *data) {
    int like_inputs = 0;
    for (int i = 0; i < d->input_count; i++) {
        like_inputs += d->inputs[i].is_target == input->is_target;
    }
    int like_fields = 0;
    char names[200] = "";
    const trga_field *field = NULL;
    for (int i = 0; (field = trga_dataset_field(data, i)) != NULL; i++) {
        if (strcmp(field->name, input->info.name) == 0) {
            *found = i;
            return TRGA_OK;
        }
        if (field->is_target == input->is_target) {
            like_fields++;
            *found = i;
        }
        text_append(names, sizeof names, "%s'%s'", i > 0 ? ", " : "", field->name);
    }
    if (like_inputs != 1 || like_fields != 1) {
        return FAIL(TRGA_ERROR_INVALID,
                    "no field is named like the model's %s '%s'; the fields are %s",
                    input->is_target ? "target" : "input", input->info.name, names);
    }
    return TRGA_OK;
}

static trga_status match_field(loader_column *column, const definition *d, const port *input,
                               const trga_dataset *data) {
    TRY(find_field(&column->field, d, input, data));
    column->dtype = input->info.dtype;
    const trga_field *field = trga_dataset_field(data, column->field);
    trga_shape sample = shape_without(&input->info.shape, 0);
    column->is_sequence = port_has_sequence(input);
    trga_shape wanted = shape_resolve(&sample, (batch_dims){0, field->shape.dims[0]});
    if (!shape_equal(&field->shape, &wanted)) {
        return FAIL(TRGA_ERROR_INVALID, "each '%s' is %s, but the model's '%s' takes %s",
                    field->name, shape_text(&field->shape).chars, input->info.name,
                    shape_text(&sample).chars);
    }
    if (dtype_is_float(field->dtype) && !dtype_is_float(input->info.dtype)) {
        return FAIL(TRGA_ERROR_INVALID, "'%s' is %s, but the model's '%s' takes whole numbers",
                    field->name, trga_dtype_name(field->dtype), input->info.name);
    }
    return TRGA_OK;
}

/* Bounds the batches' lengths by the fields, the longest sample and the model. */
static trga_status bound_lengths(batch_source *source) {
    const definition *d = source->model->definition;
    const trga_field *first = NULL;
    for (int i = 0; i < d->input_count; i++) {
        const trga_field *field = trga_dataset_field(source->data, source->columns[i].field);
        if (source->columns[i].is_sequence && first != NULL &&
            first->shape.dims[0] != field->shape.dims[0]) {
            return FAIL(TRGA_ERROR_INVALID,
                        "'%s' is %s and '%s' is %s, but sequences must be equally long",
                        first->name, shape_text(&first->shape).chars, field->name,
                        shape_text(&field->shape).chars);
        }
        first = source->columns[i].is_sequence ? field : first;
    }
    if (first == NULL) {
        return TRGA_OK;
    }
    int64_t room = first->shape.dims[0];
    int64_t shortest = min_i64(max_i64(d->shortest_sequence, 1), room);
    int64_t longest = shortest;
    for (int64_t i = 0; i < trga_dataset_size(source->data) && longest < room; i++) {
        longest = max_i64(longest, dataset_length(source->data, i, room));
    }
    TRY(model_check_length(source->model, longest));
    room = d->longest_sequence > 0 ? min_i64(room, d->longest_sequence) : room;
    source->options.shortest = shortest;
    source->options.longest = min_i64(loader_padded_length(longest), room);
    return TRGA_OK;
}

/* Images cross a bus as bytes. In the host's own memory that would only add a pass. */
static void choose_bytes(batch_source *source) {
    const definition *d = source->model->definition;
    int users = 0;
    int input = 0;
    for (int i = 0; i < d->input_count; i++) {
        users += source->columns[i].field == 0;
        input = source->columns[i].field == 0 ? i : input;
    }
    if (users == 1 && source->data->pixels.channels > 0 &&
        source->columns[input].dtype == TRGA_F32 && !source->columns[input].is_sequence &&
        !stream_backend(team_rank(source->model->team, 0)->stream)->shares_host) {
        source->bytes = (byte_input){input, source->data->pixels};
        source->columns[input].dtype = TRGA_U8;
        source->options.wants_bytes = true;
    }
}

trga_status batches_open(batch_source *source, const trga_model *model, trga_dataset *data,
                         int64_t rows) {
    const definition *d = model->definition;
    *source = (batch_source){.model = model, .data = dataset_retain(data)};
    if (trga_dataset_size(data) == 0) {
        return FAIL(TRGA_ERROR_INVALID, "%s has no samples", dataset_name(data));
    }
    TRY(ALLOCATE(source->columns, d->input_count));
    for (int i = 0; i < d->input_count; i++) {
        trga_status status = match_field(&source->columns[i], d, &d->inputs[i], data);
        if (status != TRGA_OK) {
            error_prefix("%s", dataset_name(data));
            return status;
        }
        if (d->inputs[i].class_count > 0) {
            TRY(dataset_check_labels(data, source->columns[i].field, d->inputs[i].class_count));
        }
    }
    source->options = (loader_options){.columns = source->columns,
                                       .column_count = d->input_count,
                                       .batch_size = min_i64(rows, trga_dataset_size(data)),
                                       .seed = model->seed,
                                       .timeout = team_options(model->team)->timeout};
    if (has_company(model)) {
        source->options.share = (row_share){1, model->partition->size.data,
                                            model->replicas[0].role.at.data, model->shares};
        source->options.threads = data->is_costly ? world()->cores : 0;
    }
    choose_bytes(source);
    trga_status status = bound_lengths(source);
    if (status != TRGA_OK) {
        error_prefix("%s", dataset_name(data));
    }
    return status;
}

void batches_close(batch_source *source) {
    loader_free(source->loader);
    trga_dataset_free(source->data);
    memory_free(source->columns);
    *source = (batch_source){0};
}

int64_t batches_per_epoch(const batch_source *source) {
    return ceil_div(trga_dataset_size(source->data), source->options.batch_size);
}

trga_status batches_start(batch_source *source, const job *fed, int64_t first_epoch,
                          range batches) {
    loader_free(source->loader);
    source->loader = NULL;
    bool is_cut = has_company(source->model) && job_places(fed) > 1;
    source->options.share = is_cut ? source->options.share : (row_share){0};
    source->options.share.parts = is_cut ? fed->use.micro_batches : 0;
    source->options.first_epoch = first_epoch;
    source->options.first_batch = batches.first;
    source->options.batch_count = batches.count;
    TRY(model_check_memory(source->model, loader_bytes(source->data, &source->options)));
    return loader_create(&source->loader, source->data, &source->options);
}

trga_status batches_next(feed *batch, batch_source *source) {
    const host_batch *next = NULL;
    double since = system_seconds();
    TRY(loader_next(&next, source->loader));
    batch->loading_seconds = system_seconds() - since;
    source->waited += batch->loading_seconds;
    const definition *d = source->model->definition;
    batch->size = (batch_dims){next->rows, next->length};
    for (int i = 0; i < d->input_count; i++) {
        TRY(port_check_range(&d->inputs[i], next->columns[i],
                             (batch_dims){next->own_rows, next->length}, next->samples));
    }
    batch->host = next->columns;
    batch->cut_for = source->options.share.parts;
    return TRGA_OK;
}
