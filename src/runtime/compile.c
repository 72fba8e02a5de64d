/* From a graph with an open batch size to a program. */
#include "runtime/program.h"

static bool has_work(const node *n) {
    bool work = n->op->exchange != EXCHANGE_NONE; /* every rank takes part, with rows or without */
    for (int i = 0; i < n->output_count; i++) {
        work = work || shape_elements(output_shape(n, i)) > 0;
    }
    return work && !node_is_view(n);
}

static bool is_between_homes(const node *n) {
    bool all = true;
    for (int i = 0; i < operand_count(n); i++) {
        all = all && value_has_home(node_operand(n, i));
    }
    return all;
}

/* The latest deferred exchange before `next` whose results it reads. */
static const instruction *find_awaited(const program *p, const instruction *next) {
    const node *n = next->kernel.node;
    for (const instruction *earlier = next; earlier-- > p->instructions;) {
        for (int i = 0; earlier->deferred && i < n->input_count; i++) {
            const value *x = n->inputs[i];
            while (x->producer != NULL && node_is_view(x->producer)) {
                x = x->producer->inputs[0];
            }
            if (x->producer == earlier->kernel.node) {
                return earlier;
            }
        }
    }
    return NULL;
}

static trga_status add_instruction(program *p, const node *n, const stream *s) {
    instruction *added = &p->instructions[p->instruction_count++];
    added->kernel.node = n;
    added->awaits = find_awaited(p, added);
    if (n->op->exchange != EXCHANGE_NONE) {
        added->deferred = is_between_homes(n);
        p->has_exchange = true;
        return TRGA_OK;
    }
    return stream_backend(s)->prepare(&added->kernel, s, &p->graph->arena);
}

static trga_status schedule(program *p, const stream *s) {
    graph *g = p->graph;
    int node_count = 0;
    int64_t most_operands = 0;
    for (const node *n = g->first; n != NULL; n = n->next, node_count++) {
        most_operands = max_i64(most_operands, operand_count(n));
    }
    for (int id = 0; id < g->value_count; id++) {
        p->slot_count = (int)max_i64(p->slot_count, g->values[id]->home.slot + 1);
    }
    p->last_slots = arena_allocate(&g->arena, (size_t)p->slot_count, sizeof(device_memory *));
    p->instructions = arena_allocate(&g->arena, (size_t)node_count, sizeof(instruction));
    p->addresses = arena_allocate(&g->arena, (size_t)most_operands, sizeof(device_memory *));
    uint64_t *workspace_bytes = arena_allocate(&g->arena, (size_t)node_count, sizeof(uint64_t));
    int *places = arena_allocate(&g->arena, (size_t)node_count, sizeof(int));
    if (p->instructions == NULL || p->addresses == NULL || workspace_bytes == NULL ||
        places == NULL || p->last_slots == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    int place = 0;
    for (const node *n = g->first; n != NULL; n = n->next, place++) {
        if (has_work(n)) {
            places[p->instruction_count] = place;
            TRY(add_instruction(p, n, s));
            workspace_bytes[place] =
                p->instructions[p->instruction_count - 1].kernel.workspace_bytes;
        }
    }
    TRY(plan_memory(&p->memory, g, workspace_bytes, node_count));
    for (int i = 0; i < p->instruction_count; i++) {
        p->instructions[i].workspace = p->memory.workspaces[places[i]];
        if (workspace_bytes[places[i]] > p->workspace_bytes) {
            p->workspace_bytes = workspace_bytes[places[i]];
        }
    }
    return TRGA_OK;
}

static trga_status compile(program *p, const graph *source, const stream *s) {
    TRY(graph_clone(&p->graph, source));
    TRY(pass_specialize(p->graph, &p->piece));
    TRY(pass_layout(p->graph));
    TRY(pass_elide_stores(p->graph));
    TRY(pass_fuse(p->graph, s));
    return schedule(p, s);
}

trga_status program_compile(program **compiled, const graph *source, const piece_shape *piece,
                            stream *s) {
    TRY(ALLOCATE(*compiled, 1));
    (*compiled)->stream = s;
    (*compiled)->piece = *piece;
    trga_status status = compile(*compiled, source, s);
    if (status != TRGA_OK) {
        program_free(*compiled);
        *compiled = NULL;
    }
    return status;
}

void program_free(program *p) {
    if (p == NULL) {
        return;
    }
    const backend *owner = stream_backend(p->stream);
    if (owner->discard != NULL || p->recorded != NULL) {
        saved_error pending = {0}; /* a failure to compile may be why it is freed */
        error_save(&pending, TRGA_ERROR_INTERNAL);
        (void)owner->synchronize(p->stream);
        (void)error_restore(&pending);
    }
    if (p->recorded != NULL) {
        owner->recording_free(p->stream, p->recorded);
    }
    for (int i = 0; owner->discard != NULL && i < p->instruction_count; i++) {
        if (p->instructions[i].kernel.plan != NULL) {
            owner->discard(p->stream, &p->instructions[i].kernel);
        }
    }
    graph_free(p->graph);
    memory_free(p);
}
