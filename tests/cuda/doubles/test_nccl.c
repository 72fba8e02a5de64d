/* The faults that the double of NCCL catches, and how the back end meets a link that fails. */
#include <nccl.h>
#include <stdlib.h>

#include "cuda/sim/nccl_control.h"
#include "support/gpus.h"
#include "support/models.h"

/* ---- Planted faults. One thread plays two ranks, of which the second may be at fault ---- */

typedef enum fault {
    NO_FAULT,
    OTHER_KIND,
    OTHER_COUNT,
    OTHER_TYPE,
    OTHER_REDUCTION,
    OTHER_ROOT,
    OTHER_ORDER,
    ONLY_ONE_CAPTURES,
    NOT_POLLED,
    ABORTS_UNDER_A_GRAPH
} fault;

static fault planted;

typedef struct end {
    ncclComm_t comm;
    cudaStream_t queue;
    void *data;
} end;

static void settle(const end *e) {
    ncclResult_t state = ncclInProgress;
    (void)ncclCommGetAsyncError(e->comm, &state);
    assert_int_equal(state, ncclSuccess);
}

static void sum(const end *e, fault f) {
    if (f == OTHER_KIND) {
        (void)ncclReduce(e->data, e->data, 4, ncclInt32, ncclSum, 0, e->comm, e->queue);
    } else {
        (void)ncclAllReduce(e->data, e->data, f == OTHER_COUNT ? 3 : 4,
                            f == OTHER_TYPE ? ncclFloat32 : ncclInt32,
                            f == OTHER_REDUCTION ? ncclMax : ncclSum, e->comm, e->queue);
    }
    if (f != NOT_POLLED) {
        settle(e);
    }
}

static void broadcast(const end *e, fault f) {
    (void)ncclBroadcast(e->data, e->data, 4, ncclInt32, f == OTHER_ROOT, e->comm, e->queue);
    settle(e);
}

static void play_rank(const end *e, fault f) {
    bool captures = f == ONLY_ONE_CAPTURES || f == ABORTS_UNDER_A_GRAPH;
    if (captures) {
        (void)cudaStreamBeginCapture(e->queue, cudaStreamCaptureModeThreadLocal);
    }
    (f == OTHER_ORDER ? broadcast : sum)(e, f);
    (f == OTHER_ORDER ? sum : broadcast)(e, f);
    if (captures) {
        cudaGraph_t captured = NULL;
        cudaGraphExec_t ready = NULL;
        (void)cudaStreamEndCapture(e->queue, &captured);
        (void)cudaGraphInstantiateWithFlags(&ready, captured, 0);
        (void)(f == ABORTS_UNDER_A_GRAPH ? (int)ncclCommAbort(e->comm)
                                         : (int)cudaGraphLaunch(ready, e->queue));
    }
}

static void play(void) {
    end ends[2];
    ncclUniqueId id;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    (void)ncclGetUniqueId(&id);
    for (int rank = 0; rank < 2; rank++) {
        end *e = &ends[rank];
        (void)cudaSetDevice(rank);
        (void)cudaStreamCreateWithFlags(&e->queue, cudaStreamNonBlocking);
        (void)cudaMalloc(&e->data, 16);
        (void)cudaMemsetAsync(e->data, 1 + rank, 16, e->queue);
        (void)ncclCommInitRankConfig(&e->comm, 2, id, rank, &config);
    }
    for (int rank = 0; rank < 2; rank++) {
        (void)cudaSetDevice(rank);
        play_rank(&ends[rank], rank == 1 ? planted : NO_FAULT);
    }
    int32_t result = 0;
    (void)cudaMemcpyAsync(&result, ends[1].data, 4, cudaMemcpyDeviceToHost, ends[1].queue);
    (void)cudaStreamSynchronize(ends[1].queue);
    assert_int_equal(result, 0x03030303);
}

TEST(matching_collectives_are_computed) {
    planted = NO_FAULT;
    assert_exits(play, 0, "");
}

TEST(mismatched_collectives_are_caught) {
    for (planted = OTHER_KIND; planted <= ONLY_ONE_CAPTURES; planted++) {
        assert_violation(play, "mismatched collectives: rank");
    }
}

TEST(a_call_before_the_last_has_settled_is_caught) {
    planted = NOT_POLLED;
    assert_violation(play, "last call is in progress");
}

TEST(an_abort_that_a_graph_would_block_is_caught) {
    planted = ABORTS_UNDER_A_GRAPH;
    assert_violation(play, "ncclCommAbort would wait for ever");
}

/* ---- Links that fail ---- */

static trga_status meet(trga_comm *comm, void *user) {
    (void)user;
    return trga_barrier(comm);
}

static trga_status connect_over(sim_link link, double timeout) {
    sim_nccl_set_link(1, link);
    trga_status status =
        trga_spawn("cuda:0,1", TRGA_OPTIONS(trga_device_options, .timeout = timeout), meet, NULL);
    sim_nccl_set_link(1, LINK_WORKS);
    assert_int_equal(sim_nccl_live(), 0);
    return status;
}

TEST(connecting_has_a_deadline) {
    assert_fails(connect_over(LINK_SILENT, 0.05), TRGA_ERROR_RANK, "did not arrive within 0.05 s");
    assert_message("connected NCCL");
}

TEST(a_rank_that_cannot_connect_ends_the_others) {
    assert_fails(connect_over(LINK_BROKEN, 1e9), TRGA_ERROR_DEVICE,
                 "NCCL failed on rank 1 (cuda:1): unhandled system error");
}

enum { FEATURES = 4096 }; /* so that one more row outgrows an allocation */

static void build_regression(trga_graph *g) {
    trga_value *x = trga_input(g, "x", TRGA_F32, TRGA_SHAPE(TRGA_BATCH, FEATURES));
    trga_loss(trga_sum(trga_square(trga_linear(x, "a", 3, NULL)), TRGA_ALL_AXES, false));
}

static trga_status step(trga_trainer *trainer, int64_t rows) {
    trga_tensor *x = make_tensor("cuda:0", TRGA_F32, TRGA_SHAPE(rows, FEATURES), NULL);
    trga_step_result result = TRGA_INIT(trga_step_result);
    trga_status status = trga_trainer_step(&result, trainer, &x, 1);
    trga_tensor_free(x);
    return status;
}

static void fail_after(int steps, sim_link link, trga_status ending, const char *words) {
    trga_model *model = make_model(build_regression, "cpu", 1);
    assert_ok(
        trga_model_to(model, "cuda:0,1",
                      TRGA_OPTIONS(trga_device_options, .timeout = link == LINK_SILENT ? 2 : 1e9)));
    trga_trainer *trainer = NULL;
    assert_ok(trga_trainer_create(&trainer, model, &(trga_recipe)TRGA_RECIPE_SGD));
    int64_t replays = sim_count().replays;
    for (int i = 0; i < steps; i++) {
        assert_ok(step(trainer, 4));
    }
    assert_true(steps < 2 || sim_count().replays > replays);
    sim_nccl_set_link(1, link);
    assert_int_not_equal(step(trainer, 4), TRGA_OK);
    assert_message(words);
    sim_nccl_set_link(1, LINK_WORKS);
    assert_fails(step(trainer, 4), ending, words);
    trga_trainer_free(trainer);
    trga_model_free(model);
    assert_int_equal(sim_nccl_live(), 0);
}

TEST(a_link_that_breaks_ends_training_whether_or_not_the_step_is_replayed) {
    fail_after(0, LINK_BROKEN, TRGA_ERROR_DEVICE, "NCCL failed on rank 1 (cuda:1)");
    fail_after(3, LINK_BROKEN, TRGA_ERROR_DEVICE, "NCCL failed on rank 1 (cuda:1)");
}

TEST(a_replayed_step_has_a_deadline) {
    fail_after(3, LINK_SILENT, TRGA_ERROR_RANK, "did not arrive within 2 s");
}

/* The odd batch moves only the first rank's memory, which the double would see as one rank running
 * a collective that the other replays. */
TEST(all_the_ranks_replay_a_step_or_none_does) {
    trga_model *model = make_model(build_regression, "cuda:0,1", 1);
    trga_trainer *trainer = NULL;
    trga_recipe recipe = TRGA_RECIPE_SGD;
    recipe.batch_size = 2;
    assert_ok(trga_trainer_create(&trainer, model, &recipe));
    for (int i = 0; i < 6; i++) {
        assert_ok(step(trainer, i == 2 ? 3 : 2));
    }
    trga_trainer_free(trainer);
    trga_model_free(model);
}

int main(void) {
    (void)unsetenv("TRIGA_TEST_GPUS");
    gpus_install();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matching_collectives_are_computed),
        cmocka_unit_test(mismatched_collectives_are_caught),
        cmocka_unit_test(a_call_before_the_last_has_settled_is_caught),
        cmocka_unit_test(an_abort_that_a_graph_would_block_is_caught),
        cmocka_unit_test(connecting_has_a_deadline),
        cmocka_unit_test(a_rank_that_cannot_connect_ends_the_others),
        cmocka_unit_test(a_link_that_breaks_ends_training_whether_or_not_the_step_is_replayed),
        cmocka_unit_test(a_replayed_step_has_a_deadline),
        cmocka_unit_test(all_the_ranks_replay_a_step_or_none_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
