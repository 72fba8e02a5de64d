/* The threshold is found exactly, by counting the upper half of the magnitudes' bits and then the
 * lower. */
#include "train/pruning.h"

#include <math.h>
#include <string.h>

enum { HALF_BITS = 16, HALF_VALUES = 1 << HALF_BITS };

typedef struct pruner {
    trga_model *model;
    const bool *trained;
    float *weights;  /* room for the largest */
    int64_t *counts; /* HALF_VALUES of them */
    uint32_t threshold;
} pruner;

typedef enum sweep { COUNT_UPPER, COUNT_LOWER, ZERO } sweep;

static int64_t prunable_elements(const pruner *p, int index) {
    const trga_shape *shape = &p->model->definition->parameters[index].info.shape;
    return p->trained[index] && shape->rank >= 2 ? shape_elements(shape) : 0;
}

static void visit(const pruner *p, float *weight, sweep what) {
    uint32_t bits;
    memcpy(&bits, weight, sizeof bits);
    bits &= INT32_MAX;
    if (what == ZERO) {
        *weight = bits <= p->threshold ? 0 : *weight;
    } else if (what == COUNT_UPPER) {
        p->counts[bits >> HALF_BITS]++;
    } else if (bits >> HALF_BITS == p->threshold >> HALF_BITS) {
        p->counts[bits % HALF_VALUES]++;
    }
}

static trga_status sweep_weights(const pruner *p, sweep what) {
    memset(p->counts, 0, HALF_VALUES * sizeof *p->counts);
    for (int index = 0; index < p->model->definition->parameter_count; index++) {
        int64_t count = prunable_elements(p, index);
        TRY(count > 0 ? model_read_parameter(p->model, index, p->weights) : TRGA_OK);
        for (int64_t i = 0; i < count; i++) {
            visit(p, &p->weights[i], what);
        }
        TRY(count > 0 && what == ZERO ? model_write_parameter(p->model, index, p->weights)
                                      : TRGA_OK);
    }
    return TRGA_OK;
}

/* The bin in which the counts reach `wanted`, which is left as what that bin has to supply. */
static uint32_t bin_reaching(const int64_t *counts, int64_t *wanted) {
    uint32_t bin = 0;
    for (; bin + 1 < HALF_VALUES && counts[bin] < *wanted; bin++) {
        *wanted -= counts[bin];
    }
    return bin;
}

static trga_status run(pruner *p, double fraction) {
    int64_t total = 0;
    int64_t largest = 0;
    for (int index = 0; index < p->model->definition->parameter_count; index++) {
        total += prunable_elements(p, index);
        largest = max_i64(largest, prunable_elements(p, index));
    }
    TRY(ALLOCATE(p->weights, largest));
    TRY(ALLOCATE(p->counts, HALF_VALUES));
    int64_t wanted = (int64_t)ceil(fraction * (double)total);
    TRY(sweep_weights(p, COUNT_UPPER));
    p->threshold = bin_reaching(p->counts, &wanted) << HALF_BITS;
    TRY(sweep_weights(p, COUNT_LOWER));
    p->threshold |= bin_reaching(p->counts, &wanted);
    return sweep_weights(p, ZERO);
}

trga_status pruning_check(trga_model *model, const bool *trained) {
    for (int index = 0; index < model->definition->parameter_count; index++) {
        if (prunable_elements(&(pruner){.model = model, .trained = trained}, index) > 0) {
            return TRGA_OK;
        }
    }
    return FAIL(TRGA_ERROR_INVALID, "no matrix or kernel is trained, so there is nothing to prune");
}

trga_status prune(trga_model *model, const bool *trained, double fraction) {
    pruner p = {.model = model, .trained = trained};
    trga_status status = run(&p, fraction);
    memory_free(p.weights);
    memory_free(p.counts);
    return status;
}
