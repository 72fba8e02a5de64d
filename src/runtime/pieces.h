/* How a job cuts a batch, and where the pieces lie in a rank's memory. */
#ifndef TRIGA_RUNTIME_PIECES_H
#define TRIGA_RUNTIME_PIECES_H

#include "runtime/job.h"
#include "runtime/recorder.h"

static inline const role *rank_role(const job *j, int rank) {
    return &j->model->replicas[rank].role;
}

static inline stream *rank_stream(const job *j, int rank) {
    return team_rank(j->model->team, rank)->stream;
}

typedef struct piece {
    const graph *graph;
    piece_shape shape;
    int64_t first_sample; /* in the global batch */
    int micro_batch;      /* NO_MICRO_BATCH for a rank's whole share */
} piece;

static inline piece piece_without_rows(const graph *g) {
    return (piece){g, {.rank_count = 1}, 0, NO_MICRO_BATCH};
}

int64_t micro_batch_count(const job *j, batch_dims size);
piece piece_of(const job *j, batch_dims size, int64_t micro_batch, int rank);

/* All of a rank's pieces together, as the count stage sees them. */
piece share_of(const job *j, batch_dims size, int rank);

trga_status program_for(program **found, job *j, const piece *p, int rank);

/* A stage of a pipeline runs the forward passes of several micro-batches before the first comes
 * back. Each waits in a lane, which has its own piece_info, inputs and arena. */
int lane_count(const job *j, batch_dims size, int rank);

static inline int most_lanes(const job *j) {
    return j->model->partition->size.pipeline;
}

enum { PIECE_INFO_BYTES = MEMORY_ALIGNMENT };

/* Ports are numbered as their slots are: inputs and targets, then outputs. */
static inline int port_count(const job *j) {
    return j->model->definition->input_count + j->stages->output_count;
}

static inline device_memory **lane_slots(const job *j, int rank, int lane) {
    return j->ranks[rank].slots + (ptrdiff_t)lane * (SLOT_FIRST_PORT + port_count(j));
}

tensor_type port_type(const job *j, int index, batch_dims size);

/* 0 for an input that the job does not use. */
uint64_t port_row_bytes(const job *j, int index, int64_t length);

/* A rank's scratch memory holds each lane's ports and then its arena, of `arena_bytes`. The first
 * lane's ports have room for the rank's whole share. Returns the size of it all, and sets the slots
 * if `bind`. */
uint64_t lay_out_scratch(const job *j, batch_dims size, int rank, bool bind);

#endif
