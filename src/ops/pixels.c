#include "ops/pixels.h"

#include "ops/rules.h"

static trga_status infer(tensor_type *type, const node *n, int index) {
    *type = (tensor_type){.dtype = TRGA_F32, .shape = *input_shape(n, index)};
    return require_dtype(n, 0, TRGA_U8);
}

static void reference(const kernel_call *call) {
    const pixel_scale *scale = call->node->attributes;
    const trga_shape *shape = input_shape(call->node, 0);
    const uint8_t *bytes = call->inputs[0];
    float *y = call->outputs[0];
    int64_t run = shape_product(shape, 1, shape->rank) / scale->channels;
    for (int64_t i = 0, count = shape_elements(shape); i < count; i++) {
        int64_t c = i / run % scale->channels;
        y[i] = pixel_value(bytes[i], scale->divide_by, scale->mean[c], scale->deviation[c]);
    }
}

const op op_scale_pixels = {.name = "scale_pixels",
                            .attributes_size = sizeof(pixel_scale),
                            .infer = infer,
                            .label = label_batch,
                            .reference = reference};
