/* A probe: one node, on values that a test chooses, launched alone and held to its meaning. It
 * reaches the shapes, types and odd values that a trial's whole model cannot. */
#ifndef TRIGA_TESTS_PROBE_H
#define TRIGA_TESTS_PROBE_H

#include "device/packing.h"
#include "graph/op.h"
#include "support/random.h"
#include "support/testing.h"

enum { PROBE_MOST_OPERANDS = 12 };

typedef struct probe {
    const char *device;
    graph *graph;
    rng rng;
    int threads;   /* of a CPU; 1 unless it is set */
    layout images; /* of inputs of rank 4 */

    /* By value id, with floats in F32. An output's is what the first launch gave. */
    void *data[PROBE_MOST_OPERANDS];
    const value *overwritten; /* an input whose memory output 0 is given, or NULL */
} probe;

probe probe_begin(const char *device_name);

/* An input, of random numbers from `low` to `high`, both included for I64. */
value *probe_input(probe *p, trga_dtype dtype, trga_shape shape, double low, double high);

static inline void *probe_data(const probe *p, const value *v) {
    return p->data[v->id];
}

/* Fuses a step into the node that makes `y`. `operand` is NULL for a unary one. */
void probe_fuse(value *y, const op *step, value *operand);

/* Whether the device takes the node with its steps. */
bool probe_can_fuse(const probe *p, const value *y);

/* Launches the node that makes `y`: in F32; then with the operands whose bits are in `narrowed`,
 * counting inputs and then outputs, in each half type; then with only every other one of them half.
 * Each must pass the audit, and give the same bits again whatever the workspace held. */
void probe_check(probe *p, const value *y, unsigned narrowed);

void probe_end(probe *p);

packing device_packing(const char *device_name, trga_dtype dtype);

#endif
