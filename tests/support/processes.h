/* Worlds of forked processes on loopback. The test's own process must have no other thread. */
#ifndef TRIGA_TESTS_PROCESSES_H
#define TRIGA_TESTS_PROCESSES_H

#include <sys/types.h>

#include "support/ranks.h"
#include "support/testing.h"

typedef struct process {
    pid_t id;
    int report; /* a pipe */
} process;

/* Runs in a child, where cmocka's assertions must not be used. */
typedef trga_status (*process_fn)(const trga_world_options *options);

int free_port(void);

/* For a rank that meets the others at `port` of 127.0.0.1. */
trga_world_options loopback_options(int rank, int ranks, int port);

process process_start(process_fn run, trga_world_options options);

/* Waits for it to end, and returns its status with its message as this thread's. */
trga_status process_finish(process p);
void process_kill(process p);

/* Starts processes that join, call `work` and leave. `like` is as from loopback_options. */
void ranks_start(process *all, trga_status (*work)(int rank), trga_world_options like);
process rank_start(trga_status (*work)(int rank), trga_world_options options);

/* Does that, and fails the test unless all succeed. */
void ranks_succeed(int count, trga_status (*work)(int rank));

void pause_for(double seconds);

#endif
