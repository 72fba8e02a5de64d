/* The graph: a list of nodes, in the order in which they run, over values that are assigned once.
 *
 * State is not an exception to that. A value may have a home in memory that outlives a run, and an
 * update is a new value with the same home as the old one. Nodes that write to a home, or pass
 * a value between stages, are the only effects of a graph; whatever they do not need is dead. */
#ifndef TRIGA_GRAPH_GRAPH_H
#define TRIGA_GRAPH_GRAPH_H

#include "base/memory.h"
#include "graph/type.h"

typedef struct graph graph;
typedef struct node node;
typedef struct op op;
typedef struct trga_value value;

/* The buffers that a program is run on. Each rank has its own. */
typedef enum slot {
    SLOT_ARENA,      /* temporaries, which have no home; the planner gives them their offsets */
    SLOT_PARAMETERS, /* and constants */
    SLOT_PREPARED,   /* what an inference program has worked out from those */
    SLOT_GRADIENTS,
    SLOT_OPTIMIZER,
    SLOT_CACHE,     /* the keys and values of attention, in generation */
    SLOT_PIECE,     /* a piece_info, written by the host before each run */
    SLOT_TOTALS,    /* floats that are summed over a whole batch: its loss, then its counts */
    SLOT_FIRST_PORT /* then one per input or target, then one per output */
} slot;

typedef struct home {
    int slot;
    uint64_t offset; /* in bytes */
} home;

/* What changes from one run of a program to the next. A piece is the rows of one micro-batch that
 * fall to one rank. */
typedef struct piece_info {
    int64_t random_key;     /* from the seed and the number of batches consumed */
    int64_t first_sample;   /* the place of the piece's first row in the global batch */
    int64_t first_position; /* in generation, how many tokens the cache holds; else 0 */
    double lr;              /* before the schedule */
    float leader;           /* 1 in exactly one piece of each batch, else 0 */
} piece_info;

/* How a value relates to the pieces that a batch is cut into. Until the specialize pass, shapes
 * are those of the whole batch whatever the placement. */
typedef enum placement_kind {
    PLACEMENT_UNKNOWN,    /* the shard pass has not seen the value */
    PLACEMENT_REPLICATED, /* each piece has all of it */
    PLACEMENT_SPLIT,      /* each piece has its own rows along `axis` */
    PLACEMENT_PARTIAL     /* it is the sum of what the pieces have */
} placement_kind;

typedef struct placement {
    placement_kind kind;
    int axis;
} placement;

#define REPLICATED ((placement){PLACEMENT_REPLICATED, 0})
#define PARTIAL ((placement){PLACEMENT_PARTIAL, 0})
#define SPLIT(axis) ((placement){PLACEMENT_SPLIT, (axis)})

static inline bool placement_equal(placement a, placement b) {
    return a.kind == b.kind && a.axis == b.axis;
}

static inline bool home_equal(home a, home b) {
    return a.slot == b.slot && a.offset == b.offset;
}

struct trga_value {
    graph *graph;
    int id; /* its index in the graph's table, which a clone keeps */
    tensor_type type;
    placement placement;
    home home;
    node *producer;     /* NULL for a source, which is in its home before the graph runs */
    const char *name;   /* of a source, for dumps */
    bool trainable;     /* it is a parameter, and not frozen */
    int variable;       /* 1 + the index of the variable that it is the source of; else 0 */
    int gradient_of;    /* 1 + the id of the value that it is a term of the gradient of; else 0 */
    value *replacement; /* set by a pass; graph_tidy redirects the uses */
    int use_count;      /* as of the last graph_tidy */
    bool fixed;         /* it depends on the weights alone, as of the last graph_mark_fixed */
};

static inline bool value_has_home(const value *v) {
    return v->home.slot != SLOT_ARENA;
}

typedef enum phase { PHASE_FORWARD, PHASE_BACKWARD, PHASE_UPDATE } phase;

/* An elementwise op that has been fused into a node. It maps the node's result so far, and for a
 * binary op another operand that broadcasts to it, to the next result. */
typedef struct fused_step {
    const op *op;
    const void *attributes;
    int operand;        /* an index into the node's inputs, or -1 for a unary op */
    bool operand_first; /* the step computes op(operand, result) */
} fused_step;

enum { MAX_FUSED_STEPS = 8 };

/* Where in the model a node comes from. One of the backward pass has that of its forward node. */
typedef struct origin {
    const op *op;
    int layers_begun; /* so the latest layer is the one before this index */
    bool inside;      /* of that layer, rather than after it */
} origin;

struct node {
    const op *op;
    const void *attributes; /* the op's own struct */
    trga_shape shape;       /* of output 0, for ops that cannot tell it from their inputs */
    value **inputs;         /* the op's own, then the operands of fused steps */
    value **outputs;
    int input_count;
    int own_input_count;
    int output_count;
    phase phase;
    origin origin;
    bool tf32; /* it is a product that may round its F32 inputs so */
    fused_step steps[MAX_FUSED_STEPS];
    int step_count;
    node *previous;
    node *next;
};

struct graph {
    arena arena;
    saved_error error; /* the first; once it is set, nothing more can be added */
    value **values;
    int value_count;
    node *first;
    node *last;
    node
        *cursor; /* new nodes go before this one, and take its phase and origin; NULL for the end */
    phase phase; /* these two are of nodes that go at the end */
    origin origin;                 /* without an op, each is its own */
    bool laid_out;                 /* the layout pass has run */
    struct trga_graph *definition; /* while the public builder is writing it */
};

trga_status graph_create(graph **created);
trga_status graph_clone(graph **clone, const graph *original);
void graph_free(graph *g);

/* Latches `status` with this thread's message, unless there is an earlier error. Returns NULL. */
value *graph_fail(graph *g, trga_status status);
#define GRAPH_FAIL(g, ...) graph_fail(g, FAIL(TRGA_ERROR_INVALID, __VA_ARGS__))
trga_status graph_status(const graph *g);

/* The functions that add to a graph return NULL once it has an error, and when given NULL. */

value *graph_source(graph *g, const char *name, tensor_type type, placement where, home at);

/* A field of the piece_info: `PIECE_FIELD(g, lr, TRGA_F64)`. */
#define PIECE_FIELD(g, field, type)                                                                \
    graph_source(g, #field, (tensor_type){.dtype = (type)}, REPLICATED,                            \
                 (home){SLOT_PIECE, offsetof(piece_info, field)})

typedef struct node_spec {
    const op *op;
    const void *attributes;
    const trga_shape *shape;
    value *const *inputs;
    int input_count;
    int output_count; /* 0 means 1 */
} node_spec;

/* Adds a node at the cursor, typed by its op's shape rule, and returns its first output. */
value *graph_add(graph *g, const node_spec *spec);

/* `APPLY(&op_add, NULL, NULL, a, b)` adds a node with one output to the graph of its inputs. */
#define APPLY(op, attributes, shape, ...)                                                          \
    graph_apply(op, attributes, shape, (value *const[]){__VA_ARGS__},                              \
                (int)(sizeof((value *const[]){__VA_ARGS__}) / sizeof(value *)))
value *graph_apply(const op *operation, const void *attributes, const trga_shape *shape,
                   value *const *inputs, int input_count);

/* Makes `updated` the next value of the state that `old` is in: same home, layout and placement. */
value *value_succeed(value *updated, const value *old);

static inline value *with_placement(value *x, placement where) {
    if (x != NULL) {
        x->placement = where;
    }
    return x;
}

/* The node that makes `v`, if it is of this op; else NULL. */
static inline const node *made_by(const value *v, const op *operation) {
    return v->producer != NULL && v->producer->op == operation ? v->producer : NULL;
}

/* The last value that a node writes to a home, or NULL. */
value *graph_latest(const graph *g, home at);

/* How much of a slot the graph's nodes write to. */
uint64_t graph_slot_bytes(const graph *g, int which);

/* Adds a node like `n` at the cursor, on the same inputs, with outputs of the same types. */
node *graph_repeat(graph *g, const node *n);

void graph_unlink(graph *g, node *n);

/* Redirects uses to replacements, drops dead nodes, counts uses, and returns the graph's status. */
trga_status graph_tidy(graph *g);

/* Checks order, types, layouts, placements and that no value is read after being overwritten. */
trga_status graph_verify(const graph *g);

/* Writes the graph to standard error if TRIGA_DUMP lists `pass` or is "all". */
void graph_dump_if_asked(const graph *g, const char *pass);

#endif
