#include "train/servers/blocks.h"

#include <stdlib.h>

enum { MOST_BLOCK_FLOATS = 1 << 18, ALIGNED_FLOATS = MEMORY_ALIGNMENT / sizeof(float) };

static int by_position(const void *left, const void *right) {
    int64_t a = ((const flat_tensor *)left)->elements.first;
    int64_t b = ((const flat_tensor *)right)->elements.first;
    return (a > b) - (a < b);
}

static int64_t end_of(range elements) {
    return elements.first + elements.count;
}

/* A worker keeps no shards, so its moments would lie as its gradients do. */
static trga_status list_tensors(blocks *b, const job *training) {
    const stages *plan = training->stages;
    const role *own = &training->model->replicas[0].role;
    b->gradient_offset = plan->gradient_bytes - plan->moment_bytes;
    for (int i = 0; i < training->model->definition->parameter_count; i++) {
        const portion *has = &own->portions[i];
        if (!plan->trained[i] || has->shard.count == 0) {
            continue;
        }
        if (has->type.dtype != TRGA_F32) {
            return FAIL(TRGA_ERROR_UNSUPPORTED,
                        "parameter servers keep FP32 weights, and O3 has none; use O1 or O2");
        }
        flat_tensor *added = ARENA_APPEND(&b->memory, b->tensors, b->tensor_count);
        if (added == NULL) {
            return TRGA_ERROR_MEMORY;
        }
        range elements = {(int64_t)(plan->moment_offsets[i] / sizeof(float)), has->shard.count};
        *added = (flat_tensor){i, elements, has->offset, has->type.shape.rank >= 2, 0};
        b->floats = max_i64(b->floats, end_of(elements));
    }
    if (b->tensor_count > 0) {
        qsort(b->tensors, (size_t)b->tensor_count, sizeof *b->tensors, by_position);
    }
    return TRGA_OK;
}

static void cut_segments(blocks *b) {
    int count = 0;
    for (const flat_tensor *t = b->tensors; t < b->tensors + b->tensor_count; t++) {
        for (int64_t first = t->elements.first; first < end_of(t->elements);) {
            int block = (int)(first / b->block_floats);
            int64_t end = min_i64(end_of(t->elements), end_of(block_elements(b, block)));
            b->segments[count++] = (segment){t, {first, end - first}};
            b->first_segments[block + 1] = count;
            first = end;
        }
    }
    for (int block = 0; block < b->count; block++) {
        b->first_segments[block + 1] =
            (int)max_i64(b->first_segments[block + 1], b->first_segments[block]);
    }
}

void blocks_expect(int *missing, const blocks *b) {
    for (int block = 0; block < b->count; block++) {
        missing[block] = b->first_segments[block + 1] - b->first_segments[block];
    }
}

void blocks_receive(int *missing, const blocks *b, range elements) {
    for (const flat_tensor *t = b->tensors; t < b->tensors + b->tensor_count; t++) {
        bool inside = t->elements.first >= elements.first && t->elements.first < end_of(elements);
        for (int64_t block = t->elements.first / b->block_floats;
             inside && block * b->block_floats < end_of(t->elements); block++) {
            missing[block]--;
        }
    }
}

static void choose_order(blocks *b, int *missing, const graph *g) {
    int count = 0;
    blocks_expect(missing, b);
    for (const node *n = g->first; n != NULL; n = n->next) {
        bool pushes = n->op->exchange != EXCHANGE_NONE && node_exchange(n)->group == GROUP_SERVERS;
        for (int i = 0; pushes && i < n->input_count; i++) {
            uint64_t offset = n->inputs[i]->home.offset - b->gradient_offset;
            blocks_receive(missing, b, (range){(int64_t)(offset / sizeof(float)), 1});
        }
        for (int block = 0; (pushes || n->next == NULL) && block < b->count; block++) {
            if (missing[block] == 0) {
                missing[block] = -1;
                b->order[count++] = block;
            }
        }
    }
    for (int turn = 0; turn < b->count; turn++) {
        int block = pulled_block(b, turn);
        for (int i = b->first_segments[block]; i < b->first_segments[block + 1]; i++) {
            b->tensors[b->segments[i].tensor - b->tensors].due = turn + 1;
        }
    }
}

trga_status blocks_create(blocks *made, const job *training, int servers) {
    *made = (blocks){.servers = servers};
    TRY(list_tensors(made, training));
    int64_t each = max_i64(ceil_div(made->floats, (int64_t)servers * MOST_BLOCK_FLOATS), 1);
    made->block_floats =
        round_up(max_i64(ceil_div(made->floats, servers * each), 1), ALIGNED_FLOATS);
    made->server_floats = each * made->block_floats;
    made->count = (int)ceil_div(made->floats, made->block_floats);
    size_t count = (size_t)made->count;
    made->first_segments = arena_allocate(&made->memory, count + 1, sizeof(int));
    made->segments =
        arena_allocate(&made->memory, count + (size_t)made->tensor_count, sizeof(segment));
    made->order = arena_allocate(&made->memory, 2 * count, sizeof(int));
    if (made->first_segments == NULL || made->segments == NULL || made->order == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    cut_segments(made);
    choose_order(made, made->order + count, training->stages->pieces[true][true]);
    return TRGA_OK;
}

void blocks_release(blocks *b) {
    arena_release(&b->memory);
}
