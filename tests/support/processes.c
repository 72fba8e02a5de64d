#include "support/processes.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "comm/world/sockets.h"

enum { LONGEST_LIFE = 300 };

int free_port(void) {
    int listener = -1;
    assert_ok(socket_listen(&listener, "127.0.0.1", 0));
    int port = socket_port(listener);
    socket_close(&listener);
    return port;
}

trga_world_options loopback_options(int rank, int ranks, int port) {
    return *TRGA_OPTIONS(trga_world_options, .rank = rank, .ranks = ranks, .address = "127.0.0.1",
                         .port = port, .timeout = 120);
}

process process_start(process_fn run, trga_world_options options) {
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    (void)fflush(NULL);
    pid_t id = fork();
    assert_true(id >= 0);
    if (id == 0) {
        (void)signal(SIGSEGV, SIG_DFL); /* cmocka's handler would go on to the next test */
        (void)alarm(LONGEST_LIFE);
        saved_error outcome = {0};
        error_save(&outcome, run(&options));
        _exit(write(ends[1], &outcome, sizeof outcome) != sizeof outcome);
    }
    (void)close(ends[1]);
    return (process){id, ends[0]};
}

trga_status process_finish(process p) {
    saved_error outcome = {0};
    int how = 0;
    bool reported = read(p.report, &outcome, sizeof outcome) == sizeof outcome;
    (void)close(p.report);
    assert_int_equal(waitpid(p.id, &how, 0), p.id);
    return reported && how == 0
               ? error_restore(&outcome)
               : FAIL(TRGA_ERROR_INTERNAL, "it died, with status %#x", (unsigned)how);
}

void process_kill(process p) {
    (void)kill(p.id, SIGKILL);
    (void)process_finish(p);
}

static trga_status (*chosen_work)(int rank);

static trga_status join_and_work(const trga_world_options *options) {
    TRY(trga_world_join(options));
    return trga_world_leave(chosen_work(options->rank));
}

process rank_start(trga_status (*work)(int rank), trga_world_options options) {
    chosen_work = work;
    return process_start(join_and_work, options);
}

void ranks_start(process *all, trga_status (*work)(int rank), trga_world_options like) {
    for (like.rank = 0; like.rank < like.ranks; like.rank++) {
        all[like.rank] = rank_start(work, like);
    }
}

void ranks_succeed(int count, trga_status (*work)(int rank)) {
    process *all = calloc((size_t)count, sizeof *all);
    assert_non_null(all);
    assert_ok(sockets_allow(count)); /* for their pipes */
    ranks_start(all, work, loopback_options(0, count, free_port()));
    saved_error first = {0};
    for (int rank = 0; rank < count; rank++) {
        error_save(&first, process_finish(all[rank]));
    }
    free(all);
    assert_ok(error_restore(&first));
}

void pause_for(double seconds) {
    for (stopwatch watch = {0}; watch.seconds < seconds;) {
        (void)sockets_poll(NULL, 0, seconds - watch.seconds, &watch);
    }
}
