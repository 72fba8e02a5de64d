#include "support/audit.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "backends/widening.h"
#include "base/dtype.h"
#include "ops/attention.h"

#define FP32_ROUNDING 2e-5 /* relative to the largest value, as in a trial */

static void *allocate(size_t bytes) {
    void *memory = calloc(bytes + 1, 1);
    if (memory == NULL) {
        abort();
    }
    return memory;
}

bool node_has_half(const node *n) {
    bool found = false;
    for (int i = 0; i < operand_count(n); i++) {
        found = found || dtype_is_half(node_operand(n, i)->type.dtype);
    }
    return found && n->op->precision != PRECISION_MOVE;
}

static void *widened(const value *v, const void *stored) {
    trga_dtype dtype = dtype_widened(v->type.dtype);
    int64_t count = shape_elements(&v->type.shape);
    void *copy = allocate((size_t)count * dtype_size(dtype));
    if (stored != NULL) {
        dtype_convert(copy, dtype, stored, v->type.dtype, count);
    }
    return copy;
}

static void apply_step(const node *n, const fused_step *step, void *const *inputs, float *y) {
    const tensor_type *type = output_type(n, 0);
    strides own = type_strides(type);
    strides other = step->operand >= 0
                        ? type_broadcast_strides(input_type(n, step->operand), &type->shape)
                        : own;
    for (int64_t i = 0, count = shape_elements(&type->shape); i < count; i++) {
        float *a = y + strides_offset(&type->shape, &own, i);
        float b = step->operand >= 0
                      ? ((float *)inputs[step->operand])[strides_offset(&type->shape, &other, i)]
                      : 0;
        *a = step->operand_first ? step->op->scalar(b, *a, step->attributes)
                                 : step->op->scalar(*a, b, step->attributes);
    }
}

/* A product rounds a weight whose cast has been left out. */
static void round_weight(const node *n, float *weight) {
    trga_dtype dtype = input_type(n, 0)->dtype;
    for (int64_t i = 0, count = shape_elements(input_shape(n, 1)); i < count; i++) {
        uint32_t stored = 0;
        dtype_convert(&stored, dtype, &weight[i], TRGA_F32, 1);
        dtype_convert(&weight[i], TRGA_F32, &stored, dtype, 1);
    }
}

/* An elementwise op at the head of a chain has the chain's shape, so the node serves as it is. */
float **audit_begin(const node *n, void *const *inputs, void *const *outputs) {
    arena memory = {0};
    widening *plan = NULL;
    if (widening_plan(&plan, n, &memory) != TRGA_OK) {
        abort();
    }
    const node *wide = plan != NULL ? &plan->wide : n;
    void **copies = allocate((size_t)n->input_count * sizeof(void *));
    float **expected = allocate((size_t)n->output_count * sizeof(float *));
    for (int i = 0; i < n->input_count; i++) {
        copies[i] = widened(n->inputs[i], inputs[i]);
    }
    if (n->op->precision == PRECISION_PRODUCT && input_type(n, 1)->dtype == TRGA_F32) {
        round_weight(n, copies[1]);
    }
    for (int i = 0; i < n->output_count; i++) { /* an update starts from what is there */
        expected[i] = widened(n->outputs[i], value_has_home(n->outputs[i]) ? outputs[i] : NULL);
    }
    n->op->reference(&(kernel_call){wide, copies, (void *const *)expected});
    for (const fused_step *step = n->steps; step < n->steps + n->step_count; step++) {
        apply_step(n, step, copies, expected[0]);
    }
    for (int i = 0; i < n->input_count; i++) {
        free(copies[i]);
    }
    free(copies);
    arena_release(&memory);
    return expected;
}

static double rounded(double number, trga_dtype dtype) {
    uint64_t stored = 0;
    dtype_convert(&stored, dtype, &number, TRGA_F64, 1);
    dtype_convert(&number, TRGA_F64, &stored, dtype, 1);
    return number;
}

static double element(const void *array, trga_dtype dtype, int64_t index) {
    double number = 0;
    dtype_convert(&number, TRGA_F64, (const char *)array + (size_t)index * dtype_size(dtype), dtype,
                  1);
    return number;
}

/* Relative to the largest value. The shifts come before any weight is rounded. */
static double inner_rounding(const node *n, int output, bool tensor_cores) {
    bool weighs = n->op == &op_attention_backward || (n->op == &op_attention && output == 0);
    if (!tensor_cores || !weighs) {
        return FP32_ROUNDING;
    }
    return input_type(n, ATTENTION_QUERY)->dtype == TRGA_BF16 ? 0x1p-8 : 0x1p-11;
}

static trga_status compare(const node *n, int output, const void *expected, const void *actual,
                           double rounding) {
    trga_dtype dtype = output_type(n, output)->dtype;
    int64_t count = shape_elements(output_shape(n, output));
    float largest = 1;
    for (int64_t i = 0; i < count; i++) {
        float size = fabsf((float)element(expected, dtype_widened(dtype), i));
        largest = isfinite(size) && size > largest ? size : largest;
    }
    for (int64_t i = 0; i < count; i++) {
        double exact = element(expected, dtype_widened(dtype), i);
        double got = element(actual, dtype, i);
        double slack = dtype_is_float(dtype) ? rounding * largest : 0;
        if (isnan(exact)
                ? !isnan(got)
                : !(got >= rounded(exact - slack, dtype) && got <= rounded(exact + slack, dtype))) {
            return FAIL(TRGA_ERROR_INTERNAL,
                        "%s with %d steps: element %" PRId64
                        " of %s output %d, %s, is %.9g, not %.9g",
                        n->op->name, n->step_count, i, trga_dtype_name(dtype), output,
                        shape_text(output_shape(n, output)).chars, got, exact);
        }
    }
    return TRGA_OK;
}

trga_status audit_finish(const node *n, float **expected, void *const *outputs, bool tensor_cores) {
    trga_status status = TRGA_OK;
    for (int i = 0; i < n->output_count; i++) {
        status = status == TRGA_OK
                     ? compare(n, i, expected[i], outputs[i], inner_rounding(n, i, tensor_cores))
                     : status;
        free(expected[i]);
    }
    free(expected);
    return status;
}
