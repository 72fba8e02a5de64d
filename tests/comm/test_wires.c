/* The transports between processes. For MPI, this program has mpirun start it again as the ranks.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "comm/world/world.h"
#include "runtime/networks.h"
#include "support/wires.h"

static const char *own_path;

static trga_status check_everything(wired_rank *self) {
    TRY(check_collectives(self));
    return check_overlap(self);
}

static trga_status sum_one(wired_rank *self, communicator *c, float *number) {
    device_memory *memory = (device_memory *)number;
    return communicator_run(c, self->stream,
                            &(collective){COLLECTIVE_ALL_REDUCE, memory, memory, TRGA_F32, 1, 1,
                                          .reduction = TRGA_SUM});
}

/* Rank 0 has a receive under way when it fails on another communicator. */
static trga_status outwait_the_deadline(wired_rank *self) {
    static float received[1000], sent[1000] = {1};
    communicator *hasty = NULL;
    TRY(wired_connect(&hasty, self, 2, (int[]){0, 1}, 2, self->rank == 0 ? 5 : 120));
    collective message = {self->rank == 0 ? COLLECTIVE_RECEIVE : COLLECTIVE_SEND,
                          (device_memory *)sent,
                          (device_memory *)received,
                          TRGA_F32,
                          1000,
                          1,
                          .peer = 1 - self->rank};
    ticket started = 0;
    trga_status status = TRGA_OK;
    if (self->rank == 0) {
        TRY(self->all->transport->start(&started, self->all, self->stream, &message));
        status = sum_one(self, hasty, sent);
        pause_for(1);
        EXPECT(received[0] == 0);
    } else {
        while ((status = world_confer(TRGA_OK)) == TRGA_OK) {
            pause_for(0.02);
        }
        TRY(self->all->transport->start(&started, self->all, self->stream, &message));
        pause_for(0.5);
    }
    hasty->transport->disconnect(hasty);
    return status;
}

static trga_status wait_for_a_rank_that_fails(wired_rank *self) {
    if (self->rank == 1) {
        pause_for(0.3);
        return world_confer(FAIL(TRGA_ERROR_IO, "the disk is gone"));
    }
    return sum_one(self, self->all, &(float){1});
}

static trga_status send_too_much(wired_rank *self) {
    float numbers[4] = {0};
    device_memory *memory = (device_memory *)numbers;
    return communicator_run(self->all, self->stream,
                            &(collective){self->rank == 0 ? COLLECTIVE_SEND : COLLECTIVE_RECEIVE,
                                          memory, memory, TRGA_F32, 4 - self->rank, 1,
                                          .peer = 1 - self->rank});
}

/* It takes the processes 5 GiB. */
static trga_status pass_over_two_gib(wired_rank *self) {
    const int64_t count = ((int64_t)1 << 31) + 5;
    unsigned char *bytes = NULL;
    TRY(ALLOCATE(bytes, count));
    bytes[count - 1] = self->rank == 0 ? 7 : 0;
    device_memory *memory = (device_memory *)bytes;
    trga_status status = communicator_run(self->all, self->stream,
                                          &(collective){COLLECTIVE_BROADCAST, memory, memory,
                                                        TRGA_U8, count, 1, .reduction = TRGA_SUM});
    bool arrived = bytes[count - 1] == 7;
    memory_free(bytes);
    TRY(status);
    EXPECT(arrived);
    return TRGA_OK;
}

typedef struct scenario {
    const char *name;
    wired_fn *work;
    const char *failure; /* words of every rank's message, or NULL */
} scenario;

static const scenario scenarios[] = {
    {"everything", check_everything, NULL},
    {"deadline", outwait_the_deadline, "rank 0 waited 5 s for the others in all_reduce"},
    {"failure", wait_for_a_rank_that_fails, "the disk is gone"},
    {"mismatch", send_too_much, "3 x 1) is sent 4 elements of F32 by rank 0"},
    {"large", pass_over_two_gib, NULL},
};

static const scenario *find_scenario(const char *name) {
    const scenario *found = scenarios;
    while (strcmp(found->name, name) != 0) {
        found++;
    }
    return found;
}

static const scenario *playing;

/* Without options, it is under mpirun. */
static trga_status play(const trga_world_options *options) {
    TRY(trga_world_join(options));
    trga_status status =
        trga_world_leave(wired_run(options != NULL ? "gloo" : "mpi", "cpu", playing->work));
    if (playing->failure == NULL) {
        return status;
    }
    EXPECT(status != TRGA_OK);
    return strstr(trga_error_message(), playing->failure) != NULL ? TRGA_OK : status;
}

static void play_on_gloo(const char *name, int ranks) {
    need_wire("gloo");
    playing = find_scenario(name);
    process all[3];
    int port = free_port();
    for (int rank = 0; rank < ranks; rank++) {
        all[rank] = process_start(play, loopback_options(rank, ranks, port));
    }
    saved_error first = {0};
    for (int rank = 0; rank < ranks; rank++) {
        error_save(&first, process_finish(all[rank]));
    }
    assert_ok(error_restore(&first));
}

/* mpirun fails a job that does not finalize MPI, so the ranks say themselves how they did. */
static void play_on_mpi(const char *library, const char *name, int ranks) {
    need_wire(library);
    if (!path_exists(path_format("/usr/bin/mpirun.%s", library).chars)) {
        print_message("there is no /usr/bin/mpirun.%s\n", library);
        skip();
    }
    file_path command = path_format(
        "ASAN_OPTIONS=detect_leaks=0 OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 "
        "mpirun.%s %s -n %d '%s' %s 2>&1 </dev/null",
        library,
        strcmp(library, "openmpi") == 0
            ? "--oversubscribe --bind-to none --mca orte_allowed_exit_without_sync 1 --mca "
              "oob_tcp_if_include lo"
            : "-disable-auto-cleanup -hosts 127.0.0.1",
        ranks, own_path, name);
    FILE *output = popen(command.chars, "r"); /* NOLINT(cert-env33-c) */
    assert_non_null(output);
    char text[8000] = "";
    text[fread(text, 1, sizeof text - 1, output)] = '\0';
    int ending = pclose(output);
    int passed = 0;
    for (const char *at = text; (at = strstr(at, "this rank passed")) != NULL; at++) {
        passed++;
    }
    if (passed != ranks || (ending != 0 && find_scenario(name)->failure == NULL)) {
        fail_msg("%d of %d ranks passed: %s", passed, ranks, text);
    }
}

static void play_on(void **library, const char *name, int ranks) {
    if (strcmp(*library, "gloo") == 0) {
        play_on_gloo(name, ranks);
    } else {
        play_on_mpi(*library, name, ranks);
    }
}

TEST(two_processes_give_the_closed_forms) {
    play_on(cmocka_state, "everything", 2);
}

TEST(three_processes_give_the_closed_forms) {
    play_on(cmocka_state, "everything", 3);
}

TEST(a_wait_ends_at_the_deadline_and_nothing_arrives_afterwards) {
    play_on(cmocka_state, "deadline", 2);
}

TEST(a_failure_ends_the_others_waits_with_its_cause) {
    play_on(cmocka_state, "failure", 3);
}

TEST(a_message_of_another_size_is_named) {
    play_on(cmocka_state, "mismatch", 2);
}

TEST(a_count_may_be_over_two_to_the_31) {
    if (getenv("TRIGA_TEST_LARGE") == NULL) {
        print_message("set TRIGA_TEST_LARGE, with 5 GiB free\n");
        skip();
    }
    play_on(cmocka_state, "large", 2);
}

TEST(mpi_is_refused_without_its_launcher) {
    const network *found = NULL;
    assert_fails(network_find(&found, "mpi"), TRGA_ERROR_UNSUPPORTED, "mpirun");
    assert_int_equal(setenv("TRIGA_MPI", "lam", 1), 0);
    assert_fails(network_find(&found, "mpi"), TRGA_ERROR_INVALID, "openmpi or mpich");
    assert_int_equal(unsetenv("TRIGA_MPI"), 0);
}

#define ON(library, test)                                                                          \
    {                                                                                              \
#library ": " #test, test, NULL, NULL, (char[]) {                                          \
#library                                                                               \
        }                                                                                          \
    }
#define ON_EACH(test) ON(gloo, test), ON(openmpi, test), ON(mpich, test)

int main(int argc, char **argv) {
    wires_install();
    own_path = argv[0];
    if (argc == 2 && (getenv("OMPI_COMM_WORLD_SIZE") != NULL || getenv("PMI_SIZE") != NULL)) {
        (void)alarm(300);
        playing = find_scenario(argv[1]);
        return puts(play(NULL) == TRGA_OK ? "this rank passed" : trga_error_message()) < 0;
    }
    if (argc == 2) {
        cmocka_set_test_filter(argv[1]);
    }
    const struct CMUnitTest tests[] = {
        ON_EACH(two_processes_give_the_closed_forms),
        ON_EACH(three_processes_give_the_closed_forms),
        ON_EACH(a_wait_ends_at_the_deadline_and_nothing_arrives_afterwards),
        ON_EACH(a_failure_ends_the_others_waits_with_its_cause),
        ON_EACH(a_message_of_another_size_is_named),
        ON_EACH(a_count_may_be_over_two_to_the_31),
        cmocka_unit_test(mpi_is_refused_without_its_launcher),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
