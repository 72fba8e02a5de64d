/* Layer normalization. */
#include "backends/cuda/kernels/layer_norm.h"

#include "backends/cuda/kernel_list.h"

static tiling tile(const node *n, const gpu *g) {
    const trga_shape *x = input_shape(n, 0);
    return tile_whole_rows(shape_product(x, 0, x->rank - 1), x->dims[x->rank - 1], g);
}

/* `x_input` is followed by the weight. */
static layer_norm_job job_of(const cuda_call *call, int x_input) {
    tiling tiles = tile(call->node, call->gpu);
    return (layer_norm_job){.x = cuda_input(call, x_input),
                            .weight = cuda_input(call, x_input + 1),
                            .to = outlet_of(call),
                            .tiles = tiles,
                            .share = 1 / (float)tiles.columns,
                            .epsilon = (float)*(const double *)call->node->attributes};
}

static trga_status forward(const cuda_call *call) {
    layer_norm_job job = job_of(call, 0);
    job.bias = cuda_input(call, 2);
    return cuda_launched(call, launch_layer_norm(&job, call->stream->queue));
}

const cuda_kernel cuda_layer_norm = {
    .ops = "layer_norm", .launch = forward, .can_fuse = outlet_can_fuse};

static trga_status prepare_backward(cuda_planning *p) {
    tiling t = tile(p->node, p->gpu);
    cuda_reserve(p, 2 * t.columns * t.parts * (int64_t)sizeof(float));
    return TRGA_OK;
}

static trga_status backward(const cuda_call *call) {
    layer_norm_job job = job_of(call, 1);
    job.dy = cuda_input(call, 0);
    job.partials = call->workspace;
    TRY(cuda_launched(call, launch_layer_norm_backward(&job, call->stream->queue)));
    totals_job totals = {.partials = {job.partials, TRGA_F32},
                         .parts = job.tiles.parts,
                         .count = 2,
                         .columns = job.tiles.columns,
                         .first.y = cuda_output(call, 1),
                         .second = cuda_output(call, 2)};
    return cuda_launched(call, launch_totals(&totals, call->stream->queue));
}

const cuda_kernel cuda_layer_norm_backward = {.ops = "layer_norm_backward",
                                              .prepare = prepare_backward,
                                              .launch = backward,
                                              .can_fuse = outlet_can_fuse};
