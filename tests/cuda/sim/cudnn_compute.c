/* Runs a cuDNN graph a step at a time, on dense copies of its tensors in double precision. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/dtype.h"
#include "cuda/sim/cudnn_double.h"

typedef struct spot {
    int64_t of[SIM_RANK];
} spot;

typedef struct array {
    const int64_t *sizes;
    double *values; /* row-major */
} array;

static const int64_t scalar[SIM_RANK] = {1, 1, 1, 1};

static int64_t count_of(const int64_t *sizes) {
    return sizes[0] * sizes[1] * sizes[2] * sizes[3];
}

static spot spot_of(const int64_t *sizes, int64_t index) {
    spot s;
    for (int axis = SIM_RANK - 1; axis >= 0; axis--) {
        s.of[axis] = index % sizes[axis];
        index /= sizes[axis];
    }
    return s;
}

/* An axis of size 1 is broadcast. */
static double *element(array a, spot s) {
    int64_t index = 0;
    for (int axis = 0; axis < SIM_RANK; axis++) {
        index = index * a.sizes[axis] + (a.sizes[axis] > 1 ? s.of[axis] : 0);
    }
    return &a.values[index];
}

/* ---- Shapes ---- */

static bool broadcasts(const int64_t *from, const int64_t *to, int rank) {
    for (int axis = 0; axis < rank; axis++) {
        if (from[axis] != 1 && from[axis] != to[axis]) {
            return false;
        }
    }
    return true;
}

static bool window_fits(const sim_step *step, const int64_t *x, const int64_t *w,
                        const int64_t *y) {
    for (int axis = 0; axis < 2; axis++) {
        int64_t slack = x[2 + axis] + step->before[axis] + step->after[axis] -
                        (w[2 + axis] - 1) * step->dilation[axis] - 1;
        if (slack < 0 || step->stride[axis] < 1 || y[2 + axis] != slack / step->stride[axis] + 1) {
            return false;
        }
    }
    return x[0] == y[0] && w[0] == y[1] && x[1] % w[1] == 0 && w[0] % (x[1] / w[1]) == 0;
}

bool sim_step_fits(const sim_graph *g, const sim_step *step) {
    const int64_t *in[3];
    const int64_t *out = g->tensors[step->result].sizes;
    for (int i = 0; i < 3; i++) {
        in[i] = step->tensors[i] != SIM_NO_TENSOR ? g->tensors[step->tensors[i]].sizes : scalar;
    }
    switch (step->kind) {
    case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR:
        return memcmp(in[0], out, sizeof scalar) == 0 && broadcasts(in[1], out, SIM_RANK) &&
               broadcasts(in[2], out, SIM_RANK);
    case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
        return broadcasts(out, in[0], SIM_RANK);
    case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
        return broadcasts(in[0], out, 2) && broadcasts(in[1], out, 2) && in[0][2] == out[2] &&
               in[0][3] == in[1][2] && in[1][3] == out[3];
    case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR:
        return count_of(in[0]) == count_of(out);
    default:
        return window_fits(step, in[0], in[1], in[2]);
    }
}

/* ---- Memory ---- */

static trga_dtype dtype_of(cudnnDataType_t type) {
    return type == CUDNN_DATA_HALF ? TRGA_F16 : type == CUDNN_DATA_BFLOAT16 ? TRGA_BF16 : TRGA_F32;
}

static int64_t offset_of(const sim_tensor *t, int64_t index) {
    spot s = spot_of(t->sizes, index);
    int64_t offset = 0;
    for (int axis = 0; axis < SIM_RANK; axis++) {
        offset += s.of[axis] * t->strides[axis];
    }
    return offset;
}

static void transfer(const sim_tensor *t, array a, bool storing) {
    trga_dtype dtype = dtype_of(t->type);
    size_t size = dtype_size(dtype);
    size_t extent = (size_t)(offset_of(t, count_of(t->sizes) - 1) + 1) * size;
    (void)(storing ? sim_write(t->data, extent) : sim_read(t->data, extent));
    for (int64_t i = 0; i < count_of(t->sizes); i++) {
        char *place = (char *)t->data + (size_t)offset_of(t, i) * size;
        float value = (float)a.values[i];
        if (storing) {
            dtype_convert(place, dtype, &value, TRGA_F32, 1);
        } else {
            dtype_convert(&value, TRGA_F32, place, dtype, 1);
            a.values[i] = value;
        }
    }
}

static void round_to_type(array a, cudnnDataType_t type) {
    for (int64_t i = 0; i < count_of(a.sizes); i++) {
        float value = (float)a.values[i];
        float stored = 0;
        dtype_convert(&stored, dtype_of(type), &value, TRGA_F32, 1);
        dtype_convert(&value, TRGA_F32, &stored, dtype_of(type), 1);
        a.values[i] = value;
    }
}

static void round_to_tf32(array a) {
    enum { SIGNIFICANT_BITS = 11 };
    for (int64_t i = 0; i < count_of(a.sizes); i++) {
        int exponent = 0;
        double fraction = frexp(a.values[i], &exponent);
        a.values[i] = ldexp(round(ldexp(fraction, SIGNIFICANT_BITS)), exponent - SIGNIFICANT_BITS);
    }
}

/* ---- Steps. A result starts as zeros ---- */

/* Adds to `result`, which is one of the three, the products of the other two for one tap. */
static void convolve_tap(const array *t, const double *result, spot x, spot w, spot y) {
    int64_t group_out = t[1].sizes[0] / (t[0].sizes[1] / t[1].sizes[1]);
    x.of[1] = y.of[1] / group_out * t[1].sizes[1];
    double *image = element(t[0], x);
    double *weight = element(t[1], w);
    double *out = element(t[2], y);
    int64_t image_step = t[0].sizes[2] * t[0].sizes[3];
    int64_t weight_step = t[1].sizes[2] * t[1].sizes[3];
    for (int64_t c = 0; c < t[1].sizes[1]; c++) {
        if (result == t[2].values) {
            *out += image[c * image_step] * weight[c * weight_step];
        } else if (result == t[1].values) {
            weight[c * weight_step] += image[c * image_step] * *out;
        } else {
            image[c * image_step] += weight[c * weight_step] * *out;
        }
    }
}

static void convolve(const sim_step *step, const array *t, array result) {
    const int64_t *kernel = t[1].sizes + 2;
    for (int64_t i = 0; i < count_of(t[2].sizes); i++) {
        spot y = spot_of(t[2].sizes, i);
        for (int64_t tap = 0; tap < kernel[0] * kernel[1]; tap++) {
            spot w = {{y.of[1], 0, tap / kernel[1], tap % kernel[1]}};
            spot x = y;
            bool inside = true;
            for (int axis = 0; axis < 2; axis++) {
                int64_t along = w.of[2 + axis];
                along = step->mode == CUDNN_CONVOLUTION ? kernel[axis] - 1 - along : along;
                x.of[2 + axis] = y.of[2 + axis] * step->stride[axis] - step->before[axis] +
                                 along * step->dilation[axis];
                inside = inside && x.of[2 + axis] >= 0 && x.of[2 + axis] < t[0].sizes[2 + axis];
            }
            if (inside) {
                convolve_tap(t, result.values, x, w, y);
            }
        }
    }
}

static double pointwise(const sim_step *step, const array *t, spot s) {
    double x = *element(t[0], s);
    double b = *element(t[1], s);
    switch (step->mode) {
    case CUDNN_POINTWISE_ADD:
        return x + b;
    case CUDNN_POINTWISE_SUB:
        return x - b;
    case CUDNN_POINTWISE_MUL:
        return x * b;
    case CUDNN_POINTWISE_DIV:
        return x / b;
    case CUDNN_POINTWISE_EXP:
        return exp(x);
    case CUDNN_POINTWISE_LOG:
        return log(x);
    case CUDNN_POINTWISE_CMP_GE:
        return x >= b;
    case CUDNN_POINTWISE_GEN_INDEX:
        return (double)s.of[step->axis];
    case CUDNN_POINTWISE_BINARY_SELECT:
        return *element(t[2], s) != 0 ? x : b;
    default:
        sim_violation("the cuDNN double lacks pointwise mode %d", step->mode);
    }
}

static double dot(const array *t, spot s) {
    const double *row = element(t[0], (spot){{s.of[0], s.of[1], s.of[2], 0}});
    const double *column = element(t[1], (spot){{s.of[0], s.of[1], 0, s.of[3]}});
    double sum = 0;
    for (int64_t k = 0; k < t[0].sizes[3]; k++) {
        sum += row[k] * column[k * t[1].sizes[3]];
    }
    return sum;
}

static void reduce(const sim_step *step, array x, array result) {
    bool greatest = step->mode == CUDNN_REDUCE_TENSOR_MAX;
    if (!greatest && step->mode != CUDNN_REDUCE_TENSOR_ADD) {
        sim_violation("the cuDNN double lacks reduction %d", step->mode);
    }
    for (int64_t i = 0; greatest && i < count_of(result.sizes); i++) {
        result.values[i] = -INFINITY;
    }
    for (int64_t i = 0; i < count_of(x.sizes); i++) {
        double *to = element(result, spot_of(x.sizes, i));
        *to = greatest ? fmax(*to, x.values[i]) : *to + x.values[i];
    }
}

/* A reshape is another view of the same memory, so it is the strides that make it a transpose. */
static void reshape(const sim_tensor *from, array x, const sim_tensor *to, array result) {
    int64_t count = count_of(x.sizes);
    int64_t last = offset_of(from, count - 1);
    double *memory = calloc((size_t)last + 1, sizeof *memory);
    if (memory == NULL || offset_of(to, count - 1) != last) {
        sim_violation("the two sides of a cuDNN reshape span different memory");
    }
    for (int64_t i = 0; i < count; i++) {
        memory[offset_of(from, i)] = x.values[i];
    }
    for (int64_t i = 0; i < count; i++) {
        result.values[i] = memory[offset_of(to, i)];
    }
    free(memory);
}

static void run_step(const sim_graph *g, const sim_step *step, const array *all) {
    array t[3];
    array result = all[step->result];
    for (int i = 0; i < 3; i++) {
        t[i] = all[step->tensors[i] != SIM_NO_TENSOR ? step->tensors[i] : SIM_MOST_TENSORS];
    }
    if (sim_is_convolution(step)) {
        for (int i = 0; g->tensor_cores && i < 3; i++) {
            round_to_tf32(t[i]);
        }
        convolve(step, t, result);
    } else if (step->kind == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR) {
        reduce(step, t[0], result);
    } else if (step->kind == CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR) {
        reshape(&g->tensors[step->tensors[0]], t[0], &g->tensors[step->result], result);
    } else {
        bool product = step->kind == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR;
        for (int64_t i = 0; i < count_of(result.sizes); i++) {
            spot s = spot_of(result.sizes, i);
            result.values[i] = product ? dot(t, s) : pointwise(step, t, s);
        }
    }
    round_to_type(result, g->tensors[step->result].type);
}

void sim_run_graph(const void *graph) {
    const sim_graph *g = graph;
    double missing = NAN;
    array all[SIM_MOST_TENSORS + 1]; /* the last stands for an operand that was not given */
    for (int i = 0; i <= SIM_MOST_TENSORS; i++) {
        all[i] = (array){scalar, &missing};
    }
    memset(sim_write(g->workspace, g->workspace_bytes), 0xFF, g->workspace_bytes);
    for (int i = 0; i < g->tensor_count; i++) {
        const sim_tensor *t = &g->tensors[i];
        all[i] = (array){t->sizes, calloc((size_t)count_of(t->sizes), sizeof(double))};
        if (all[i].values == NULL) {
            sim_violation("the cuDNN double is out of memory");
        } else if (t->by_value) {
            all[i].values[0] = t->scalar;
        } else if (!t->is_result) {
            transfer(t, all[i], false);
        }
    }
    for (int i = 0; i < g->step_count; i++) {
        run_step(g, &g->steps[i], all);
    }
    for (int i = 0; i < g->tensor_count; i++) {
        if (g->tensors[i].is_result && !g->tensors[i].is_virtual) {
            transfer(&g->tensors[i], all[i], true);
        }
        free(all[i].values);
    }
}
