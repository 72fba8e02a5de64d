#include "backends/cuda/cudnn/convolution.h"

#include <inttypes.h>

#include "base/dtype.h"
#include "base/numbers.h"

typedef struct conv_pass {
    const char *name;
    cudnnBackendDescriptorType_t operation;
    cudnnBackendAttributeName_t tensors[CONV_ROLES], window, alpha, beta;
} conv_pass;

#define NAMED(pass, name) CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_##name
#define ATTRIBUTES(pass, x, w, y)                                                                  \
    {NAMED(pass, x), NAMED(pass, w), NAMED(pass, y)}, NAMED(pass, CONV_DESC), NAMED(pass, ALPHA),  \
        NAMED(pass, BETA)

static const conv_pass passes[CONV_ROLES] = {
    [CONV_X] = {"input gradient", CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                ATTRIBUTES(BWD_DATA, DX, W, DY)},
    [CONV_WEIGHT] = {"weight gradient",
                     CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
                     ATTRIBUTES(BWD_FILTER, X, DW, DY)},
    [CONV_Y] = {"forward pass", CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                ATTRIBUTES(FORWARD, X, W, Y)}};

static dnn_layout channels_last(int64_t count, int64_t channels, int64_t height, int64_t width) {
    return (dnn_layout){{count, channels, height, width},
                        {height * width * channels, 1, width * channels, channels}};
}

dnn_layout conv_layout(const conv_problem *p, conv_role role) {
    const conv_sizes *s = &p->sizes;
    switch (role) {
    case CONV_X:
        return channels_last(s->batch, s->in_channels, s->in_height, s->in_width);
    case CONV_WEIGHT:
        return channels_last(s->out_channels, s->in_channels / p->groups, p->kernel[0],
                             p->kernel[1]);
    default:
        return channels_last(s->batch, s->out_channels, s->out_height, s->out_width);
    }
}

static dnn_descriptor describe_window(dnn_graph *g, const conv_problem *p) {
    cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
    dnn_descriptor d = dnn_create(g, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    dnn_set(g, d, CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, 1, &mode);
    dnn_set_type(g, d, CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_DATA_FLOAT);
    dnn_set_integer(g, d, CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, 2);
    dnn_set(g, d, CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, 2, p->stride);
    dnn_set(g, d, CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, 2, p->dilation);
    dnn_set(g, d, CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, 2, p->padding);
    dnn_set(g, d, CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, 2, p->padding);
    return dnn_finalize(g, d);
}

/* cuDNN tells the number of groups from the weight's channels. */
static trga_status attempt(dnn_convolution *c, conv_problem p, const dnn_target *target) {
    const conv_pass *pass = &passes[p.result];
    dnn_graph *g = &c->graph;
    dnn_clear(g);
    c->solved = p;
    int64_t tensor_bytes = 0; /* fast engines may want a copy of each in another layout */
    dnn_descriptor operation = dnn_create(g, pass->operation);
    for (conv_role role = 0; role < CONV_ROLES; role++) {
        dnn_tensor t = dnn_stored(g, (int)role, dnn_type(p.dtypes[role]), conv_layout(&p, role));
        dnn_link(g, operation, pass->tensors[role], t.descriptor);
        tensor_bytes +=
            t.layout.sizes[0] * t.layout.strides[0] * (int64_t)dtype_size(p.dtypes[role]);
    }
    dnn_link(g, operation, pass->window, describe_window(g, &p));
    dnn_set(g, operation, pass->alpha, CUDNN_TYPE_FLOAT, 1, &(float){1});
    dnn_set(g, operation, pass->beta, CUDNN_TYPE_FLOAT, 1, &(float){0});
    dnn_add_operation(g, operation);
    return dnn_plan(g, target, p.tensor_cores != 0, DNN_WORKSPACE + 2 * tensor_bytes);
}

static trga_dtype input_dtype(const conv_problem *p) {
    return p->dtypes[p->result == CONV_Y ? CONV_X : CONV_Y];
}

conv_problem conv_padded(conv_problem p) {
    if (p.tensor_cores && p.groups == 1) {
        int64_t multiple = 16 / (int64_t)dtype_size(input_dtype(&p));
        p.sizes.in_channels = round_up(p.sizes.in_channels, multiple);
        p.sizes.out_channels = round_up(p.sizes.out_channels, multiple);
    }
    return p;
}

/* TF32 holds any value of either half type, so this loses nothing even on Tensor Cores. */
static conv_problem widened(conv_problem p) {
    for (conv_role role = 0; role < CONV_ROLES; role++) {
        p.dtypes[role] = TRGA_F32;
    }
    return p;
}

trga_status dnn_plan_convolution(dnn_convolution *c, const conv_problem *p,
                                 const dnn_target *target) {
    const conv_problem forms[] = {conv_padded(*p), conv_padded(widened(*p)), widened(*p)};
    for (int i = 0; i < COUNT_OF(forms); i++) {
        trga_status status = attempt(c, forms[i], target);
        if (status != TRGA_ERROR_UNSUPPORTED) {
            return status;
        }
    }
    const conv_sizes *s = &p->sizes;
    return FAIL(TRGA_ERROR_UNSUPPORTED,
                "cuDNN %zu has no usable algorithm for the %s of a %" PRId64 "x%" PRId64
                " convolution of [%" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64 "] to %" PRId64
                " channels in %s; it must be deterministic. Try a smaller micro-batch, another "
                "precision or a newer cuDNN",
                cudnnGetVersion(), passes[p->result].name, p->kernel[0], p->kernel[1], s->batch,
                s->in_channels, s->in_height, s->in_width, s->out_channels,
                trga_dtype_name(input_dtype(p)));
}
