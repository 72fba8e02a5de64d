/* GPUs in several processes. A simulated machine ends with its process, so its ranks of NCCL never
 * meet, and only the way there can be tried on it. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "comm/world/world.h"
#include "runtime/devices.h"
#include "runtime/team.h"
#include "support/gpus.h"
#include "support/processes.h"

static void need_simulation(void) {
    if (!gpus_are_simulated()) {
        skip();
    }
}

static void keep_line(trga_log_level level, const char *line, void *kept) {
    (void)level;
    text_append(kept, sizeof(short_text), "%s", line);
}

static trga_status take_gpu(int rank) {
    short_text warning = {""};
    team *t = NULL;
    trga_set_log(keep_line, warning.chars);
    EXPECT(setenv("CUDA_VISIBLE_DEVICES", "0,1,2", 1) == 0);
    TRY(team_create(&t, "cuda", NULL));
    trga_set_log(NULL, NULL);
    EXPECT(team_rank(t, 0)->stream->device->index == rank && team_total(t) == 2);
    EXPECT((strstr(warning.chars, "only 2 of this host's 3 cuda") != NULL) == (rank == 0));
    team_free(t);
    return TRGA_OK;
}

static trga_status take_only_gpu(int rank) {
    team *t = NULL;
    EXPECT(setenv("CUDA_VISIBLE_DEVICES", rank == 0 ? "3" : "1", 1) == 0);
    TRY(team_create(&t, "cuda", NULL));
    EXPECT(team_rank(t, 0)->stream->device->index == 0 && team_first(t) == rank);
    team_free(t);
    return TRGA_OK;
}

TEST(local_ranks_share_out_the_visible_gpus) {
    need_simulation();
    ranks_succeed(2, take_gpu);
    ranks_succeed(2, take_only_gpu);
}

static trga_status meet(trga_comm *comm, void *unused) {
    (void)unused;
    return trga_barrier(comm);
}

/* The double takes only ids that are among those which its own process has made. */
static trga_status connect_briefly(int rank) {
    const device *gpu = NULL;
    TRY(device_find(&gpu, "cuda"));
    TRY(rank == 1 ? gpu->backend->transport->make_id(&(communicator_id){{0}}) : TRGA_OK);
    return trga_spawn("cuda", TRGA_OPTIONS(trga_device_options, .timeout = rank == 1 ? 3 : 200),
                      meet, NULL);
}

TEST(the_id_reaches_the_other_process_and_its_failure_comes_back) {
    need_simulation();
    process all[2];
    ranks_start(all, connect_briefly, loopback_options(0, 2, free_port()));
    for (int rank = 0; rank < 2; rank++) {
        assert_fails(process_finish(all[rank]), TRGA_ERROR_RANK,
                     "while rank 1 (cuda:1) connected NCCL");
    }
}

static trga_status die_while_connecting(int rank) {
    if (rank == 1) {
        TRY(world_all_gather((bool[2]){0}, &(bool){true}, sizeof(bool), "the kinds of device"));
        TRY(world_barrier("devices on nccl"));
        TRY(world_get(&(communicator_id){{0}}, &(size_t){sizeof(communicator_id)},
                      "group 0 of rank 0"));
        (void)raise(SIGKILL);
    }
    return trga_spawn("cuda", NULL, meet, NULL);
}

TEST(a_lost_process_ends_the_wait_in_nccl) {
    need_simulation();
    process all[2];
    ranks_start(all, die_while_connecting, loopback_options(0, 2, free_port()));
    assert_fails(process_finish(all[0]), TRGA_ERROR_RANK, "is lost");
    assert_message("rank 1 ");
    assert_fails(process_finish(all[1]), TRGA_ERROR_INTERNAL, "it died");
}

int main(void) {
    gpus_install();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(local_ranks_share_out_the_visible_gpus),
        cmocka_unit_test(the_id_reaches_the_other_process_and_its_failure_comes_back),
        cmocka_unit_test(a_lost_process_ends_the_wait_in_nccl)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
