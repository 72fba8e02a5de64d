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

/* `first` is the batch's first tensor, which has been checked, or this one. */
static trga_status check_tensor(const trga_tensor *tensor, const trga_tensor_info *wanted,
                                const trga_tensor *first, const char *first_name) {
    trga_shape shape = wanted->shape;
    shape.dims[0] = tensor->shape.dims[0];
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

trga_status model_check_batch(const trga_tensor **placed, int64_t *rows, const trga_model *model,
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
    *rows = 1; /* of a model without inputs */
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
        *rows = placed[i]->shape.dims[0];
    }
    return TRGA_OK;
}
