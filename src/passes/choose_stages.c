/* Where a pipeline's stages begin. A stage is a run of layers, each with the ops that follow it. */
#include <math.h>
#include <string.h>

#include "graph/cost.h"
#include "passes/divide.h"

/* Costs are only compared, and the stages must not depend on a batch or a device. So they are those
 * of a usual micro-batch, with bytes of memory and of a link worth this many operations. */
enum { FLOPS_PER_BYTE = 16, FLOPS_PER_SENT_BYTE = 64 };

static batch_dims nominal_size(const definition *model) {
    int64_t length = model->longest_sequence > 0 ? min_i64(model->longest_sequence, 128) : 128;
    return definition_has_sequence(model) ? (batch_dims){4, length} : (batch_dims){32, 0};
}

static int layer_of(const node *n) {
    return (int)max_i64(n->origin.layers_begun - 1, 0);
}

/* The uses of a shared batch norm move its running statistics one after another, on one rank. */
static bool can_begin_stage(const definition *model, int layer) {
    value *const *values = model->graph->values;
    const batch_norm *end = model->norms + model->norm_count;
    for (const batch_norm *a = model->norms; a < end; a++) {
        for (const batch_norm *b = a + 1; b < end; b++) {
            if (a->running_mean == b->running_mean &&
                layer_of(values[a->moments]->producer) < layer &&
                layer <= layer_of(values[b->moments]->producer)) {
                return false;
            }
        }
    }
    return true;
}

int most_stages(const definition *model) {
    int count = 1;
    for (int layer = 1; layer < model->layer_count && count < MAX_STAGES; layer++) {
        count += can_begin_stage(model, layer);
    }
    return count;
}

/* ---- By name ---- */

/* A name also stands for the block of layers whose names go on from it. */
static int find_layer(const definition *model, const char *name, size_t length) {
    for (int layer = 0; length > 0 && layer < model->layer_count; layer++) {
        const char *own = model->layers[layer].name;
        if (strncmp(own, name, length) == 0 && (own[length] == '\0' || own[length] == '.')) {
            return layer;
        }
    }
    return -1;
}

static trga_status begin_at_names(partition *p, const definition *model, const char *names) {
    for (int stage = 1; stage < p->size.pipeline; stage++) {
        names += strspn(names, " ");
        size_t length = strcspn(names, ",");
        int layer = find_layer(model, names, length);
        const char *fault = NULL;
        if (layer < 0) {
            fault = "the model has no such layer; `triga inspect` lists them";
        } else if (layer <= p->first_layers[stage - 1]) {
            fault = "the stage before it would be empty; name later layers, in their order";
        } else if (!can_begin_stage(model, layer)) {
            fault = "a batch norm is used both before and after it";
        }
        if (fault != NULL) {
            return FAIL(TRGA_ERROR_INVALID, "a stage cannot begin at '%.*s': %s",
                        (int)min_i64((int64_t)length, 200), names, fault);
        }
        p->first_layers[stage] = layer;
        names += length + (names[length] == ',');
    }
    return TRGA_OK;
}

/* ---- By cost ---- */

/* The place before a layer, or after the last. */
typedef struct boundary {
    double before;   /* the cost of all the layers before it */
    double crossing; /* that of sending what lives across it; infinite if no stage may begin here */

    /* By how many stages, less one, end here at best: the cost of their dearest, and the boundary
     * at which their last begins. */
    double dearest[MAX_STAGES];
    int begun[MAX_STAGES];
} boundary;

/* `reached` is zeroed, by value id. A weight costs its gradient and its update too. */
static void weigh(boundary *at, int *reached, const definition *model) {
    batch_dims size = nominal_size(model);
    for (const node *n = model->graph->first; n != NULL; n = n->next) {
        cost own = node_cost(n, size);
        for (int i = 0; i < n->input_count; i++) {
            const value *x = n->inputs[i];
            own.bytes += x->variable > 0 ? value_bytes(x, size) : 0;
            int first = x->producer != NULL
                            ? 1 + (int)max_i64(layer_of(x->producer), reached[x->id])
                            : INT32_MAX;
            for (int layer = first; layer <= layer_of(n); layer++) {
                at[layer].crossing += FLOPS_PER_SENT_BYTE * value_bytes(x, size);
                reached[x->id] = layer;
            }
        }
        at[layer_of(n) + 1].before += own.flops + FLOPS_PER_BYTE * own.bytes;
    }
    for (int layer = 1; layer <= model->layer_count; layer++) {
        at[layer].before += at[layer - 1].before;
        at[layer].crossing = can_begin_stage(model, layer) ? at[layer].crossing : INFINITY;
    }
}

static double stage_cost(const boundary *first, const boundary *end) {
    return end->before - first->before + first->crossing + end->crossing;
}

static void balance(partition *p, boundary *at, int layers) {
    for (int end = 1; end <= layers; end++) {
        at[end].dearest[0] = stage_cost(at, &at[end]);
        for (int stage = 1; stage < p->size.pipeline; stage++) {
            at[end].dearest[stage] = INFINITY;
            for (int first = stage; first < end; first++) {
                double dearest =
                    fmax(at[first].dearest[stage - 1], stage_cost(&at[first], &at[end]));
                if (dearest < at[end].dearest[stage]) {
                    at[end].dearest[stage] = dearest;
                    at[end].begun[stage] = first;
                }
            }
        }
    }
    for (int stage = p->size.pipeline - 1, end = layers; stage > 0; stage--) {
        end = p->first_layers[stage] = at[end].begun[stage];
    }
}

trga_status choose_stages(partition *p, const definition *model, const char *names) {
    if (names != NULL || p->size.pipeline == 1) {
        return begin_at_names(p, model, names);
    }
    boundary *at = memory_allocate((size_t)model->layer_count + 1, sizeof *at);
    int *reached = memory_allocate((size_t)model->graph->value_count, sizeof *reached);
    bool allocated = at != NULL && reached != NULL;
    if (allocated) {
        weigh(at, reached, model);
        balance(p, at, model->layer_count);
    }
    memory_free(at);
    memory_free(reached);
    return allocated ? TRGA_OK : TRGA_ERROR_MEMORY;
}
