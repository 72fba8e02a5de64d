/* Turning fused steps into the micro-kernel's. */
#include "backends/cpu/gemm/epilogue.h"

#include "ops/elementwise.h"

static bool find_kind(finish_kind *kind, const op *operation) {
    static const op *const ops[] = {[FINISH_ADD] = &op_add,
                                    [FINISH_RELU] = &op_relu,
                                    [FINISH_RELU_BACKWARD] = &op_relu_backward,
                                    [FINISH_CLAMP] = &op_clamp,
                                    [FINISH_CLAMP_BACKWARD] = &op_clamp_backward};
    for (int i = 0; i < COUNT_OF(ops); i++) {
        if (ops[i] == operation) {
            *kind = (finish_kind)i;
            return true;
        }
    }
    return false;
}

static bool plan_step(planned_step *planned, const node *n, const fused_step *step,
                      int column_axis) {
    if (!find_kind(&planned->kind, step->op) || (step->operand_first && step->op != &op_add)) {
        return false;
    }
    if (step->operand < 0) {
        return true;
    }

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

static finish_step bound_step(const epilogue *e, const cpu_call *call, int index,
                              const block_place *place) {
    planned_step planned = e->steps[index];
    finish_step step = {.kind = planned.kind, .rows = planned.per_row ? place->rows : NULL};
    if (step.kind == FINISH_CLAMP || step.kind == FINISH_CLAMP_BACKWARD) {
        step.bounds = *(const scalar_pair *)call->node->steps[index].attributes;
    }
    int input = call->node->steps[index].operand;
    if (input >= 0) {
        step.operand =
            floats_at(input_floats(call, input), planned.per_row ? place->offset : place->column);
    }
    return step;
}

void epilogue_bind(gemm_block *block, const epilogue *e, const cpu_call *call, block_place place) {
    block->c = floats_at(output_floats(call, 0), place.offset);
    block->c_rows = place.rows;
    if (place.sums == NULL) {
        place.sums = block->c.data;
        place.sum_rows = place.rows;
    } else if (!place.last) {
        block->c = f32_floats(place.sums);
        block->c_rows = place.sum_rows;
    }
    block->step_count = 0;
    if (!place.first) {
        block->steps[block->step_count++] = (finish_step){
            .kind = FINISH_ADD, .operand = f32_floats(place.sums), .rows = place.sum_rows};
    }
    int end = place.last ? e->count : e->early_count;
    for (int i = place.first ? 0 : e->early_count; i < end; i++) {
        block->steps[block->step_count++] = bound_step(e, call, i, &place);
    }
}

void epilogue_store_row(const epilogue *e, const cpu_call *call, const float *sums,
                        int64_t row_offset, range columns) {
    static const int64_t only_row[TILE_ROWS] = {0};
    gemm_block block = {.rows = 1, .columns = columns.count, .a = sums, .a_rows = only_row};
    epilogue_bind(&block, e, call,
                  (block_place){.offset = row_offset + columns.first,
                                .column = columns.first,
                                .first = true,
                                .last = true,
                                .rows = only_row});
    call->isa->products->finish(&block);
}
