/* What a run's processes tell each other between steps: whether to stop or to save, which they must
 * do at the same step, and where their time goes. */
#ifndef TRIGA_TRAIN_COUNCIL_H
#define TRIGA_TRAIN_COUNCIL_H

#include "runtime/model.h"
#include "train/run_folder.h"

/* What one process asks for, and then what any has. */
typedef struct motion {
    bool stop, save;
} motion;

typedef struct council {
    const trga_model *model;
    struct ballot *ballots; /* by process, as are */
    rank_times *times;      /* those since the report before */
    int64_t step, interval; /* of the latest meeting, and the steps from there to the next */
    double met_at;
    rank_times reported; /* this process's totals as of the latest report, */
    double waited;       /* and the seconds that it has spent in meetings */
} council;

/* After a failure too, it is to be closed. */
trga_status council_open(council *c, const trga_model *model);
void council_close(council *c);

/* Meetings are a fraction of a second apart, or a step if that is longer. A process alone has one
 * after every step, which costs nothing. */
bool council_is_due(const council *c, int64_t step);
trga_status council_meet(motion *carried, council *c, int64_t step);

/* Fills `times`, given this process's totals of seconds in steps, and of those spent waiting for
 * exchanges and for data. */
trga_status council_report(council *c, double stepping, double exchanging, double loading);

#endif
