#include "train/plan/machine.h"

#include <math.h>

#include "backends/cpu/cpu.h"
#include "base/versioned.h"
#include "comm/world/world.h"
#include "graph/cost.h"

enum { MOST_DESCRIBED_DEVICES = 1 << 20 };

/* ---- Opening ---- */

static trga_status check_cluster(const trga_cluster *c) {
    if (c->hosts < 1 || c->devices_per_host < 1 ||
        (int64_t)c->hosts * c->devices_per_host > MOST_DESCRIBED_DEVICES) {
        return FAIL(TRGA_ERROR_INVALID, "a cluster has 1 to %d devices, not %d hosts of %d",
                    MOST_DESCRIBED_DEVICES, c->hosts, c->devices_per_host);
    }
    const struct {
        const char *name;
        double figure;
        bool needed;
    } figures[] = {{"memory", (double)c->memory, true},
                   {"flops", c->flops, true},
                   {"half_flops", c->half_flops, true},
                   {"memory_bytes_per_s", c->memory_bytes_per_s, true},
                   {"kernel_seconds", c->kernel_seconds, false},
                   {"link_bytes_per_s", c->link_bytes_per_s, c->devices_per_host > 1},
                   {"link_seconds", c->link_seconds, false},
                   {"network_bytes_per_s", c->network_bytes_per_s, c->hosts > 1},
                   {"network_seconds", c->network_seconds, false}};
    for (int i = 0; i < COUNT_OF(figures); i++) {
        double figure = figures[i].figure;
        if (!isfinite(figure) || figure < 0 || (figure == 0 && figures[i].needed)) {
            return FAIL(TRGA_ERROR_INVALID, "the cluster's `%s` is %g; it must be positive",
                        figures[i].name, figure);
        }
    }
    return TRGA_OK;
}

/* Programs for an accelerator are compiled as for a CPU, but keep their weights' casts. */
static trga_status describe(machine *m, const trga_cluster *cluster,
                            const trga_device_options *asked) {
    TRY(OPTIONS_READ(&m->figures, cluster));
    TRY(check_cluster(&m->figures));
    if (asked->memory_limit > 0 && asked->memory_limit < m->figures.memory) {
        m->figures.memory = asked->memory_limit;
    }
    m->ranks = m->figures.hosts * m->figures.devices_per_host;
    m->overlaps = true;
    m->described = backend_cpu;
    m->described.shares_host = m->described.rounds_weights = false;
    m->stand_in = (device){&m->described, 0, "a described device"};
    return team_create_on(&m->compiler, &m->stand_in, 1);
}

static trga_status measure(machine *m, const char *devices, const trga_device_options *asked) {
    TRY(ground_create(&m->ground, devices, asked));
    team *all = ground_team(m->ground);
    const device *first = team_rank(all, 0)->stream->device;
    m->ranks = team_total(all);
    m->overlaps = !first->backend->shares_host;
    m->figures.hosts = team_spans_processes(all) ? world()->hosts : 1;
    m->figures.devices_per_host = (int)ceil_div(m->ranks, m->figures.hosts);
    TRY(ground_survey(&m->figures, m->ground));
    return team_create_on(&m->compiler, first, team_options(all)->threads);
}

trga_status machine_open(machine *m, const trga_plan_options *options,
                         const trga_device_options *asked) {
    *m = (machine){0};
    if (options->cluster != NULL && options->devices != NULL) {
        return FAIL(TRGA_ERROR_INVALID,
                    "a plan is for `devices` or for a `cluster`; give one of them");
    }
    return options->cluster != NULL ? describe(m, options->cluster, asked)
                                    : measure(m, options->devices, asked);
}

void machine_close(machine *m) {
    team_free(m->compiler);
    ground_free(m->ground);
}

/* ---- Kernels ---- */

static double roofline_seconds(const trga_cluster *c, const node *n) {
    cost work = node_cost(n, (batch_dims){0});
    bool is_half = work.flops > 0 && input_type(n, 0)->dtype != TRGA_F32;
    return c->kernel_seconds + fmax(work.flops / (is_half ? c->half_flops : c->flops),
                                    work.bytes / c->memory_bytes_per_s);
}

trga_status machine_time_kernels(double *seconds, const machine *m, const program *p,
                                 uint64_t state_bytes) {
    if (m->ground != NULL) {
        return ground_time_kernels(seconds, m->ground, p, state_bytes);
    }
    for (int i = 0; i < p->instruction_count; i++) {
        const instruction *in = &p->instructions[i];
        seconds[i] = is_kernel(in) ? roofline_seconds(&m->figures, in->kernel.node) : 0;
    }
    return TRGA_OK;
}

/* ---- Exchanges ---- */

/* A group's ranks are `count`, each `stride` after the one before. */
typedef struct spacing {
    int count, stride;
} spacing;

static spacing spacing_of(int group, grid size) {
    switch (group) {
    case GROUP_TENSOR:
        return (spacing){size.tensor, 1};
    case GROUP_DATA:
        return (spacing){size.data, size.tensor};
    case GROUP_ALL:
        return (spacing){grid_ranks(size), 1};
    default: /* neighbouring stages, or those that share a weight, which are usually two */
        return (spacing){(int)min_i64(size.pipeline, 2), size.tensor * size.data};
    }
}

static double whole_bytes(const node *n) {
    bool of_result = n->op->exchange == EXCHANGE_ALL_GATHER || n->op->exchange == EXCHANGE_RECEIVE;
    double bytes = 0;
    for (int i = 0; i < (of_result ? 1 : n->input_count); i++) {
        bytes += value_bytes(of_result ? n->outputs[0] : n->inputs[i], (batch_dims){0});
    }
    return bytes;
}

/* Collectives move a ring's bytes in a tree's hops. A group's ranks on one host use all their ways
 * out of it at once. */
transfer machine_exchange(const machine *m, const node *n, grid size) {
    const trga_cluster *c = &m->figures;
    exchange kind = n->op->exchange;
    spacing group = spacing_of(node_exchange(n)->group, size);
    if (group.count == 1) {
        return (transfer){0};
    }
    bool pairwise = kind == EXCHANGE_SEND || kind == EXCHANGE_RECEIVE;
    double trips = kind == EXCHANGE_ALL_REDUCE ? 2 : 1;
    double bytes = whole_bytes(n) * (pairwise ? 1 : trips * (group.count - 1) / group.count);
    double hops = trips * ceil(log2(group.count));
    int64_t reach = (int64_t)group.stride * (pairwise ? size.pipeline : group.count);
    double seconds = 0;
    if (reach > c->devices_per_host) {
        double ways = pairwise ? 1 : (double)max_i64(c->devices_per_host / group.stride, 1);
        double rate = ways > 1 ? fmin(ways * c->network_bytes_per_s, c->link_bytes_per_s)
                               : c->network_bytes_per_s;
        seconds = hops * c->network_seconds + bytes / rate;
    } else {
        seconds = hops * c->link_seconds + bytes / c->link_bytes_per_s;
    }
    return (transfer){kind == EXCHANGE_RECEIVE ? 0 : bytes, kind == EXCHANGE_SEND ? 0 : seconds};
}
