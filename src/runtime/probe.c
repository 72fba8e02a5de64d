#include "runtime/probe.h"

#include <math.h>

#include "base/dtype.h"

static trga_status check_finite(bool *finite, const value *v, const device_memory *memory,
                                stream *s) {
    enum { CHUNK = 1024 };
    double stored[CHUNK];
    double numbers[CHUNK];
    uint64_t size = dtype_size(v->type.dtype);
    int64_t total = dtype_is_float(v->type.dtype) ? shape_elements(&v->type.shape) : 0;
    *finite = true;
    for (int64_t first = 0; *finite && first < total; first += CHUNK) {
        int64_t count = min_i64(CHUNK, total - first);
        TRY(stream_backend(s)->download(s, stored, device_offset(memory, (uint64_t)first * size),
                                        (uint64_t)count * size));
        TRY(stream_backend(s)->synchronize(s));
        dtype_convert(numbers, TRGA_F64, stored, v->type.dtype, count);
        for (int64_t i = 0; i < count; i++) {
            *finite = *finite && isfinite(numbers[i]);
        }
    }
    return TRGA_OK;
}

static trga_status blame(probe *p, const node *n, const value *result,
                         device_memory *const *addresses, stream *s) {
    *p = (probe){true, p->exchanges, n->origin, n->phase, result->type.dtype, {""}};
    bool finite = true;
    for (int i = 0; finite && i < n->input_count; i++) {
        const value *x = n->inputs[i];
        while (x->producer != NULL && node_is_view(x->producer)) {
            x = x->producer->inputs[0];
        }
        if (x->home.slot == SLOT_PARAMETERS || x->home.slot >= SLOT_FIRST_PORT) {
            TRY(check_finite(&finite, x, addresses[i], s));
            text_append(p->source.chars, sizeof p->source.chars, "%s",
                        finite || x->name == NULL ? "" : x->name);
        }
    }
    return TRGA_OK;
}

trga_status probe_node(probe *p, const node *n, device_memory *const *addresses, stream *s) {
    if (p->found || n->phase == PHASE_UPDATE) {
        return TRGA_OK;
    }
    if (n->op->exchange != EXCHANGE_NONE) {
        p->exchanges++;
        return TRGA_OK;
    }
    for (int i = 0; i < n->output_count; i++) {
        bool finite = true;
        TRY(check_finite(&finite, n->outputs[i], addresses[n->input_count + i], s));
        if (!finite) {
            return blame(p, n, n->outputs[i], addresses, s);
        }
    }
    return TRGA_OK;
}

/* A fault spreads to later stages in the forward pass, and to earlier ones in the backward pass. */
finding probe_finding(const probe *p, const definition *model, grid size, int rank) {
    if (!p->found) {
        return (finding){"", {INT64_MAX}};
    }
    bool forward = p->phase == PHASE_FORWARD;
    int stage = grid_place(size, rank).pipeline;
    finding text = {"", {!forward, forward ? stage : -stage, p->exchanges}};
    if (p->source.chars[0] != '\0') {
        text_append(text.chars, sizeof text.chars, "'%s' holds NaN or infinity", p->source.chars);
        return text;
    }
    int layer = p->origin.layers_begun - 1;
    while (layer >= 0 && model->layers[layer].name[0] == '\0') {
        layer--;
    }
    text_append(text.chars, sizeof text.chars, "the first such result was the %s %s %s",
                trga_dtype_name(p->dtype), forward ? "output of" : "gradient through",
                p->origin.op->name);
    if (layer >= 0) {
        bool inside = p->origin.inside && layer == p->origin.layers_begun - 1;
        text_append(text.chars, sizeof text.chars, " %s layer '%.150s'", inside ? "in" : "after",
                    model->layers[layer].name);
    }
    if (grid_ranks(size) > 1) {
        text_append(text.chars, sizeof text.chars, ", on rank %d", rank);
    }
    return text;
}

bool finding_precedes(const finding *a, const finding *b) {
    int i = 0;
    while (i < COUNT_OF(a->order) - 1 && a->order[i] == b->order[i]) {
        i++;
    }
    return a->order[i] < b->order[i];
}
