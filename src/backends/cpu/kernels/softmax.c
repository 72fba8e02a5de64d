/* Softmax and cross-entropy, a row at a time. */
#include "ops/softmax.h"

#include <math.h>

#include "backends/cpu/staging.h"
#include "ops/class_terms.h"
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
static normalizer normalize(const isa *routines, float *terms, floats row, int64_t classes) {
    normalizer n = {routines->fold(FOLD_MAX, row, classes), 0};
    for (int64_t i = 0; i < classes; i += PIECE_ELEMENTS) {
        n.sum += routines->exponentiate(terms != NULL ? terms + i : NULL, floats_at(row, i), n.peak,
                                        min_i64(PIECE_ELEMENTS, classes - i), classes);
    }
    return n;
}

static int64_t last_dim(const trga_shape *shape) {
    return shape->dims[shape->rank - 1];
}

/* The plan is room for a row of a half output, before it is rounded. */
static trga_status prepare(cpu_planning *p) {
    *(scratch *)p->plan =
        scratch_for(p, output_type(p->node, 0), last_dim(input_shape(p->node, 0)));
    return TRGA_OK;
}

static float *results_for(const cpu_call *call, floats row, int worker) {
    return staged_output(row, scratch_of(call, *(const scratch *)call->plan, worker));
}

static void run_by_rows(const cpu_call *call, const trga_shape *logits, work_fn work) {
    workers_run(call->workers, shape_product(logits, 0, logits->rank - 1),
                grain_of(ELEMENT_COST * (last_dim(logits) + ROW_OVERHEAD)), work, call);
}

static void softmax_rows(const void *context, range rows, int worker) {
    const cpu_call *call = context;
    int64_t classes = last_dim(input_shape(call->node, 0));
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        floats x = floats_at(input_floats(call, 0), row * classes);
        floats y = floats_at(output_floats(call, 0), row * classes);
        float *terms = results_for(call, y, worker);
        if (call->node->op == &op_softmax) {
            double sum = normalize(call->isa, terms, x, classes).sum;
            call->isa->affine(y, terms, classes, (float)(1 / sum), 0);
        } else {
            /* In two steps, since a large peak would swallow the logarithm. */
            normalizer n = normalize(call->isa, NULL, x, classes);
            call->isa->affine(f32_floats(terms), staged_input(call->isa, x, classes, terms),
                              classes, 1, -n.peak);
            call->isa->affine(y, terms, classes, 1, (float)-log(n.sum));
        }
    }
}

static void launch_softmax(const cpu_call *call) {
    run_by_rows(call, input_shape(call->node, 0), softmax_rows);
}

const cpu_kernel cpu_softmax = {sizeof(scratch), prepare, launch_softmax, NULL};

static double row_sum(const isa *routines, floats logits, int64_t classes) {
    double sum = 0;
    for (int64_t i = 0; i < classes; i += PIECE_ELEMENTS) {
        sum += routines->fold(FOLD_SUM, floats_at(logits, i), min_i64(PIECE_ELEMENTS, classes - i));
    }
    return sum;
}

static double row_loss(const isa *routines, floats logits, int64_t classes, int64_t label,
                       double smoothing) {
    normalizer n = normalize(routines, NULL, logits, classes);
    double expected = (double)float_at(logits, label) - n.peak;
    if (smoothing > 0) {
        double mean = row_sum(routines, logits, classes) / (double)classes;
        expected = (1 - smoothing) * expected + smoothing * (mean - n.peak);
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
            floats logits = floats_at(input_floats(call, 0), row * classes);
            losses[row] = (float)row_loss(call->isa, logits, classes, label, smoothing);
        }
    }
}

static void gradient_rows(const void *context, range rows, int worker) {
    const cpu_call *call = context;
    int64_t classes = last_dim(input_shape(call->node, 0));
    double smoothing = *(const float *)call->node->attributes;
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        int64_t label = ((const int64_t *)call->inputs[1])[row];
        floats dx = floats_at(output_floats(call, 0), row * classes);
        if (label < 0 || label >= classes) {
            fill_floats(dx, classes, label == TRGA_IGNORE_LABEL ? 0 : NAN);
            continue;
        }
        double dloss = float_at(input_floats(call, 2), row);
        floats logits = floats_at(input_floats(call, 0), row * classes);
        float *terms = results_for(call, dx, worker);
        double sum = normalize(call->isa, terms, logits, classes).sum;
        double spread = smoothing / (double)classes;
        double at_label = dloss * (terms[label] / sum - spread - (1 - smoothing));
        call->isa->affine(dx, terms, classes, (float)(dloss / sum), (float)(-dloss * spread));
        set_float(dx, label, (float)at_label);
    }
}

static void launch_cross_entropy(const cpu_call *call) {
    bool backward = call->node->op == &op_cross_entropy_backward;
    run_by_rows(call, input_shape(call->node, 0), backward ? gradient_rows : loss_rows);
}

const cpu_kernel cpu_cross_entropy = {sizeof(scratch), prepare, launch_cross_entropy, NULL};

static void term_rows(const void *context, range rows, int worker) {
    (void)worker;
    const cpu_call *call = context;
    int64_t classes = last_dim(input_shape(call->node, 0));
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        int64_t label = ((const int64_t *)call->inputs[1])[row];
        floats logits = floats_at(input_floats(call, 0), row * classes);
        normalizer n = normalize(call->isa, NULL, logits, classes);
        float *terms = (float *)call->outputs[0] + row * TERM_COUNT;
        terms[TERM_SHIFT] = (float)(n.peak + log(n.sum));
        terms[TERM_CHOSEN] = label >= 0 && label < classes ? float_at(logits, label) : 0;
        terms[TERM_SUM] = (float)row_sum(call->isa, logits, classes);
    }
}

static void term_gradient_rows(const void *context, range rows, int worker) {
    const cpu_call *call = context;
    int64_t classes = last_dim(input_shape(call->node, 0));
    for (int64_t row = rows.first; row < rows.first + rows.count; row++) {
        int64_t label = ((const int64_t *)call->inputs[1])[row];
        float shift = ((const float *)call->inputs[2])[row * TERM_COUNT + TERM_SHIFT];
        const float *dterms = (const float *)call->inputs[3] + row * TERM_COUNT;
        floats dx = floats_at(output_floats(call, 0), row * classes);
        float *shares = results_for(call, dx, worker);
        (void)call->isa->exponentiate(shares, floats_at(input_floats(call, 0), row * classes),
                                      shift, classes, classes);
        bool is_own = label >= 0 && label < classes;
        float at_label =
            is_own ? dterms[TERM_SHIFT] * shares[label] + dterms[TERM_SUM] + dterms[TERM_CHOSEN]
                   : 0;
        call->isa->affine(dx, shares, classes, dterms[TERM_SHIFT], dterms[TERM_SUM]);
        if (is_own) {
            set_float(dx, label, at_label);
        }
    }
}

static void launch_class_terms(const cpu_call *call) {
    bool backward = call->node->op == &op_class_terms_backward;
    run_by_rows(call, input_shape(call->node, 0), backward ? term_gradient_rows : term_rows);
}

const cpu_kernel cpu_class_terms = {sizeof(scratch), prepare, launch_class_terms, NULL};
