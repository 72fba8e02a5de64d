/* The threads of one stream, which share out a loop. */
#ifndef TRIGA_BACKENDS_CPU_WORKERS_H
#define TRIGA_BACKENDS_CPU_WORKERS_H

#include "base/error.h"
#include "base/numbers.h"

typedef struct workers workers;

/* `count` includes the caller of workers_run. Unless `crowded`, an idle thread spins for a moment
 * before it sleeps. */
trga_status workers_create(workers **created, int count, bool crowded);
void workers_free(workers *pool);

/* Which `worker`, below their count, gets which `items` varies from run to run. So it may choose
 * scratch memory, and must have no effect on the result. */
typedef void (*work_fn)(const void *context, range items, int worker);

/* Calls `work` on runs that cover `count` items once, and returns when all are done. `grain` is
 * about the fewest items that are worth handing to another thread. The runs depend only on
 * `count`, `grain` and the number of workers. */
void workers_run(workers *pool, int64_t count, int64_t grain, work_fn work, const void *context);

/* The same, but each thread starts from the end of its share. For a loop that reads what the one
 * before has written, of which the cache still has the end. */
void workers_run_backward(workers *pool, int64_t count, int64_t grain, work_fn work,
                          const void *context);

#endif
