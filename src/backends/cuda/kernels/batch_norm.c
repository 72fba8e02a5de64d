/* Batch normalization. */
#include "backends/cuda/kernels/batch_norm.h"

#include "backends/cuda/kernel_list.h"
#include "ops/batch_norm.h"
#include "ops/update_state.h"

static tiling tile_image(const node *n, const gpu *g) {
    const trga_shape *image = input_shape(n, 0);
    int64_t channels = image->dims[1];
    return tile_columns(shape_elements(image) / channels, channels, width_for(channels), g);
}

/* ---- Sums over the pixels ---- */

static trga_status prepare_sums(cuda_planning *p) {
    tiling t = tile_image(p->node, p->gpu);
    cuda_reserve(p, 2 * t.columns * t.parts * (int64_t)sizeof(double));
    return TRGA_OK;
}

static trga_status sum_channels(const cuda_call *call) {
    batch_norm_job job = {.partials = call->workspace, .tiles = tile_image(call->node, call->gpu)};
    int64_t channels = job.tiles.columns;
    trga_dtype dtype = output_type(call->node, 0)->dtype;
    totals_job totals = {.partials = {job.partials, dtype},
                         .parts = job.tiles.parts,
                         .count = 2,
                         .columns = channels};
    if (op_is(call->node->op, "channel_moments")) {
        job.x = cuda_input(call, 0);
        job.moments = call->outputs[0];
        totals.first.y = (cuda_operand){job.moments + MOMENT_SUM * channels, dtype};
        totals.second = (cuda_operand){job.moments + MOMENT_SQUARES * channels, dtype};
        TRY(cuda_launched(call, launch_channel_moments(&job, call->stream->queue)));
    } else {
        job.dy = cuda_input(call, 0);
        job.x = cuda_input(call, 1);
        job.statistics = call->inputs[2];
        job.sums = call->outputs[0];
        totals.first.y = (cuda_operand){job.sums + SUM_OF_DY * channels, dtype};
        totals.second = (cuda_operand){job.sums + SUM_OF_DY_NORMALIZED * channels, dtype};
        TRY(cuda_launched(call, launch_normalize_sums(&job, call->stream->queue)));
    }
    return cuda_launched(call, launch_totals(&totals, call->stream->queue));
}

const cuda_kernel cuda_channel_sums = {
    .ops = "channel_moments normalize_sums", .prepare = prepare_sums, .launch = sum_channels};

/* ---- What is made of the moments ---- */

static trga_status use_moments(const cuda_call *call) {
    const node *n = call->node;
    bool tracks = op_is(n->op, "track_statistics");
    moments_job job = {.channels = input_shape(n, tracks)->dims[1],
                       .moments = call->inputs[tracks],
                       .result = call->outputs[0]};
    if (op_is(n->op, "add_moments")) {
        job.use = MOMENTS_ADD;
        job.others = call->inputs[1];
    } else {
        job.use = tracks ? MOMENTS_TRACK : MOMENTS_TO_STATISTICS;
        job.setting = *(const double *)n->attributes;
    }
    if (tracks) {
        job.variance = call->outputs[1];
        job.skip = &((const update_state *)call->inputs[0])->skip;
    }
    return cuda_launched(call, launch_use_moments(&job, call->stream->queue));
}

const cuda_kernel cuda_channel_statistics = {.ops = "add_moments batch_statistics track_statistics",
                                             .launch = use_moments};

/* ---- Normalizing, and its gradient ---- */

static trga_status normalize(const cuda_call *call) {
    batch_norm_job job = {.x = cuda_input(call, 0),
                          .statistics = call->inputs[1],
                          .weight = cuda_input(call, 2),
                          .bias = cuda_input(call, 3),
                          .to = outlet_of(call),
                          .tiles = tile_image(call->node, call->gpu)};
    return cuda_launched(call, launch_normalize(&job, call->stream->queue));
}

const cuda_kernel cuda_normalize = {
    .ops = "normalize", .launch = normalize, .can_fuse = outlet_can_fuse};

static trga_status normalize_backward(const cuda_call *call) {
    batch_norm_job job = {.dy = cuda_input(call, 0),
                          .x = cuda_input(call, 1),
                          .statistics = call->inputs[2],
                          .weight = cuda_input(call, 3),
                          .sums = call->inputs[4],
                          .to = outlet_of(call),
                          .tiles = tile_image(call->node, call->gpu)};
    return cuda_launched(call, launch_normalize_backward(&job, call->stream->queue));
}

const cuda_kernel cuda_normalize_backward = {.ops = "normalize_backward",
                                             .launch = normalize_backward};
