/* Watches how fast each data-parallel device works. With `balance` it divides the batches to match,
 * and otherwise it names a lasting straggler.
 *
 * Steps are taken in windows, at whose ends the processes pool their figures. Each then decides the
 * same. */
#ifndef TRIGA_TRAIN_PACE_H
#define TRIGA_TRAIN_PACE_H

#include "runtime/job.h"

typedef struct effort {
    double busy, rows; /* seconds of work, and what it was on */
} effort;

/* What the windows so far have shown of the slowest place. A zeroed one has seen none. */
typedef struct verdict {
    int slowest;
    int windows; /* in a row, in which that was so by a margin */
    double seconds;
} verdict;

/* Takes in a window. Returns true, with `shares` set to rows of a micro-batch of `rows`, when that
 * would gain much at once, or a little for several windows. A place without a share gets none.
 * `pooled` and `proposal` are its own, by place. */
bool pace_rebalance(int *shares, verdict *v, effort *pooled, const effort *window, int places,
                    int rows, int *proposal);

/* Takes in a window, and returns how many times slower than the median of the others the place
 * `v->slowest` has lastingly been, or 0. */
double pace_straggling(verdict *v, const effort *window, int places, double seconds);

typedef struct pace pace;

/* Gives NULL for a job whose batches are not divided. */
trga_status pace_create(pace **created, job *training, batch_dims planned);
void pace_free(pace *p);

/* Whether the next step is to be timed. These two take NULL. */
bool pace_times_step(const pace *p);

/* After each step, with the seconds that this process waited for its batch. It may change the
 * model's shares. */
trga_status pace_observe(pace *p, double loading);

/* How often it has. */
int64_t pace_changes(const pace *p);

#endif
