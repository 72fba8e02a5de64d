#include "train/plan/rehearsal.h"

#include <math.h>

#include "passes/divide.h"
#include "runtime/pieces.h"

trga_status rehearsal_begin(rehearsal *r, definition *model, const trga_device_options *division) {
    TRY(partition_create(&r->partition, model, r->machine->ranks, division));
    grid size = r->partition.size;
    bool all = size.pipeline <= MOST_REHEARSED_STAGES;
    r->count = all ? size.pipeline : 3;
    for (int i = 0; i < r->count; i++) {
        understudy *u = &r->stages[i];
        u->stage_count = all || i != 1 ? 1 : size.pipeline - 2;
        u->model.definition = model;
        u->model.team = r->machine->compiler;
        u->model.partition = &r->partition;
        u->model.replicas = &u->replica;
        grid at = {.pipeline = i + 1 < r->count ? i : size.pipeline - 1};
        TRY(role_create(&u->replica.role, &r->partition, model, grid_rank(size, at)));
    }
    return TRGA_OK;
}

void rehearsal_end(rehearsal *r) {
    for (understudy *u = r->stages; u < r->stages + r->count; u++) {
        job_free(u->job);
        role_release(&u->replica.role);
    }
    partition_release(&r->partition);
}

trga_status rehearsal_arrange(footprint *found, rehearsal *r, int micro_batches, bool recompute) {
    *found = (footprint){0};
    r->use.micro_batches = micro_batches;
    r->use.recompute = recompute;
    for (understudy *u = r->stages;
         u < r->stages + r->count && found->total <= r->machine->figures.memory; u++) {
        TRY(u->job == NULL ? job_create(&u->job, &u->model, &r->use)
                           : job_arrange(u->job, micro_batches, recompute));
        TRY(job_plan(u->job, r->size));
        trga_memory_plan plan = TRGA_INIT(trga_memory_plan);
        TRY(trga_model_memory(&plan, &u->model));
        if (plan.total > found->total) {
            *found = (footprint){plan.total, plan.parameters + plan.gradients + plan.optimizer,
                                 u->job->stages->uses_batch_statistics};
        }
    }
    return TRGA_OK;
}

/* ---- Time ---- */

/* One run of a program, in seconds but for the bytes that it sends. */
typedef struct lap {
    double passes, update;
    double waiting; /* in either */
    double sent;
} lap;

/* Follows the executor. A group's exchanges queue up, beside the kernels where they can. */
static lap follow(const rehearsal *r, const program *p, double *seconds) {
    double link_free[GROUP_FIRST_TIE + 1] = {0};
    double *ends = seconds; /* each takes the place of its own */
    double clock = 0;
    double work = 0;
    lap run = {0};
    for (int i = 0; i < p->instruction_count; i++) {
        const instruction *in = &p->instructions[i];
        const node *n = in->kernel.node;
        for (int a = 0; a < in->await_count; a++) {
            clock = fmax(clock, ends[in->awaits[a] - p->instructions]);
        }
        clock += seconds[i];
        work += seconds[i];
        ends[i] = clock;
        if (n->op->exchange != EXCHANGE_NONE) {
            transfer moved = machine_exchange(r->machine, n, r->partition.size);
            double *link = &link_free[min_i64(node_exchange(n)->group, GROUP_FIRST_TIE)];
            ends[i] = *link = fmax(*link, clock) + moved.seconds;
            clock = in->deferred && r->machine->overlaps ? clock : ends[i];
            run.sent += moved.bytes;
        }
        run.passes = n->phase != PHASE_UPDATE ? clock : run.passes;
    }
    bool updates = clock > run.passes;
    for (int group = 0; group < COUNT_OF(link_free); group++) {
        clock = fmax(clock, link_free[group]);
    }
    run.passes = updates ? run.passes : clock;
    run.update = clock - run.passes;
    run.waiting = clock - work;
    return run;
}

static trga_status time_piece(lap *run, const rehearsal *r, const understudy *u, piece which) {
    *run = (lap){0};
    program *p = NULL;
    double *seconds = NULL;
    if (which.graph == NULL) {
        return TRGA_OK;
    }
    TRY(program_for(&p, u->job, &which, 0));
    TRY(ALLOCATE(seconds, p->instruction_count));
    uint64_t state_bytes = u->replica.role.variable_bytes + u->job->stages->gradient_bytes +
                           u->job->stages->optimizer_bytes;
    trga_status status = machine_time_kernels(seconds, r->machine, p, state_bytes);
    if (status == TRGA_OK) {
        *run = follow(r, p, seconds);
    }
    memory_free(seconds);
    return status;
}

/* The first micro-batch passes through the stages in turn. Each of the others adds the time of the
 * slowest stage, and the updates run side by side. */
trga_status rehearsal_time(trga_placement *timed, rehearsal *r) {
    enum { COUNTS, FIRST, MIDDLE, LAST, LAPS };
    int64_t count = micro_batch_count(r->stages->job, r->size);
    const double repeats[LAPS] = {1, 1, (double)max_i64(count - 2, 0), count > 1};
    const int64_t examples[LAPS] = {[MIDDLE] = count / 2, [LAST] = count - 1};
    double spans[LAPS] = {0};
    double update = 0;
    double busy = 0;
    grid size = r->partition.size;
    *timed = (trga_placement){size.data,         size.tensor, size.pipeline,
                              r->partition.zero, (int)count,  .recompute = r->use.recompute};
    for (const understudy *u = r->stages; u < r->stages + r->count; u++) {
        lap total = {0};
        for (int which = 0; which < LAPS; which++) {
            lap run = {0};
            piece p = which == COUNTS ? share_of(u->job, r->size, 0)
                                      : piece_of(u->job, r->size, examples[which], 0);
            TRY(repeats[which] > 0 ? time_piece(&run, r, u, p) : TRGA_OK);
            spans[which] = which == FIRST ? spans[which] + u->stage_count * run.passes
                                          : fmax(spans[which], repeats[which] * run.passes);
            update = fmax(update, run.update);
            total.passes += repeats[which] * (run.passes + run.update);
            total.waiting += repeats[which] * run.waiting;
            total.sent += repeats[which] * run.sent;
        }
        busy += total.passes * u->stage_count / size.pipeline;
        timed->exchange_seconds = fmax(timed->exchange_seconds, total.waiting);
        timed->traffic = (uint64_t)fmax((double)timed->traffic, total.sent);
    }
    timed->step_seconds = spans[COUNTS] + spans[FIRST] + spans[MIDDLE] + spans[LAST] + update;
    timed->bubble = size.pipeline > 1 ? fmax(1 - busy / timed->step_seconds, 0) : 0;
    return TRGA_OK;
}
