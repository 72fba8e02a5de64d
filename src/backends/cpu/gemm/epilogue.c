/* Turning fused steps into the micro-kernel's. */
#include "backends/cpu/gemm/epilogue.h"

#include <string.h>

#include "ops/elementwise.h"

static bool plan_step(finish_step *planned, const node *n, const fused_step *step,
                      int column_axis) {
    if (step->op == &op_relu) {
        planned->kind = FINISH_RELU;
        return true;
    }
    if (step->op != &op_add && (step->op != &op_relu_backward || step->operand_first)) {
        return false;
    }
    planned->kind = step->op == &op_add ? FINISH_ADD : FINISH_RELU_BACKWARD;

    const trga_shape *shape = output_shape(n, 0);
    strides operand = type_broadcast_strides(input_type(n, step->operand), shape);
    strides whole = type_strides(output_type(n, 0));
    planned->per_row = strides_equal(shape, &operand, &whole);
    if (planned->per_row || column_axis < 0) {
        return planned->per_row;
    }
    strides one_row = {{0}};
    one_row.of[column_axis] = 1;
    return strides_equal(shape, &operand, &one_row);
}

bool epilogue_plan(epilogue *e, const node *n, int column_axis) {
    *e = (epilogue){.count = n->step_count};
    for (int i = 0; i < n->step_count; i++) {
        if (!plan_step(&e->steps[i], n, &n->steps[i], column_axis)) {
            return false;
        }
        if (e->early_count == i && e->steps[i].kind == FINISH_ADD) {
            e->early_count++;
        } else if (step_reads_output(n, &n->steps[i])) {
            return false;
        }
    }
    return true;
}

void epilogue_bind(gemm_block *block, const epilogue *e, const cpu_call *call, block_place place) {
    block->step_count = 0;
    if (!place.first) {
        block->steps[block->step_count++] = (finish_step){FINISH_ADD, true, block->c};
    }
    int end = place.last ? e->count : e->early_count;
    for (int i = place.first ? 0 : e->early_count; i < end; i++) {
        finish_step step = e->steps[i];
        if (step.kind != FINISH_RELU) {
            const float *operand = call->inputs[call->node->steps[i].operand];
            step.operand = operand + (step.per_row ? place.offset : place.column);
        }
        block->steps[block->step_count++] = step;
    }
}

void epilogue_store_row(const epilogue *e, const cpu_call *call, float *sums, int64_t row_offset,
                        range columns) {
    for (int i = 0; i < e->count; i++) {
        const fused_step *step = &call->node->steps[i];
        const float *operand = sums;
        if (step->operand >= 0) {
            operand = (const float *)call->inputs[step->operand] + columns.first +
                      (e->steps[i].per_row ? row_offset : 0);
        }
        isa_map(call->isa, step->op)(sums, sums, operand, columns.count, step->attributes);
    }
    memcpy((float *)call->outputs[0] + row_offset + columns.first, sums,
           (size_t)columns.count * sizeof(float));
}
