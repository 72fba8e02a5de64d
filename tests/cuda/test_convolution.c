/* Convolutions that reach what the op harness's small ones do not. */
#include "base/numbers.h"
#include "support/gpus.h"

typedef struct layer {
    int64_t in, height, width, out;
    int kernel, stride, padding, dilation;
} layer;

static const layer layers[] = {
    {3, 33, 30, 16, 7, 2, 3, 1}, /* padded channels, and a weight gradient in slices */
    {16, 5, 4, 136, 3, 1, 1, 1}, /* tiles both ways, in steps that span several images */
    {8, 3, 70, 8, 2, 1, 0, 2},   /* rows that are longer than a step */
    {40, 4, 4, 5, 3, 1, 1, 1},   /* two wide tiles */
    {8, 40, 40, 8, 1, 1, 0, 1},  /* as many slices as fill the GPU */
};

static trga_value *convolution(trial *t) {
    const layer *l = &layers[t->rng.seed % COUNT_OF(layers)];
    t->rows = 3;
    trga_value *x = trial_operand(t, TRGA_SHAPE(TRGA_BATCH, l->in, l->height, l->width), -1, 1);
    trga_value *y =
        trga_conv2d(x, "conv", l->out, l->kernel,
                    TRGA_OPTIONS(trga_conv2d_options, .stride = {l->stride, l->stride},
                                 .padding = {l->padding, l->padding},
                                 .dilation = {l->dilation, l->dilation}, .no_bias = true));
    trial_adopt_layers(t);
    return y;
}

int main(int argc, char **argv) {
    static const op_case cases[] = {{"convolution", convolution, COUNT_OF(layers), false}, {0}};
    return gpu_harness_main(cases, argc, argv);
}
