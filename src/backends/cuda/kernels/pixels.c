/* Scales the bytes of images. */
#include "backends/cuda/kernels/pixels.h"

#include "backends/cuda/kernel_list.h"

static trga_status launch(const cuda_call *call) {
    const pixel_scale *scale = call->node->attributes;
    const trga_shape *shape = input_shape(call->node, 0);
    pixels_job job = {cuda_output(call, 0), call->inputs[0], shape_elements(shape),
                      shape_product(shape, 1, shape->rank) / scale->channels, *scale};
    return cuda_launched(call, launch_pixels(&job, call->stream->queue));
}

/* A cast that follows is no step, but only another type for the result. */
static bool can_fuse(const node *n, const gpu *g) {
    (void)g;
    return n->step_count == 0;
}

const cuda_kernel cuda_pixels = {.ops = "scale_pixels", .launch = launch, .can_fuse = can_fuse};
