/* Elementwise nodes, with any fused steps, broadcasting and layouts. */
#include "backends/cpu/chain.h"

static trga_status prepare(cpu_planning *p) {
    chain_plan(p->plan, p);
    return TRGA_OK;
}

static void work(const void *context, range lines, int worker) {
    (void)worker;
    const cpu_call *call = context;
    chain_run(call->plan, call, line_elements(lines, shape_elements(output_shape(call->node, 0))));
}

static void launch(const cpu_call *call) {
    run_by_lines(call, shape_elements(output_shape(call->node, 0)), work);
}

static bool can_fuse(const node *n) {
    (void)n;
    return true;
}

const cpu_kernel cpu_elementwise = {sizeof(chain), prepare, launch, can_fuse};
