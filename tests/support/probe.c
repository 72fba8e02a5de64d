#include "support/probe.h"

#include <string.h>

#include "base/dtype.h"
#include "base/numbers.h"
#include "runtime/devices.h"
#include "support/audit.h"

probe probe_begin(const char *device_name) {
    probe p = {.device = device_name, .threads = 1, .images = LAYOUT_CHANNELS_LAST};
    assert_ok(graph_create(&p.graph));
    return p;
}

void probe_end(probe *p) {
    graph_free(p->graph);
}

static void *take(graph *g, uint64_t bytes) {
    void *memory = arena_allocate(&g->arena, 1, bytes);
    assert_non_null(memory);
    return memory;
}

value *probe_input(probe *p, trga_dtype dtype, trga_shape shape, double low, double high) {
    tensor_type type = {dtype, shape.rank == 4 ? p->images : LAYOUT_ROW_MAJOR, shape};
    value *v = graph_source(p->graph, "x", type, REPLICATED, (home){SLOT_FIRST_PORT, 0});
    assert_true(v != NULL && v->id < PROBE_MOST_OPERANDS);
    char *data = p->data[v->id] = take(p->graph, type_bytes(&type));
    for (int64_t i = 0, count = shape_elements(&shape); i < count; i++) {
        if (dtype == TRGA_I64) {
            ((int64_t *)data)[i] = rng_int(&p->rng, (int64_t)low, (int64_t)high);
        } else {
            float number = rng_float(&p->rng, low, high);
            dtype_convert(data + (size_t)i * dtype_size(dtype), dtype, &number, TRGA_F32, 1);
        }
    }
    return v;
}

void probe_fuse(value *y, const op *step, value *operand) {
    node *n = y->producer;
    n->steps[n->step_count++] =
        (fused_step){step, NULL, operand != NULL ? n->input_count : -1, false};
    if (operand != NULL) {
        size_t bytes = (size_t)n->input_count * sizeof(value *);
        n->inputs = memcpy(take(y->graph, bytes + sizeof(value *)), n->inputs, bytes);
        n->inputs[n->input_count++] = operand;
    }
}

static stream *open_stream(const char *device_name, int threads) {
    const device *d = NULL;
    stream *s = NULL;
    assert_ok(device_find(&d, device_name));
    assert_ok(d->backend->stream_create(&s, d, d->backend->single_threaded ? 1 : threads, true));
    return s;
}

static void close_stream(stream *s) {
    assert_ok(stream_backend(s)->synchronize(s));
    stream_backend(s)->stream_destroy(s);
}

packing device_packing(const char *device_name, trga_dtype dtype) {
    stream *s = open_stream(device_name, 1);
    packing order = stream_backend(s)->packing_for(s, dtype);
    close_stream(s);
    return order;
}

static stream *stream_for(const probe *p, const value *y) {
    assert_ok(graph_status(p->graph));
    y->producer->outputs[0]->type.layout = y->type.shape.rank == 4 ? p->images : LAYOUT_ROW_MAJOR;
    return open_stream(p->device, p->threads);
}

bool probe_can_fuse(const probe *p, const value *y) {
    stream *s = stream_for(p, y);
    bool taken = stream_backend(s)->can_fuse(s, y->producer);
    close_stream(s);
    return taken;
}

static device_memory *send(stream *s, graph *g, const void *from, uint64_t bytes, int filler) {
    device_memory *memory = NULL;
    assert_ok(stream_backend(s)->allocate(&memory, s->device, bytes));
    from = from != NULL ? from : memset(take(g, bytes), filler, bytes);
    assert_ok(stream_backend(s)->upload(s, memory, from, bytes));
    return memory;
}

/* Outputs and the workspace start as bytes of `filler`. */
static void launch_once(const probe *p, stream *s, const kernel *k, void *const *inputs,
                        void **outputs, int filler) {
    const node *n = k->node;
    device_memory *owned[PROBE_MOST_OPERANDS + 1] = {0};
    device_memory *given[PROBE_MOST_OPERANDS] = {0};
    for (int i = 0; i < operand_count(n); i++) {
        given[i] = owned[i] = send(s, p->graph, i < n->input_count ? inputs[i] : NULL,
                                   type_bytes(&node_operand(n, i)->type), filler);
    }
    for (int i = 0; i < n->input_count; i++) {
        if (n->inputs[i] == p->overwritten && input_type(n, i)->dtype == output_type(n, 0)->dtype) {
            given[n->input_count] = given[i];
        }
    }
    device_memory *workspace = owned[operand_count(n)] =
        send(s, p->graph, NULL, k->workspace_bytes, filler);
    const backend *b = stream_backend(s);
    assert_ok(b->launch(s, k, &(kernel_operands){given, given + n->input_count, workspace}));
    for (int i = 0; i < n->output_count; i++) {
        uint64_t bytes = type_bytes(output_type(n, i));
        outputs[i] = take(p->graph, bytes);
        assert_ok(b->download(s, outputs[i], given[n->input_count + i], bytes));
    }
    assert_ok(b->synchronize(s));
    for (int i = 0; i <= operand_count(n); i++) {
        device_release(s, &owned[i]);
    }
}

static void check_in_types(probe *p, stream *s, const node *n) {
    void *inputs[PROBE_MOST_OPERANDS] = {0};
    for (int i = 0; i < n->input_count; i++) {
        const tensor_type *type = input_type(n, i);
        inputs[i] = take(p->graph, type_bytes(type));
        dtype_convert(inputs[i], type->dtype, probe_data(p, n->inputs[i]),
                      dtype_widened(type->dtype), shape_elements(&type->shape));
    }
    kernel k = {.node = n};
    void *first[PROBE_MOST_OPERANDS] = {0};
    void *again[PROBE_MOST_OPERANDS] = {0};
    assert_ok(stream_backend(s)->prepare(&k, s, &p->graph->arena));
    launch_once(p, s, &k, inputs, first, 0xFF);
    launch_once(p, s, &k, inputs, again, 0x7B);
    if (stream_backend(s)->discard != NULL) {
        stream_backend(s)->discard(s, &k);
    }
    assert_ok(audit_finish(n, audit_begin(n, inputs, first), first, true));
    for (int i = 0; i < n->output_count; i++) {
        assert_memory_equal(first[i], again[i], type_bytes(output_type(n, i)));
        void **kept = &p->data[n->outputs[i]->id];
        *kept = *kept != NULL ? *kept : first[i];
    }
}

void probe_check(probe *p, const value *y, unsigned narrowed) {
    static const trga_dtype turns[][2] = {
        {TRGA_F32, TRGA_F32}, {TRGA_F16, TRGA_F16}, {TRGA_BF16, TRGA_BF16}, {TRGA_BF16, TRGA_F32}};
    stream *s = stream_for(p, y);
    const node *n = y->producer;
    assert_in_range(p->graph->value_count, 1, PROBE_MOST_OPERANDS);
    for (int turn = 0; turn < (narrowed != 0 ? COUNT_OF(turns) : 1); turn++) {
        for (int i = 0, count = 0; i < operand_count(n); i++) {
            if ((narrowed >> i & 1U) != 0) {
                node_operand(n, i)->type.dtype = turns[turn][count++ % 2];
            }
        }
        check_in_types(p, s, n);
    }
    close_stream(s);
}
