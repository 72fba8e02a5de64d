/* From a graph with an open batch size to a program. */
#include "runtime/program.h"

static bool has_work(const node *n) {
    bool work = n->op->exchange != EXCHANGE_NONE; /* every rank takes part, with rows or without */
    for (int i = 0; i < n->output_count; i++) {
        work = work || shape_elements(output_shape(n, i)) > 0;
    }
    return work;
}

static bool is_between_homes(const node *n) {
    bool all = true;
    for (int i = 0; i < operand_count(n); i++) {
        all = all && value_has_home(node_operand(n, i));
    }
    return all;
}

static int group_of(const instruction *in) {
    return node_exchange(in->kernel.node)->group;
}

static bool reads_result(const node *n, const node *producer) {
    for (int i = 0; i < n->input_count; i++) {
        const value *x = n->inputs[i];
        while (x->producer != NULL && node_is_view(x->producer)) {
            x = x->producer->inputs[0];
        }
        if (x->producer == producer) {
            return true;
        }
    }
    return false;
}

static trga_status find_awaited(const program *p, instruction *next) {
    for (const instruction *earlier = next; earlier-- > p->instructions;) {
        bool is_new = earlier->deferred;
        for (int i = 0; is_new && i < next->await_count; i++) {
            is_new = group_of(next->awaits[i]) != group_of(earlier);
        }
        if (is_new && reads_result(next->kernel.node, earlier->kernel.node)) {
            const instruction **added = arena_append(&p->graph->arena, &next->awaits,
                                                     &next->await_count, sizeof(instruction *));
            if (added == NULL) {
                return TRGA_ERROR_MEMORY;
            }
            *added = earlier;
        }
    }
    return TRGA_OK;
}

static void defer(program *p, instruction *in) {
    bool is_forward = in->kernel.node->phase == PHASE_FORWARD;
    instruction *half = p->instructions + (is_forward ? 0 : p->forward_count);
    for (instruction *earlier = half; earlier < in; earlier++) {
        earlier->last_deferred = earlier->last_deferred && group_of(earlier) != group_of(in);
    }
    in->deferred = in->last_deferred = true;
}

/* A node without work still marks where its inputs' memory may be reused, so it waits for them. */
static trga_status add_instruction(program *p, const node *n, const stream *s) {
    instruction *added = &p->instructions[p->instruction_count];
    *added = (instruction){.kernel.node = n, .only_waits = !has_work(n)};
    TRY(find_awaited(p, added));
    if (added->only_waits && added->await_count == 0) {
        return TRGA_OK;
    }
    p->instruction_count++;
    p->forward_count += n->phase == PHASE_FORWARD;
    if (added->only_waits) {
        return TRGA_OK;
    }
    if (n->op->exchange == EXCHANGE_NONE) {
        return stream_backend(s)->prepare(&added->kernel, s, &p->graph->arena);
    }
    if (is_between_homes(n) || node_exchange(n)->overlaps) {
        defer(p, added);
    }
    p->has_exchange = true;
    p->has_stages |= group_of(added) == GROUP_ONWARD || group_of(added) == GROUP_RETURN;
    return TRGA_OK;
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
        if (!node_is_view(n)) {
            const instruction *added = &p->instructions[p->instruction_count];
            places[p->instruction_count] = place;
            TRY(add_instruction(p, n, s));
            workspace_bytes[place] = added->kernel.workspace_bytes;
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
