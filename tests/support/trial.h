/* A trial: a small seeded model with its data, to be run in different ways and compared.
 *
 * A case builds a value from operands. The trial makes that value the model's output, and its dot
 * product with random weights the loss. A run predicts, trains, and records the output, the loss,
 * the gradient norm and how the parameters moved, which at the default rate of 1 is the gradient.
 */
#ifndef TRIGA_TESTS_TRIAL_H
#define TRIGA_TESTS_TRIAL_H

#include "graph/op.h"
#include "support/random.h"
#include "support/testing.h"

enum { TRIAL_MOST_ARRAYS = 64 };

typedef struct trial_array {
    char name[32];
    bool has_no_gradient;
    trga_dtype dtype;
    trga_shape shape; /* with the trial's rows for the batch */
    void *data;
} trial_array;

typedef struct trial {
    const char *name;
    rng rng;
    trga_graph *graph;
    int64_t rows;
    int64_t length;     /* of TRGA_SEQUENCE, for a case to set before it makes operands */
    bool generates;     /* its output must also come out of a cache, a few positions at a time */
    bool quantizes;     /* and, roughly, out of its INT8 twins */
    trga_recipe recipe; /* a case may change these three */
    int steps;
    const char *frozen; /* a pattern, or NULL */
    trial_array inputs[TRIAL_MOST_ARRAYS];
    trial_array parameters[TRIAL_MOST_ARRAYS];
    int input_count;
    int parameter_count;
    arena memory;
} trial;

typedef trga_value *(*trial_case)(trial *t);

void trial_begin(trial *t, const char *name, trial_case build, uint64_t seed);
void trial_end(trial *t);

/* Random values from `low` to `high` that have a gradient. The shape may begin with TRGA_BATCH. */
trga_value *trial_operand(trial *t, trga_shape shape, double low, double high);

/* Labels of a shape that begins with TRGA_BATCH, some of them ignored. */
trga_value *trial_labels(trial *t, trga_shape shape, int64_t classes);

/* I64 values below `count`, of a shape that begins with TRGA_BATCH. */
trga_value *trial_ids(trial *t, trga_shape shape, int64_t count);

/* U8 values, likewise. */
trga_value *trial_bytes(trial *t, trga_shape shape);

/* Gives the parameters that layers have added to the graph values like any other operand's. */
void trial_adopt_layers(trial *t);

typedef struct trial_setup {
    const char *devices;
    int threads;
    int micro_batches;
    bool local_batch_norm;
    bool recompute;
    trga_precision precision;
    trga_level level;
    int tensor_parallel, pipeline_parallel, zero;
} trial_setup;

typedef struct outcome {
    float *output;
    float *moves; /* of all the parameters, one after another: before less after */
    int64_t output_count;
    int64_t move_count;
    double loss;
    double grad_norm;
} outcome;

/* Whether the model has the weights and layers for the setup's grid. */
bool trial_can_divide(const trial *t, const trial_setup *setup);

/* False if the model was refused because it cannot be cut into micro-batches. */
bool trial_run(outcome *result, trial *t, const trial_setup *setup);

/* Runs it in this way too, and fails the test unless that gives `expected`. Returns as trial_run.
 */
bool trial_compare(trial *t, const outcome *expected, const trial_setup *setup);

/* Runs it in a half precision, and fails the test unless its output is `expected`'s to that
 * precision's rounding. Returns whether its moves are too. */
bool trial_compare_half(trial *t, const outcome *expected, const trial_setup *setup);

/* Holds some elements of each gradient to finite differences of the reference back end's loss.
 * Returns how many; it passes over those that lie beside a kink. */
int trial_check_gradients(trial *t, const outcome *result);

/* Whether any trial so far has had the op in a graph that it trained, or in that graph's forward
 * pass with a gradient flowing back through it. */
bool trials_used(const op *operation);
bool trials_differentiated(const op *operation);

#endif
