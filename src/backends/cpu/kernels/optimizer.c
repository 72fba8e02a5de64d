/* SGD and Adam. */
#include "ops/optimizer.h"

#include "backends/cpu/kernel.h"

typedef struct update_task {
    const cpu_call *call;
    updated_parameter parameter;
} update_task;

static float *moment_at(const update_task *task, int moment, int64_t first) {
    return moment < moment_count(recipe_of(task->call->node))
               ? (float *)task->call->outputs[task->parameter.output + 1 + moment] + first
               : NULL;
}

static void update(const void *context, range lines, int worker) {
    (void)worker;
    const update_task *task = context;
    const cpu_call *call = task->call;
    updated_parameter p = task->parameter;
    const trga_recipe *recipe = recipe_of(call->node);
    const update_state *state = call->inputs[0];
    bool adam = call->node->op == &op_adam;
    bool decoupled = recipe->optimizer == TRGA_ADAMW;
    arrears due = arrears_of(recipe, state->staleness);
    range elements = line_elements(lines, p.elements);
    update_job job = {.count = elements.count,
                      .gradient = (const float *)call->inputs[p.gradient] + elements.first,
                      .parameter = floats_at(output_floats(call, p.output), elements.first),
                      .mean = moment_at(task, 0, elements.first),
                      .square = moment_at(task, 1, elements.first),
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
                      .nesterov = recipe->nesterov};
    (adam ? call->isa->adam : call->isa->sgd)(&job);
}

static void launch(const cpu_call *call) {
    const update_state *state = call->inputs[0];
    for (int i = 0; !state->skip && i < updated_count(call->node); i++) {
        update_task task = {call, updated_parameter_of(call->node, i)};
        workers_run(call->workers, ceil_div(task.parameter.elements, LINE_FLOATS),
                    grain_of(LINE_FLOATS), update, &task);
    }
}

const cpu_kernel cpu_optimizer = {.launch = launch};
