/* Teams that have a rank in each of several processes. */
#include <math.h>
#include <signal.h>
#include <string.h>

#include "base/system.h"
#include "comm/world/world.h"
#include "runtime/networks.h"
#include "runtime/team.h"
#include "support/wires.h"

#define OPTIONS(...) TRGA_OPTIONS(trga_device_options, __VA_ARGS__)

enum { ROWS = 5, WIDTH = 8, STEPS = 3 };

static trga_status find_gloo(const trga_world_options *unused) {
    (void)unused;
    return network_find(&(const network *){NULL}, "gloo");
}

static void need_network(void) {
    if (process_finish(process_start(find_gloo, (trga_world_options){0})) != TRGA_OK) {
        skip();
    }
}

static trga_status check_place(int rank, const char *devices, const trga_device_options *options,
                               const char *taken, int total) {
    team *t = NULL;
    TRY(team_create(&t, devices, options));
    bool right = strcmp(team_rank(t, 0)->stream->device->name, taken) == 0 &&
                 team_total(t) == total && team_first(t) == rank &&
                 team_options(t)->threads <= max_i64(system_core_count() / 2, 1) &&
                 team_options(t)->memory_limit <= system_memory().total / 2;
    team_free(t);
    EXPECT(right);
    return TRGA_OK;
}

/* Only one rank makes the last team, which would wait for ever if that connected it. */
static trga_status take_devices(int rank) {
    TRY(check_place(rank, "cpu", NULL, "cpu:0", 2));
    TRY(check_place(rank, "cpu:4,6", NULL, rank == 0 ? "cpu:4" : "cpu:6", 2));
    TRY(check_place(0, "cpu:1-3", OPTIONS(.alone = true), "cpu:1", 3));
    EXPECT(check_place(rank, "cpu:0-2", NULL, "", 0) == TRGA_ERROR_INVALID);
    EXPECT(strstr(trga_error_message(), "list of 3, but a process has one device") != NULL);
    return rank == 1 ? check_place(rank, NULL, NULL, "cpu:0", 2) : TRGA_OK;
}

TEST(each_process_takes_its_device_and_its_share_of_cores_and_memory) {
    ranks_succeed(2, take_devices);
}

/* ---- Models ---- */

typedef struct outcome {
    double loss, grad_norm;
    float outputs[ROWS * WIDTH];
} outcome;

static trga_status make_perceptron(trga_model **model) {
    trga_graph *g = NULL;
    TRY(trga_graph_create(&g));
    trga_value *x = trga_input(g, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, WIDTH));
    trga_value *y = x;
    const char *layers[] = {"a", "b", "c", "d"};
    for (int i = 0; i < 4; i++) {
        y = trga_tanh(trga_linear(y, layers[i], i % 2 == 0 ? 4 * WIDTH : WIDTH, NULL));
    }
    trga_output(y, "y");
    trga_loss(trga_mean(trga_square(trga_sub(y, x)), TRGA_ALL_AXES, false));
    trga_status status = trga_model_create(model, g, NULL);
    trga_graph_free(g);
    return status;
}

/* A process that fails here soon ends, so only success frees. */
static trga_status train(outcome *o, const trga_device_options *options) {
    float data[ROWS * WIDTH];
    for (int i = 0; i < ROWS * WIDTH; i++) {
        data[i] = sinf((float)i);
    }
    trga_recipe recipe = TRGA_RECIPE_SGD;
    recipe.batch_size = ROWS;
    recipe.steps = STEPS;
    recipe.lr = 0.5;
    trga_step_result step = TRGA_INIT(trga_step_result);
    trga_model *model = NULL;
    trga_trainer *trainer = NULL;
    trga_tensor *x = NULL;
    trga_tensor *y = NULL;
    TRY(make_perceptron(&model));
    TRY(trga_model_to(model, "cpu", options));
    TRY(trga_tensor_create(&x, NULL, TRGA_F32, TRGA_SHAPE(ROWS, WIDTH), data));
    TRY(trga_trainer_create(&trainer, model, &recipe));
    for (int i = 0; i < STEPS; i++) {
        TRY(trga_trainer_step(&step, trainer, &x, 1));
    }
    trga_trainer_free(trainer);
    *o = (outcome){.loss = step.loss, .grad_norm = step.grad_norm};
    TRY(trga_model_predict(&y, 1, model, &x, 1, NULL));
    TRY(trga_tensor_read(y, o->outputs, sizeof o->outputs));
    trga_tensor_free(x);
    trga_tensor_free(y);
    trga_model_free(model);
    return TRGA_OK;
}

static trga_status train_every_way(int rank) {
    (void)rank;
    const trga_device_options *placements[] = {
        NULL, OPTIONS(.zero = 3), OPTIONS(.tensor_parallel = 2),
        OPTIONS(.pipeline_parallel = 2, .micro_batches = 2),
        OPTIONS(.tensor_parallel = 2, .pipeline_parallel = 2)};
    outcome one;
    TRY(train(&one, OPTIONS(.alone = true)));
    for (int i = 0; i < COUNT_OF(placements); i++) {
        outcome many;
        TRY(train(&many, placements[i]));
        EXPECT(fabs(many.loss - one.loss) < 1e-4 * one.loss);
        EXPECT(fabs(many.grad_norm - one.grad_norm) < 1e-4 * one.grad_norm);
        for (int n = 0; n < ROWS * WIDTH; n++) {
            EXPECT(fabsf(many.outputs[n] - one.outputs[n]) < 1e-5);
        }
    }
    return TRGA_OK;
}

TEST(four_processes_train_as_one_under_every_division) {
    need_network();
    ranks_succeed(4, train_every_way);
}

/* ---- Faults ---- */

static enum { RETURN, DIFFER, REFUSE, DIE, RESEED, DIVIDE } misdeed;

static trga_status misbehave(trga_comm *comm, void *unused) {
    (void)unused;
    bool odd = trga_comm_rank(comm) == 1;
    trga_tensor *t = NULL;
    TRY(trga_tensor_create(&t, NULL, TRGA_F32, TRGA_SHAPE(odd && misdeed == DIFFER ? 3 : 2), NULL));
    if (odd && misdeed == DIE) {
        (void)raise(SIGKILL);
    }
    if (odd && misdeed != DIFFER) {
        return misdeed == REFUSE ? FAIL(TRGA_ERROR_IO, "no such file") : TRGA_OK;
    }
    return misdeed == RETURN || misdeed == DIFFER ? trga_all_reduce(comm, t, TRGA_SUM)
                                                  : trga_receive(comm, t, 1);
}

static trga_status commit_misdeed(int rank) {
    if (misdeed == RESEED) {
        trga_set_seed((uint64_t)rank + 7);
        return train(&(outcome){0}, NULL);
    }
    return misdeed == DIVIDE ? train(&(outcome){0}, OPTIONS(.zero = rank))
                             : trga_spawn("cpu", NULL, misbehave, NULL);
}

TEST(the_others_learn_what_a_rank_did_wrong) {
    const char *words[] = {[RETURN] = "rank 1 has the end of its function",
                           [DIFFER] = "rank 1 has all_reduce (sum of F32, 3 x 1)",
                           [REFUSE] = "failed: no such file",
                           [DIE] = "is lost",
                           [RESEED] = "with seed 8",
                           [DIVIDE] = "ZeRO 1"};
    need_network();
    for (misdeed = RETURN; misdeed <= DIVIDE; misdeed++) {
        process all[2];
        ranks_start(all, commit_misdeed, loopback_options(0, 2, free_port()));
        assert_fails(process_finish(all[0]), TRGA_ERROR_RANK, words[misdeed]);
        assert_message("rank 1 ");
        assert_int_not_equal(process_finish(all[1]), TRGA_OK);
    }
}

TEST(nccl_is_refused_for_cpus) {
    process all[2];
    trga_world_options like = loopback_options(0, 2, free_port());
    like.transport = "nccl";
    misdeed = RETURN;
    ranks_start(all, commit_misdeed, like);
    for (int rank = 0; rank < 2; rank++) {
        assert_int_not_equal(process_finish(all[rank]), TRGA_OK);
        assert_message("nccl joins only GPUs");
    }
}

int main(void) {
    wires_install();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_process_takes_its_device_and_its_share_of_cores_and_memory),
        cmocka_unit_test(four_processes_train_as_one_under_every_division),
        cmocka_unit_test(the_others_learn_what_a_rank_did_wrong),
        cmocka_unit_test(nccl_is_refused_for_cpus)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
