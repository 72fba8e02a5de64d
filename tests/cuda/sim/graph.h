/* The capture of streams. Each stream that joins one is a lane of its graph. */
#ifndef TRIGA_TESTS_CUDA_SIM_GRAPH_H
#define TRIGA_TESTS_CUDA_SIM_GRAPH_H

#include "cuda/sim/work.h"

/* Where an event was recorded. */
typedef struct sim_point {
    uint64_t capture; /* the number of a capture, and then the clock is by lane; or 0 */
    sim_clock clock;
} sim_point;

void capture_task(sim_stream *s, const task *what);

sim_point stream_point(const sim_stream *s);

/* Puts the stream's later work behind the point, which may have it join a capture. */
void stream_follow(sim_stream *s, const sim_point *point);

#endif
