/* Memory that stands in for a kernel's operands, so that it can be timed alone.
 *
 * Inputs hold values that any kernel accepts and none can skip. Temporaries are at the same place
 * in every run, and so as warm as if they had just been made. Weights and state move on through as
 * much memory as a rank's own, up to more than any cache. */
#ifndef TRIGA_TRAIN_PLAN_PROPS_H
#define TRIGA_TRAIN_PLAN_PROPS_H

#include "device/backend.h"

typedef enum prop_kind {
    PROP_IDS,   /* I64 ones: a label, a token, and a mask that hides nothing */
    PROP_ZEROS, /* other integers */
    PROP_INPUT, /* floats near 1, in any of their types */
    PROP_RESULT,
    PROP_WORKSPACE,
    PROP_WEIGHTS, /* these three are the floats of a slot, which keep their distances */
    PROP_GRADIENTS,
    PROP_MOMENTS,
    PROP_KINDS
} prop_kind;

/* A zeroed one is empty. */
typedef struct props {
    struct prop_pool {
        device_memory *memory;
        uint64_t bytes, next;
        uint64_t first, end; /* the part of its slot that the kernel uses */
    } pools[PROP_KINDS];
    uint64_t round_bytes; /* after which weights and state come round again */
    device_memory **addresses;
} props;

trga_status props_reserve(props *self, const kernel *k, uint64_t state_bytes, stream *s);
void props_release(props *self, stream *s);

/* One run of the kernel that was reserved for last. */
trga_status props_time(double *seconds, props *self, const kernel *k, stream *s);

#endif
