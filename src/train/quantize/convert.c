#include "train/quantize/convert.h"

#include <string.h>

#include "ops/integer_math.h"
#include "ops/scalar_functions.h"

typedef struct conversion {
    trga_model *from;
    const definition *to;
    float **scales; /* by parameter: those of a weight, from its reading until their own */
} conversion;

/* Rounds the weight as the aware model's quantizer does. */
static trga_status round_weight(float *weight, float *scales, const variable *v) {
    const trga_shape *shape = &v->info.shape;
    int64_t channels = shape->dims[v->scaled_axis - 1];
    int64_t inner = shape_product(shape, v->scaled_axis, shape->rank);
    int64_t rows = shape_product(shape, 0, v->scaled_axis);
    for (int64_t row = 0; row < rows; row++) {
        float *largest = &scales[row % channels];
        for (int64_t i = row * inner; i < (row + 1) * inner; i++) {
            *largest = greatest(*largest, fabsf(weight[i]));
        }
    }
    for (int64_t channel = 0; channel < channels; channel++) {
        if (!isfinite(scales[channel])) {
            return FAIL(TRGA_ERROR_DIVERGED, "%s cannot be quantized, since it is not finite",
                        v->info.name);
        }
        scales[channel] = scale_for(scales[channel], LARGEST_WEIGHT);
    }
    for (int64_t row = 0; row < rows; row++) {
        float inverse = 1 / scales[row % channels];
        for (int64_t i = row * inner; i < (row + 1) * inner; i++) {
            weight[i] = rintf(weight[i] * inverse);
        }
    }
    return TRGA_OK;
}

static int source_of(const conversion *c, int index) {
    return definition_find_parameter(c->from->definition, c->to->parameters[index].info.name);
}

static bool has_parameter(int index, const void *user) {
    const conversion *c = user;
    return c->scales[index] != NULL || source_of(c, index) >= 0;
}

/* Parameters are read in order, and a weight comes before its scales. */
static trga_status read_parameter(float *data, int index, const void *user) {
    const conversion *c = user;
    const variable *v = &c->to->parameters[index];
    if (c->scales[index] != NULL) {
        memcpy(data, c->scales[index], (size_t)shape_elements(&v->info.shape) * sizeof *data);
        return TRGA_OK;
    }
    TRY(model_read_parameter(c->from, source_of(c, index), data));
    if (v->scales == 0) {
        return TRGA_OK;
    }
    TRY(ALLOCATE(c->scales[v->scales - 1], v->info.shape.dims[v->scaled_axis - 1]));
    return round_weight(data, c->scales[v->scales - 1], v);
}

static trga_status take_weights(trga_model *made, trga_model *model) {
    int count = made->definition->parameter_count;
    conversion c = {model, made->definition, memory_allocate((size_t)count, sizeof(float *))};
    TRY(c.scales != NULL ? TRGA_OK : TRGA_ERROR_MEMORY);
    trga_status status =
        model_take_weights(made, &(weight_source){has_parameter, read_parameter, &c});
    for (int i = 0; i < count; i++) {
        memory_free(c.scales[i]);
    }
    memory_free((void *)c.scales);
    return status;
}

trga_status model_convert(trga_model **made, trga_model *model, quantization kind,
                          const bool *in_float) {
    TRY(model_create_twin(made, model, kind, in_float));
    trga_status status = take_weights(*made, model);
    if (status != TRGA_OK) {
        trga_model_free(*made);
        *made = NULL;
    }
    return status;
}
