/* SGD and Adam. */
#include "ops/optimizer.h"

#include "backends/cpu/pieces.h"

static int64_t parameter_elements(const node *n, int index) {
    return updated_parameter_of(n, index).elements;
}

static trga_status prepare(cpu_planning *p) {
    return array_pieces_plan(p->plan, p, updated_count(p->node), parameter_elements);
}

static float *moment_at(const cpu_call *call, updated_parameter p, int moment, int64_t first) {
    return moment < moment_count(recipe_of(call->node))
               ? (float *)call->outputs[p.output + 1 + moment] + first
               : NULL;
}

static void update(const cpu_call *call, updated_parameter p, range elements) {
    const trga_recipe *recipe = recipe_of(call->node);
    const update_state *state = call->inputs[0];
    bool adam = call->node->op == &op_adam;
    bool decoupled = recipe->optimizer == TRGA_ADAMW;
    arrears due = arrears_of(recipe, state->staleness);
    update_job job = {.count = elements.count,
                      .gradient = (const float *)call->inputs[p.gradient] + elements.first,
                      .parameter = floats_at(output_floats(call, p.output), elements.first),
                      .mean = moment_at(call, p, 0, elements.first),
                      .square = moment_at(call, p, 1, elements.first),
                      .gradient_scale = state->gradient_scale,
                      .step_size = state->step_size,
                      .moment_scale = state->moment_scale,
                      .coupled_decay = decoupled ? 0 : (float)p.weight_decay,
                      .kept = decoupled ? (float)(1 - state->lr * p.weight_decay) : 1,
                      .beta1 = (float)(adam ? recipe->beta1 : recipe->momentum),
                      .beta2 = (float)recipe->beta2,
                      .rest1 = (float)(1 - recipe->beta1),
                      .rest2 = (float)(1 - recipe->beta2),
                      .held = (float)due.held,
                      .owed = (float)due.owed,
                      .epsilon = (float)recipe->epsilon,
                      .nesterov = recipe->nesterov,
                      .keeps_zeros = p.keeps_zeros};
    (adam ? call->isa->adam : call->isa->sgd)(&job);
}

static void update_pieces(const void *context, range pieces, int worker) {
    (void)worker;
    const cpu_call *call = context;
    for (int64_t i = pieces.first; i < pieces.first + pieces.count; i++) {
        array_piece piece = array_piece_at(call->plan, i);
        update(call, updated_parameter_of(call->node, piece.array), piece.elements);
    }
}

static void launch(const cpu_call *call) {
    const update_state *state = call->inputs[0];
    const array_pieces *pieces = call->plan;
    workers_run(call->workers, state->skip ? 0 : pieces->count, 2, update_pieces, call);
}

const cpu_kernel cpu_optimizer = {sizeof(array_pieces), prepare, launch, NULL};
