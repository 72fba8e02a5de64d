/* SGD and Adam. */
#include "ops/optimizer.h"

#include "backends/cpu/kernel.h"

enum { STATE, GRADIENT };         /* inputs */
enum { PARAMETER, MEAN, SQUARE }; /* outputs, which are also the remaining inputs */

static float *output_at(const cpu_call *call, int index, int64_t first) {
    return index < call->node->output_count ? (float *)call->outputs[index] + first : NULL;
}

static void update(const void *context, range lines, int worker) {
    (void)worker;
    const cpu_call *call = context;
    const trga_recipe *recipe = &((const update_rule *)call->node->attributes)->recipe;
    const update_state *state = call->inputs[STATE];
    bool adam = call->node->op == &op_adam;
    bool decoupled = recipe->optimizer == TRGA_ADAMW;
    range elements = line_elements(lines, shape_elements(output_shape(call->node, PARAMETER)));
    update_job job = {.count = elements.count,
                      .gradient = (const float *)call->inputs[GRADIENT] + elements.first,
                      .parameter = floats_at(output_floats(call, PARAMETER), elements.first),
                      .mean = output_at(call, MEAN, elements.first),
                      .square = output_at(call, SQUARE, elements.first),
                      .gradient_scale = state->gradient_scale,
                      .step_size = state->step_size,
                      .moment_scale = state->moment_scale,
                      .coupled_decay = decoupled ? 0 : (float)recipe->weight_decay,
                      .kept = decoupled ? (float)(1 - state->lr * recipe->weight_decay) : 1,
                      .beta1 = (float)(adam ? recipe->beta1 : recipe->momentum),
                      .beta2 = (float)recipe->beta2,
                      .rest1 = (float)(1 - recipe->beta1),
                      .rest2 = (float)(1 - recipe->beta2),
                      .epsilon = (float)recipe->epsilon,
                      .nesterov = recipe->nesterov};
    (adam ? call->isa->adam : call->isa->sgd)(&job);
}

static void launch(const cpu_call *call) {
    const update_state *state = call->inputs[STATE];
    if (!state->skip) {
        run_by_lines(call, shape_elements(output_shape(call->node, PARAMETER)), update);
    }
}

const cpu_kernel cpu_optimizer = {.launch = launch};
