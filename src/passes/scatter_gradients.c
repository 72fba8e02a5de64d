/* ZeRO: a rank updates only its shard of a parameter, and so needs only that of its gradient. */
#include "base/dtype.h"
#include "ops/collective.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "passes/divide.h"

home reduced_gradient_home(const graph *g, const gradient_entry *e, const role *own) {
    int64_t skipped = own->partition->zero == 1 ? entry_portion(g, e, own)->shard.first : 0;
    return (home){SLOT_GRADIENTS, e->offset + (uint64_t)skipped * sizeof(float)};
}

value *emit_own_shard(value *parameter, const portion *own) {
    if (!own->sharded) {
        return parameter;
    }
    tensor_type type = {.dtype = parameter->type.dtype, .shape = {2, {1, own->shard.count}}};
    uint64_t skipped = (uint64_t)(own->shard.first - own->stored.first) * dtype_size(type.dtype);
    return graph_source(parameter->graph, parameter->name, type, REPLICATED,
                        (home){SLOT_PARAMETERS, own->offset + skipped});
}

/* Of the sharded gradient that the node writes a term to, or NULL. */
static const gradient_entry *sharded_entry(const graph *g, const node *n,
                                           const gradient_table *table, const role *own) {
    home at = n->outputs[0]->home;
    for (int i = 0; at.slot == SLOT_GRADIENTS && i < table->count; i++) {
        if (table->entries[i].offset == at.offset) {
            return entry_portion(g, &table->entries[i], own)->sharded ? &table->entries[i] : NULL;
        }
    }
    return NULL;
}

/* The shard takes its own place in the whole. */
static void scatter_sums(graph *g, const gradient_table *table, const role *own) {
    for (node *n = g->first; n != NULL; n = n->next) {
        value *sum = n->outputs[0];
        const gradient_entry *e =
            sum->placement.kind == PLACEMENT_PARTIAL ? sharded_entry(g, n, table, own) : NULL;
        if (e != NULL && sum->use_count == 0) {
            g->cursor = n->next;
            value *shard = emit_scatter_shards(sum, entry_portion(g, e, own)->shard.count);
            if (shard != NULL) {
                shard->home = reduced_gradient_home(g, e, own);
            }
        }
    }
}

/* A shard of a term that is on its way. */
typedef struct arrival {
    value *shard;
    home at;
    bool adds; /* to what is there */
} arrival;

static void take_in(graph *g, const arrival *a) {
    if (a->shard == NULL) {
        return;
    }
    if (!a->adds) {
        with_placement(emit_store(a->shard, LAYOUT_ROW_MAJOR, a->at), REPLICATED);
        return;
    }
    value *so_far = NULL;
    for (const node *n = a->shard->producer; so_far == NULL && n != NULL; n = n->previous) {
        so_far = home_equal(n->outputs[0]->home, a->at) ? n->outputs[0] : NULL;
    }
    so_far = so_far != NULL ? so_far : graph_source(g, "so_far", a->shard->type, REPLICATED, a->at);
    value_succeed(emit_binary(&op_add, a->shard, so_far), so_far);
}

/* A term is taken in when the next one leaves, so that at most two are whole at once. */
static void scatter_terms(graph *g, const gradient_table *table, const role *own) {
    arrival pending = {0};
    for (node *n = g->first; n != NULL; n = n->next) {
        const gradient_entry *e = sharded_entry(g, n, table, own);
        if (e != NULL) {
            g->cursor = n;
            take_in(g, &pending);
            pending =
                (arrival){emit_scatter_shards(n->inputs[0], entry_portion(g, e, own)->shard.count),
                          n->outputs[0]->home, n->op == &op_add};
            graph_unlink(g, n);
        }
    }
    g->cursor = NULL;
    take_in(g, &pending);
}

trga_status pass_scatter_gradients(graph *g, const gradient_table *gradients, const role *own,
                                   bool last) {
    if (own->partition->zero >= 2) {
        scatter_terms(g, gradients, own);
    } else if (last) {
        scatter_sums(g, gradients, own);
    }
    return pass_finish(g, "scatter_gradients");
}
