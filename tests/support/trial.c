#include "support/trial.h"

#include <float.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/dtype.h"
#include "ops/elementwise.h"
#include "runtime/job.h"

/* Relative to the largest expected value, or to 1, which is the size of the terms that are summed.
 */
#define ROUNDING 2e-5
#define DIFFERENCING 4e-3

/* ---- Building ---- */

static void *take(trial *t, int64_t count, size_t size) {
    void *memory = arena_allocate(&t->memory, (size_t)count, size);
    assert_non_null(memory);
    return memory;
}

static trial_array *add_array(trial *t, bool is_input, trga_dtype dtype, trga_shape shape) {
    int *count = is_input ? &t->input_count : &t->parameter_count;
    assert_true(*count < TRIAL_MOST_ARRAYS);
    trial_array *array = is_input ? &t->inputs[*count] : &t->parameters[*count];
    *array = (trial_array){.dtype = dtype,
                           .shape = shape_resolve(&shape, (batch_dims){t->rows, t->length})};
    text_append(array->name, sizeof array->name, "%s%d", is_input ? "x" : "p", (*count)++);

    array->data = take(t, shape_elements(&array->shape), dtype_size(dtype));
    return array;
}

static trial_array *add_floats(trial *t, bool is_input, trga_shape shape, double low, double high) {
    trial_array *array = add_array(t, is_input, TRGA_F32, shape);
    for (int64_t i = 0; i < shape_elements(&array->shape); i++) {
        ((float *)array->data)[i] = rng_float(&t->rng, low, high);
    }
    return array;
}

static trga_value *add_input(trial *t, trga_shape shape, double low, double high) {
    return trga_input(t->graph, add_floats(t, true, shape, low, high)->name, TRGA_F32, shape);
}

trga_value *trial_operand(trial *t, trga_shape shape, double low, double high) {
    if (shape.rank == 0 || shape.dims[0] != TRGA_BATCH) {
        const char *name = add_floats(t, false, shape, low, high)->name;
        return trga_parameter(t->graph, name, shape, TRGA_INIT_CONSTANT, 0);
    }
    /* A parameter of rank 4 is channels-last and makes the sum so; one of rank 3 does not. */
    trga_shape shift = shape_without(&shape, 0);
    shift = shape_resolve(&shift, (batch_dims){1, 1});
    shift = rng_one_in(&t->rng, 2) ? shape_with(&shift, 0, 1) : shift;
    trga_value *x = add_input(t, shape, low, high);
    x = trga_add(x, trial_operand(t, shift, 0, 0));
    /* In mixed precision most operands are half, so that kernels meet every mixture. */
    return (t->rng.seed + (uint64_t)t->input_count) % 5 != 0 ? emit_unary(&op_cast, x) : x;
}

static trga_value *add_integers(trial *t, trga_shape shape, int64_t count, bool are_labels) {
    trial_array *array = add_array(t, true, TRGA_I64, shape);
    for (int64_t i = 0; i < shape_elements(&array->shape); i++) {
        bool ignored = are_labels && i > 0 && rng_one_in(&t->rng, 4);
        ((int64_t *)array->data)[i] = ignored ? TRGA_IGNORE_LABEL : rng_int(&t->rng, 0, count - 1);
    }
    return trga_input(t->graph, array->name, TRGA_I64, shape);
}

trga_value *trial_labels(trial *t, trga_shape shape, int64_t classes) {
    return add_integers(t, shape, classes, true);
}

trga_value *trial_ids(trial *t, trga_shape shape, int64_t count) {
    return add_integers(t, shape, count, false);
}

trga_value *trial_bytes(trial *t, trga_shape shape) {
    trial_array *array = add_array(t, true, TRGA_U8, shape);
    for (int64_t i = 0; i < shape_elements(&array->shape); i++) {
        ((uint8_t *)array->data)[i] = (uint8_t)rng_int(&t->rng, 0, UINT8_MAX);
    }
    trga_value *x = trga_input(t->graph, array->name, TRGA_I64, shape);
    assert_non_null(x);
    /* The builder offers no such input; only a pass makes one. */
    x->type.dtype = t->graph->inputs[t->graph->input_count - 1].info.dtype = TRGA_U8;
    return x;
}

void trial_adopt_layers(trial *t) {
    for (int i = t->parameter_count; i < t->graph->parameter_count; i++) {
        const variable *v = &t->graph->parameters[i];
        bool constant = v->init == TRGA_INIT_CONSTANT;
        double reach = constant ? 0.5 : 2 * v->scale;
        double centre = constant ? v->scale : 0;
        trial_array *array = add_floats(t, false, v->info.shape, centre - reach, centre + reach);
        array->has_no_gradient =
            v->info.is_statistic || (t->frozen != NULL && fnmatch(t->frozen, v->info.name, 0) == 0);
        array->name[0] = '\0';
        text_append(array->name, sizeof array->name, "%s", v->info.name);
    }
}

/* `y` with the batch as its first dimension, as an output needs it. */
static trga_value *by_rows(trial *t, trga_value *y) {
    trga_shape shape = trga_value_shape(y);
    int axis = shape_batch_axis(&shape);
    if (axis >= 0) {
        y = trga_transpose(y, 0, axis);
        return shape.dims[axis] == TRGA_BATCH ? y : trga_reshape(y, TRGA_SHAPE(TRGA_BATCH, -1));
    }
    trga_shape column = shape_with(&shape, 0, TRGA_BATCH);
    for (axis = 1; axis < column.rank; axis++) {
        column.dims[axis] = 1;
    }
    return trga_add(y, add_input(t, column, 0, 0));
}

void trial_begin(trial *t, const char *name, trial_case build, uint64_t seed) {
    *t = (trial){.name = name, .rng = {seed, 0}, .recipe = TRGA_RECIPE_SGD, .steps = 1};
    t->rows = rng_int(&t->rng, 1, 7);
    t->recipe.lr = 1;
    assert_ok(trga_graph_create(&t->graph));
    trga_value *y = by_rows(t, build(t));
    assert_ok(trga_graph_status(t->graph));
    trga_output(y, "y");
    trga_loss(
        trga_sum(trga_mul(y, add_input(t, trga_value_shape(y), -1, 1)), TRGA_ALL_AXES, false));
    t->recipe.batch_size = t->rows;
    t->recipe.loss_scale = seed % 2 == 0 ? 1 : 4;
}

void trial_end(trial *t) {
    trga_graph_free(t->graph);
    arena_release(&t->memory);
}

/* ---- Coverage ---- */

static struct {
    const op *operation;
    bool differentiated;
} covered[512];

static int cover(const op *operation) {
    int i = 0;
    while (covered[i].operation != NULL && covered[i].operation != operation) {
        i++;
    }
    return i;
}

static void note_graph(trial *t, const graph *g) {
    bool *varies = take(t, g->value_count, sizeof(bool));
    for (const node *n = g->first; n != NULL; n = n->next) {
        for (int i = 0; n->op->gradient != NULL && i < n->input_count; i++) {
            varies[n->outputs[0]->id] |= n->inputs[i]->trainable || varies[n->inputs[i]->id];
        }
        int entry = cover(n->op);
        covered[entry].operation = n->op;
        covered[entry].differentiated |= n->phase == PHASE_FORWARD && varies[n->outputs[0]->id];
    }
}

bool trials_used(const op *operation) {
    return covered[cover(operation)].operation != NULL;
}

bool trials_differentiated(const op *operation) {
    return covered[cover(operation)].differentiated;
}

/* ---- Running ---- */

/* In half precision, a few units in the last place. */
static double rounding_of(const trial_setup *setup) {
    const double by_precision[] = {[TRGA_PRECISION_FP32] = ROUNDING,
                                   [TRGA_PRECISION_TF32] = 0x1p-8,
                                   [TRGA_PRECISION_BF16] = 0x1p-5,
                                   [TRGA_PRECISION_FP16] = 0x1p-8};
    return by_precision[setup->precision];
}

static double magnitude(const float *values, int64_t count) {
    float largest = 1;
    for (int64_t i = 0; i < count; i++) {
        largest = fmaxf(largest, fabsf(values[i]));
    }
    return largest;
}

static void compare(const char *where, const char *what, const float *actual, const float *expected,
                    int64_t count, double scale) {
    for (int64_t i = 0; i < count; i++) {
        if (!(fabs((double)actual[i] - expected[i]) <= ROUNDING * scale)) {
            fail_msg("%s: %s %" PRId64 " is %.9g, not %.9g", where, what, i, actual[i],
                     expected[i]);
        }
    }
}

typedef struct placed {
    trga_model *model;
    trga_tensor *batch[TRIAL_MOST_ARRAYS];
} placed;

static trga_tensor *tensor_of(const trial_array *array, const trga_model *model) {
    trga_tensor *tensor = NULL;
    assert_ok(trga_tensor_create(&tensor, trga_model_device(model, 0), array->dtype, array->shape,
                                 array->data));
    return tensor;
}

static void set_parameter(const placed *p, const trial_array *array) {
    trga_tensor *tensor = tensor_of(array, p->model);
    assert_ok(trga_model_set(p->model, array->name, tensor));
    trga_tensor_free(tensor);
}

static trga_status move_model(trga_model *model, const trial_setup *setup) {
    return trga_model_to(
        model, setup->devices,
        TRGA_OPTIONS(trga_device_options, .threads = setup->threads,
                     .micro_batches = setup->micro_batches, .timeout = 60,
                     .local_batch_norm = setup->local_batch_norm, .recompute = setup->recompute,
                     .tensor_parallel = setup->tensor_parallel,
                     .pipeline_parallel = setup->pipeline_parallel, .zero = setup->zero));
}

bool trial_can_divide(const trial *t, const trial_setup *setup) {
    trga_model *model = NULL;
    assert_ok(trga_model_create(&model, t->graph, NULL));
    bool can = move_model(model, setup) == TRGA_OK;
    if (!can) {
        assert_message(", use --tp ");
    }
    trga_model_free(model);
    return can;
}

static placed place(const trial *t, const trial_setup *setup) {
    placed p = {0};
    assert_ok(trga_model_create(&p.model, t->graph, NULL));
    assert_ok(move_model(p.model, setup));
    assert_ok(trga_model_set_precision(
        p.model, setup->precision, TRGA_OPTIONS(trga_precision_options, .level = setup->level)));
    if (t->frozen != NULL) {
        assert_ok(trga_model_freeze(p.model, t->frozen));
    }
    for (int i = 0; i < t->parameter_count; i++) {
        set_parameter(&p, &t->parameters[i]);
    }
    for (int i = 0; i < t->input_count; i++) {
        p.batch[i] = tensor_of(&t->inputs[i], p.model);
    }
    return p;
}

static void unplace(placed *p) {
    for (int i = 0; i < TRIAL_MOST_ARRAYS; i++) {
        trga_tensor_free(p->batch[i]);
    }
    trga_model_free(p->model);
}

static void read_output(outcome *result, trial *t, const placed *p) {
    trga_tensor *y = NULL;
    assert_ok(trga_model_predict(&y, 1, p->model, p->batch, t->input_count, NULL));
    result->output_count = (int64_t)(trga_tensor_bytes(y) / sizeof(float));
    result->output = take(t, result->output_count, sizeof(float));
    assert_ok(trga_tensor_read(y, result->output, trga_tensor_bytes(y)));
    trga_tensor_free(y);
}

static void note_prediction(trial *t, const trga_model *model) {
    note_graph(t, model->predict->stages->pieces[model->predict->use.micro_batches == 1][1]);
    if (model->predict->stages->setup != NULL) {
        note_graph(t, model->predict->stages->setup);
    }
}

/* The spy holds each kernel that gives bytes to its very bits. */
static void check_quantized(const outcome *result, trial *t, const placed *p) {
    trga_field fields[TRIAL_MOST_ARRAYS];
    for (int i = 0; i < t->input_count; i++) {
        const trial_array *x = &t->inputs[i];
        fields[i] = (trga_field)TRGA_FIELD(.name = x->name, .dtype = x->dtype,
                                           .shape = shape_without(&x->shape, 0), .data = x->data);
    }
    trga_dataset *data = NULL;
    assert_ok(trga_dataset_from_arrays(&data, fields, t->input_count, t->rows));
    bool is_static = t->rng.seed % 3 != 0 && !partition_divides(p->model->partition);
    placed small = *p;
    assert_ok(trga_model_quantize(
        &small.model, p->model,
        TRGA_OPTIONS(trga_quantize_options, .calibration = is_static ? data : NULL,
                     .mode = is_static ? TRGA_QUANTIZE_STATIC : TRGA_QUANTIZE_DYNAMIC)));
    outcome rough = {0};
    read_output(&rough, t, &small);
    note_prediction(t, small.model);
    compare(t->name, "INT8 output", rough.output, result->output, result->output_count,
            0x1p-4 / ROUNDING * magnitude(result->output, result->output_count));
    trga_model_free(small.model);
    trga_dataset_free(data);
}

/* Generates the first sample's output, in chunks of 1, 2, 3... positions. */
static void check_generation(const outcome *result, trial *t, const placed *p, double rounding) {
    job *j = NULL;
    assert_ok(job_create(&j, p->model,
                         &(job_use){.purpose = PURPOSE_GENERATE, .cache_capacity = t->length + 3}));
    note_graph(t, j->stages->pieces[1][1]);
    int64_t features = result->output_count / t->rows / t->length;
    trga_tensor *y = NULL;
    assert_ok(trga_tensor_create(&y, trga_model_device(p->model, 0), TRGA_F32,
                                 TRGA_SHAPE(t->length, features), NULL));
    float *actual = take(t, t->length * features, sizeof(float));
    for (int64_t first = 0, chunk = 1; first < t->length; first += chunk++) {
        const void *inputs[TRIAL_MOST_ARRAYS];
        for (int i = 0; i < t->input_count; i++) {
            const trial_array *x = &t->inputs[i];
            inputs[i] =
                (char *)x->data +
                (size_t)(first * shape_product(&x->shape, 2, x->shape.rank)) * dtype_size(x->dtype);
        }
        int64_t count = min_i64(chunk, t->length - first);
        assert_ok(job_run(
            j,
            &(feed){.size = {1, count}, .host = inputs, .outputs = &y, .first_position = first}));
        assert_ok(trga_tensor_read(y, actual, trga_tensor_bytes(y)));
        compare(t->name, "generated output", actual, result->output + first * features,
                count * features,
                rounding / ROUNDING * magnitude(result->output, result->output_count));
    }
    trga_tensor_free(y);
    job_free(j);
}

static void read_moves(outcome *result, trial *t, const placed *p) {
    for (int i = 0; i < t->parameter_count; i++) {
        result->move_count += shape_elements(&t->parameters[i].shape);
    }
    float *move = result->moves = take(t, result->move_count, sizeof(float));
    for (const trial_array *array = t->parameters; array < t->parameters + t->parameter_count;
         array++) {
        trga_tensor *after = NULL;
        assert_ok(trga_model_get(&after, p->model, array->name));
        assert_ok(trga_tensor_read(after, move, trga_tensor_bytes(after)));
        for (int64_t i = 0; i < shape_elements(&array->shape); i++, move++) {
            *move = ((const float *)array->data)[i] - *move;
        }
        trga_tensor_free(after);
    }
}

bool trial_run(outcome *result, trial *t, const trial_setup *setup) {
    *result = (outcome){0};
    placed p = place(t, setup);
    trga_trainer *trainer = NULL;
    trga_status status = trga_trainer_create(&trainer, p.model, &t->recipe);
    if (status == TRGA_ERROR_UNSUPPORTED && setup->micro_batches > 1) {
        assert_message("cannot be cut into micro-batches");
        unplace(&p);
        return false;
    }
    assert_ok(status);
    note_graph(t, p.model->definition->graph);
    note_graph(t, p.model->jobs->stages->pieces[setup->micro_batches <= 1][1]);
    read_output(result, t, &p);
    note_prediction(t, p.model);
    if (t->quantizes && setup->precision == TRGA_PRECISION_FP32) {
        check_quantized(result, t, &p);
    }
    if (t->generates) {
        check_generation(result, t, &p, rounding_of(setup));
    }
    trga_step_result step = TRGA_INIT(trga_step_result);
    for (int i = 0; i < t->steps; i++) {
        assert_ok(trga_trainer_step(&step, trainer, p.batch, t->input_count));
    }
    result->loss = step.loss;
    result->grad_norm = step.grad_norm;
    read_moves(result, t, &p);
    trga_trainer_free(trainer);
    unplace(&p);
    return true;
}

/* ---- Comparing ---- */

bool trial_compare(trial *t, const outcome *expected, const trial_setup *setup) {
    outcome actual;
    if (!trial_run(&actual, t, setup)) {
        return false;
    }
    char where[200] = "";
    text_append(where, sizeof where,
                "%s, seed %" PRIu64
                ", on %s with %d threads and %d micro-batches, tp %d, pp %d, zero %d",
                t->name, t->rng.seed, setup->devices, setup->threads, setup->micro_batches,
                setup->tensor_parallel, setup->pipeline_parallel, setup->zero);
    double outputs = magnitude(expected->output, expected->output_count);
    assert_int_equal(actual.output_count, expected->output_count);
    compare(where, "output", actual.output, expected->output, expected->output_count, outputs);
    compare(where, "move", actual.moves, expected->moves, expected->move_count,
            magnitude(expected->moves, expected->move_count));
    compare(where, "loss", &(float){(float)actual.loss}, &(float){(float)expected->loss}, 1,
            fmax(fabs(expected->loss), outputs * sqrt((double)expected->output_count)));
    compare(where, "norm", &(float){(float)actual.grad_norm}, &(float){(float)expected->grad_norm},
            1, fmax(expected->grad_norm, 1));
    return true;
}

bool trial_compare_half(trial *t, const outcome *expected, const trial_setup *setup) {
    outcome actual;
    assert_true(trial_run(&actual, t, setup));
    double coarser = rounding_of(setup) / ROUNDING;
    char where[200] = "";
    text_append(where, sizeof where, "%s, seed %" PRIu64 ", on %s in precision %d", t->name,
                t->rng.seed, setup->devices, (int)setup->precision);
    compare(where, "output", actual.output, expected->output, expected->output_count,
            coarser * magnitude(expected->output, expected->output_count));
    double tolerance = rounding_of(setup) * magnitude(expected->moves, expected->move_count);
    bool near = true;
    for (int64_t i = 0; i < expected->move_count; i++) {
        assert_true(isfinite(actual.moves[i]));
        near = near && fabs((double)actual.moves[i] - expected->moves[i]) <= tolerance;
    }
    return near;
}

/* The loss of step 1, with its dropout masks, if one element were `number`. */
static double loss_with(const trial *t, const placed *p, const trial_array *array, int64_t index,
                        float number) {
    float *element = (float *)array->data + index;
    float kept = *element;
    *element = number;
    set_parameter(p, array);
    p->model->batches_consumed = 0;
    trga_recipe frozen = t->recipe;
    frozen.lr = 0;
    trga_trainer *trainer = NULL;
    trga_step_result step = TRGA_INIT(trga_step_result);
    assert_ok(trga_trainer_create(&trainer, p->model, &frozen));
    assert_ok(trga_trainer_step(&step, trainer, p->batch, t->input_count));
    trga_trainer_free(trainer);
    *element = kept;
    set_parameter(p, array);
    return step.loss;
}

static double slope(const trial *t, const placed *p, const trial_array *array, int64_t index,
                    float h) {
    float x = ((const float *)array->data)[index];
    float high = x + h;
    float low = x - h;
    return (loss_with(t, p, array, index, high) - loss_with(t, p, array, index, low)) /
           (high - low);
}

int trial_check_gradients(trial *t, const outcome *result) {
    enum { SAMPLES = 3 };
    const float h = 1.0F / 128;
    double tolerance = DIFFERENCING * magnitude(result->moves, result->move_count) +
                       FLT_EPSILON * fabs(result->loss) / h;
    placed p = place(t, &(trial_setup){.devices = "reference"});
    int checked = 0;
    const float *gradient = result->moves;
    for (const trial_array *array = t->parameters; array < t->parameters + t->parameter_count;
         array++) {
        int64_t count = shape_elements(&array->shape);
        for (int sample = 0; !array->has_no_gradient && sample < SAMPLES && sample < count;
             sample++) {
            int64_t index = rng_int(&t->rng, 0, count - 1);
            double coarse = slope(t, &p, array, index, h);
            double fine = slope(t, &p, array, index, h / 4);
            if (fabs(coarse - fine) > tolerance / 8) {
                continue;
            }
            if (!(fabs(gradient[index] - coarse) <= tolerance)) {
                fail_msg("%s, seed %" PRIu64 ": the gradient of %s[%" PRId64
                         "] is %g, but its slope %g",
                         t->name, t->rng.seed, array->name, index, gradient[index], coarse);
            }
            checked++;
        }
        gradient += count;
    }
    unplace(&p);
    return checked;
}
