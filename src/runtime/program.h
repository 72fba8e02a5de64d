/* A program: a graph compiled for one rank and one batch size, and the executor that runs it. */
#ifndef TRIGA_RUNTIME_PROGRAM_H
#define TRIGA_RUNTIME_PROGRAM_H

#include "passes/memory_plan.h"
#include "passes/passes.h"
#include "runtime/probe.h"
#include "runtime/team.h"

/* A node that has work to do, or results to wait for. */
typedef struct instruction {
    kernel kernel;
    uint64_t workspace; /* an offset in the arena */

    /* An exchange that is between homes or `overlaps` is only started. It is finished when its
     * result is needed, or else at the end of its half of the program. */
    const struct instruction **awaits; /* the latest of each group whose results it reads */
    int await_count;
    bool only_waits;
    bool deferred;
    bool last_deferred; /* of its group, in its half */
    ticket started;
} instruction;

typedef struct program {
    graph *graph; /* whose arena holds the rest */
    stream *stream;
    piece_shape piece;
    memory_plan memory;
    instruction *instructions;
    int instruction_count;
    int forward_count;         /* of them, which are the first half */
    uint64_t workspace_bytes;  /* the most that a kernel needs, which is part of the arena */
    device_memory **addresses; /* room for the operands of any node */

    /* Where the back end can record, a program that is run again on the same slots is replayed. */
    bool has_exchange;
    bool has_stages; /* it is one of a pipeline's, which are not recorded */
    int slot_count;
    device_memory **last_slots; /* of its latest run */
    uint64_t last_arrangement;
    recording *recorded; /* on those, or NULL */
} program;

/* Runs the passes that depend on the piece over a copy of `source`, for the stream's back end. */
trga_status program_compile(program **compiled, const graph *source, const piece_shape *piece,
                            stream *s);
void program_free(program *p);

/* Queues the program on the rank's stream. `slots` has the address of each slot that the graph
 * uses, and an arena of `memory.arena_bytes`. Allocates nothing. `watching` may be NULL.
 *
 * `arrangement` changes whenever any rank's slots do, since NCCL needs all the ranks to run, record
 * or replay a collective alike. */
trga_status program_run(program *p, trga_comm *rank, device_memory *const *slots,
                        uint64_t arrangement, probe *watching);

/* The same in two halves, between which a pipeline runs other micro-batches on other slots. What
 * the first sends on is under way until the second begins, which is given its ticket. */
trga_status program_run_forward(ticket *sent, program *p, trga_comm *rank,
                                device_memory *const *slots, probe *watching);
trga_status program_run_rest(ticket sent, program *p, trga_comm *rank, device_memory *const *slots,
                             probe *watching);

#endif
