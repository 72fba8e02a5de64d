/* Each figure is the best of several trials, since a disturbance can only lower it. */
#include "backends/cpu/roofline.h"

#include <math.h>

#include "base/system.h"
#include "ops/elementwise.h"

enum {
    TRIALS = 12,
    SPINS_PER_THREAD = 64,
    SPIN_ROUNDS = 1 << 15,
    ARRAY_FLOATS = 64 << 20 /* each of two, which together are beyond any cache */
};

typedef struct trial {
    const isa *routines;
    float *array;
} trial;

static void spin(const void *context, range spins, int worker) {
    (void)worker;
    const trial *t = context;
    volatile float kept = t->routines->products->spin(spins.count * SPIN_ROUNDS);
    (void)kept;
}

static void add_arrays(const void *context, range elements, int worker) {
    (void)worker;
    const trial *t = context;
    float *sum = t->array + elements.first;
    isa_map(t->routines, &op_add)(sum, sum, sum + ARRAY_FLOATS, elements.count, NULL);
}

static double least_seconds(workers *pool, int64_t count, int64_t grain, work_fn work,
                            const trial *t) {
    double least = INFINITY;
    for (int i = 0; i < TRIALS; i++) {
        double start = system_seconds();
        workers_run(pool, count, grain, work, t);
        least = fmin(least, system_seconds() - start);
    }
    return least;
}

trga_status roofline_measure(trga_roofline *limits, const isa *routines, workers *pool,
                             int threads) {
    size_t bytes = 2 * (size_t)ARRAY_FLOATS * sizeof(float);
    trial t = {routines, memory_allocate_aligned(bytes)};
    if (t.array == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    system_advise_huge_pages(t.array, bytes);
    parallel_copy(pool, t.array, NULL, (int64_t)bytes);
    int64_t spins = (int64_t)threads * SPINS_PER_THREAD;
    limits->flops_per_s = 2.0 * (double)(spins * SPIN_ROUNDS) * SPIN_VECTORS * routines->lanes /
                          least_seconds(pool, spins, 1, spin, &t);
    limits->bytes_per_s = 3.0 * ARRAY_FLOATS * sizeof(float) /
                          least_seconds(pool, ARRAY_FLOATS, 16 * GRAIN_ELEMENTS, add_arrays, &t);
    memory_free(t.array);
    return TRGA_OK;
}
