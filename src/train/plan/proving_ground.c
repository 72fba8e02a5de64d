#include "train/plan/proving_ground.h"

#include <math.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/system.h"
#include "comm/world/world.h"
#include "train/plan/props.h"

#define ENOUGH_SECONDS 4e-3 /* of runs of one kernel */

enum { FEWEST_RUNS = 3, MOST_RUNS = 15, SMALL_SUM = 64, LARGE_SUM = 2 << 20 };

typedef struct timed_kernel {
    uint64_t signature;
    double seconds;
} timed_kernel;

typedef struct runner {
    props props;
    double *seconds; /* by the kernels that are being timed */
} runner;

struct proving_ground {
    team *team;
    runner *runners; /* by the team's ranks in this process */
    timed_kernel *known;
    int known_count;
    arena memory;

    /* The kernels that are being timed. */
    const node **nodes;
    int node_count;
    uint64_t state_bytes;
};

trga_status ground_create(proving_ground **created, const char *devices,
                          const trga_device_options *options) {
    TRY(ALLOCATE(*created, 1));
    TRY(team_create(&(*created)->team, devices, options));
    return ALLOCATE((*created)->runners, team_size((*created)->team));
}

void ground_free(proving_ground *g) {
    if (g == NULL) {
        return;
    }
    for (int rank = 0; g->runners != NULL && rank < team_size(g->team); rank++) {
        props_release(&g->runners[rank].props, team_rank(g->team, rank)->stream);
    }
    memory_free(g->runners);
    team_free(g->team);
    arena_release(&g->memory);
    memory_free(g);
}

team *ground_team(const proving_ground *g) {
    return g->team;
}

static trga_status share(const proving_ground *g, void *bytes, size_t size) {
    return team_spans_processes(g->team) ? world_broadcast(bytes, size, 0, "the timings of a plan")
                                         : TRGA_OK;
}

static int ascending(const void *left, const void *right) {
    return (*(const double *)left > *(const double *)right) -
           (*(const double *)left < *(const double *)right);
}

static double median(double *times, int count) {
    qsort(times, (size_t)count, sizeof *times, ascending);
    return times[(count - 1) / 2];
}

/* ---- Links ---- */

static trga_status time_sum(double *seconds, trga_comm *comm, device_memory *memory,
                            int64_t floats) {
    collective sum = {.kind = COLLECTIVE_ALL_REDUCE,
                      .from = memory,
                      .to = memory,
                      .dtype = TRGA_F32,
                      .rows = floats,
                      .row_elements = 1,
                      .reduction = TRGA_SUM};
    double times[MOST_RUNS];
    for (int run = 0; run < MOST_RUNS; run++) {
        double start = system_seconds();
        TRY(communicator_run(comm->communicator, comm->stream, &sum));
        TRY(stream_backend(comm->stream)->synchronize(comm->stream));
        times[run] = system_seconds() - start;
    }
    *seconds = median(times, MOST_RUNS);
    return TRGA_OK;
}

static trga_status time_links(trga_comm *comm, void *user) {
    stream *s = comm->stream;
    device_memory *memory = NULL;
    double small = 0;
    double large = 0;
    TRY(stream_backend(s)->allocate(&memory, s->device, LARGE_SUM * sizeof(float)));
    trga_status status = stream_backend(s)->zero(s, memory, LARGE_SUM * sizeof(float));
    status = status == TRGA_OK ? time_sum(&small, comm, memory, SMALL_SUM) : status;
    status = status == TRGA_OK ? time_sum(&large, comm, memory, LARGE_SUM) : status;
    device_release(s, &memory);
    if (status == TRGA_OK && comm->index == 0) {
        trga_cluster *c = user;
        double ranks = comm->communicator->size;
        double sent = 2 * (ranks - 1) / ranks * LARGE_SUM * sizeof(float);
        c->link_seconds = c->network_seconds = small / (2 * ceil(log2(ranks)));
        c->link_bytes_per_s = c->network_bytes_per_s = sent / fmax(large - small, large / 2);
    }
    return status;
}

trga_status ground_survey(trga_cluster *figures, proving_ground *g) {
    figures->memory = team_options(g->team)->memory_limit;
    TRY(team_total(g->team) > 1 ? team_run(g->team, time_links, figures) : TRGA_OK);
    return share(g, figures, sizeof *figures);
}

/* ---- Kernels ---- */

uint64_t kernel_signature(const node *n) {
    uint64_t hash = mix(mix_text(0, n->op->name), n->tf32);
    hash =
        n->op->attributes_size > 0 ? mix_bytes(hash, n->attributes, n->op->attributes_size) : hash;
    for (int i = 0; i < operand_count(n); i++) {
        const value *v = node_operand(n, i);
        hash = mix(mix(mix(hash, v->type.dtype), v->type.layout), value_has_home(v));
        hash = mix_bytes(hash, v->type.shape.dims, (size_t)v->type.shape.rank * sizeof(int64_t));
    }
    for (int i = 0; i < n->step_count; i++) {
        hash = mix_text(hash, n->steps[i].op->name);
    }
    return hash;
}

static trga_status time_runs(double *seconds, props *own, const kernel *k, stream *s) {
    double times[MOST_RUNS];
    int count = 0;
    for (double spent = 0; count < FEWEST_RUNS || (count < MOST_RUNS && spent < ENOUGH_SECONDS);
         count++) {
        TRY(props_time(&times[count], own, k, s));
        spent += times[count];
    }
    *seconds = median(times, count);
    return TRGA_OK;
}

static trga_status time_kernel(double *seconds, props *own, const node *n, uint64_t state_bytes,
                               stream *s) {
    kernel k = {.node = n};
    arena plans = {0};
    trga_status status = stream_backend(s)->prepare(&k, s, &plans);
    status = status == TRGA_OK ? props_reserve(own, &k, state_bytes, s) : status;
    status = status == TRGA_OK ? time_runs(seconds, own, &k, s) : status;
    if (k.plan != NULL && stream_backend(s)->discard != NULL) {
        stream_backend(s)->discard(s, &k);
    }
    arena_release(&plans);
    return status;
}

static trga_status time_new_kernels(trga_comm *comm, void *user) {
    const proving_ground *g = user;
    runner *own = &g->runners[comm->index];
    for (int i = 0; i < g->node_count; i++) {
        TRY(time_kernel(&own->seconds[i], &own->props, g->nodes[i], g->state_bytes, comm->stream));
    }
    return TRGA_OK;
}

/* Adds the kernel to those to be timed if it is new. Returns its place in `known`, or -1. */
static int look_up(proving_ground *g, const node *n) {
    uint64_t signature = kernel_signature(n);
    for (int i = 0; i < g->known_count; i++) {
        if (g->known[i].signature == signature) {
            return i;
        }
    }
    timed_kernel *added = ARENA_APPEND(&g->memory, g->known, g->known_count);
    if (added == NULL) {
        return -1;
    }
    *added = (timed_kernel){signature, 0};
    g->nodes[g->node_count++] = n;
    return g->known_count - 1;
}

static trga_status time_program(double *seconds, proving_ground *g, const program *p,
                                arena *scratch) {
    size_t count = (size_t)p->instruction_count;
    int ranks = team_size(g->team);
    int *places = arena_allocate(scratch, count, sizeof(int));
    double *times = arena_allocate(scratch, count * (size_t)ranks, sizeof(double));
    g->nodes = arena_allocate(scratch, count, sizeof(node *));
    g->node_count = 0;
    if (places == NULL || times == NULL || g->nodes == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    for (size_t i = 0; i < count; i++) {
        places[i] = is_kernel(&p->instructions[i]) ? look_up(g, p->instructions[i].kernel.node) : 0;
        TRY(places[i] >= 0 ? TRGA_OK : TRGA_ERROR_MEMORY);
    }
    for (int rank = 0; rank < ranks; rank++) {
        g->runners[rank].seconds = times + (size_t)rank * count;
    }
    TRY(team_run(g->team, time_new_kernels, g));
    for (int rank = 0; rank < ranks; rank++) {
        for (int i = 0; i < g->node_count; i++) {
            double *slowest = &g->known[g->known_count - g->node_count + i].seconds;
            *slowest = fmax(*slowest, g->runners[rank].seconds[i]);
        }
    }
    for (size_t i = 0; i < count; i++) {
        seconds[i] = is_kernel(&p->instructions[i]) ? g->known[places[i]].seconds : 0;
    }
    return share(g, seconds, count * sizeof *seconds);
}

trga_status ground_time_kernels(double *seconds, proving_ground *g, const program *p,
                                uint64_t state_bytes) {
    arena scratch = {0};
    g->state_bytes = state_bytes;
    trga_status status = time_program(seconds, g, p, &scratch);
    arena_release(&scratch);
    return status;
}
