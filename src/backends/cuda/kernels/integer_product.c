/* Convolution and matmul of bytes: windows are gathered into rows, cuBLASLt sums those exactly, and
 * one kernel rescales the sums, adds the residual and rounds. */
#include "backends/cuda/kernels/integer_product.h"

#include "backends/cuda/kernel_list.h"
#include "backends/cuda/kernels/gemm.h"
#include "ops/packed.h"

static trga_status pack(const cuda_call *call) {
    const packed_attributes *a = call->node->attributes;
    pack_job job = {call->outputs[0], call->outputs[1], call->inputs[0], a->sizes, a->columns_last};
    return cuda_launched(call, launch_pack(&job, call->stream->queue));
}

const cuda_kernel cuda_pack = {.ops = "pack", .launch = pack};

/* Rows are taken in equal parts whose windows and sums have at most this size. */
enum { MOST_PART_BYTES = 64 << 20, ROW_MULTIPLE = 32 };

typedef struct product_plan {
    gemm *product;
    int64_t rows, part_rows;
    size_t windows, sums, library; /* offsets in the workspace */
} product_plan;

static trga_status prepare(cuda_planning *p) {
    product_plan *plan = p->plan;
    const packed_sizes *s = &((const packed_attributes *)p->node->attributes)->sizes;
    conv_sizes size = packed_product_sizes(p->node);
    int64_t sum_bytes = s->groups * s->padded_columns * (int64_t)sizeof(int32_t);
    int64_t window_bytes = s->groups * packed_depth(s);
    plan->rows = size.batch * size.out_height * size.out_width;
    int64_t parts = ceil_div(plan->rows * (sum_bytes + window_bytes), MOST_PART_BYTES);
    plan->part_rows = round_up(ceil_div(plan->rows, parts), ROW_MULTIPLE);
    TRY(gemm_plan(
        &plan->product, p,
        &(gemm_problem){.sizes = {s->groups, plan->part_rows, s->padded_columns, packed_depth(s)},
                        .transposes = {.transpose_b = true},
                        .input = TRGA_I8,
                        .output = TRGA_I32}));
    plan->windows = cuda_reserve(p, plan->part_rows * window_bytes);
    plan->sums = cuda_reserve(p, plan->part_rows * sum_bytes);
    plan->library =
        cuda_reserve(p, (int64_t)gemm_workspace_bytes(plan->product) + GEMM_WORKSPACE_ALIGNMENT);
    return TRGA_OK;
}

static integer_product_job job_of(const cuda_call *call) {
    const product_plan *plan = call->plan;
    const integer_attributes *a = call->node->attributes;
    conv_sizes size = packed_product_sizes(call->node);
    bool gives_floats = a->result_zero == FLOAT_RESULT;
    return (integer_product_job){
        .sizes = a->packed.sizes,
        .down = sliding_axis_of(&a->packed.window, 0, size.in_height, size.out_height),
        .across = sliding_axis_of(&a->packed.window, 1, size.in_width, size.out_width),
        .channels = size.in_channels / a->packed.sizes.groups,
        .padded_rows = plan->part_rows,
        .x = call->inputs[INTEGER_X],
        .windows = cuda_reserved(call, plan->windows),
        .sums = cuda_reserved(call, plan->sums),
        .column_sums = call->inputs[INTEGER_SUMS],
        .multipliers = call->inputs[INTEGER_MULTIPLIERS],
        .offsets = call->inputs[INTEGER_OFFSETS],
        .row_scales = a->has_row_scales ? call->inputs[INTEGER_ROW_SCALES] : NULL,
        .residual = a->has_residual ? call->inputs[INTEGER_RESIDUAL] : NULL,
        .residual_multiplier = a->has_residual ? call->inputs[INTEGER_RESIDUAL_MULTIPLIER] : NULL,
        .ceiling = a->has_ceiling ? call->inputs[integer_ceiling_input(call->node)] : NULL,
        .zero = a->zero,
        .residual_zero = a->residual_zero,
        .result_zero = a->result_zero,
        .floats = gives_floats ? call->outputs[0] : NULL,
        .bytes = gives_floats ? NULL : call->outputs[0]};
}

static trga_status multiply(const cuda_call *call) {
    const product_plan *plan = call->plan;
    integer_product_job job = job_of(call);
    char *library = cuda_reserved(call, plan->library);
    gemm_operands operands = {.y = cuda_reserved(call, plan->sums),
                              .a = job.windows,
                              .b = call->inputs[INTEGER_WEIGHT],
                              .workspace =
                                  library + -(uintptr_t)library % GEMM_WORKSPACE_ALIGNMENT};
    for (; job.first_row < plan->rows; job.first_row += plan->part_rows) {
        job.rows = min_i64(plan->part_rows, plan->rows - job.first_row);
        TRY(cuda_launched(call, launch_gather_windows(&job, call->stream->queue)));
        TRY(gemm_launch(plan->product, call->stream, &operands));
        TRY(cuda_launched(call, launch_rescale(&job, call->stream->queue)));
    }
    return TRGA_OK;
}

const cuda_kernel cuda_integer_product = {"integer_product", sizeof(product_plan), prepare,
                                          multiply, NULL};
