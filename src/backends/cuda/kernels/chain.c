/* Elementwise ops, casts and fills. */
#include "backends/cuda/kernels/chain.h"

#include "backends/cuda/kernel_list.h"

_Static_assert(MOST_LINKS == 1 + MAX_FUSED_STEPS, "a chain holds an op and all its steps");

#define FUNCTION_NAME(name, expression) #name,
static const char *const function_names[] = {SCALAR_FUNCTIONS(FUNCTION_NAME)};

static chain_access access_by(const walk *w) {
    walk_axis inner = w->axes[0];
    if (walk_is_dense(w)) {
        return ACCESS_ALIKE;
    }
    bool whole_packs = w->rank == 1 || inner.length % PACK == 0;
    if (whole_packs && inner.from == 0) {
        return ACCESS_REPEATED;
    }
    for (int i = 1; i < w->rank; i++) {
        whole_packs = whole_packs && w->axes[i].from % PACK == 0;
    }
    return whole_packs && inner.from == 1 ? ACCESS_RUN : ACCESS_SCATTERED;
}

static chain_operand plan_operand(const node *n, int input) {
    if (input < 0) {
        return (chain_operand){.access = ACCESS_CONSTANT};
    }
    strides to = type_strides(output_type(n, 0));
    strides from = type_broadcast_strides(input_type(n, input), output_shape(n, 0));
    walk w = walk_create(output_shape(n, 0), &to, &from);
    return (chain_operand){.access = access_by(&w), .input = input, .order = route_of(&w)};
}

static void add_link(chain *c, const node *n, fused_step step) {
    if (op_is(step.op, "cast")) { /* reading and writing convert */
        return;
    }
    chain_link *link = &c->links[c->link_count++];
    for (int i = 0; i < COUNT_OF(function_names); i++) {
        link->function = op_is(step.op, function_names[i]) ? (chain_function)i : link->function;
    }
    link->operand_first = step.operand_first;
    if (step.op->attributes_size > 0) {
        memcpy(&link->attributes, step.attributes, step.op->attributes_size);
    }
    c->operands[c->link_count] = plan_operand(n, step.operand);
}

void chain_plan(chain *c, const node *n) {
    c->count = shape_elements(output_shape(n, 0));
    c->operands[0] =
        op_is(n->op, "fill")
            ? (chain_operand){.access = ACCESS_CONSTANT, .constant = *(const float *)n->attributes}
            : plan_operand(n, 0);
    if (n->op->scalar != NULL) {
        add_link(c, n, (fused_step){n->op, n->attributes, n->own_input_count > 1 ? 1 : -1, false});
    }
    for (int i = 0; i < n->step_count; i++) {
        add_link(c, n, n->steps[i]);
    }
}

void chain_bind(chain *c, const cuda_call *call) {
    c->output = cuda_output(call, 0);
    for (chain_operand *x = c->operands; x <= c->operands + c->link_count; x++) {
        if (x->access != ACCESS_CONSTANT) {
            x->values = cuda_input(call, x->input);
        }
    }
}

bool chain_takes_all(const node *n, const gpu *g) {
    (void)n;
    (void)g;
    return true;
}

static trga_status prepare(cuda_planning *p) {
    chain_plan(p->plan, p->node);
    return TRGA_OK;
}

static trga_status launch(const cuda_call *call) {
    chain c = *(const chain *)call->plan;
    chain_bind(&c, call);
    return cuda_launched(call, launch_chain(&c, call->stream->queue));
}

#define LISTED_NAME(name, expression) " " #name
const cuda_kernel cuda_chain = {.ops = "fill" SCALAR_FUNCTIONS(LISTED_NAME),
                                .plan_size = sizeof(chain),
                                .prepare = prepare,
                                .launch = launch,
                                .can_fuse = chain_takes_all};
