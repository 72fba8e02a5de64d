#include "backends/widening.h"

#include "base/dtype.h"

static bool is_half(const node *n, int operand) {
    return dtype_is_half(node_operand(n, operand)->type.dtype);
}

trga_status widening_plan(widening **plan, const node *n, arena *plans) {
    *plan = NULL;
    bool needed = false;
    for (int i = 0; i < operand_count(n); i++) {
        needed = needed || is_half(n, i);
    }
    if (!needed || n->op->precision == PRECISION_MOVE) {
        return TRGA_OK;
    }
    size_t count = (size_t)operand_count(n);
    widening *w = arena_allocate(plans, 1, sizeof *w);
    value *values = arena_allocate(plans, count, sizeof *values);
    value **operands = arena_allocate(plans, count, sizeof(value *));
    void **addresses = arena_allocate(plans, count, sizeof(void *));
    if (w == NULL || values == NULL || operands == NULL || addresses == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    *w = (widening){.wide = *n, .addresses = addresses};
    w->wide.inputs = operands;
    w->wide.outputs = operands + n->input_count;
    for (int i = 0; i < operand_count(n); i++) {
        values[i] = *node_operand(n, i);
        values[i].type.dtype = dtype_widened(values[i].type.dtype);
        operands[i] = &values[i];
        w->bytes += is_half(n, i) ? type_aligned_bytes(&values[i].type) : 0;
    }
    *plan = w;
    return TRGA_OK;
}

static void *address_of(const node *n, const kernel_operands *operands, int index) {
    return index < n->input_count ? operands->inputs[index]
                                  : operands->outputs[index - n->input_count];
}

static int64_t element_count(const node *n, int operand) {
    return shape_elements(&node_operand(n, operand)->type.shape);
}

kernel_call widening_begin(const widening *plan, const node *n, const kernel_operands *operands) {
    if (plan == NULL) {
        return (kernel_call){n, (void *const *)operands->inputs, (void *const *)operands->outputs};
    }
    char *next = (char *)operands->workspace;
    for (int i = 0; i < operand_count(n); i++) {
        void *given = address_of(n, operands, i);
        plan->addresses[i] = is_half(n, i) ? next : given;
        if (!is_half(n, i)) {
            continue;
        }
        next += type_aligned_bytes(&node_operand(&plan->wide, i)->type);
        if (i < n->input_count) {
            dtype_convert(plan->addresses[i], TRGA_F32, given, input_type(n, i)->dtype,
                          element_count(n, i));
        }
        for (int input = 0; i >= n->input_count && input < n->input_count; input++) {
            if (operands->inputs[input] == given && is_half(n, input)) { /* it works in place */
                plan->addresses[i] = plan->addresses[input];
            }
        }
    }
    return (kernel_call){&plan->wide, plan->addresses, plan->addresses + n->input_count};
}

void widening_end(const widening *plan, const node *n, const kernel_operands *operands) {
    for (int i = n->input_count; plan != NULL && i < operand_count(n); i++) {
        if (is_half(n, i)) {
            dtype_convert(address_of(n, operands, i), node_operand(n, i)->type.dtype,
                          plan->addresses[i], TRGA_F32, element_count(n, i));
        }
    }
}
