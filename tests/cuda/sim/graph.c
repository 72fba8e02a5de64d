#include "cuda/sim/graph.h"

#include <stdlib.h>
#include <string.h>

typedef struct graph_node {
    task task; /* whose arguments it owns */
    int lane;
    uint32_t after[MOST_LANES]; /* so many of each lane's nodes */
} graph_node;

/* An instantiated graph is the same object, with one more user. */
typedef struct CUgraph_st {
    struct CUgraph_st *next_open, *next_live;
    uint64_t number;
    int users;
    int device;
    bool is_global;
    const int *thread; /* that began it */
    sim_stream *lanes[MOST_LANES];
    int lane_count;
    graph_node *nodes;
    size_t count, capacity;
} sim_graph;

static sim_graph *open_captures, *live_graphs;
static _Thread_local int this_thread;

void sim_forbid_in_capture(const char *call) {
    LOCKED;
    for (const sim_graph *g = open_captures; g != NULL; g = g->next_open) {
        if (g->is_global || g->thread == &this_thread) {
            sim_violation("%s during a capture", call);
        }
    }
}

bool sim_graphs_hold(const void *owner) {
    LOCKED;
    for (const sim_graph *g = live_graphs; g != NULL; g = g->next_live) {
        for (size_t i = 0; i < g->count; i++) {
            const task *t = &g->nodes[i].task;
            if (t->attempt != NULL && *(const void *const *)t->arguments == owner) {
                return true;
            }
        }
    }
    return false;
}

static void join(sim_graph *g, sim_stream *s) {
    if (g->lane_count == MOST_LANES || s->device != g->device) {
        sim_violation("a capture spreads to another device, or to over %d streams", MOST_LANES);
    }
    s->capture = g;
    s->lane = g->lane_count++;
    s->captured = (sim_clock){0};
    g->lanes[s->lane] = s;
}

void capture_task(sim_stream *s, const task *what) {
    sim_graph *g = s->capture;
    g->nodes = with_room(g->nodes, &g->capacity, g->count, sizeof *g->nodes);
    graph_node *added = &g->nodes[g->count++];
    *added = (graph_node){.task = *what, .lane = s->lane};
    added->task.arguments =
        what->size > 0 ? memcpy(must_allocate(what->size), what->arguments, what->size) : NULL;
    memcpy(added->after, s->captured.of, sizeof added->after);
    s->captured.of[s->lane]++;
}

sim_point stream_point(const sim_stream *s) {
    return s->capture != NULL ? (sim_point){s->capture->number, s->captured}
                              : (sim_point){0, s->clock};
}

void stream_follow(sim_stream *s, const sim_point *point) {
    sim_graph *g = open_captures;
    while (g != NULL && g->number != point->capture) {
        g = g->next_open;
    }
    if (g == NULL && point->capture != 0) {
        sim_violation("a wait for an event that was last recorded in a capture that has ended");
    }
    if (s->capture != NULL && s->capture != g) {
        sim_violation("a stream that is being captured waits for an event from outside it");
    }
    if (g != NULL && s->capture == NULL) {
        join(g, s);
    }
    clock_merge(g != NULL ? &s->captured : &s->clock, &point->clock);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    LOCKED;
    if (stream_checked(stream, __func__)->capture != NULL) {
        sim_violation("a capture of a stream that is already being captured");
    }
    sim_graph *g = must_allocate(sizeof *g);
    *g = (sim_graph){.next_open = open_captures,
                     .number = (uint64_t)++counted.captures,
                     .users = 1,
                     .device = stream->device,
                     .is_global = mode == cudaStreamCaptureModeGlobal,
                     .thread = &this_thread};
    g->next_live = live_graphs;
    open_captures = live_graphs = g;
    counted.live_objects++;
    join(g, stream);
    return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream,
                                  enum cudaStreamCaptureStatus *pCaptureStatus) {
    LOCKED;
    *pCaptureStatus = stream_checked(stream, __func__)->capture != NULL
                          ? cudaStreamCaptureStatusActive
                          : cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph) {
    LOCKED;
    sim_graph *g = stream_checked(stream, __func__)->capture;
    if (g == NULL || stream->lane != 0 || g->thread != &this_thread) {
        sim_violation("a capture is ended by another stream or thread than began it");
    }
    bool joined = true;
    for (int lane = 0; lane < g->lane_count; lane++) {
        joined = joined && stream->captured.of[lane] == g->lanes[lane]->captured.of[lane];
        g->lanes[lane]->capture = NULL;
    }
    sim_graph **link = &open_captures;
    while (*link != g) {
        link = &(*link)->next_open;
    }
    *link = g->next_open;
    *pGraph = joined ? g : NULL;
    if (!joined) {
        (void)cudaGraphDestroy(g);
    }
    return failed(joined ? cudaSuccess : cudaErrorStreamCaptureUnjoined);
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *pGraphExec, cudaGraph_t graph,
                                          unsigned long long flags) {
    (void)flags;
    LOCKED;
    graph->users++;
    *pGraphExec = (cudaGraphExec_t)graph;
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    LOCKED;
    if (--graph->users == 0) {
        sim_graph **link = &live_graphs;
        while (*link != graph) {
            link = &(*link)->next_live;
        }
        *link = graph->next_live;
        for (size_t i = 0; i < graph->count; i++) {
            free((void *)graph->nodes[i].task.arguments);
        }
        free(graph->nodes);
        free(graph);
        counted.live_objects--;
    }
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
    return cudaGraphDestroy((cudaGraph_t)graphExec);
}

/* Only the graph's edges order its lanes, which are not the streams that were captured. */
cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
    LOCKED;
    const sim_graph *g = (const sim_graph *)graphExec;
    if (stream_checked(stream, __func__)->capture != NULL || stream->device != g->device) {
        sim_violation("a graph is launched during a capture, or on another device");
    }
    sim_stream *lanes[MOST_LANES] = {stream};
    uint32_t before[MOST_LANES] = {0};
    for (int lane = 0; lane < g->lane_count; lane++) {
        if (lane > 0) {
            sim_stream **branch = &stream->branches[lane];
            lanes[lane] = *branch = *branch != NULL ? *branch : stream_open(stream->device);
            clock_merge(&lanes[lane]->clock, &stream->clock);
        }
        before[lane] = lanes[lane]->clock.of[stream_slot(lanes[lane])];
    }
    for (size_t i = 0; i < g->count; i++) {
        const graph_node *n = &g->nodes[i];
        for (int lane = 0; lane < g->lane_count; lane++) {
            lanes[n->lane]->clock.of[stream_slot(lanes[lane])] = before[lane] + n->after[lane];
        }
        stream_push(lanes[n->lane], &n->task);
    }
    for (int lane = 1; lane < g->lane_count; lane++) {
        clock_merge(&stream->clock, &lanes[lane]->clock);
    }
    counted.replays++;
    return cudaSuccess;
}
