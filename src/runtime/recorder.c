#include "runtime/recorder.h"

#include <math.h>

#include "base/system.h"
#include "base/text.h"
#include "graph/cost.h"

/* A program's shapes have no symbols. */
static const batch_dims resolved = {0, 0};

recorder *recorder_admit(recorder *r, int use, int64_t step) {
    if (r == NULL || r->batches_begun == r->batches_wanted ||
        (r->batches_begun > 0 && use != r->use)) {
        return NULL;
    }
    r->batches_begun++;
    r->use = use;
    r->step = step;
    r->first_open = r->count; /* a batch that failed may have left some */
    return r;
}

trga_status recorder_now(double *now, const recorder *r, stream *s) {
    TRY(stream_backend(s)->synchronize(s));
    *now = system_seconds() - r->zero;
    return TRGA_OK;
}

static void keep(recorder *r, const interval *made) {
    if (r->count < MOST_INTERVALS) {
        r->intervals[r->count++] = *made;
    }
}

static interval interval_of(const recorder *r, const node *n, interval_kind kind, double begin) {
    interval made = {.begin = begin,
                     .end = begin,
                     .step = r->step,
                     .kind = (int)kind,
                     .phase = (int)n->phase,
                     .micro_batch = r->micro_batch,
                     .layer = n->phase == PHASE_UPDATE ? -1 : n->origin.layers_begun - 1,
                     .batch = r->batches_begun - 1};
    text_append(made.name, sizeof made.name, "%s", n->op->name);
    return made;
}

trga_status recorder_ran(recorder *r, const node *n, double begin, stream *s) {
    double end = 0;
    TRY(recorder_now(&end, r, s));
    interval made = interval_of(r, n, INTERVAL_KERNEL, begin);
    cost asked = node_cost(n, resolved);
    made.end = end;
    made.flops = asked.flops;
    made.bytes = asked.bytes;
    keep(r, &made);
    return TRGA_OK;
}

/* An exchange's size is that of its whole tensors, whichever side those are on. */
void recorder_started(recorder *r, const node *n, double begin, ticket last) {
    double sides[2] = {0, 0};
    for (int i = 0; i < operand_count(n); i++) {
        sides[i < n->input_count] += value_bytes(node_operand(n, i), resolved);
    }
    interval made = interval_of(r, n, INTERVAL_EXCHANGE, begin);
    made.bytes = fmax(sides[0], sides[1]);
    made.group = node_exchange(n)->group;
    made.started = last;
    keep(r, &made);
}

trga_status recorder_finished(recorder *r, int group, double begin, ticket last, stream *s) {
    double end = 0;
    TRY(recorder_now(&end, r, s));
    const interval *awaited = NULL;
    for (interval *i = r->intervals + r->first_open; i < r->intervals + r->count; i++) {
        if (i->started > 0 && i->started <= last && i->group == group) {
            i->started = 0;
            i->end = end;
            awaited = i;
        }
    }
    while (r->first_open < r->count && r->intervals[r->first_open].started == 0) {
        r->first_open++;
    }
    if (awaited != NULL) {
        interval wait = *awaited;
        wait.kind = INTERVAL_WAIT;
        wait.begin = begin;
        wait.bytes = 0;
        keep(r, &wait);
    }
    return TRGA_OK;
}
