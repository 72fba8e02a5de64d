/* Prediction: scatters a batch over a model's devices and gathers its outputs on one. */
#include "runtime/devices.h"
#include "runtime/job.h"
#include "runtime/tensor.h"

static trga_status move_to(trga_tensor **tensor, const device *target) {
    trga_tensor *moved = NULL;
    TRY(trga_tensor_to(&moved, *tensor, target->name, TRGA_SAME_DTYPE));
    trga_tensor_free(*tensor);
    *tensor = moved;
    return TRGA_OK;
}

static trga_status predict(trga_tensor **outputs, trga_model *model, feed *batch,
                           const device *target) {
    if (model->predict == NULL) {
        TRY(job_create(&model->predict, model,
                       &(job_use){.purpose = PURPOSE_PREDICT, .prepares = true}));
    }
    TRY(job_reserve(model->predict, batch->size));

    /* Ranks can write straight to any device of their own kind. */
    const device *first = team_rank(model->team, 0)->stream->device;
    const device *gathered_on = target->backend == first->backend ? target : first;
    int count = model->definition->output_count;
    for (int i = 0; i < count; i++) {
        tensor_type type = job_output_type(model->predict, i, batch->size);
        TRY(tensor_allocate(&outputs[i], gathered_on, type.dtype, &type.shape));
    }
    batch->outputs = outputs;
    TRY(job_run(model->predict, batch));
    for (int i = 0; gathered_on != target && i < count; i++) {
        TRY(move_to(&outputs[i], target));
    }
    return TRGA_OK;
}

trga_status trga_model_predict(trga_tensor **outputs, int output_count, trga_model *model,
                               trga_tensor *const *inputs, int input_count,
                               const char *output_device) {
    REQUIRE(outputs);
    for (int i = 0; i < output_count; i++) {
        outputs[i] = NULL;
    }
    REQUIRE(model);
    if (output_count != model->definition->output_count || output_count == 0) {
        return FAIL(TRGA_ERROR_INVALID,
                    "the model has %d outputs (see trga_output), but %d were asked for",
                    model->definition->output_count, output_count);
    }
    const trga_tensor **placed =
        memory_allocate((size_t)model->definition->input_count, sizeof(trga_tensor *));
    feed batch = {.tensors = placed};
    pthread_mutex_lock(&model->turn);
    trga_status status =
        placed != NULL ? model_check_batch(placed, &batch.size, model, inputs, input_count, false)
                       : TRGA_ERROR_MEMORY;
    const device *target = NULL;
    if (status == TRGA_OK) {
        const char *usual = input_count > 0 ? inputs[0]->device->name : trga_model_device(model, 0);
        status = device_find(&target, output_device != NULL ? output_device : usual);
    }
    status = status == TRGA_OK ? predict(outputs, model, &batch, target) : status;
    pthread_mutex_unlock(&model->turn);
    for (int i = 0; status != TRGA_OK && i < output_count; i++) {
        trga_tensor_free(outputs[i]);
        outputs[i] = NULL;
    }
    memory_free(placed);
    return status;
}
