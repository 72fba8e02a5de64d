/* Matmul: an outer product where only `a` is transposed, a thin one where it has very few rows, and
 * an inner product otherwise. */
#include "ops/matmul.h"

#include "backends/cpu/gemm/inner.h"
#include "backends/cpu/gemm/outer.h"
#include "backends/cpu/gemm/thin.h"

typedef struct matmul_plan {
    enum { INNER, OUTER, THIN } method;
    span only_span;
    union {
        inner_gemm inner;
        outer_gemm outer;
        thin_gemm thin;
    };
} matmul_plan;

static const matmul_attributes *transposes_of(const node *n) {
    static const matmul_attributes neither = {false, false};
    return n->op == &op_matmul ? n->attributes : &neither;
}

static matmul_sizes sizes_of(const node *n) {
    if (n->op == &op_matmul) {
        return matmul_sizes_of(n);
    }
    conv_sizes s = packed_product_sizes(n);
    return (matmul_sizes){1, s.batch, s.out_channels, s.in_channels};
}

static bool is_outer(const node *n) {
    const matmul_attributes *m = transposes_of(n);
    return m->transpose_a && !m->transpose_b;
}

static bool plan_epilogue(epilogue *e, const node *n) {
    return epilogue_plan(e, n, output_shape(n, 0)->rank - 1);
}

static bool can_fuse(const node *n) {
    return plan_epilogue(&(epilogue){0}, n) && (!is_outer(n) || outer_gemm_takes(n));
}

static void plan_outer(outer_gemm *g, cpu_planning *p, matmul_sizes size) {
    *g = (outer_gemm){.batch = size.batch,
                      .images = 1,
                      .rows = size.m,
                      .channels = size.n,
                      .window = {.kernel = {1, 1}, .stride = {1, 1}, .dilation = {1, 1}},
                      .a_size = {1, size.k},
                      .b_size = {1, size.k},
                      .a_batch_stride = size.k * size.m,
                      .a_pixel_stride = size.m,
                      .b_batch_stride = size.k * size.n,
                      .b_pixel_stride = size.n};
    plan_epilogue(&g->epilogue, p->node);
    outer_gemm_plan(g, p);
}

static void plan_inner(inner_gemm *g, cpu_planning *p, matmul_sizes size, span *only) {
    const matmul_attributes *m = transposes_of(p->node);
    *only = (span){.count = 1, .tap_count = 1};
    inner_axis axis = {.spans = only, .span_count = 1, .taps = {0, 1}};
    *g = (inner_gemm){.batch = size.batch,
                      .images = size.m,
                      .channels = size.k,
                      .columns = size.n,
                      .axes = {axis, axis},
                      .a_batch_stride = size.m * size.k,
                      .a_image_stride = m->transpose_a ? 1 : size.k,
                      .a_channel_stride = m->transpose_a ? size.m : 1,
                      .b_batch_stride = size.k * size.n,
                      .b_channel_stride = m->transpose_b ? 1 : size.n,
                      .b_column_stride = m->transpose_b ? size.k : 1,
                      .c_batch_stride = size.m * size.n,
                      .c_image_stride = size.n};
    plan_epilogue(&g->epilogue, p->node);
    inner_gemm_plan(g, p);
}

static trga_status prepare(cpu_planning *p) {
    const matmul_attributes *m = transposes_of(p->node);
    matmul_plan *plan = p->plan;
    matmul_sizes size = sizes_of(p->node);
    if (is_outer(p->node)) {
        plan->method = OUTER;
        plan_outer(&plan->outer, p, size);
    } else if (p->node->op == &op_matmul && !m->transpose_a && size.m <= MAX_THIN_ROWS &&
               size.k > 0) {
        plan->method = THIN;
        plan->thin = (thin_gemm){.size = size, .transpose_b = m->transpose_b};
        plan_epilogue(&plan->thin.epilogue, p->node);
        thin_gemm_plan(&plan->thin, p);
    } else {
        plan->method = INNER;
        plan_inner(&plan->inner, p, size, &plan->only_span);
    }
    return TRGA_OK;
}

static void launch(const cpu_call *call) {
    const matmul_plan *plan = call->plan;
    if (plan->method == OUTER) {
        outer_gemm_run(&plan->outer, call);
    } else if (plan->method == THIN) {
        thin_gemm_run(&plan->thin, call);
    } else {
        inner_gemm_run(&plan->inner, call);
    }
}

const cpu_kernel cpu_matmul = {sizeof(matmul_plan), prepare, launch, can_fuse};
