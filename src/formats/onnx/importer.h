/* What the files that translate an outline share.
 *
 * A tensor that depends on no parameter and no input of floats is *known*: a shape, a range of
 * positions, a mask. Exporters spell those in countless ways, so they are not translated. They are
 * worked out on the host for a few small batches, the *probes*, and recognized by the results. */
#ifndef TRIGA_FORMATS_ONNX_IMPORTER_H
#define TRIGA_FORMATS_ONNX_IMPORTER_H

#include "formats/json.h"
#include "formats/onnx/message.h"
#include "formats/onnx/onnx.h"
#include "nn/layer.h"

enum { PROBES = 3, LONGEST_PROBE = 13, MOST_TOKEN_INPUTS = 8 };

extern const batch_dims probe_sizes[PROBES];

typedef struct numbers {
    trga_shape shape;
    double *data;
} numbers;

typedef struct step step;

/* One of the model's tensors. */
typedef struct term {
    const char *name;
    step *producer, *consumer; /* the first; either may be NULL */
    int uses;                  /* of more than its type */
    bool is_needed;
    const onnx_tensor *stored; /* of an initializer */

    bool is_known;
    bool varies;    /* between the probes */
    bool doubtful;  /* it may follow another rule at sizes beyond theirs */
    bool has_ids;   /* it holds an input's ids, of which the probes have only a few */
    bool is_scaled; /* it varies, and has been worked on with a number other than 0, 1 or -1 */
    trga_dtype dtype;
    numbers at[PROBES];

    const struct term *parameter; /* that it is, or is the transpose of; or NULL */
    value *value;                 /* of floats, once it has been made */
    value *ids;                   /* of an input of tokens */
    value **pieces;               /* of a sequence of tensors */
    int piece_count;
} term;

typedef struct importer {
    definition *model;
    graph *graph;
    const onnx_sizes *sizes;
    int64_t fixed_batch; /* that the export was made for, or 0 */
    term *token_inputs[MOST_TOKEN_INPUTS];
    int token_input_count;
    step *steps;
    int step_count;
    json_t *places; /* of the terms, by name */
    term *terms;
    int term_count;
    int64_t numbers_made;
    arena memory;
} importer;

typedef struct rule {
    const char *op_type;
    int least_inputs;

    /* Works output 0 out at one probe, from known inputs. */
    trga_status (*fold)(numbers *y, const step *s, int probe);

    /* Builds output 0, and sets any others. Either of the two may be NULL. */
    value *(*build)(step *s);

    /* What those two may go by. */
    double (*scalar)(double a, double b);
    value *(*unary)(value *x);
    value *(*binary)(value *a, value *b);
    trga_status (*shape)(trga_shape *y, const step *s, int probe);

    bool gives_truth, compares;
    bool reads_shape; /* and not the elements of input 0 */
    bool several_outputs;
} rule;

/* One of the model's nodes. */
struct step {
    importer *im;
    const onnx_node *node;
    const rule *rule;
    term **in, **out; /* with NULL for one that is left out */
    int in_count, out_count;
    bool is_needed, is_lacking, is_done;
    bool is_postponed; /* until it is clear whether it is part of an attention */
    step *scores;      /* if it may end one, the product that begins it */
};

/* Tables that end with a rule without an op. */
extern const rule arithmetic_rules[], movement_rules[], index_rules[], layer_rules[], image_rules[];

static inline term *operand(const step *s, int index) {
    return index < s->in_count ? s->in[index] : NULL;
}

static inline bool step_is(const step *s, const char *op_type) {
    return s != NULL && onnx_node_is(s->node, op_type);
}

/* The only node that reads the step's result, if it is of this op; else NULL. */
static inline step *sole_consumer(const step *s, const char *op_type) {
    return s->out[0]->uses == 1 && step_is(s->out[0]->consumer, op_type) ? s->out[0]->consumer
                                                                         : NULL;
}

/* The other input of a step that has two. */
static inline term *other_operand(const step *s, const term *one) {
    return s->in[s->in[0] == one];
}

#define UNSUPPORTED(...) FAIL(TRGA_ERROR_UNSUPPORTED, __VA_ARGS__)
#define REFUSE_STEP(s, ...) graph_fail((s)->im->graph, UNSUPPORTED(__VA_ARGS__))

/* Leaves a failure in the graph; true for TRGA_OK. */
static inline bool step_check(const step *s, trga_status status) {
    graph_fail(s->im->graph, status);
    return status == TRGA_OK;
}

/* The second input of CastLike only names a type. */
static inline bool gives_only_a_type(const step *s, int input) {
    return input == 1 && step_is(s, "CastLike");
}

/* ---- translate.c ---- */

/* Folds or builds it, and names it in any error. */
trga_status step_run(step *s);

/* ---- known.c ---- */

trga_status numbers_make(numbers *made, importer *im, trga_shape shape);
trga_status numbers_read(numbers *made, importer *im, const onnx_tensor *tensor);

/* Element `index` of them, as broadcast to a shape. */
double number_at(const numbers *n, const trga_shape *shape, int64_t index);

/* Whether the step's output is known, if its inputs are as they are marked. */
bool can_fold(const step *s);
trga_status fold_step(step *s);

/* Whether a known term has one number everywhere, at every probe. */
bool is_uniform(double *number, const term *t);

/* The same for one of one element. `t` may be NULL. */
bool is_scalar(double *number, const term *t);

/* Saturates. */
int64_t whole(double number);

/* Up to TRGA_MAX_RANK whole numbers: those of input `index` at a probe, or else of the attribute.
 * With neither, the rank is -1. */
trga_status read_list(trga_shape *list, const step *s, int index, const char *attribute, int probe);

/* Checks an axis, and makes it count from the start. */
trga_status read_axis(int *axis, int64_t given, int rank);

/* ---- values.c ---- */

trga_status shape_at(trga_shape *shape, const term *t, int probe);

/* The multiple of the batch and the sequence that has these lengths at the probes. */
bool fit_dim(int64_t *dim, const int64_t lengths[PROBES]);
trga_status fit_shape(trga_shape *shape, const trga_shape at[PROBES]);

/* The term as floats in the graph. */
value *value_of(importer *im, term *t);

/* The same, but a parameter is the layer's. */
value *layer_operand(layer *l, importer *im, term *t, variable_role role);

/* Starts a layer that is named after its weight. */
layer layer_named(importer *im, const value *x, const char *kind, const term *weight);

/* A known term, as the rows of a table that it picks. */
value *look_up(importer *im, const term *ids, value *table);

/* As emit_reshape and op_permute, but they cancel against the like before them. */
value *reshaped(value *x, trga_shape shape);
value *permuted(value *x, const int *order);

/* ---- movement.c ---- */

value *padded(value *x, int axis, int64_t before, int64_t after, double filling);

/* ---- layers.c ---- */

/* If only such an op with a vector of parameters reads the step's result, moves on to it and gives
 * the vector; else NULL. finish_at then makes `y` the result of all those that follow `first`. */
term *take_next_vector(step **s, const char *op_type);
value *finish_at(step *first, step *last, value *y);

/* Over the axes from `axis` on. `bias` may be NULL. */
value *layer_norm_of(importer *im, value *x, int axis, term *weight, term *bias, double epsilon);

/* ---- Patterns ---- */

/* attention.c: marks the steps between the two products of what may be an attention; and makes the
 * one that ends in this product, or else runs those steps and returns NULL. */
void postpone_attention(step *product);
value *build_attention(step *product);

/* fusions.c: these give NULL where there is no such pattern. */
value *as_gelu(value *y);
value *as_layer_norm(step *division);

#endif
