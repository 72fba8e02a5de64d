#include "ops/attention.h"
#include "ops/movement.h"
#include "passes/passes.h"

static bool output_has_label(const node *n, int label) {
    for (int axis = 0; label != LABEL_WHOLE && axis < output_shape(n, 0)->rank; axis++) {
        if (n->op->label(n, n->input_count, axis) == label) {
            return true;
        }
    }
    return false;
}

/* Whether running the node on a few positions at a time gives what running it on all would. */
static bool keeps_positions_apart(const node *n) {
    if (n->op == &op_attention) {
        return ((const attention_attributes *)n->attributes)->causal &&
               !attention_sizes_of(n).has_mask &&
               input_shape(n, ATTENTION_QUERY)->dims[1] == TRGA_SEQUENCE &&
               input_shape(n, ATTENTION_KEY)->dims[1] == TRGA_SEQUENCE;
    }
    bool only_moves = n->op == &op_reshape || n->op->exchange == EXCHANGE_SEND;
    for (int i = 0; !only_moves && i < n->input_count; i++) {
        for (int axis = 0; axis < input_shape(n, i)->rank; axis++) {
            if (dim_has_sequence(input_shape(n, i)->dims[axis]) &&
                (n->op->label == NULL || !output_has_label(n, n->op->label(n, i, axis)))) {
                return false;
            }
        }
    }
    return true;
}

static void read_from_cache(graph *g, node *n, int index, int64_t capacity, uint64_t *bytes) {
    value *rows = n->inputs[index];
    tensor_type type = rows->type;
    type.shape.dims[1] = capacity;
    g->cursor = n;
    value *cache = graph_source(g, "cache", type, rows->placement, (home){SLOT_CACHE, *bytes});
    cache = value_succeed(
        APPLY(&op_extend_cache, NULL, NULL, cache, rows, n->inputs[ATTENTION_OFFSET]), cache);
    if (cache != NULL) {
        n->inputs[index] = cache;
        type.shape.dims[0] = 1;
        *bytes = add_saturating(*bytes, type_aligned_bytes(&type));
    }
}

trga_status pass_cache_attention(graph *g, int64_t capacity, uint64_t *bytes) {
    *bytes = 0;
    for (node *n = g->first; n != NULL; n = n->next) {
        if (!keeps_positions_apart(n)) {
            return FAIL(TRGA_ERROR_UNSUPPORTED,
                        "the model cannot generate, since its %s mixes positions; only causal "
                        "attention without a mask may",
                        n->op->name);
        }
        if (n->op == &op_attention) {
            read_from_cache(g, n, ATTENTION_KEY, capacity, bytes);
            read_from_cache(g, n, ATTENTION_VALUE, capacity, bytes);
        }
    }
    return pass_finish(g, "cache_attention");
}
