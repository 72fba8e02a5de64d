/* Checks of the tensors that a caller gives to a model. */
#include <inttypes.h>

#include "runtime/model.h"
#include "runtime/tensor.h"

trga_status model_check_device(const trga_model *model, const trga_tensor *tensor,
                               const char *name) {
    char devices[160] = "";
    for (int rank = 0; rank < team_size(model->team); rank++) {
        if (team_rank(model->team, rank)->stream->device == tensor->device) {
            return TRGA_OK;
        }
    }
    for (int rank = 0; rank < team_size(model->team); rank++) {
        text_append(devices, sizeof devices, "%s%s", rank > 0 ? ", " : "",
                    trga_model_device(model, rank));
    }
    return FAIL(
        TRGA_ERROR_DEVICE,
        "'%s' is on %s but the model is on %s; move one with trga_tensor_to or trga_model_to", name,
        tensor->device->name, devices);
}

trga_status model_check_length(const trga_model *model, int64_t length) {
    const definition *d = model->definition;
    int64_t shortest = max_i64(d->shortest_sequence, 1);
    if (definition_has_sequence(d) && length < shortest) {
        return FAIL(TRGA_ERROR_INVALID,
                    "the sequences have %" PRId64 " tokens, but the model needs at least %" PRId64,
                    length, shortest);
    }
    if (d->longest_sequence > 0 && length > d->longest_sequence) {
        return FAIL(TRGA_ERROR_INVALID,
                    "a sequence has %" PRId64 " tokens, but the model has only %" PRId64
                    " positions; use shorter ones",
                    length, d->longest_sequence);
    }
    return TRGA_OK;
}

trga_status port_check_range(const port *input, const int64_t *elements, batch_dims size,
                             const int64_t *samples) {
    trga_shape shape = shape_resolve(&input->info.shape, size);
    int64_t per_row = shape_product(&shape, 1, shape.rank);
    for (int64_t i = 0; input->class_count > 0 && i < size.rows * per_row; i++) {
        bool ignored = elements[i] == TRGA_IGNORE_LABEL && !input->has_ids;
        if ((elements[i] < 0 || elements[i] >= input->class_count) && !ignored) {
            return FAIL(TRGA_ERROR_INVALID,
                        "'%s' of %s %" PRId64 " is %" PRId64
                        ", but the model's %s run from 0 to %" PRId64,
                        input->info.name, samples != NULL ? "sample" : "row",
                        samples != NULL ? samples[i / per_row] : i / per_row, elements[i],
                        input->has_ids ? "ids" : "labels", input->class_count - 1);
        }
    }
    return TRGA_OK;
}

static trga_status check_range(trga_model *model, const port *input, const trga_tensor *tensor,
                               batch_dims size) {
    if (input->class_count == 0 || tensor->bytes == 0) {
        return TRGA_OK;
    }
    if (tensor->bytes > model->label_bytes) {
        memory_free(model->labels);
        model->label_bytes = 0;
        TRY(ALLOCATE(model->labels, shape_elements(&tensor->shape)));
        model->label_bytes = tensor->bytes;
    }
    TRY(trga_tensor_read(tensor, model->labels, tensor->bytes));
    return port_check_range(input, model->labels, size, NULL);
}

/* `first` is the batch's first tensor, which has been checked, or this one. */
static trga_status check_tensor(const trga_tensor *tensor, const trga_tensor_info *wanted,
                                const trga_tensor *first, const char *first_name) {
    const int64_t *dims = tensor->shape.dims;
    trga_shape shape =
        shape_resolve(&wanted->shape, (batch_dims){dims[0], tensor->shape.rank > 1 ? dims[1] : 0});
    if (tensor->dtype != wanted->dtype || !shape_equal(&tensor->shape, &shape)) {
        return FAIL(TRGA_ERROR_INVALID, "'%s' must be %s %s, but is %s %s", wanted->name,
                    trga_dtype_name(wanted->dtype), shape_text(&wanted->shape).chars,
                    trga_dtype_name(tensor->dtype), shape_text(&tensor->shape).chars);
    }
    if (tensor->device != first->device) {
        return FAIL(TRGA_ERROR_DEVICE,
                    "'%s' is on %s but '%s' is on %s; move one with trga_tensor_to", first_name,
                    first->device->name, wanted->name, tensor->device->name);
    }
    if (shape.dims[0] != first->shape.dims[0]) {
        return FAIL(TRGA_ERROR_INVALID, "'%s' has %" PRId64 " rows but '%s' has %" PRId64,
                    first_name, first->shape.dims[0], wanted->name, shape.dims[0]);
    }
    return TRGA_OK;
}

trga_status model_check_batch(const trga_tensor **placed, batch_dims *size, trga_model *model,
                              trga_tensor *const *tensors, int count, bool with_targets) {
    const definition *d = model->definition;
    int wanted = 0;
    for (int i = 0; i < d->input_count; i++) {
        wanted += with_targets || !d->inputs[i].is_target;
    }
    if (count != wanted || (count > 0 && tensors == NULL)) {
        return FAIL(TRGA_ERROR_INVALID,
                    "the model takes %d tensors (its inputs, %s its targets), but got %d", wanted,
                    with_targets ? "and" : "without", tensors != NULL ? count : 0);
    }
    const char *first_name = NULL;
    const char *first_sequence = NULL;
    *size = (batch_dims){1, 0}; /* of a model without inputs */
    for (int i = 0, next = 0; i < d->input_count; i++) {
        const trga_tensor_info *info = &d->inputs[i].info;
        if (!with_targets && d->inputs[i].is_target) {
            placed[i] = NULL;
            continue;
        }
        placed[i] = tensors[next++];
        if (placed[i] == NULL) {
            return FAIL(TRGA_ERROR_INVALID, "the tensor for '%s' is NULL", info->name);
        }
        first_name = first_name != NULL ? first_name : info->name;
        TRY(model_check_device(model, placed[i], info->name));
        TRY(check_tensor(placed[i], info, tensors[0], first_name));
        size->rows = placed[i]->shape.dims[0];
        if (port_has_sequence(&d->inputs[i])) {
            if (first_sequence != NULL && placed[i]->shape.dims[1] != size->length) {
                return FAIL(TRGA_ERROR_INVALID,
                            "'%s' has sequences of %" PRId64 " but '%s' of %" PRId64,
                            first_sequence, size->length, info->name, placed[i]->shape.dims[1]);
            }
            first_sequence = info->name;
            size->length = placed[i]->shape.dims[1];
        }
        TRY(check_range(model, &d->inputs[i], placed[i], *size));
    }
    return TRGA_OK;
}
