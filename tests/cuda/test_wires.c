/* A GPU's memory between processes. The relay is the same for every library, so Gloo stands in. */
#include "support/gpus.h"
#include "support/wires.h"

static wired_fn *chosen;

static trga_status work_on_gpu(int rank) {
    (void)rank;
    return wired_run("gloo", "cuda:0", chosen);
}

static void check_on_gpus(wired_fn *check, int ranks) {
    need_wire("gloo");
    chosen = check;
    ranks_succeed(ranks, work_on_gpu);
}

TEST(three_processes_give_the_closed_forms) {
    check_on_gpus(check_collectives, 3);
}

TEST(collectives_go_on_behind_the_rank) {
    check_on_gpus(check_overlap, 2);
}

int main(void) {
    gpus_install();
    wires_install();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(three_processes_give_the_closed_forms),
        cmocka_unit_test(collectives_go_on_behind_the_rank),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
