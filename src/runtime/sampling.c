#include "runtime/sampling.h"

#include <math.h>

/* Replaces the least of a heap that has it first. */
static void replace_least(float *heap, int64_t size, float added) {
    int64_t at = 0;
    for (int64_t child = 1; child < size; at = child, child = 2 * at + 1) {
        child += child + 1 < size && heap[child + 1] < heap[child];
        if (added <= heap[child]) {
            break;
        }
        heap[at] = heap[child];
    }
    heap[at] = added;
}

static float least_that_counts(const sampling *s) {
    if (s->top_k <= 0 || s->top_k >= s->count) {
        return -INFINITY;
    }
    for (int64_t i = 0; i < s->top_k; i++) {
        s->scratch[i] = -INFINITY;
    }
    for (int64_t i = 0; i < s->count; i++) {
        if (s->logits[i] > s->scratch[0]) {
            replace_least(s->scratch, s->top_k, s->logits[i]);
        }
    }
    return s->scratch[0];
}

int64_t sample_logits(const sampling *s) {
    int64_t best = 0;
    for (int64_t i = 0; i < s->count; i++) {
        if (isnan(s->logits[i])) {
            return -1;
        }
        best = s->logits[i] > s->logits[best] ? i : best;
    }
    double peak = s->logits[best];
    if (isinf(peak) || s->temperature == 0) {
        return isinf(peak) ? -1 : best;
    }
    float least = least_that_counts(s);
    float *weights = s->scratch;
    double total = 0;
    for (int64_t i = 0; i < s->count; i++) {
        weights[i] = s->logits[i] >= least ? (float)exp((s->logits[i] - peak) / s->temperature) : 0;
        total += weights[i];
    }
    double left = s->draw * total;
    for (int64_t i = 0; i < s->count; i++) {
        left -= weights[i];
        if (left < 0) {
            return i;
        }
    }
    return best;
}
