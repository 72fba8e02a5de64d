#include "ops/collective.h"
#include "passes/passes.h"

/* The first bucket is small, so that reducing starts early. Each next one is twice the size, so
 * that a large model makes few calls. */
enum { FIRST_BUCKET_BYTES = 256 << 10, LARGEST_BUCKET_BYTES = 16 << 20 };

typedef struct bucket {
    value **values;
    int count;
    uint64_t bytes;
    uint64_t capacity;
} bucket;

static void reduce_before(graph *g, node *next, bucket *b) {
    g->cursor = next;
    value *first =
        graph_add(g, &(node_spec){.op = &op_all_reduce,
                                  .attributes = &(exchange_attributes){.group = GROUP_DATA},
                                  .inputs = b->values,
                                  .input_count = b->count,
                                  .output_count = b->count});
    for (int i = 0; first != NULL && i < b->count; i++) {
        value_succeed(first->producer->outputs[i], b->values[i])->placement = REPLICATED;
    }
    b->count = 0;
    b->bytes = 0;
    b->capacity = b->capacity < LARGEST_BUCKET_BYTES ? 2 * b->capacity : b->capacity;
}

trga_status pass_reduce(graph *g) {
    bucket b = {.values = memory_allocate((size_t)g->value_count, sizeof(value *)),
                .capacity = FIRST_BUCKET_BYTES};
    if (b.values == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    for (node *n = g->first; n != NULL; n = n->next) {
        value *stored = n->outputs[0];
        if (value_has_home(stored) && stored->placement.kind == PLACEMENT_PARTIAL &&
            stored->use_count == 0) {
            b.values[b.count++] = stored;
            b.bytes += type_bytes(&stored->type);
        }
        if (b.count > 0 && (b.bytes >= b.capacity || n->next == NULL)) {
            reduce_before(g, n->next, &b);
        }
    }
    memory_free(b.values);
    return pass_finish(g, "reduce");
}
