/* Pooling. Each element of a gradient gathers from the windows over it, so nothing is scattered. */
#include "backends/cuda/kernels/pool.h"

#include <inttypes.h>

#include "backends/cuda/kernel_list.h"
#include "ops/window.h"

enum { LONGEST = 1 << 29 }; /* so that sums of a few such lengths fit an int */

static bool is_backward(const node *n) {
    return strstr(n->op->name, "backward") != NULL;
}

static const trga_shape *image_of(const node *n) {
    return is_backward(n) ? output_shape(n, 0) : input_shape(n, 0);
}

static pool_job geometry_of(const node *n) {
    const window *w = n->attributes;
    const trga_shape *x = image_of(n);
    const trga_shape *y = is_backward(n) ? input_shape(n, 0) : output_shape(n, 0);
    pool_axis axes[2];
    for (int i = 0; i < 2; i++) {
        axes[i] = (pool_axis){(int)x->dims[2 + i], (int)y->dims[2 + i], (int)w->kernel[i],
                              (int)w->stride[i], (int)w->padding[i]};
    }
    bool greatest = strstr(n->op->name, "max") != NULL;
    bool needs_wide_winners = greatest && is_backward(n) && w->kernel[0] * w->kernel[1] > UINT8_MAX;
    int width = needs_wide_winners ? 1 : PACK;
    while (x->dims[1] % width != 0) {
        width /= 2;
    }
    return (pool_job){.images = x->dims[0],
                      .channels = x->dims[1],
                      .rows = axes[0],
                      .columns = axes[1],
                      .backward = is_backward(n),
                      .greatest = greatest,
                      .width = width};
}

static trga_status prepare(cuda_planning *p) {
    const window *w = p->node->attributes;
    const trga_shape *x = image_of(p->node);
    if (max_i64(max_i64(x->dims[2], x->dims[3]), max_i64(w->stride[0], w->stride[1])) > LONGEST ||
        w->kernel[0] > LONGEST / w->kernel[1]) {
        return FAIL(TRGA_ERROR_UNSUPPORTED,
                    "cuda cannot pool %s with a %" PRId64 "x%" PRId64
                    " window: sides, strides and the window's area may be at most %d",
                    shape_text(x).chars, w->kernel[0], w->kernel[1], LONGEST);
    }
    pool_job job = geometry_of(p->node);
    if (job.greatest && job.backward) {
        cuda_reserve(p, shape_elements(input_shape(p->node, 0)) *
                            (int64_t)(job.width > 1 ? sizeof(uint8_t) : sizeof(uint32_t)));
    }
    return TRGA_OK;
}

static trga_status launch(const cuda_call *call) {
    pool_job job = geometry_of(call->node);
    job.to = outlet_of(call);
    job.winners = call->workspace;
    if (job.backward) {
        job.dy = cuda_input(call, 0);
    }
    if (job.greatest || !job.backward) {
        job.x = cuda_input(call, job.backward);
    }
    return cuda_launched(call, launch_pool(&job, call->stream->queue));
}

const cuda_kernel cuda_pool = {.ops =
                                   "max_pool2d avg_pool2d max_pool2d_backward avg_pool2d_backward",
                               .prepare = prepare,
                               .launch = launch,
                               .can_fuse = outlet_can_fuse};
