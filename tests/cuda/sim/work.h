/* Queued work, and its order.
 *
 * Each stream numbers its work from 1. A clock has such a number for every stream, and stands for
 * all the work up to them. Each piece has the clock of what is ordered before it, which says both
 * when it may run and which earlier uses of memory it races with. */
#ifndef TRIGA_TESTS_CUDA_SIM_WORK_H
#define TRIGA_TESTS_CUDA_SIM_WORK_H

#include "cuda/sim/machine.h"

enum { MOST_STREAMS = 128, MOST_LANES = 8 };

typedef struct sim_clock {
    uint32_t of[MOST_STREAMS];
} sim_clock;

typedef struct task {
    const char *name;
    void (*run)(const void *arguments); /* or else */
    bool (*attempt)(void *arguments, bool first);
    const void *arguments;
    size_t size;
    bool is_copy; /* which can reach every device's memory */
} task;

typedef struct CUstream_st {
    bool exists;
    bool has_launched;
    int device;
    sim_clock clock; /* what its next work comes after */
    struct work *first, *last;

    struct CUgraph_st *capture; /* the graph that is taking down its work, or NULL */
    int lane;                   /* its number there */
    sim_clock captured;         /* as `clock`, by lane */

    struct CUstream_st *branches[MOST_LANES]; /* where the lanes of its replays run */
} sim_stream;

void clock_merge(sim_clock *into, const sim_clock *other);

sim_stream *stream_open(int device);
void stream_close(sim_stream *s); /* what is queued still runs */

/* A violation unless it is a stream that exists. */
sim_stream *stream_checked(cudaStream_t queue, const char *call);
int stream_slot(const sim_stream *s);

/* Queues it, whether or not the stream is being captured. */
void stream_push(sim_stream *s, const task *what);

/* Queues or captures it. */
void stream_submit(sim_stream *s, const task *what);

/* These run what they can. All that the host queues later comes after what they find done. */
bool poll_for(const sim_clock *point);
void wait_for(const sim_clock *point);
void wait_for_device(int device);

/* Of the work that this thread is running, or NULL. */
const char *running_name(void);
int running_device(void);

/* A violation unless the running work may use memory of this owner. */
void check_owner(int owner);

#endif
