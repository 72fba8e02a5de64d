/* The matmul op, with the additions that follow it.
 *
 * An operand that cuBLASLt cannot take as it is, or only slowly, goes through a copy in the
 * workspace, padded with zeros or in another type. No activation is fused: cuBLASLt's ReLU turns
 * NaN into 0, which would hide an overflow, and its GELU is an approximation of the tanh form. */
#include "backends/cuda/kernel_list.h"
#include "backends/cuda/kernels/gemm.h"
#include "backends/cuda/kernels/resize.h"
#include "base/dtype.h"

enum {
    AMPERE = 80,       /* the first with BF16 and TF32 */
    ACCESS_BYTES = 16, /* the fast kernels need rows that are a multiple of this */
    LINE_BYTES = 128,  /* and do best with this, to which a long row is padded */
    LONG_ROW_BYTES = 16 * LINE_BYTES,

    /* Padding pays only for so many multiplications, in all and per element that it copies. */
    LEAST_PADDED_WORK = 1 << 24,
    LEAST_WORK_PER_COPY = 32
};

enum { A, B, Y, BIAS, MATRIX_COUNT };

/* Indices of the node's inputs, or 0 for none. */
typedef struct additions {
    int bias, addend;
} additions;

typedef struct matrix {
    matrix_size own, given; /* its size in the node, and for cuBLASLt */
    trga_dtype given_dtype;
    bool copied;
    size_t offset; /* of the copy */
} matrix;

typedef struct matmul_plan {
    gemm *product; /* NULL if there is nothing to sum */
    int64_t batch;
    additions added;
    bool bias_in_product; /* or else the copy of the result adds it, as it does an addend */
    matrix matrices[MATRIX_COUNT];
} matmul_plan;

/* cuBLASLt takes a bias in the result's type, which only widening reaches exactly. */
static bool find_additions(additions *found, const node *n) {
    const tensor_type *y = output_type(n, 0);
    int64_t columns = y->shape.dims[y->shape.rank - 1];
    *found = (additions){0};
    for (const fused_step *step = n->steps; step < n->steps + n->step_count; step++) {
        if (!op_is(step->op, "add")) {
            return false;
        }
        const tensor_type *x = input_type(n, step->operand);
        if (found->addend == 0 && shape_equal(&x->shape, &y->shape) && x->layout == y->layout &&
            x->dtype == y->dtype) {
            found->addend = step->operand;
        } else if (found->bias == 0 && shape_elements(&x->shape) == columns &&
                   (x->dtype == y->dtype || y->dtype == TRGA_F32) &&
                   (x->shape.rank == 0 || x->shape.dims[x->shape.rank - 1] == columns)) {
            found->bias = step->operand;
        } else {
            return false;
        }
    }
    return true;
}

static bool can_fuse(const node *n, const gpu *g) {
    (void)g;
    trga_dtype y = output_type(n, 0)->dtype;
    additions added;
    return (y == TRGA_F32 || y == input_type(n, 0)->dtype) &&
           output_type(n, 0)->layout == LAYOUT_ROW_MAJOR && find_additions(&added, n);
}

/* As it lies in memory. */
static matrix_size size_of(int which, matmul_sizes z, matmul_attributes t) {
    switch (which) {
    case A:
        return t.transpose_a ? (matrix_size){z.k, z.m} : (matrix_size){z.m, z.k};
    case B:
        return t.transpose_b ? (matrix_size){z.n, z.k} : (matrix_size){z.k, z.n};
    default:
        return (matrix_size){which == Y ? z.m : 1, z.n};
    }
}

static int64_t area(matrix_size size) {
    return size.rows * size.columns;
}

static int64_t padded_length(int64_t length, trga_dtype dtype) {
    int64_t size = (int64_t)dtype_size(dtype);
    if (length * size % ACCESS_BYTES == 0) {
        return length;
    }
    return round_up(length * size, length * size >= LONG_ROW_BYTES ? LINE_BYTES : ACCESS_BYTES) /
           size;
}

/* Only a size that is the length of some matrix's rows matters to Tensor Cores. */
static matmul_sizes padded_sizes(const gemm_problem *p) {
    matmul_sizes z = p->sizes;
    matmul_attributes t = p->transposes;
    matmul_sizes padded = {z.batch, t.transpose_a ? padded_length(z.m, p->input) : z.m,
                           padded_length(z.n, t.transpose_b ? p->output : p->input),
                           !t.transpose_a || t.transpose_b ? padded_length(z.k, p->input) : z.k};
    double copied = 0;
    for (int which = A; which <= Y; which++) {
        int64_t elements = area(size_of(which, padded, t));
        copied += elements > area(size_of(which, z, t)) ? (double)elements : 0;
    }
    double work = (double)z.m * (double)z.n * (double)z.k;
    bool pays = (dtype_is_half(p->input) || p->tf32) &&
                work * (double)z.batch >= LEAST_PADDED_WORK && work >= LEAST_WORK_PER_COPY * copied;
    return pays ? padded : z;
}

static gemm_problem problem_of(const node *n, const gpu *g) {
    trga_dtype a = input_type(n, 0)->dtype;
    bool usable = a == input_type(n, 1)->dtype && (a != TRGA_BF16 || g->capability >= AMPERE);
    gemm_problem p = {.sizes = matmul_sizes_of(n),
                      .transposes = *(const matmul_attributes *)n->attributes,
                      .input = usable ? a : TRGA_F32};
    p.output = output_type(n, 0)->dtype == p.input ? p.input : TRGA_F32;
    p.tf32 = n->tf32 && p.input == TRGA_F32 && g->capability >= AMPERE;
    p.sizes = padded_sizes(&p);
    return p;
}

static matrix matrix_of(int which, const node *n, const gemm_problem *p, const tensor_type *type) {
    matrix x = {.own = size_of(which, matmul_sizes_of(n), p->transposes),
                .given = size_of(which, p->sizes, p->transposes),
                .given_dtype = which <= B ? p->input : p->output};
    x.copied = area(x.given) > area(x.own) || x.given_dtype != type->dtype;
    return x;
}

static size_t aligned(size_t bytes) {
    return (size_t)round_up((int64_t)bytes, GEMM_WORKSPACE_ALIGNMENT);
}

/* cuBLASLt's own workspace comes first, after room to align it. */
static size_t lay_out_workspace(matmul_plan *plan) {
    size_t bytes = aligned(gemm_workspace_bytes(plan->product));
    for (int which = 0; which < MATRIX_COUNT; which++) {
        matrix *x = &plan->matrices[which];
        int64_t elements = x->copied ? plan->batch * area(x->given) : 0;
        x->offset = bytes;
        bytes += aligned((size_t)elements * dtype_size(x->given_dtype));
    }
    return bytes > 0 ? bytes + GEMM_WORKSPACE_ALIGNMENT : 0;
}

static trga_status plan_product(cuda_planning *p, bool bias_in_product) {
    const node *n = p->node;
    matmul_plan *plan = p->plan;
    gemm_problem problem = problem_of(n, p->gpu);
    matrix *y = &plan->matrices[Y];
    *y = matrix_of(Y, n, &problem, output_type(n, 0));
    bool late_bias = plan->added.bias != 0 && !bias_in_product;
    y->copied = y->copied || late_bias;
    if (late_bias || (y->copied && plan->added.addend != 0)) { /* so that it is rounded once */
        problem.output = y->given_dtype = TRGA_F32;
    }
    plan->matrices[A] = matrix_of(A, n, &problem, input_type(n, 0));
    plan->matrices[B] = matrix_of(B, n, &problem, input_type(n, 1));
    plan->matrices[BIAS] = bias_in_product
                               ? matrix_of(BIAS, n, &problem, input_type(n, plan->added.bias))
                               : (matrix){0};
    plan->bias_in_product = problem.has_bias = bias_in_product;
    TRY(gemm_plan(&plan->product, p, &problem));
    p->workspace_bytes = lay_out_workspace(plan);
    return TRGA_OK;
}

/* Fewer algorithms take a bias than do without. */
static trga_status prepare(cuda_planning *p) {
    matmul_plan *plan = p->plan;
    matmul_sizes z = matmul_sizes_of(p->node);
    (void)find_additions(&plan->added, p->node);
    plan->batch = z.batch;
    if (z.k == 0) {
        plan->matrices[Y] = (matrix){.own = {z.m, z.n}, .copied = true};
        return TRGA_OK;
    }
    bool with_bias = plan->added.bias != 0 && z.batch == 1;
    trga_status status = plan_product(p, with_bias);
    return status == TRGA_ERROR_UNSUPPORTED && with_bias ? plan_product(p, false) : status;
}

static char *workspace_of(const cuda_call *call) {
    uintptr_t address = (uintptr_t)call->workspace;
    return (char *)call->workspace + (aligned(address) - address);
}

static cuda_operand copy_of(const cuda_call *call, const matrix *x) {
    return (cuda_operand){workspace_of(call) + x->offset, x->given_dtype};
}

static trga_status give_input(const void **given, const cuda_call *call, int which, int input) {
    const matmul_plan *plan = call->plan;
    const matrix *x = &plan->matrices[which];
    if (!x->copied) {
        *given = call->inputs[input];
        return TRGA_OK;
    }
    resize_job job = {.to = copy_of(call, x),
                      .from = cuda_input(call, input),
                      .batch = plan->batch,
                      .to_size = x->given,
                      .from_size = x->own};
    *given = job.to.data;
    return cuda_launched(call, launch_resize(&job, call->stream->queue));
}

static cuda_operand optional_input(const cuda_call *call, int index) {
    return index != 0 ? cuda_input(call, index) : (cuda_operand){0};
}

static trga_status multiply(const cuda_call *call) {
    const matmul_plan *plan = call->plan;
    gemm_operands operands = {.workspace = workspace_of(call)};
    TRY(give_input(&operands.a, call, A, 0));
    TRY(give_input(&operands.b, call, B, 1));
    if (plan->matrices[Y].copied) {
        operands.y = copy_of(call, &plan->matrices[Y]).data;
    } else {
        operands.y = call->outputs[0];
        operands.addend = optional_input(call, plan->added.addend).data;
    }
    TRY(plan->bias_in_product ? give_input(&operands.bias, call, BIAS, plan->added.bias) : TRGA_OK);
    return gemm_launch(plan->product, call->stream, &operands);
}

static trga_status launch(const cuda_call *call) {
    const matmul_plan *plan = call->plan;
    const matrix *y = &plan->matrices[Y];
    TRY(plan->product != NULL ? multiply(call) : TRGA_OK);
    if (!y->copied) {
        return TRGA_OK;
    }
    resize_job job = {.to = cuda_output(call, 0),
                      .from = copy_of(call, y),
                      .batch = plan->batch,
                      .to_size = y->own,
                      .from_size = y->given,
                      .bias = optional_input(call, plan->bias_in_product ? 0 : plan->added.bias),
                      .addend = optional_input(call, plan->added.addend)};
    return cuda_launched(call, launch_resize(&job, call->stream->queue));
}

const cuda_kernel cuda_matmul = {.ops = "matmul",
                                 .plan_size = sizeof(matmul_plan),
                                 .prepare = prepare,
                                 .launch = launch,
                                 .can_fuse = can_fuse};
