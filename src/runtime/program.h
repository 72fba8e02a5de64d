/* A program: a graph compiled for one rank and one batch size, and the executor that runs it. */
#ifndef TRIGA_RUNTIME_PROGRAM_H
#define TRIGA_RUNTIME_PROGRAM_H

#include "passes/memory_plan.h"
#include "passes/passes.h"
#include "runtime/probe.h"
#include "runtime/team.h"

/* A node that has work to do. */
typedef struct instruction {
    kernel kernel;
    uint64_t workspace; /* an offset in the arena */

    /* An exchange between homes is only started, and is finished when its result is needed. */
    const struct instruction *awaits;
    bool deferred;
    ticket started;
} instruction;

typedef struct program {
    graph *graph; /* whose arena holds the rest */
    stream *stream;
    piece_shape piece;
    memory_plan memory;
    instruction *instructions;
    int instruction_count;
    uint64_t workspace_bytes;  /* the most that a kernel needs, which is part of the arena */
    device_memory **addresses; /* room for the operands of any node */

    /* Where the back end can record, a program that is run again on the same slots is replayed. */
    bool has_exchange;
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

#endif
