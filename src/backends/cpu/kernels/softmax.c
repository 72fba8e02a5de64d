/* Softmax and cross-entropy, a row at a time. */
#include "ops/softmax.h"

#include <math.h>

#include "backends/cpu/kernel.h"
#include "triga/graph.h"

/* A row is summed in pieces of this many, to bound the rounding of a large vocabulary. */
enum { PIECE_ELEMENTS = 2048 };

/* Roughly what a row costs beyond its elements, and an element beyond being copied. */
enum { ROW_OVERHEAD = 64, ELEMENT_COST = 4 };

/* softmax(x) = exp(x - peak) / sum */
typedef struct normalizer {
    float peak;
    double sum;
} normalizer;

/* Leaves the exponentials in `terms`, unless that is NULL. The next row comes from memory in the
 * meantime. */
static normalizer normalize(const isa *routines, float *terms, const float *row, int64_t classes) {
    normalizer n = {routines->fold(FOLD_MAX, row, classes), 0};
    for (int64_t i = 0; i < classes; i += PIECE_ELEMENTS) {
        n.sum += routines->exponentiate(terms != NULL ? terms + i : NULL, row + i, n.peak,
                                        min_i64(PIECE_ELEMENTS, classes - i), classes);
    }
    return n;
}

static int64_t last_dim(const trga_shape *shape) {
    return shape->dims[shape->rank - 1];
}

static void run_by_rows(const cpu_call *call, const trga_shape *logits, work_fn work) {
    workers_run(call->workers, shape_product(logits, 0, logits->rank - 1),
                grain_of(ELEMENT_COST * (last_dim(logits) + ROW_OVERHEAD)), work, call);
}

static void softmax_rows(const void *context, range rows, int worker) {
    (void)worker;
    const cpu_call *call = context;
    int64_t classes = last_dim(input_shape(call->node, 0));
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        const float *x = (const float *)call->inputs[0] + row * classes;
        float *y = (float *)call->outputs[0] + row * classes;
        if (call->node->op == &op_softmax) {
            double sum = normalize(call->isa, y, x, classes).sum;
            call->isa->affine(y, y, classes, (float)(1 / sum), 0);
        } else {
            /* In two steps, since a large peak would swallow the logarithm. */
            normalizer n = normalize(call->isa, NULL, x, classes);
            call->isa->affine(y, x, classes, 1, -n.peak);
            call->isa->affine(y, y, classes, 1, (float)-log(n.sum));
        }
    }
}

static void launch_softmax(const cpu_call *call) {
    run_by_rows(call, input_shape(call->node, 0), softmax_rows);
}

const cpu_kernel cpu_softmax = {.launch = launch_softmax};

static double row_loss(const isa *routines, const float *logits, int64_t classes, int64_t label,
                       double smoothing) {
    normalizer n = normalize(routines, NULL, logits, classes);
    double expected = (double)logits[label] - n.peak;
    if (smoothing > 0) {
        double sum = 0;
        for (int64_t i = 0; i < classes; i += PIECE_ELEMENTS) {
            sum += routines->fold(FOLD_SUM, logits + i, min_i64(PIECE_ELEMENTS, classes - i));
        }
        expected = (1 - smoothing) * expected + smoothing * (sum / (double)classes - n.peak);
    }
    return log(n.sum) - expected;
}

static void loss_rows(const void *context, range rows, int worker) {
    (void)worker;
    const cpu_call *call = context;
    int64_t classes = last_dim(input_shape(call->node, 0));
    float smoothing = *(const float *)call->node->attributes;
    float *losses = call->outputs[0];
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        int64_t label = ((const int64_t *)call->inputs[1])[row];
        if (label < 0 || label >= classes) {
            losses[row] = label == TRGA_IGNORE_LABEL ? 0 : NAN;
        } else {
            const float *logits = (const float *)call->inputs[0] + row * classes;
            losses[row] = (float)row_loss(call->isa, logits, classes, label, smoothing);
        }
    }
}

static void gradient_rows(const void *context, range rows, int worker) {
    (void)worker;
    const cpu_call *call = context;
    int64_t classes = last_dim(input_shape(call->node, 0));
    double smoothing = *(const float *)call->node->attributes;
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        int64_t label = ((const int64_t *)call->inputs[1])[row];
        float *dx = (float *)call->outputs[0] + row * classes;
        if (label < 0 || label >= classes) {
            for (int64_t i = 0; i < classes; i++) {
                dx[i] = label == TRGA_IGNORE_LABEL ? 0 : NAN;
            }
            continue;
        }
        double dloss = ((const float *)call->inputs[2])[row];
        const float *logits = (const float *)call->inputs[0] + row * classes;
        double sum = normalize(call->isa, dx, logits, classes).sum;
        double spread = smoothing / (double)classes;
        double at_label = dloss * (dx[label] / sum - spread - (1 - smoothing));
        call->isa->affine(dx, dx, classes, (float)(dloss / sum), (float)(-dloss * spread));
        dx[label] = (float)at_label;
    }
}

static void launch_cross_entropy(const cpu_call *call) {
    bool backward = call->node->op == &op_cross_entropy_backward;
    run_by_rows(call, input_shape(call->node, 0), backward ? gradient_rows : loss_rows);
}

const cpu_kernel cpu_cross_entropy = {.launch = launch_cross_entropy};
