/* Who may join a world, and how its ranks find each other. */
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/digest.h"
#include "base/numbers.h"
#include "comm/world/rendezvous.h"
#include "comm/world/world.h"
#include "support/processes.h"

#define TOKEN "a secret of this job"

static trga_status meet(int rank) {
    (void)rank;
    return world_barrier("a meeting");
}

static trga_world_options with_token(int rank, int ranks, int port, const char *token) {
    trga_world_options options = loopback_options(rank, ranks, port);
    options.token = token;
    return options;
}

static int call(int port) {
    int socket = -1;
    for (int tries = 0; socket_connect(&socket, "127.0.0.1", port, 60) != TRGA_OK; tries++) {
        assert_true(tries < 6000);
        pause_for(0.01);
    }
    return socket;
}

/* Cases 2 and 6 of RFC 4231. */
TEST(proofs_are_hmac_sha256) {
    const char *text = "what do ya want for nothing?";
    assert_string_equal(digest_keyed("Jefe", text, strlen(text)).chars,
                        "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
    char key[132] = "";
    memset(key, 0xAA, sizeof key - 1);
    text = "Test Using Larger Than Block-Size Key - Hash Key First";
    assert_string_equal(digest_keyed(key, text, strlen(text)).chars,
                        "60e431591ee0b67f0d8a26aacbf5b77f8e0bc6213728c5140546040f0ee37f54");
}

TEST(strangers_and_other_jobs_neither_join_nor_disturb) {
    int port = free_port();
    process first = rank_start(meet, with_token(0, 2, port, TOKEN));
    int idle[150];
    for (int i = 0; i < COUNT_OF(idle); i++) {
        const char *junk = "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";
        idle[i] = call(port);
        (void)send(idle[i], junk, i % 3 == 0 ? strlen(junk) : (size_t)(i % 3 - 1), MSG_NOSIGNAL);
    }
    assert_fails(process_finish(rank_start(meet, with_token(1, 2, port, "a guess"))),
                 TRGA_ERROR_RANK, "TRIGA_JOB_TOKEN is not");
    assert_fails(process_finish(rank_start(meet, with_token(1, 2, port, ""))), TRGA_ERROR_RANK,
                 "TRIGA_JOB_TOKEN is not");
    assert_fails(process_finish(rank_start(meet, with_token(1, 3, port, TOKEN))), TRGA_ERROR_RANK,
                 "its job has 3 ranks");
    assert_int_equal(setenv("TRIGA_JOB_ID", "other", 1), 0);
    process other = rank_start(meet, with_token(1, 2, port, TOKEN));
    assert_int_equal(unsetenv("TRIGA_JOB_ID"), 0);
    assert_fails(process_finish(other), TRGA_ERROR_RANK, "TRIGA_JOB_ID=other");

    assert_ok(process_finish(rank_start(meet, with_token(1, 2, port, TOKEN))));
    assert_ok(process_finish(first));
    for (int i = 0; i < COUNT_OF(idle); i++) {
        socket_close(&idle[i]);
    }
}

TEST(a_false_rank_0_sees_no_token_and_cannot_reflect_its_proof) {
    int listener = -1;
    assert_ok(socket_listen(&listener, "127.0.0.1", 0));
    process caller = rank_start(meet, with_token(1, 2, socket_port(listener), TOKEN));
    channel c = NO_CHANNEL;
    while ((c.socket = socket_accept(listener)) < 0) {
        pause_for(0.01);
    }
    channel_send(&c, &(frame){FRAME_CHALLENGE, .data = &(nonce){{1}}, .size = sizeof(nonce)});
    frame f;
    assert_true(channel_await(&f, &c, 120));
    assert_int_equal(f.size, sizeof(application));
    for (size_t at = 0; at + strlen(TOKEN) <= c.in.room; at++) {
        assert_memory_not_equal(c.in.bytes + at, TOKEN, strlen(TOKEN));
    }
    short_text proof = {""};
    memcpy(proof.chars, (const char *)f.data + offsetof(application, proof), DIGEST_SHA256);
    channel_send(&c, &(frame){FRAME_ADMIT, .text = proof.chars});
    assert_fails(process_finish(caller), TRGA_ERROR_RANK, "does not know this job's");
    channel_close(&c);
    socket_close(&listener);
}

TEST(a_rank_that_never_arrives_is_named) {
    for (int absent = 0; absent < 2; absent++) {
        trga_world_options options = loopback_options(1 - absent, 3, free_port());
        options.timeout = 2;
        process one = rank_start(meet, options);
        options.rank = 2;
        process other = rank_start(meet, options);
        const char *words =
            absent == 0 ? "rank 0 did not arrive within 2 s" : "rank 1 did not arrive within 2 s";
        assert_fails(process_finish(one), TRGA_ERROR_RANK, words);
        assert_fails(process_finish(other), TRGA_ERROR_RANK, words);
    }
}

TEST(a_port_in_use_is_reported) {
    int listener = -1;
    assert_ok(socket_listen(&listener, "127.0.0.1", 0));
    assert_fails(process_finish(rank_start(meet, loopback_options(0, 2, socket_port(listener)))),
                 TRGA_ERROR_IO, "another MASTER_PORT");
    socket_close(&listener);
}

static const char *expected_address;

static trga_status check_address(int rank) {
    EXPECT(strcmp(world()->address, expected_address) == 0);
    return meet(rank);
}

static void meet_at(const char *address, const char *expected, int local_ranks) {
    process all[2];
    trga_world_options like = loopback_options(0, 2, free_port());
    like.address = address;
    like.local_ranks = local_ranks;
    expected_address = expected;
    ranks_start(all, check_address, like);
    assert_ok(process_finish(all[0]));
    assert_ok(process_finish(all[1]));
}

TEST(one_host_meets_on_loopback_whatever_it_is_called) {
    meet_at("localhost", "127.0.0.1", 0);
    meet_at("never-looked-up.invalid", "127.0.0.1", 2);
}

TEST(ranks_meet_over_ipv6) {
    int listener = -1;
    if (socket_listen(&listener, "::1", 0) != TRGA_OK) {
        skip();
    }
    socket_close(&listener);
    meet_at("[::1]", "::1", 0);
}

static trga_status join_twice(const trga_world_options *options) {
    for (int i = 0; i < 2; i++) {
        TRY(trga_world_join(options));
        TRY(trga_world_leave(meet(0)));
    }
    return TRGA_OK;
}

TEST(a_process_may_join_again_on_the_same_port) {
    int port = free_port();
    process first = process_start(join_twice, loopback_options(0, 2, port));
    assert_ok(process_finish(process_start(join_twice, loopback_options(1, 2, port))));
    assert_ok(process_finish(first));
}

/* ---- Launchers ---- */

/* `variables` are NAME=VALUE, separated by spaces. */
static trga_status read_with(invitation *read, const char *variables) {
    char text[512] = "";
    char *names[16];
    int count = 0;
    char *rest = NULL;
    text_append(text, sizeof text, "%s", variables);
    for (char *at = strtok_r(text, " ", &rest); at != NULL; at = strtok_r(NULL, " ", &rest)) {
        size_t length = strcspn(at, "=");
        at[length] = '\0';
        names[count++] = at;
        assert_int_equal(setenv(at, at + length + 1, 1), 0);
    }
    trga_status status = invitation_read(read, NULL);
    while (count > 0) {
        assert_int_equal(unsetenv(names[--count]), 0);
    }
    return status;
}

#define MASTER " MASTER_ADDR=head MASTER_PORT=99"
#define SRUN                                                                                       \
    " SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=8 SLURM_LOCALID=1 SLURM_STEP_NODELIST=a[07-09,11]x,b"

TEST(the_innermost_launcher_is_recognised) {
    const struct {
        const char *variables, *launcher, *host;
        int rank, size, local_rank, master;
        bool one_host;
    } cases[] = {
        {"", "none", "", 0, 1, -1, FOUND_AT_PORT, false},
        {"SLURM_PROCID=0 SLURM_NTASKS=8", "none", "", 0, 1, -1, FOUND_AT_PORT, false},
        {"RANK=1 WORLD_SIZE=2" MASTER, "env", "head", 1, 2, -1, FOUND_AT_PORT, false},
        {"RANK=1 WORLD_SIZE=2 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2 TORCHELASTIC_RUN_ID=none "
         "TORCHELASTIC_USE_AGENT_STORE=True" MASTER SRUN,
         "torchrun", "head", 1, 2, 1, FOUND_IN_STORE, true},
        {"OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=0 "
         "OMPI_COMM_WORLD_LOCAL_SIZE=2" SRUN,
         "mpirun", "", 2, 4, 0, FOUND_BY_MPI, false},
        {"PMI_RANK=1 PMI_SIZE=2 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2" MASTER SRUN, "mpirun", "head",
         1, 2, 1, FOUND_AT_PORT, true},
        {"PMI_RANK=3 PMI_SIZE=8 WORLD_SIZE=8" SRUN, "srun", "a07x", 3, 8, 1, FOUND_AT_PORT, false},
        {"SLURM_STEP_NUM_NODES=1" MASTER SRUN, "srun", "head", 3, 8, 1, FOUND_AT_PORT, true}};
    for (int n = 0; n < COUNT_OF(cases); n++) {
        invitation i;
        assert_ok(read_with(&i, cases[n].variables));
        assert_string_equal(i.launcher, cases[n].launcher);
        assert_string_equal(i.host, cases[n].host);
        assert_int_equal(i.rank, cases[n].rank);
        assert_int_equal(i.size, cases[n].size);
        assert_int_equal(i.local_rank, cases[n].local_rank);
        assert_int_equal(i.master, cases[n].master);
        assert_int_equal(i.one_host, cases[n].one_host);
    }
}

TEST(bad_variables_and_options_are_named) {
    const char *cases[][2] = {
        {"RANK=2 WORLD_SIZE=2", "RANK is \"2\""},
        {"RANK=0 WORLD_SIZE=two", "WORLD_SIZE is \"two\""},
        {"WORLD_SIZE=2", "RANK is not"},
        {"RANK=0 WORLD_SIZE=2", "set MASTER_ADDR"},
        {"RANK=0 WORLD_SIZE=2 MASTER_PORT=70000", "MASTER_PORT is"},
        {"RANK=0 WORLD_SIZE=4 LOCAL_RANK=2 LOCAL_WORLD_SIZE=2", "LOCAL_RANK is"}};
    for (int n = 0; n < COUNT_OF(cases); n++) {
        assert_fails(read_with(&(invitation){0}, cases[n][0]), TRGA_ERROR_INVALID, cases[n][1]);
    }
    assert_fails(trga_world_join(TRGA_OPTIONS(trga_world_options, .rank = 1)), TRGA_ERROR_INVALID,
                 "no rank 1 of 0");
    assert_fails(trga_world_join(TRGA_OPTIONS(trga_world_options, .transport = "smoke")),
                 TRGA_ERROR_INVALID, "use mpi, gloo or nccl");
    assert_fails(trga_world_join(TRGA_OPTIONS(trga_world_options, .timeout = -1)),
                 TRGA_ERROR_INVALID, "timeout is -1");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(proofs_are_hmac_sha256),
        cmocka_unit_test(strangers_and_other_jobs_neither_join_nor_disturb),
        cmocka_unit_test(a_false_rank_0_sees_no_token_and_cannot_reflect_its_proof),
        cmocka_unit_test(a_rank_that_never_arrives_is_named),
        cmocka_unit_test(a_port_in_use_is_reported),
        cmocka_unit_test(one_host_meets_on_loopback_whatever_it_is_called),
        cmocka_unit_test(ranks_meet_over_ipv6),
        cmocka_unit_test(a_process_may_join_again_on_the_same_port),
        cmocka_unit_test(the_innermost_launcher_is_recognised),
        cmocka_unit_test(bad_variables_and_options_are_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
