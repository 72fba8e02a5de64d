/* Whole models train on one GPU and on two, in FP32 and FP16, as they do on the reference back end.
 * The first step is launched, the second recorded, and the third replayed on another batch. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "base/shape.h"
#include "base/text.h"
#include "runtime/model.h"
#include "support/gpus.h"
#include "support/models.h"

enum { STEPS = 3, ROWS = 5, TOKENS = 6, WORDS = 256, MOST_INPUTS = 4 };

typedef struct subject {
    const char *name; /* of a built-in model, unless there is `build` */
    const char *config;
    void (*build)(trga_graph *g);
    bool is_text;
} subject;

static trga_value *unit(trga_value *x, const char *name, int64_t channels, int side, int stride) {
    short_text norm = {""};
    text_append(norm.chars, sizeof norm.chars, "%s_norm", name);
    x = trga_conv2d(x, name, channels, side,
                    TRGA_OPTIONS(trga_conv2d_options, .stride = {stride, stride},
                                 .padding = {side / 2, side / 2}, .no_bias = true));
    return trga_batch_norm(x, norm.chars, NULL);
}

/* ResNet's stem, a basic block, and a bottleneck that halves the image. */
static void build_resnet(trga_graph *g) {
    trga_value *x = trga_input(g, "image", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 3, 24, 24));
    trga_value *label = trga_target(g, "label", TRGA_I64, TRGA_SHAPE(TRGA_BATCH));
    x = trga_max_pool2d(trga_relu(unit(x, "stem", 16, 7, 2)), 3,
                        TRGA_OPTIONS(trga_pool2d_options, .stride = {2, 2}, .padding = {1, 1}));
    x = trga_relu(trga_add(unit(trga_relu(unit(x, "a1", 16, 3, 1)), "a2", 16, 3, 1), x));
    trga_value *y = trga_relu(unit(trga_relu(unit(x, "b1", 8, 1, 1)), "b2", 8, 3, 2));
    y = unit(y, "b3", 32, 1, 1);
    x = trga_relu(trga_add(y, unit(x, "shortcut", 32, 1, 2)));
    x = trga_linear(trga_flatten(trga_adaptive_avg_pool2d(x, 1, 1), 1), "fc", 10, NULL);
    trga_output(x, "logits");
    trga_loss(trga_cross_entropy(x, label, NULL));
}

static const subject subjects[] = {
    {"lenet", NULL, NULL, false},
    {"resnet", NULL, build_resnet, false},
    {"bert-tiny", "{\"hidden_dropout_prob\": 0.1}", NULL, true},
    {"gpt2-tiny", "{\"attn_pdrop\": 0.1}", NULL, true},
};

/* ---- A run ---- */

typedef struct run {
    trga_step_result steps[STEPS];
    float *moves; /* of every parameter and statistic */
    int64_t count;
} run;

static int64_t integer_for(const trga_model *model, const char *input, int64_t index, rng *r) {
    if (strcmp(input, "attention_mask") == 0) {
        return index % TOKENS < TOKENS - index / TOKENS % 3;
    }
    if (strcmp(input, "labels") == 0 && rng_one_in(r, 5)) {
        return TRGA_IGNORE_LABEL;
    }
    int64_t count = strcmp(input, "token_type_ids") == 0 ? 2
                    : strcmp(input, "label") == 0        ? trga_model_class_count(model)
                                                         : WORDS;
    return rng_int(r, 0, count - 1);
}

static trga_tensor *random_input(const trga_model *model, const trga_tensor_info *info, rng *r) {
    trga_shape shape = shape_resolve(&info->shape, (batch_dims){ROWS, TOKENS});
    void *data = test_malloc((size_t)shape_elements(&shape) * sizeof(int64_t));
    for (int64_t i = 0; i < shape_elements(&shape); i++) {
        if (info->dtype == TRGA_F32) {
            ((float *)data)[i] = rng_float(r, -1, 1);
        } else {
            ((int64_t *)data)[i] = integer_for(model, info->name, i, r);
        }
    }
    trga_tensor *tensor = make_tensor(trga_model_device(model, 0), info->dtype, shape, data);
    test_free(data);
    return tensor;
}

static float *read_weights(int64_t *count, trga_model *model) {
    *count = 0;
    for (int i = 0; trga_model_parameter(model, i) != NULL; i++) {
        *count += shape_elements(&trga_model_parameter(model, i)->shape);
    }
    float *weights = test_malloc((size_t)*count * sizeof(float));
    float *next = weights;
    for (int i = 0; trga_model_parameter(model, i) != NULL; i++) {
        assert_ok(model_read_parameter(model, i, next));
        next += shape_elements(&trga_model_parameter(model, i)->shape);
    }
    return weights;
}

static trga_recipe recipe_for(const subject *s, trga_precision precision) {
    trga_recipe recipe = s->is_text ? (trga_recipe)TRGA_RECIPE_ADAMW : (trga_recipe)TRGA_RECIPE_SGD;
    recipe.batch_size = ROWS;
    recipe.seq_len = s->is_text ? TOKENS : 0;
    recipe.lr = s->is_text ? 1e-3 : 1e-2;
    recipe.momentum = s->is_text ? 0 : 0.9;
    recipe.epsilon = s->is_text ? 1e-4 : 0; /* or Adam makes whole steps of rounding errors */
    recipe.clip_norm = s->is_text ? 1 : 0;
    recipe.warmup_steps = STEPS;
    recipe.loss_scale = precision == TRGA_PRECISION_FP16 ? 256 : 0;
    return recipe;
}

static run train(const subject *s, const char *devices, trga_precision precision) {
    trga_model *model = s->build != NULL ? make_model(s->build, "cpu", 0) : NULL;
    if (model == NULL) {
        assert_ok(trga_model_open(&model, s->name,
                                  TRGA_OPTIONS(trga_model_options, .config = s->config)));
    }
    assert_ok(trga_model_to(model, devices, NULL));
    assert_ok(trga_model_set_precision(model, precision, NULL));
    run result = {0};
    float *before = read_weights(&result.count, model);
    trga_recipe recipe = recipe_for(s, precision);
    trga_trainer *trainer = NULL;
    assert_ok(trga_trainer_create(&trainer, model, &recipe));
    rng r = {1, 0};
    for (trga_step_result *step = result.steps; step < result.steps + STEPS; step++) {
        trga_tensor *batch[MOST_INPUTS];
        int count = 0;
        for (; trga_model_input(model, count) != NULL; count++) {
            batch[count] = random_input(model, trga_model_input(model, count), &r);
        }
        step->size = sizeof *step;
        assert_ok(trga_trainer_step(step, trainer, batch, count));
        assert_int_equal(step->skipped_steps, 0);
        while (count > 0) {
            trga_tensor_free(batch[--count]);
        }
    }
    trga_trainer_free(trainer);
    result.moves = read_weights(&result.count, model);
    for (int64_t i = 0; i < result.count; i++) {
        result.moves[i] -= before[i];
    }
    test_free(before);
    trga_model_free(model);
    return result;
}

/* ---- Comparing ---- */

/* Relative. FP16 rounds to 5e-4, and a rounding that crosses a kink moves a whole gradient. */
typedef struct tolerance {
    double loss, grad_norm, moves;
} tolerance;

static void compare(const run *actual, const run *expected, tolerance allowed) {
    for (int i = 0; i < STEPS; i++) {
        assert_close(actual->steps[i].loss, expected->steps[i].loss, allowed.loss);
        assert_close(actual->steps[i].grad_norm, expected->steps[i].grad_norm, allowed.grad_norm);
        assert_close(actual->steps[i].lr, expected->steps[i].lr, 1e-12);
    }
    double errors = 0;
    double squares = 0;
    for (int64_t i = 0; i < expected->count; i++) {
        errors += pow((double)actual->moves[i] - expected->moves[i], 2);
        squares += pow(expected->moves[i], 2);
    }
    assert_close(1 + sqrt(errors / squares), 1, allowed.moves);
}

static void check(const subject *s, trga_precision precision, tolerance allowed) {
    const char *const placements[] = {"cuda:0", "cuda:0-1"};
    run expected = train(s, "reference", precision);
    for (int i = 0; i < min_i64(gpu_count(), COUNT_OF(placements)); i++) {
        print_message("%s on %s\n", s->name, placements[i]);
        run actual = train(s, placements[i], precision);
        compare(&actual, &expected, allowed);
        test_free(actual.moves);
    }
    test_free(expected.moves);
}

static void in_fp32(void **state) {
    check(*state, TRGA_PRECISION_FP32, (tolerance){1e-4, 1e-4, 1e-3});
}

static void in_fp16(void **state) {
    check(*state, TRGA_PRECISION_FP16, (tolerance){2e-3, 1e-2, 5e-2});
}

int main(int argc, char **argv) {
    struct CMUnitTest tests[2 * COUNT_OF(subjects)];
    short_text names[COUNT_OF(tests)] = {0};
    for (int i = 0; i < COUNT_OF(tests); i++) {
        text_append(names[i].chars, sizeof names[i].chars, "%s_in_%s", subjects[i / 2].name,
                    i % 2 == 0 ? "fp32" : "fp16");
        tests[i] = (struct CMUnitTest){names[i].chars, i % 2 == 0 ? in_fp32 : in_fp16, NULL, NULL,
                                       (void *)&subjects[i / 2]};
    }
    cmocka_set_test_filter(argc > 1 ? argv[1] : NULL);
    gpus_install();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
