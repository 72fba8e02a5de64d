#include "train/council.h"

#include <math.h>

#include "base/system.h"
#include "runtime/company.h"

static const double MEETING_SECONDS = 0.25;

typedef struct ballot {
    int64_t stop, save;
    double seconds; /* since the meeting before */
} ballot;

trga_status council_open(council *c, const trga_model *model) {
    *c = (council){.model = model, .interval = 1, .met_at = system_seconds()};
    TRY(ALLOCATE(c->ballots, company_size(model)));
    return ALLOCATE(c->times, company_size(model));
}

void council_close(council *c) {
    memory_free(c->ballots);
    memory_free(c->times);
}

bool council_is_due(const council *c, int64_t step) {
    return !has_company(c->model) || step >= c->step + c->interval;
}

/* Every process works out the next meeting from the same ballots. The interval grows slowly, since
 * a few steps may be quick only because a device has yet to run them. */
trga_status council_meet(motion *carried, council *c, int64_t step) {
    double now = system_seconds();
    ballot own = {carried->stop, carried->save, now - c->met_at};
    TRY(company_gather(c->ballots, c->model, &own, sizeof own, "a pause between steps"));
    double seconds = 0;
    for (const ballot *b = c->ballots; b < c->ballots + company_size(c->model); b++) {
        carried->stop |= b->stop != 0;
        carried->save |= b->save != 0;
        seconds = fmax(seconds, b->seconds);
    }
    double steps = (double)(step - c->step);
    if (steps > 0) {
        double fitting = c->step > 0 ? steps * MEETING_SECONDS / seconds : 1;
        c->interval = (int64_t)fmax(1, fmin(fitting, 2 * steps));
    }
    c->step = step;
    c->met_at = system_seconds();
    c->waited += c->met_at - now;
    return TRGA_OK;
}

trga_status council_report(council *c, double stepping, double exchanging, double loading) {
    exchanging += c->waited;
    rank_times total = {{[TIME_COMPUTE] = stepping - exchanging - loading,
                         [TIME_COMMUNICATION] = exchanging,
                         [TIME_DATA] = loading}};
    rank_times own;
    for (int kind = 0; kind < TIME_KINDS; kind++) {
        own.seconds[kind] = fmax(total.seconds[kind] - c->reported.seconds[kind], 0);
    }
    c->reported = total;
    double since = system_seconds();
    TRY(company_gather(c->times, c->model, &own, sizeof own, "the times of a step"));
    c->waited += system_seconds() - since;
    return TRGA_OK;
}
