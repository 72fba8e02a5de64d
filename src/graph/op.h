/* The op descriptor: all that the passes know of an op. */
#ifndef TRIGA_GRAPH_OP_H
#define TRIGA_GRAPH_OP_H

#include "graph/cut.h"
#include "graph/graph.h"

/* What a kernel on the host is given. Shapes and layouts are in the node's values. */
typedef struct kernel_call {
    const node *node;
    void *const *inputs;
    void *const *outputs;
} kernel_call;

/* The layout that an op needs of all its inputs and outputs of rank 4. */
typedef enum layout_need {
    NEEDS_ROW_MAJOR,
    NEEDS_CHANNELS_LAST,
    NEEDS_ONE_LAYOUT, /* either, but the same for all */
    NEEDS_NOTHING
} layout_need;

/* How an op's floats are stored in mixed precision. All arithmetic is FP32, so wherever a header
 * says F32, a kernel may be given F16 or BF16 as these rules have it. Only values with a batch
 * dimension are ever half, but for a product's inputs and the parameters of TRGA_O3. */
typedef enum precision_class {
    PRECISION_FOLLOW,  /* its result is as wide as the widest input that has the batch */
    PRECISION_PRODUCT, /* its inputs are all cast to one half type, and its results are half */
    PRECISION_NORM,    /* its result is half, whatever its inputs are */
    PRECISION_WIDE,    /* its result needs F32's range, though above O1 it follows */
    PRECISION_LOOKUP,  /* its result is F32, and half above O1 */
    PRECISION_SUM,     /* its result is always F32 */
    PRECISION_MOVE     /* it copies bytes, so its inputs and results have one type */
} precision_class;

/* A dimension that the op must see whole. */
enum { LABEL_WHOLE = -1 };

typedef enum exchange {
    EXCHANGE_NONE,
    EXCHANGE_ALL_REDUCE,
    EXCHANGE_ALL_GATHER,
    EXCHANGE_REDUCE_SCATTER,
    EXCHANGE_SEND,
    EXCHANGE_RECEIVE
} exchange;

/* The attributes of an op that has an `exchange` begin with these. */
typedef struct exchange_attributes {
    int group; /* a rank_group */
    int peer;  /* of a send or receive, in that group */

    /* A whole that is gathered or scattered is this many rows, of which a rank has range_part. If
     * `grain` is set they have that many elements, and the last may fall short. */
    int64_t rows, grain;

    bool overlaps; /* the work that follows need not wait for it, until that reads its result */
} exchange_attributes;

/* How tensor parallelism runs an op of which labels do not say enough. `cuts` go by operand. */
typedef struct cut_rule {
    /* Sets the cuts that go with that of one operand, which it may make coarser first; or returns
     * false if the op needs that dimension whole. The others come UNCUT. NULL goes by the labels.
     */
    bool (*carry)(axis_cut *cuts, const node *n, int operand);

    /* Builds a rank's part of output 0 from its parts of the inputs. NULL repeats the op. */
    value *(*emit)(const node *n, value *const *parts, const axis_cut *cuts, cut_rank rank);

    bool joins; /* what `emit` builds is the whole, where otherwise it would be a partial sum */
} cut_rule;

struct op {
    const char *name;
    size_t attributes_size;

    /* Shape rule: checks the node's own inputs and gives the dtype and shape of output `index`. */
    trga_status (*infer)(tensor_type *type, const node *n, int index);

    /* Gradient rule: builds the gradient of input `index` from `dy`, that of output 0. It is asked
     * only about inputs that depend on a parameter. Without a rule, no gradient passes. */
    value *(*gradient)(const node *n, value *dy, int index);

    /* For an op whose gradients share their work: adds the node that makes them all, and returns
     * its first output, which `gradient` is then given in place of `dy`. */
    value *(*joint_gradient)(const node *n, value *dy);

    /* Placement rule: names a dimension of an operand, counting inputs and then outputs, as einsum
     * does. The op can run on a run of rows of all the dimensions that share a label; an output
     * without that label is then a partial sum. Without a rule, all are LABEL_WHOLE. */
    int (*label)(const node *n, int operand, int axis);
    unsigned linear_in; /* bits of the inputs in which it is linear while the others stay fixed */
    bool additive;      /* linear in all its inputs together, as a sum is */
    cut_rule cut;

    /* Its partial sum is meant to be totalled over the ranks of a micro-batch, not the whole batch.
     */
    bool per_micro_batch;

    /* For an op whose purpose is to change placement: that of its outputs. It has no labels. */
    placement (*places)(const node *n);
    exchange exchange; /* the communicator runs it, not a kernel */

    /* For a product: its multiplications and additions, which outweigh its memory traffic. */
    double (*flops)(const node *n, batch_dims size);

    precision_class precision;
    unsigned float_outputs; /* bits of the outputs that stay F32, also as the inputs of a product */

    layout_need layout;
    bool training_only; /* outside training it is its first input */
    /* Output 0 may overwrite input 0, or any input if `scalar` is set. Of an exchange, each output
     * may overwrite its own input. */
    bool in_place;

    /* For an op that only acts differently outside training: changes its attributes to say so. */
    void (*for_inference)(void *attributes);

    /* Whether output 0 has the very bytes of input 0, and so needs no kernel. */
    bool (*is_view)(const node *n);

    /* The meaning of an elementwise op; `b` is 0 for a unary one. Only these can be fused steps. */
    float (*scalar)(float a, float b, const void *attributes);

    /* The meaning of the op, in plain C. It is not called if all the outputs are empty. */
    void (*reference)(const kernel_call *call);
};

static inline const tensor_type *input_type(const node *n, int index) {
    return &n->inputs[index]->type;
}

static inline const tensor_type *output_type(const node *n, int index) {
    return &n->outputs[index]->type;
}

static inline const trga_shape *input_shape(const node *n, int index) {
    return &n->inputs[index]->type.shape;
}

static inline const trga_shape *output_shape(const node *n, int index) {
    return &n->outputs[index]->type.shape;
}

/* Whether the node needs no kernel, since its output is its input's memory. Needs concrete shapes.
 */
static inline bool node_is_view(const node *n) {
    const value *y = n->outputs[0];
    return n->op->is_view != NULL && n->step_count == 0 &&
           (!value_has_home(y) || home_equal(y->home, n->inputs[0]->home)) && n->op->is_view(n);
}

static inline const exchange_attributes *node_exchange(const node *n) {
    return n->attributes;
}

/* Operands are numbered as for `label`. */
static inline int operand_count(const node *n) {
    return n->input_count + n->output_count;
}

static inline value *node_operand(const node *n, int operand) {
    return operand < n->input_count ? n->inputs[operand] : n->outputs[operand - n->input_count];
}

#endif
