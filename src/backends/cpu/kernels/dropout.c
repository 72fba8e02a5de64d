/* Dropout. The mask comes in row-major order, so for a channels-last tensor it is made for a block
 * of channels and pixels, and transposed. */
#include "backends/cpu/staging.h"
#include "ops/elementwise.h"

enum {
    BLOCK_ELEMENTS = 2048,
    BLOCK_CHANNELS = 16,
    WORDS = 4,       /* per counter */
    ELEMENT_COST = 4 /* roughly, against copying it */
};

/* The tensor as [images, pixels, channels] in memory. Row-major, a sample is one image of one
 * channel. */
typedef struct dropout_plan {
    int64_t images, pixels, channels;
    int64_t images_per_sample;
    int64_t block_pixels, pixel_blocks, channel_blocks;
} dropout_plan;

static trga_status prepare(cpu_planning *p) {
    const tensor_type *x = input_type(p->node, 0);
    int64_t samples = shape_elements(input_shape(p->node, 2));
    bool channels_last = x->layout == LAYOUT_CHANNELS_LAST;
    dropout_plan *plan = p->plan;
    plan->images = channels_last ? x->shape.dims[0] : samples;
    plan->channels = channels_last ? x->shape.dims[1] : 1;
    plan->pixels = shape_elements(&x->shape) / plan->images / plan->channels;
    if (plan->pixels == 1) { /* the two layouts agree */
        plan->pixels = plan->channels;
        plan->channels = 1;
    }
    plan->images_per_sample = plan->images / samples;
    plan->block_pixels = BLOCK_ELEMENTS / min_i64(plan->channels, BLOCK_CHANNELS);
    plan->pixel_blocks = ceil_div(plan->pixels, plan->block_pixels);
    plan->channel_blocks = ceil_div(plan->channels, BLOCK_CHANNELS);
    return TRGA_OK;
}

/* Writes the factors of some elements of a sample, and may spoil WORDS floats on either side. */
static void make_factors(const cpu_call *call, float *to, int64_t sample, range elements) {
    bool numbered = input_shape(call->node, 2)->rank > 0;
    int64_t number = numbered ? ((const int64_t *)call->inputs[2])[sample] : 0;
    int64_t lead = elements.first % WORDS;
    range counters = {elements.first / WORDS, ceil_div(lead + elements.count, WORDS)};
    call->isa->dropout_factors(to - lead, call->node->attributes,
                               *(const uint64_t *)call->inputs[1], number, counters);
}

/* Up to BLOCK_ELEMENTS of the output. */
static void apply_factors(const cpu_call *call, map_fn multiply, range run, const float *factors) {
    float buffer[BLOCK_ELEMENTS];
    floats y = floats_at(output_floats(call, 0), run.first);
    const float *x =
        staged_input(call->isa, floats_at(input_floats(call, 0), run.first), run.count, buffer);
    float *results = staged_output(y, buffer);
    multiply(results, x, factors, run.count, NULL);
    store_staged(call->isa, y, results, run.count);
}

static void drop_block(const cpu_call *call, int64_t image, range pixels, range channels) {
    const dropout_plan *plan = call->plan;
    float buffer[BLOCK_ELEMENTS + 2 * WORDS * BLOCK_CHANNELS];
    float *factors = buffer + WORDS;
    int64_t stride = pixels.count + 2 * WORDS;
    for (int64_t i = 0; i < channels.count; i++) {
        int64_t plane = image % plan->images_per_sample * plan->channels + channels.first + i;
        make_factors(call, factors + i * stride, image / plan->images_per_sample,
                     (range){plane * plan->pixels + pixels.first, pixels.count});
    }
    int64_t corner = (image * plan->pixels + pixels.first) * plan->channels + channels.first;
    map_fn multiply = isa_map(call->isa, &op_mul);
    if (plan->channels == 1) {
        apply_factors(call, multiply, (range){corner, pixels.count}, factors);
        return;
    }
    float turned[BLOCK_ELEMENTS];
    call->isa->transpose(&(transposition){turned, factors, sizeof(float), channels.count, stride,
                                          pixels.count, channels.count});
    for (int64_t i = 0; i < pixels.count; i++) {
        apply_factors(call, multiply, (range){corner + i * plan->channels, channels.count},
                      turned + i * channels.count);
    }
}

static void drop_blocks(const void *context, range blocks, int worker) {
    (void)worker;
    const cpu_call *call = context;
    const dropout_plan *plan = call->plan;
    for (int64_t i = blocks.first; i < blocks.first + blocks.count; i++) {
        int64_t channel = i % plan->channel_blocks * BLOCK_CHANNELS;
        int64_t pixel = i / plan->channel_blocks % plan->pixel_blocks * plan->block_pixels;
        drop_block(call, i / plan->channel_blocks / plan->pixel_blocks,
                   (range){pixel, min_i64(plan->block_pixels, plan->pixels - pixel)},
                   (range){channel, min_i64(BLOCK_CHANNELS, plan->channels - channel)});
    }
}

static void launch(const cpu_call *call) {
    const dropout_plan *plan = call->plan;
    int64_t blocks = plan->images * plan->pixel_blocks * plan->channel_blocks;
    int64_t area = shape_elements(output_shape(call->node, 0)) / blocks;
    workers_run(call->workers, blocks, grain_of(ELEMENT_COST * area), drop_blocks, call);
}

const cpu_kernel cpu_dropout = {sizeof(dropout_plan), prepare, launch, NULL};
