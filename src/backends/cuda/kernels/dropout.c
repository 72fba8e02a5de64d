/* Dropout, and the elementwise steps after it, such as the sum with a residual. */
#include "backends/cuda/kernels/dropout.h"

#include "backends/cuda/kernel_list.h"

enum { X, KEY, SAMPLES };

static trga_status prepare(cuda_planning *p) {
    dropout_job *job = p->plan;
    chain_plan(&job->steps, p->node);
    job->attributes = *(const dropout_attributes *)p->node->attributes;
    job->threshold = dropout_threshold(&job->attributes);
    job->scale = dropout_scale(&job->attributes);
    job->sample =
        route_axis_of(job->steps.count / shape_elements(input_shape(p->node, SAMPLES)), 0, 0);

    const tensor_type *y = output_type(p->node, 0);
    strides own = type_strides(y);
    strides row_major = type_strides(&(tensor_type){y->dtype, LAYOUT_ROW_MAJOR, y->shape});
    walk w = walk_create(&y->shape, &own, &row_major);
    job->to_row_major = route_of(&w);
    job->in_order = walk_is_dense(&w) && job->sample.length % PACK == 0;
    return TRGA_OK;
}

static trga_status launch(const cuda_call *call) {
    dropout_job job = *(const dropout_job *)call->plan;
    chain_bind(&job.steps, call);
    job.key = call->inputs[KEY];
    job.samples = input_shape(call->node, SAMPLES)->rank > 0 ? call->inputs[SAMPLES] : NULL;
    return cuda_launched(call, launch_dropout(&job, call->stream->queue));
}

const cuda_kernel cuda_dropout = {.ops = "dropout",
                                  .plan_size = sizeof(dropout_job),
                                  .prepare = prepare,
                                  .launch = launch,
                                  .can_fuse = chain_takes_all};
