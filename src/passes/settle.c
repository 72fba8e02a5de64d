/* Lays out what one rank has of the variables and their gradients. */
#include "ops/collective.h"
#include "passes/divide.h"

static uint64_t float_bytes(int64_t count) {
    return type_aligned_bytes(&(tensor_type){.dtype = TRGA_F32, .shape = {1, {count}}});
}

/* ---- Gradients ---- */

/* By its entry, and then its staged moments. */
static uint64_t *offset_of(const gradient_table *table, int index) {
    return index < table->count ? &table->entries[index].offset
                                : &table->staged[index - table->count].offset;
}

/* What is all-reduced comes first, so that each bucket is one run of memory. */
static void lay_out(uint64_t *offsets, const graph *g, gradient_table *table, const role *own) {
    table->bytes = table->moment_bytes = 0;
    for (int i = 0; i < table->staged_count; i++) {
        offsets[table->count + i] = table->bytes;
        table->bytes += type_aligned_bytes(&g->values[table->staged[i].norm->moments]->type);
    }
    for (int sharded = 0; sharded < 2; sharded++) {
        for (int i = 0; i < table->count; i++) {
            const portion *has = entry_portion(g, &table->entries[i], own);
            if (has->sharded == (sharded != 0)) {
                offsets[i] = table->bytes;
                table->bytes +=
                    float_bytes(own->partition->zero >= 2 ? has->shard.count
                                                          : shape_elements(&has->type.shape));
                table->entries[i].moment_offset = table->moment_bytes;
                table->moment_bytes += float_bytes(has->shard.count);
            }
        }
    }
}

static trga_status move_gradients(graph *g, gradient_table *table, const role *own) {
    int count = table->count + table->staged_count;
    uint64_t *offsets = NULL;
    TRY(ALLOCATE(offsets, count));
    lay_out(offsets, g, table, own);
    for (const node *n = g->first; n != NULL; n = n->next) {
        home *at = &n->outputs[0]->home;
        for (int i = 0; at->slot == SLOT_GRADIENTS && i < count; i++) {
            if (at->offset == *offset_of(table, i)) {
                at->offset = offsets[i];
                break;
            }
        }
    }
    for (int i = 0; i < count; i++) {
        *offset_of(table, i) = offsets[i];
    }
    memory_free(offsets);
    return TRGA_OK;
}

/* ---- Parameters that are kept as shards ---- */

typedef struct gathering {
    value *whole;
    const node *user; /* its first */
} gathering;

static bool are_together(const node *a, const node *b) {
    return a->phase == b->phase && a->origin.layers_begun == b->origin.layers_begun;
}

/* Each gather starts where the one before it is first used. */
static trga_status gather_parameters(graph *g, const role *own) {
    gathering *latest = NULL;
    TRY(ALLOCATE(latest, g->value_count));
    node *ahead = NULL;
    for (node *n = g->first; n != NULL; n = n->next) {
        for (int i = 0; i < n->input_count; i++) {
            value *x = n->inputs[i];
            if (x->variable == 0 || !own->portions[x->variable - 1].sharded) {
                continue;
            }
            gathering *had = &latest[x->id];
            if (had->whole == NULL || !are_together(had->user, n)) {
                g->cursor = ahead != NULL && ahead->phase == n->phase ? ahead : n;
                *had = (gathering){
                    emit_gather_shards(emit_own_shard(x, &own->portions[x->variable - 1]),
                                       &x->type.shape),
                    n};
                ahead = n;
            }
            n->inputs[i] = had->whole != NULL ? had->whole : x;
        }
    }
    memory_free(latest);
    return TRGA_OK;
}

trga_status pass_settle(graph *g, gradient_table *gradients, const role *own) {
    for (int id = 0; id < g->value_count; id++) {
        value *v = g->values[id];
        v->home.offset = v->variable > 0 ? own->portions[v->variable - 1].offset : v->home.offset;
    }
    TRY(gradients != NULL ? move_gradients(g, gradients, own) : TRGA_OK);
    TRY(own->partition->zero == 3 ? gather_parameters(g, own) : TRGA_OK);
    return pass_finish(g, "settle");
}
