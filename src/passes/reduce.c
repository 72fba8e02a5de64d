#include "graph/partition.h"
#include "ops/collective.h"
#include "passes/passes.h"

/* The first bucket is small, so that reducing starts early. Each next one is twice the size, so
 * that a large model makes few calls. */
enum { FIRST_BUCKET_BYTES = 256 << 10, LARGEST_BUCKET_BYTES = 16 << 20 };

typedef struct bucket {
    rank_group group;
    value **values;
    int count;
    uint64_t bytes;
    uint64_t capacity;
} bucket;

static void reduce_before(graph *g, node *next, bucket *b) {
    g->cursor = next;
    value *first =
        graph_add(g, &(node_spec){.op = &op_all_reduce,
                                  .attributes = &(exchange_attributes){.group = (int)b->group},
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

static void fill_buckets(graph *g, bucket buckets[2], bool served) {
    for (node *n = g->first; n != NULL; n = n->next) {
        value *stored = n->outputs[0];
        if (value_has_home(stored) && stored->placement.kind == PLACEMENT_PARTIAL &&
            stored->use_count == 0) {
            bucket *b = &buckets[served && is_parameter_gradient(stored)];
            b->values[b->count++] = stored;
            b->bytes += type_bytes(&stored->type);
        }
        for (bucket *b = buckets; b < buckets + 2; b++) {
            if (b->count > 0 && (b->bytes >= b->capacity || n->next == NULL)) {
                reduce_before(g, n->next, b);
            }
        }
    }
}

trga_status pass_reduce(graph *g, bool served) {
    value **values = memory_allocate(2 * (size_t)g->value_count, sizeof(value *));
    if (values == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    bucket buckets[2] = {{GROUP_DATA, values, .capacity = FIRST_BUCKET_BYTES},
                         {GROUP_SERVERS, values + g->value_count, .capacity = FIRST_BUCKET_BYTES}};
    fill_buckets(g, buckets, served);
    memory_free(values);
    return pass_finish(g, "reduce");
}
