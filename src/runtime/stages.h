/* The graphs that one use of a model needs, made once for a role, with the batch size left open. */
#ifndef TRIGA_RUNTIME_STAGES_H
#define TRIGA_RUNTIME_STAGES_H

#include "device/packing.h"
#include "graph/partition.h"
#include "ops/optimizer.h"
#include "ops/pixel_scale.h"

typedef enum job_purpose {
    PURPOSE_PREDICT,  /* the model's outputs */
    PURPOSE_EVALUATE, /* the loss, and for a classifier the predicted and the true labels */
    PURPOSE_TRAIN,    /* the loss and an update */
    PURPOSE_GENERATE, /* the first output, for positions that follow those in a cache */
    PURPOSE_OBSERVE   /* what each static quantizer is given, while none rounds anything */
} job_purpose;

/* The input, if `scale` is not zeroed, that batches have as the bytes of images. */
typedef struct byte_input {
    int index;
    pixel_scale scale;
} byte_input;

typedef struct job_use {
    job_purpose purpose;
    byte_input bytes;
    update_rule rule;       /* for training */
    trga_pooling pooling;   /* likewise */
    int64_t cache_capacity; /* positions, for generation */
    int micro_batches; /* if 0, the job sets this and the next, from the devices and their options
                        */
    bool recompute;
    bool keep_casts;
    bool batch_statistics; /* for observing: batch norms work as in training */

    /* Outside training: folds and packs the weights once, at the price of memory for a copy. The
     * job sets it for a model of integers, may clear it for others, and sets the two packings. */
    bool prepares;
    packing float_packing, integer_packing;
} job_use;

typedef struct stages {
    graph *setup; /* fills SLOT_PREPARED whenever the weights have changed; or NULL */
    graph *count; /* runs first, on all of a rank's rows; NULL if there are no counts */

    /* Then one of these per micro-batch, by whether it is the first and whether it is the last. */
    graph *pieces[2][2];

    /* With servers, which make the rest of the update, and batch norm: moves its statistics. */
    graph *tracking;

    int count_count;
    bool uses_batch_statistics; /* so that micro-batches change its result */
    tensor_type *outputs;       /* in the order of their slots */
    int output_count;
    int *observed;    /* for observing: by output, the index of its scale among the parameters */
    bool *uses_input; /* by the model's inputs and targets */
    uint64_t prepared_bytes;
    uint64_t gradient_bytes;
    uint64_t optimizer_bytes;
    uint64_t moment_bytes; /* of each kind */
    uint64_t cache_bytes;
    int moment_count; /* tensors of optimizer state per parameter */

    /* By the model's parameters. One that the rank does not train has NO_GRADIENT. */
    uint64_t *gradient_offsets;
    uint64_t *moment_offsets;
    bool *trained; /* whether any rank does */
} stages;

#define NO_GRADIENT UINT64_MAX

/* Where a moment of a trained parameter is. It is F32, and has the rank's `shard` of the elements.
 */
static inline home stages_moment(const stages *s, int parameter, int moment) {
    return moment_home(s->moment_bytes, s->moment_offsets[parameter], moment);
}

/* After a failure too, the stages are to be released. */
trga_status stages_build(stages *built, const definition *model, const job_use *use,
                         const role *own);
void stages_release(stages *s);

#endif
