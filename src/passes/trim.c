/* An unpadded window that does not fit its image evenly never reads the last lines or columns. They
 * are cut off above the convolutions that would make them, which then have less to do in both
 * directions. No result changes. */
#include "graph/cost.h"
#include "ops/conv.h"
#include "ops/movement.h"
#include "ops/pool.h"
#include "passes/passes.h"

enum { FIRST_IMAGE_AXIS = 2, LONGEST_CHAIN = 32 };

/* What it costs to cut an image, and to put its gradient back, for each of its elements. */
#define FLOPS_PER_CUT_ELEMENT 200.0

/* The window of a node that slides one, unpadded, along the axis; or NULL. */
static const window *plain_window(const node *n, int axis) {
    bool slides = n->op == &op_conv2d || n->op == &op_max_pool2d || n->op == &op_avg_pool2d;
    const window *w = slides ? n->attributes : NULL;
    return w != NULL && w->padding[axis] == 0 && !w->ceil_mode ? w : NULL;
}

static int64_t length_of(const value *image, int axis) {
    return image->type.shape.dims[FIRST_IMAGE_AXIS + axis];
}

/* The only input of a node that varies along the axis, if the node can do without its end; or -1.
 */
static int image_input(const node *n, int axis) {
    if (plain_window(n, axis) != NULL) {
        return 0;
    }
    int found = -1;
    for (int i = 0; n->op->scalar != NULL && i < n->input_count; i++) {
        const trga_shape *shape = input_shape(n, i);
        int place = shape->rank - 2 + axis;
        if (place >= 0 && shape->dims[place] != 1) {
            if (found >= 0 || shape->rank != 4) {
                return -1;
            }
            found = i;
        }
    }
    return found;
}

/* Nodes, from the window upward, each of which reads only the result of the next. */
typedef struct chain {
    node *nodes[LONGEST_CHAIN];
    int count;
    int64_t length; /* that the last reads of its image */
} chain;

/* The chain whose cut saves the most; it is empty if none saves anything. */
static chain best_chain(node *bottom, int axis) {
    const batch_dims one = {1, 1};
    chain best = {0};
    chain c = {.length = length_of(bottom->outputs[0], axis)};
    double saved = 0;
    double most = 0;
    for (node *n = bottom; c.count < LONGEST_CHAIN && image_input(n, axis) >= 0;) {
        double unread = 1 - (double)c.length / (double)length_of(n->outputs[0], axis);
        saved += unread * node_cost(n, one).flops;
        const window *w = plain_window(n, axis);
        c.length = w != NULL ? window_cover(w, axis, c.length) : c.length;
        c.nodes[c.count++] = n;
        const value *x = n->inputs[image_input(n, axis)];
        if (c.length >= length_of(x, axis)) {
            break;
        }
        double gain = saved - FLOPS_PER_CUT_ELEMENT * shape_volume(&x->type.shape, one);
        if (gain > most) {
            most = gain;
            best = c;
        }
        if (x->producer == NULL || x->use_count > 1 || value_has_home(x)) {
            break;
        }
        n = x->producer;
    }
    return best;
}

/* The nodes stay, with what they know of their layers, and only their images shrink. */
static void cut(graph *g, const chain *c, int axis) {
    node *top = c->nodes[c->count - 1];
    int input = image_input(top, axis);
    slice_attributes kept = {.axis = FIRST_IMAGE_AXIS + axis, .step = 1, .count = c->length};
    g->cursor = top;
    value *x = APPLY(&op_slice, &kept, NULL, top->inputs[input]);
    g->cursor = NULL;
    if (x == NULL) {
        return;
    }
    top->inputs[input] = x;
    int64_t length = c->length;
    for (int i = c->count - 1; i >= 0; i--) {
        const window *w = plain_window(c->nodes[i], axis);
        length = w != NULL ? (length - window_cover(w, axis, 1)) / w->stride[axis] + 1 : length;
        c->nodes[i]->outputs[0]->type.shape.dims[FIRST_IMAGE_AXIS + axis] = length;
    }
}

trga_status pass_trim(graph *g) {
    TRY(graph_tidy(g));
    for (node *n = g->last; n != NULL; n = n->previous) {
        for (int axis = 0; axis < 2; axis++) {
            chain c = plain_window(n, axis) != NULL ? best_chain(n, axis) : (chain){0};
            if (c.count > 0) {
                cut(g, &c, axis);
            }
        }
    }
    return pass_finish(g, "trim");
}
