#include "random_batch.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "setup.h"

/* From `first` up to, but without, `end`. */
typedef struct range {
    int64_t first, end;
} range;

/* A text is one segment without padding, as when PyTorch is given just its ids. */
static range range_of(const trga_tensor_info *input, const batch_request *request) {
    if (strcmp(input->name, "token_type_ids") == 0) {
        return (range){0, 1};
    }
    if (strcmp(input->name, "attention_mask") == 0) {
        return (range){1, 2};
    }
    return (range){0, input->shape.rank > 1 ? request->vocabulary : request->classes};
}

/* Integers are uniform, and everything else is normal, by the Box-Muller transform. */
static void fill_randomly(void *data, trga_dtype dtype, int64_t count, range integers) {
    static unsigned short state[3];
    for (int64_t i = 0; i < count; i++) {
        if (dtype == TRGA_I64) {
            double width = (double)(integers.end - integers.first);
            ((int64_t *)data)[i] = integers.first + (int64_t)(erand48(state) * width);
        } else {
            double radius = sqrt(-2 * log(1 - erand48(state)));
            ((float *)data)[i] = (float)(radius * cos(2 * M_PI * erand48(state)));
        }
    }
}

static trga_shape sized(const trga_tensor_info *input, const batch_request *request) {
    trga_shape shape = input->shape;
    shape.dims[0] = request->rows;
    if (shape.rank > 1 && shape.dims[1] == TRGA_SEQUENCE) {
        shape.dims[1] = request->seq_len;
    }
    return shape;
}

static bool add_input(random_batch *batch, const trga_model *model, const batch_request *request) {
    const trga_tensor_info *input = trga_model_input(model, batch->count);
    trga_shape shape = sized(input, request);
    trga_tensor **tensor = &batch->tensors[batch->count++];
    if (!succeeded(
            trga_tensor_create(tensor, trga_model_device(model, 0), input->dtype, shape, NULL))) {
        return false;
    }
    size_t bytes = trga_tensor_bytes(*tensor);
    void *data = allocated(malloc(bytes));
    fill_randomly(data, input->dtype, count_elements(shape), range_of(input, request));
    trga_status status = trga_tensor_write(*tensor, data, bytes);
    free(data);
    return succeeded(status);
}

bool random_batch_make(random_batch *batch, const trga_model *model, const batch_request *request) {
    bool ready = true;
    while (ready && batch->count < MOST_INPUTS &&
           trga_model_input(model, batch->count + !request->with_target) != NULL) {
        ready = add_input(batch, model, request);
    }
    return ready;
}

void random_batch_free(random_batch *batch) {
    while (batch->count > 0) {
        trga_tensor_free(batch->tensors[--batch->count]);
    }
}

bool random_dataset_make(trga_dataset **data, const trga_model *model,
                         const batch_request *request) {
    trga_field fields[MOST_INPUTS];
    int count = 0;
    for (; count < MOST_INPUTS && trga_model_input(model, count) != NULL; count++) {
        const trga_tensor_info *input = trga_model_input(model, count);
        trga_shape shape = sized(input, request);
        void *values = allocate_lasting((size_t)count_elements(shape), sizeof(int64_t));
        fill_randomly(values, input->dtype, count_elements(shape), range_of(input, request));
        shape.rank--;
        memmove(shape.dims, shape.dims + 1, (size_t)shape.rank * sizeof *shape.dims);
        fields[count] =
            (trga_field)TRGA_FIELD(.name = input->name, .dtype = input->dtype,
                                   .is_target = trga_model_input(model, count + 1) == NULL,
                                   .shape = shape, .data = values);
    }
    return succeeded(trga_dataset_from_arrays(data, fields, count, request->rows));
}
