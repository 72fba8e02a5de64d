#include "backends/cpu/gemm/partials.h"

#include "ops/elementwise.h"

bool partials_suit(const epilogue *e, const node *n) {
    return output_type(n, 0)->dtype == TRGA_F32 && e->early_count == e->count;
}

partials partials_plan(cpu_planning *p, int64_t count) {
    partials parts = {count, whole_lines(shape_elements(output_shape(p->node, 0)))};
    p->workspace_floats = (count - 1) * parts.stride;
    return parts;
}

static void *partial_result(partials parts, const cpu_call *call, int64_t part) {
    return part == 0 ? call->outputs[0] : (float *)call->workspace + (part - 1) * parts.stride;
}

void partial_target_of(partial_target *target, partials parts, const cpu_call *call,
                       const epilogue *e, int64_t part) {
    static const epilogue nothing = {0};
    *target = (partial_target){*call, part == 0 ? e : &nothing, partial_result(parts, call, part)};
    target->call.outputs = &target->output;
}

typedef struct sum_job {
    partials parts;
    const cpu_call *call;
} sum_job;

static void add_parts(const void *context, range elements, int worker) {
    (void)worker;
    const sum_job *job = context;
    map_fn add = isa_map(job->call->isa, &op_add);
    float *sum = (float *)job->call->outputs[0] + elements.first;
    for (int64_t part = 1; part < job->parts.count; part++) {
        const float *next = partial_result(job->parts, job->call, part);
        add(sum, sum, next + elements.first, elements.count, NULL);
    }
}

void partials_add(partials parts, const cpu_call *call) {
    if (parts.count > 1) {
        workers_run(call->workers, shape_elements(output_shape(call->node, 0)),
                    grain_of(parts.count), add_parts, &(sum_job){parts, call});
    }
}
