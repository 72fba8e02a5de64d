/* Parameter servers and uneven shares in one process. tests/cli has them across processes. */
#include <math.h>
#include <stdatomic.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "runtime/devices.h"
#include "runtime/model.h"
#include "support/models.h"

enum { SAMPLES = 50, ROWS = 8, RANKS = 3 };

static trga_model *placed(void (*build)(trga_graph *), const char *devices,
                          trga_device_options options) {
    trga_model *model = make_model(build, "cpu", 0);
    options.size = sizeof options;
    options.timeout = 1e5; /* so that no wait ends by it */
    assert_ok(trga_model_to(model, devices, &options));
    return model;
}

static trga_recipe recipe_of(int64_t rows) {
    trga_recipe recipe = TRGA_RECIPE_ADAMW;
    recipe.batch_size = rows;
    recipe.epsilon = 0.01;
    recipe.lr = 0.01;
    recipe.weight_decay = 0.5;
    recipe.decay_matrices_only = true;
    recipe.clip_norm = 0.3;
    return recipe;
}

static trga_status fit(trga_progress *result, trga_model *model, trga_dataset *data) {
    trga_recipe recipe = recipe_of(ROWS);
    return trga_fit(result, model, data, &recipe, TRGA_OPTIONS(trga_fit_options, .epochs = 2));
}

/* It has more than one block for each server, a batch norm, a weight that is used first and last,
 * and a loss with a term that no sample has a part in. */
static void build_wide(trga_graph *g) {
    trga_value *x = trga_input(g, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 1, 8, 8));
    trga_value *label = trga_target(g, "label", TRGA_I64, TRGA_SHAPE(TRGA_BATCH));
    trga_value *gain = trga_parameter(g, "gain", TRGA_SHAPE(1), TRGA_INIT_UNIFORM, 1);
    x = trga_batch_norm(trga_conv2d(trga_mul(x, gain), "conv", 4, 3,
                                    TRGA_OPTIONS(trga_conv2d_options, .no_bias = true)),
                        "norm", NULL);
    x = trga_dropout(trga_tanh(trga_linear(trga_flatten(x, 1), "wide", 4000, NULL)), 0.2);
    x = trga_mul(trga_linear(x, "head", PICTURE_CLASSES, NULL), gain);
    trga_loss(trga_add(trga_cross_entropy(x, label, NULL),
                       trga_mean(trga_square(gain), TRGA_ALL_AXES, false)));
}

static void check_like_one_device(const trga_device_options *all, int count) {
    pictures data = make_pictures(SAMPLES, 1);
    for (const trga_device_options *o = all; o < all + count; o++) {
        trga_model *alone =
            placed(build_wide, "cpu", (trga_device_options){.micro_batches = o->micro_batches});
        trga_model *served = placed(build_wide, "cpu:0-2", *o);
        assert_ok(fit(NULL, alone, data.dataset));
        assert_ok(fit(NULL, served, data.dataset));
        assert_true(weight_distance(served, alone) < 1e-4);
        trga_model_free(alone);
        trga_model_free(served);
    }
    free_pictures(&data);
}

TEST(in_step_they_give_one_device_s_weights) {
    const trga_device_options options[] = {
        {.pooling = TRGA_SYNC_SERVERS, .servers = 1},
        {.pooling = TRGA_SYNC_SERVERS, .servers = 2, .micro_batches = 2, .recompute = true},
        {.pooling = TRGA_SYNC_SERVERS, .balance = true},
        {.pooling = TRGA_SYNC_SERVERS, .dedicated_servers = true},
        {.pooling = TRGA_SYNC_SERVERS, .dedicated_servers = true, .servers = 2}};
    check_like_one_device(options, COUNT_OF(options));
}

TEST(with_no_staleness_asynchronous_ones_do_too) {
    pictures data = make_pictures(SAMPLES, 1);
    trga_model *alone = placed(build_classifier, "cpu", (trga_device_options){0});
    assert_ok(fit(NULL, alone, data.dataset));
    for (int dedicated = 0; dedicated < 2; dedicated++) {
        trga_model *served = placed(build_classifier, "cpu:0-3",
                                    (trga_device_options){.pooling = TRGA_ASYNC_SERVERS,
                                                          .servers = 2,
                                                          .dedicated_servers = dedicated,
                                                          .staleness = TRGA_NEVER_STALE});
        assert_ok(fit(NULL, served, data.dataset));
        assert_true(weight_distance(served, alone) < 1e-4);
        trga_model_free(served);
    }
    trga_model_free(alone);
    free_pictures(&data);
}

TEST(uneven_shares_give_one_device_s_weights_on_any_grid) {
    const trga_device_options options[] = {{.zero = 3, .micro_batches = 2},
                                           {.tensor_parallel = 2, .zero = 1, .micro_batches = 1},
                                           {.pipeline_parallel = 2, .micro_batches = 3}};
    pictures data = make_pictures(SAMPLES, 1);
    for (int i = 0; i < COUNT_OF(options); i++) {
        trga_device_options balanced = options[i];
        balanced.balance = true;
        trga_model *alone = placed(build_wide, "cpu",
                                   (trga_device_options){.micro_batches = balanced.micro_batches});
        trga_model *uneven = placed(build_wide, "cpu:0-3", balanced);
        uneven->shares[i % 2] = 5;
        assert_ok(fit(NULL, alone, data.dataset));
        assert_ok(fit(NULL, uneven, data.dataset));
        assert_true(weight_distance(uneven, alone) < 1e-4);
        trga_model_free(alone);
        trga_model_free(uneven);
    }
    free_pictures(&data);
}

static void build_mixing(trga_graph *g) {
    trga_value *x = trga_input(g, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 1, 8, 8));
    x = trga_softmax(trga_linear(trga_flatten(x, 1), "fc", 2, NULL), 0);
    trga_loss(trga_mean(trga_square(x), TRGA_ALL_AXES, false));
}

TEST(a_model_that_mixes_its_samples_is_not_balanced) {
    pictures data = make_pictures(SAMPLES, 1);
    trga_model *model = placed(build_mixing, "cpu:0-1", (trga_device_options){.balance = true});
    assert_fails(fit(NULL, model, data.dataset), TRGA_ERROR_UNSUPPORTED, "mixes its samples");
    trga_model_free(model);
    free_pictures(&data);
}

/* Each sample has a weight to itself, whose gradient is 1 whatever the weights are. */
static void build_counter(trga_graph *g) {
    trga_value *id = trga_input(g, "id", TRGA_I64, TRGA_SHAPE(TRGA_BATCH));
    trga_loss(trga_sum(trga_embedding(id, "uses", SAMPLES, 1, NULL), TRGA_ALL_AXES, false));
}

TEST(asynchronous_workers_use_each_sample_once_in_an_epoch) {
    int64_t ids[SAMPLES];
    for (int i = 0; i < SAMPLES; i++) {
        ids[i] = i;
    }
    trga_dataset *data = NULL;
    assert_ok(trga_dataset_from_arrays(
        &data, &(trga_field)TRGA_FIELD(.name = "id", .dtype = TRGA_I64, .data = ids), 1, SAMPLES));
    trga_model *before = make_model(build_counter, "cpu", 0);
    trga_model *model =
        placed(build_counter, "cpu:0-3", (trga_device_options){.pooling = TRGA_ASYNC_SERVERS});
    trga_recipe recipe = TRGA_RECIPE_SGD;
    recipe.batch_size = 3;
    recipe.lr = 1;
    assert_ok(trga_fit(NULL, model, data, &recipe, TRGA_OPTIONS(trga_fit_options, .epochs = 7)));
    for (int i = 0; i < SAMPLES; i++) {
        assert_true(fabsf(parameter_at(before, "uses.weight", i) -
                          parameter_at(model, "uses.weight", i) - 7) < 1e-4);
    }
    trga_model_free(before);
    trga_model_free(model);
    trga_dataset_free(data);
}

TEST(a_trainer_allocates_nothing_and_takes_weights_that_are_set_between_steps) {
    pictures data = make_pictures(ROWS, 1);
    trga_tensor *batch[] = {make_tensor("cpu", TRGA_F32, TRGA_SHAPE(ROWS, 1, 8, 8), data.pixels),
                            make_tensor("cpu", TRGA_I64, TRGA_SHAPE(ROWS), data.labels)};
    trga_tensor *gain = make_tensor("cpu", TRGA_F32, TRGA_SHAPE(1), &(float){3});
    trga_recipe recipe = recipe_of(ROWS);
    trga_model *models[] = {
        placed(build_wide, "cpu", (trga_device_options){0}),
        placed(build_wide, "cpu:0-1", (trga_device_options){.pooling = TRGA_SYNC_SERVERS})};
    for (int i = 0; i < COUNT_OF(models); i++) {
        trga_trainer *trainer = NULL;
        assert_ok(trga_trainer_create(&trainer, models[i], &recipe));
        assert_ok(trga_trainer_step(NULL, trainer, batch, 2));
        assert_ok(trga_model_set(models[i], "gain", gain));
        assert_ok(trga_trainer_step(NULL, trainer, batch, 2));
        uint64_t allocations = memory_allocation_count();
        assert_ok(trga_trainer_step(NULL, trainer, batch, 2));
        assert_int_equal(memory_allocation_count(), allocations);
        trga_trainer_free(trainer);
    }
    assert_true(weight_distance(models[1], models[0]) < 1e-4);
    trga_model_free(models[0]);
    trga_model_free(models[1]);
    trga_tensor_free(batch[0]);
    trga_tensor_free(batch[1]);
    trga_tensor_free(gain);
    free_pictures(&data);
}

static const backend *sound;
static backend faulty;
static int victim;
static atomic_int launches_left;

static trga_status launch(stream *s, const kernel *k, const kernel_operands *operands) {
    return s->device->index == victim && atomic_fetch_sub(&launches_left, 1) == 0
               ? FAIL(TRGA_ERROR_IO, "the device fell off the bus")
               : sound->launch(s, k, operands);
}

TEST(a_worker_that_fails_at_any_point_ends_the_run_with_its_cause) {
    device_list list;
    assert_ok(device_list_parse(&list, "reference:0-2"));
    sound = list.items[0]->backend;
    faulty = *sound;
    faulty.launch = launch;
    for (int i = 0; i < RANKS; i++) {
        ((device *)list.items[i])->backend = &faulty;
    }
    pictures data = make_pictures(SAMPLES, 1);
    for (int at = 0; at < 60; at += 2) {
        trga_pooling pooling = at % 4 == 0 ? TRGA_SYNC_SERVERS : TRGA_ASYNC_SERVERS;
        trga_model *model = placed(build_classifier, "reference:0-2",
                                   (trga_device_options){.pooling = pooling, .servers = 2});
        victim = at % RANKS;
        atomic_store(&launches_left, at);
        assert_fails(fit(NULL, model, data.dataset), TRGA_ERROR_IO, "the device fell off the bus");
        trga_model_free(model);
    }
    free_pictures(&data);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(in_step_they_give_one_device_s_weights),
        cmocka_unit_test(with_no_staleness_asynchronous_ones_do_too),
        cmocka_unit_test(uneven_shares_give_one_device_s_weights_on_any_grid),
        cmocka_unit_test(a_model_that_mixes_its_samples_is_not_balanced),
        cmocka_unit_test(asynchronous_workers_use_each_sample_once_in_an_epoch),
        cmocka_unit_test(a_trainer_allocates_nothing_and_takes_weights_that_are_set_between_steps),
        cmocka_unit_test(a_worker_that_fails_at_any_point_ends_the_run_with_its_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
