/* The built-in models give the same result on every grid. The large ones, and all under a
 * sanitizer, run on only some of the grids unless TRIGA_ALL_GRIDS is set. */
#include <stdlib.h>

#include "base/numbers.h"
#include "ops/parts.h"
#include "runtime/job.h"
#include "support/models.h"
#include "support/random.h"

enum { STEPS = 3, ROWS = 6, LENGTH = 8, MOST_INPUTS = 4 };

typedef struct subject {
    const char *name;
    trga_model_options options;
    bool amplifies_rounding; /* as a deep ReLU network with batch norm does */
} subject;

static const subject lenet = {"lenet", {.size = sizeof(trga_model_options)}, false};
static const subject alexnet = {
    "alexnet", {sizeof(trga_model_options), .input_shape = {3, {3, 63, 63}}, .outputs = 10}, false};
static const subject resnet = {
    "resnet18", {sizeof(trga_model_options), .input_shape = {3, {3, 40, 40}}, .outputs = 10}, true};
static const subject bert = {
    "bert-tiny",
    {sizeof(trga_model_options), .task = TRGA_TASK_MLM,
     .config = "{\"hidden_dropout_prob\": 0.1, \"attention_probs_dropout_prob\": 0.1}"},
    false};
static const subject gpt2 = {
    "gpt2-tiny",
    {sizeof(trga_model_options),
     .config = "{\"embd_pdrop\": 0.1, \"attn_pdrop\": 0.1, \"resid_pdrop\": 0.1}"},
    false};

static trga_model *open_on(const subject *s, grid size, int zero) {
    char devices[16] = "";
    text_append(devices, sizeof devices, "cpu:0-%d", grid_ranks(size) - 1);
    trga_model *model = NULL;
    assert_ok(trga_model_open(&model, s->name, &s->options));
    assert_ok(trga_model_to(model, devices,
                            TRGA_OPTIONS(trga_device_options, .threads = 1,
                                         .micro_batches = s->amplifies_rounding ? 2 : 3,
                                         .tensor_parallel = size.tensor,
                                         .pipeline_parallel = size.pipeline, .zero = zero)));
    return model;
}

static trga_tensor *random_input(const port *input, rng *r) {
    trga_shape shape = shape_resolve(&input->info.shape, (batch_dims){ROWS, LENGTH});
    int64_t count = shape_elements(&shape);
    int64_t *data = calloc((size_t)count, sizeof *data);
    for (int64_t i = 0; i < count; i++) {
        if (input->info.dtype == TRGA_F32) {
            ((float *)data)[i] = rng_float(r, -1, 1);
        } else {
            data[i] =
                input->class_count > 0 ? rng_int(r, 0, input->class_count - 1) : !rng_one_in(r, 5);
        }
    }
    trga_tensor *tensor = make_tensor("cpu:0", input->info.dtype, shape, data);
    free(data);
    return tensor;
}

typedef struct history {
    trga_step_result steps[STEPS];
} history;

/* Where rounding is amplified, the rate is so small that each step starts from nearly the same
 * state. */
static history train(trga_model *model, const subject *s) {
    trga_recipe recipe = TRGA_RECIPE_SGD;
    recipe.batch_size = ROWS;
    recipe.lr = s->amplifies_rounding ? 1e-4 : 0.05;
    recipe.momentum = 0.9;
    recipe.weight_decay = 0.01;
    recipe.clip_norm = 0.25;
    trga_trainer *trainer = NULL;
    assert_ok(trga_trainer_create(&trainer, model, &recipe));
    history h;
    rng r = {.seed = 7};
    const definition *d = model->definition;
    for (int step = 0; step < STEPS; step++) {
        trga_tensor *batch[MOST_INPUTS];
        for (int i = 0; i < d->input_count; i++) {
            batch[i] = random_input(&d->inputs[i], &r);
        }
        h.steps[step] = (trga_step_result)TRGA_INIT(trga_step_result);
        assert_ok(trga_trainer_step(&h.steps[step], trainer, batch, d->input_count));
        for (int i = 0; i < d->input_count; i++) {
            trga_tensor_free(batch[i]);
        }
    }
    trga_trainer_free(trainer);
    return h;
}

static void check_grids(const subject *s, int one_in) {
    static const grid sizes[] = {{2, 1, 1}, {1, 2, 1}, {1, 1, 2}, {3, 1, 1}, {1, 3, 1},
                                 {1, 1, 3}, {4, 1, 1}, {1, 4, 1}, {1, 1, 4}, {2, 2, 1},
                                 {2, 1, 2}, {1, 2, 2}, {2, 2, 2}};
    if (getenv("TRIGA_ALL_GRIDS") != NULL) {
        one_in = 1;
    } else if (TRIGA_SANITIZED && one_in > 1) {
        skip();
    } else if (TRIGA_SANITIZED) {
        one_in = 5;
    }
    trga_model *start = open_on(s, (grid){1, 1, 1}, 0);
    trga_model *one = open_on(s, (grid){1, 1, 1}, 0);
    history expected = train(one, s);
    double moved = weight_distance(one, start);
    int turn = 0;
    for (const grid *size = sizes; size < sizes + COUNT_OF(sizes); size++) {
        for (int zero = 0; zero <= (size->data > 1 ? 3 : 0); zero++) {
            if (turn++ % one_in != 28 % one_in) {
                continue;
            }
            print_message("%s on %d x %d x %d, ZeRO %d\n", s->name, size->data, size->tensor,
                          size->pipeline, zero);
            trga_model *many = open_on(s, *size, zero);
            history actual = train(many, s);
            for (int step = 0; step < STEPS; step++) {
                assert_true(expected.steps[step].grad_norm > 0.25); /* so that it is clipped */
                assert_close(actual.steps[step].loss, expected.steps[step].loss, 1e-4);
                assert_close(actual.steps[step].grad_norm, expected.steps[step].grad_norm,
                             s->amplifies_rounding ? 2e-3 : 1e-4);
            }
            assert_true(weight_distance(one, many) < fmin(1e-4, moved / 20));
            trga_model_free(many);
        }
    }
    trga_model_free(start);
    trga_model_free(one);
}

TEST(lenet_agrees_on_every_grid) {
    check_grids(&lenet, 1);
}

TEST(bert_agrees_on_every_grid) {
    check_grids(&bert, 1);
}

TEST(gpt2_agrees_on_every_grid) {
    check_grids(&gpt2, 1);
}

TEST(resnet_agrees_on_grids) {
    check_grids(&resnet, 13);
}

TEST(alexnet_agrees_on_grids) {
    check_grids(&alexnet, 100);
}

TEST(two_tensor_ranks_hold_little_more_than_half_each) {
    const subject *all[] = {&lenet, &alexnet, &resnet, &bert, &gpt2};
    for (int i = 0; i < COUNT_OF(all); i++) {
        trga_model *model = open_on(all[i], (grid){1, 2, 1}, 0);
        for (int rank = 0; rank < 2; rank++) {
            double share = (double)model->replicas[rank].role.variable_bytes /
                           (double)model->definition->variable_bytes;
            print_message("%s: rank %d holds %.3f\n", all[i]->name, rank, share);
            assert_true(share <= 0.65);
        }
        trga_model_free(model);
    }
}

static int forward_exchanges(const subject *s, const char *config) {
    subject sized = *s;
    sized.options.config = config;
    trga_model *model = open_on(&sized, (grid){1, 2, 1}, 0);
    job *j = NULL;
    assert_ok(job_create(&j, model,
                         &(job_use){.purpose = PURPOSE_TRAIN, .rule.recipe = TRGA_RECIPE_SGD}));
    int count = 0;
    for (const node *n = j->stages->pieces[0][0]->first; n->phase == PHASE_FORWARD; n = n->next) {
        count += n->op == &op_sum_parts ? 1 : n->op == &op_join_parts ? 100 : 0;
    }
    job_free(j);
    trga_model_free(model);
    return count;
}

TEST(a_transformer_block_adds_two_all_reduces_and_no_gather) {
    assert_int_equal(forward_exchanges(&gpt2, "{\"n_layer\": 3}") -
                         forward_exchanges(&gpt2, "{\"n_layer\": 2}"),
                     2);
    assert_int_equal(forward_exchanges(&bert, "{\"num_hidden_layers\": 3}") -
                         forward_exchanges(&bert, "{\"num_hidden_layers\": 2}"),
                     2);
}

static void assert_refused(const char *devices, trga_device_options options, const char *message) {
    trga_model *model = NULL;
    options.size = sizeof options;
    assert_ok(trga_model_open(&model, "lenet", NULL));
    assert_int_equal(trga_model_to(model, devices, &options), TRGA_ERROR_INVALID);
    assert_message(message);
    trga_model_free(model);
}

TEST(an_impossible_grid_is_refused_with_the_nearest_that_work) {
    assert_refused("cpu:0-3", (trga_device_options){.tensor_parallel = 3},
                   "on 4 devices, use --tp 2 --pp 1, --tp 4 --pp 1 or");
    assert_refused("cpu:0-15", (trga_device_options){.pipeline_parallel = 16},
                   "stages, not 16; on 16 devices, use --tp 1 --pp ");
    assert_refused("cpu:0-1", (trga_device_options){.stage_starts = "conv9"},
                   "cannot begin at 'conv9': the model has no such layer");
    assert_refused("cpu:0-1", (trga_device_options){.stage_starts = "conv1"}, "would be empty");
    assert_refused("cpu:0-3",
                   (trga_device_options){.pipeline_parallel = 4, .stage_starts = "conv2"},
                   "3 names, not 1");
}

TEST(stages_begin_where_they_are_told_to) {
    trga_model *model = NULL;
    assert_ok(trga_model_open(&model, "gpt2-tiny", NULL));
    assert_ok(trga_model_to(
        model, "cpu:0-2",
        TRGA_OPTIONS(trga_device_options, .stage_starts = "transformer.h.1,transformer.h.3.ln_2")));
    const struct {
        const char *name;
        uint64_t stages;
    } expected[] = {{"transformer.h.0.mlp.c_proj.bias", 1},
                    {"transformer.h.1.ln_1.weight", 2},
                    {"transformer.h.3.attn.c_proj.weight", 2},
                    {"transformer.h.3.ln_2.weight", 4},
                    {"transformer.wte.weight", 1 | 4}};
    for (int i = 0; i < COUNT_OF(expected); i++) {
        int index = definition_find_parameter(model->definition, expected[i].name);
        assert_int_equal(model->partition->variables[index].stages, expected[i].stages);
    }
    trga_model_free(model);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_impossible_grid_is_refused_with_the_nearest_that_work),
        cmocka_unit_test(stages_begin_where_they_are_told_to),
        cmocka_unit_test(two_tensor_ranks_hold_little_more_than_half_each),
        cmocka_unit_test(a_transformer_block_adds_two_all_reduces_and_no_gather),
        cmocka_unit_test(lenet_agrees_on_every_grid),
        cmocka_unit_test(gpt2_agrees_on_every_grid),
        cmocka_unit_test(bert_agrees_on_every_grid),
        cmocka_unit_test(resnet_agrees_on_grids),
        cmocka_unit_test(alexnet_agrees_on_grids),
    };
    if (argc > 1) {
        cmocka_set_test_filter(argv[1]);
    }
    return cmocka_run_group_tests(tests, NULL, NULL);
}
