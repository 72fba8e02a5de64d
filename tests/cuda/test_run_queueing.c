/* What a training step asks of the CUDA runtime, as the simulation counts it. */
#include <string.h>

#include "base/numbers.h"
#include "support/gpus.h"
#include "support/models.h"
#include "support/scratch.h"

/* Half a batch is enough for the stream of copies, and several fit in the ring of pinned memory. */
enum { SIDE = 96, ROWS = 16, IMAGE_BYTES = ROWS * SIDE * SIDE, STEPS = 8, LOG_EVERY = 4 };

static void build_reader(trga_graph *g) {
    trga_value *x = trga_input(g, "image", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 1, SIDE, SIDE));
    trga_value *label = trga_target(g, "label", TRGA_I64, TRGA_SHAPE(TRGA_BATCH));
    x = trga_linear(trga_flatten(x, 1), "fc", 2, NULL);
    trga_output(x, "logits");
    trga_loss(trga_cross_entropy(x, label, NULL));
}

static trga_dataset *open_images(void) {
    static uint8_t images[16 + 2 * IMAGE_BYTES] = {
        0, 0, 8, 3, [7] = 2 * ROWS, [11] = SIDE, [15] = SIDE};
    static uint8_t labels[8 + 2 * ROWS] = {0, 0, 8, 1, [7] = 2 * ROWS};
    rng r = {3, 0};
    for (int i = 0; i < 2 * IMAGE_BYTES; i++) {
        images[16 + i] = (uint8_t)rng_int(&r, 0, UINT8_MAX);
        labels[8 + i % (2 * ROWS)] = (uint8_t)(i % 2);
    }
    scratch_write("data/train-images-idx3-ubyte", images, sizeof images);
    scratch_write("data/train-labels-idx1-ubyte", labels, sizeof labels);
    trga_dataset *data = NULL;
    assert_ok(trga_dataset_open(&data, NULL, "data", NULL));
    return data;
}

/* By step, at those that are logged. */
typedef struct record {
    bool counts_too;
    double losses[STEPS + 1];
    sim_counts counts[STEPS + 1];
} record;

static void note(trga_event what, const trga_progress *progress, void *user) {
    record *r = user;
    if (what == TRGA_EVENT_STEP) {
        r->losses[progress->step] = progress->loss;
        r->counts[progress->step] = r->counts_too ? simulated_counts() : (sim_counts){0};
    }
}

static void fit(record *r, const char *devices, int64_t log_every) {
    trga_dataset *data = open_images();
    trga_model *model = make_model(build_reader, devices, 0);
    trga_recipe recipe = TRGA_RECIPE_SGD;
    recipe.batch_size = ROWS;
    recipe.steps = STEPS;
    assert_ok(trga_fit(
        NULL, model, data, &recipe,
        TRGA_OPTIONS(trga_fit_options, .log_every = log_every, .on_event = note, .user = r)));
    trga_model_free(model);
    trga_dataset_free(data);
}

TEST(images_sent_as_bytes_give_the_losses_of_floats) {
    record floats = {0};
    record bytes = {0};
    fit(&floats, "reference", 1);
    fit(&bytes, "cuda:0", 1);
    for (int step = 1; step <= STEPS; step++) {
        assert_true(floats.losses[step] > 0);
        assert_close(bytes.losses[step], floats.losses[step], 1e-4);
    }
}

#define ADDED(r, field) ((r).counts[STEPS].field - (r).counts[STEPS - LOG_EVERY].field)

static void check_steady_steps(const char *devices, int ranks) {
    int64_t live = simulated_counts().live_objects;
    record r = {.counts_too = true};
    fit(&r, devices, LOG_EVERY);
    assert_int_equal(simulated_counts().live_objects, live);

    assert_int_equal(ADDED(r, launches), 0);
    assert_int_equal(ADDED(r, captures), 0);
    assert_int_equal(ADDED(r, allocations), 0);
    assert_int_equal(ADDED(r, replays), LOG_EVERY * ranks * 2); /* the counts, and the step */

    /* To log: for the steps, and then for the copy of their result. Several GPUs are also kept
     * within reach of their deadline; see cuda_replay. */
    assert_true(ranks > 1 || ADDED(r, waits) == 2);
    assert_in_range(ADDED(r, download_bytes), 1, 256);

    assert_int_equal(ADDED(r, pageable_bytes), 0);
    assert_int_equal(ADDED(r, beside_bytes), LOG_EVERY * IMAGE_BYTES);
    assert_in_range(ADDED(r, pinned_bytes) - ADDED(r, beside_bytes), 1, LOG_EVERY * 1024);
}

TEST(steps_are_replayed_and_fed_from_pinned_memory_with_no_wait_between_logs) {
    check_steady_steps("cuda:0", 1);
}

TEST(two_gpus_replay_their_steps_with_the_collectives) {
    check_steady_steps("cuda:0-1", 2);
}

TEST(a_trainers_batch_is_free_when_its_step_returns) {
    pictures p = make_pictures(4, 1);
    trga_model *models[2];
    for (int i = 0; i < 2; i++) {
        models[i] = make_model(build_classifier,
                               i == 0            ? "reference"
                               : gpu_count() > 1 ? "cuda:0-1"
                                                 : "cuda:0",
                               0);
        const char *first = trga_model_device(models[i], 0);
        trga_tensor *batch[] = {make_tensor(first, TRGA_F32, TRGA_SHAPE(4, 1, 8, 8), NULL),
                                make_tensor(first, TRGA_I64, TRGA_SHAPE(4), p.labels)};
        trga_recipe recipe = TRGA_RECIPE_SGD;
        recipe.lr = 0.1;
        trga_trainer *trainer = NULL;
        assert_ok(trga_trainer_create(&trainer, models[i], &recipe));
        for (int step = 0; step < 4; step++) {
            static const float blank[4 * PICTURE_SIZE];
            assert_ok(trga_tensor_write(batch[0], p.pixels, sizeof blank));
            assert_ok(trga_trainer_step(NULL, trainer, batch, 2));
            assert_ok(trga_tensor_write(batch[0], blank, sizeof blank));
        }
        trga_trainer_free(trainer);
        trga_tensor_free(batch[0]);
        trga_tensor_free(batch[1]);
    }
    assert_true(weight_distance(models[0], models[1]) < 1e-4);
    trga_model_free(models[0]);
    trga_model_free(models[1]);
    free_pictures(&p);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(images_sent_as_bytes_give_the_losses_of_floats),
        SCRATCH_TEST(steps_are_replayed_and_fed_from_pinned_memory_with_no_wait_between_logs),
        SCRATCH_TEST(two_gpus_replay_their_steps_with_the_collectives),
        cmocka_unit_test(a_trainers_batch_is_free_when_its_step_returns),
    };
    gpus_install();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
