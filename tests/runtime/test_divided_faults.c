/* What goes wrong on one rank of a divided model reaches all the others. */
#include "base/numbers.h"
#include "runtime/devices.h"
#include "support/models.h"

enum { ROWS = 8, RANKS = 8 };

typedef struct session {
    trga_model *model;
    trga_trainer *trainer;
    trga_tensor *batch[2];
} session;

/* The timeout is longer than the test may take, so no rank gets out by it. */
static session begin(void (*build)(trga_graph *), const char *devices, trga_device_options options,
                     trga_precision precision) {
    session s = {.model = make_model(build, "reference", 0)};
    options.size = sizeof options;
    options.timeout = 1e5;
    assert_ok(trga_model_to(s.model, devices, &options));
    assert_ok(trga_model_set_precision(s.model, precision, NULL));
    trga_recipe recipe = TRGA_RECIPE_SGD;
    recipe.batch_size = ROWS;
    recipe.lr = 0.01;
    assert_ok(trga_trainer_create(&s.trainer, s.model, &recipe));
    pictures data = make_pictures(ROWS, 1);
    s.batch[0] = make_tensor("reference", TRGA_F32, TRGA_SHAPE(ROWS, 1, 8, 8), data.pixels);
    s.batch[1] = make_tensor("reference", TRGA_I64, TRGA_SHAPE(ROWS), data.labels);
    free_pictures(&data);
    return s;
}

static void end(session *s) {
    trga_tensor_free(s->batch[0]);
    trga_tensor_free(s->batch[1]);
    trga_trainer_free(s->trainer);
    trga_model_free(s->model);
}

/* ---- A device that fails ---- */

static const backend *sound;
static backend faulty;
static int victim = -1;
static int launches, failing_launch; /* of the victim */

static trga_status launch(stream *s, const kernel *k, const kernel_operands *operands) {
    if (s->device->index == victim && ++launches == failing_launch) {
        return FAIL(TRGA_ERROR_IO, "the device fell off the bus");
    }
    return sound->launch(s, k, operands);
}

static void install_fault(void) {
    for (int index = 0; index < RANKS; index++) {
        const device *d = NULL;
        char name[] = "reference:0";
        name[sizeof name - 2] = (char)('0' + index);
        assert_ok(device_find(&d, name));
        if (index == 0) {
            sound = d->backend;
            faulty = *sound;
            faulty.launch = launch;
        }
        ((device *)d)->backend = &faulty;
    }
}

static trga_status step_failing_at(session *s, int launch_number) {
    launches = 0;
    failing_launch = launch_number;
    return trga_trainer_step(NULL, s->trainer, s->batch, 2);
}

TEST(a_rank_that_fails_anywhere_in_a_step_ends_the_others_with_its_cause) {
    install_fault();
    for (victim = 0; victim < RANKS; victim++) {
        trga_device_options options = {
            .tensor_parallel = 2, .pipeline_parallel = 2, .zero = victim % 4, .micro_batches = 3};
        session s = begin(build_classifier, "reference:0-7", options, TRGA_PRECISION_FP32);
        assert_ok(step_failing_at(&s, 0));
        int total = launches;
        assert_true(total > 20);
        for (int at = total; at > 0; at -= 7) {
            assert_fails(step_failing_at(&s, at), TRGA_ERROR_IO, "the device fell off the bus");
        }
        assert_ok(step_failing_at(&s, 0));
        end(&s);
    }
    victim = -1;
}

/* ---- An overflow ---- */

/* The gradient grows a thousandfold on its way back through the first stage. */
static void build_steep(trga_graph *g) {
    trga_value *x = trga_input(g, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, 1, 8, 8));
    trga_value *label = trga_target(g, "label", TRGA_I64, TRGA_SHAPE(TRGA_BATCH));
    x = trga_sin(trga_mul(trga_linear(trga_flatten(x, 1), "fc1", 64, NULL), trga_scalar(g, 1000)));
    trga_loss(trga_cross_entropy(trga_linear(x, "fc2", PICTURE_CLASSES, NULL), label, NULL));
}

TEST(an_overflow_on_one_stage_skips_the_step_on_all) {
    for (int zero = 0; zero <= 3; zero++) {
        trga_device_options options = {
            .tensor_parallel = 2, .stage_starts = "fc2", .zero = zero, .micro_batches = 2};
        session s = begin(build_steep, "reference:0-7", options, TRGA_PRECISION_FP16);
        trga_model *untrained = make_model(build_steep, "reference", 0);
        trga_step_result result = TRGA_INIT(trga_step_result);
        for (int step = 1; step == result.skipped_steps + 1; step++) {
            assert_true(weight_distance(s.model, untrained) == 0);
            assert_ok(trga_trainer_step(&result, s.trainer, s.batch, 2));
        }
        assert_true(result.skipped_steps > 0);
        assert_true(result.loss_scale == 65536 >> result.skipped_steps);
        assert_true(parameter_at(s.model, "fc2.bias", 0) != parameter_at(untrained, "fc2.bias", 0));
        trga_model_free(untrained);
        end(&s);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_overflow_on_one_stage_skips_the_step_on_all),
        cmocka_unit_test(a_rank_that_fails_anywhere_in_a_step_ends_the_others_with_its_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
