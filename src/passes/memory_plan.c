/* Values that share bytes (views, and results computed in place) form one block. Blocks are placed
 * largest first, each in the lowest gap among those whose lives overlap its own. */
#include "passes/memory_plan.h"

#include <stdlib.h>

#include "base/numbers.h"

typedef struct block {
    home at; /* for a block of the arena, only its offset is to be found */
    uint64_t bytes;
    int first, last;      /* the nodes during which it is in use */
    struct block *merged; /* the block whose bytes it takes over */
    struct block *higher; /* the next placed block, by offset */
} block;

typedef struct planner {
    block *blocks; /* one per value, then one per node */
    block **of;    /* by value id: its own block, or for a view its input's */
    block **order;
    int block_count;
} planner;

static block *root(block *b) {
    while (b->merged != NULL) {
        b = b->merged;
    }
    return b;
}

/* An exchange that overlaps other work reads its inputs for as long as its result is used. */
static void extend_inputs(planner *p, const value *used, int time) {
    const node *n = used->producer;
    bool overlaps = n != NULL && n->op->exchange != EXCHANGE_NONE && node_exchange(n)->overlaps;
    for (int i = 0; overlaps && i < n->input_count; i++) {
        p->of[n->inputs[i]->id]->last = time;
    }
}

static void find_lives(planner *p, const graph *g, const uint64_t *workspace_bytes) {
    for (int id = 0; id < g->value_count; id++) {
        p->of[id] = &p->blocks[id];
        p->blocks[id].at = g->values[id]->home;
    }
    int time = 0;
    for (const node *n = g->first; n != NULL; n = n->next, time++) {
        for (int i = 0; i < n->input_count; i++) {
            p->of[n->inputs[i]->id]->last = time;
            extend_inputs(p, n->inputs[i], time);
        }
        if (node_is_view(n)) {
            p->of[n->outputs[0]->id] = p->of[n->inputs[0]->id];
            continue;
        }
        for (int i = 0; i < n->output_count; i++) {
            const value *v = n->outputs[i];
            p->blocks[v->id] =
                (block){v->home, type_aligned_bytes(&v->type), time, time, NULL, NULL};
        }
        uint64_t bytes = (uint64_t)round_up((int64_t)workspace_bytes[time], MEMORY_ALIGNMENT);
        p->blocks[g->value_count + time] = (block){.bytes = bytes, .first = time, .last = time};
    }
}

/* Whether the node reads each element of `from` only for the same element of `y`. */
static bool reads_in_step(planner *p, const node *n, const block *from, const value *y) {
    for (int i = 0; i < n->input_count; i++) {
        if (root(p->of[n->inputs[i]->id]) == from &&
            (!shape_equal(input_shape(n, i), &y->type.shape) ||
             input_type(n, i)->dtype != y->type.dtype)) {
            return false;
        }
    }
    return true;
}

/* Lets an output take over an input that is not needed after this node. */
static void work_in_place(planner *p, const node *n, int output, int time) {
    const value *y = n->outputs[output];
    int first = n->op->scalar != NULL ? 0 : output;
    int end = n->op->scalar != NULL ? n->input_count : output + 1;
    for (int i = first; i < end && !value_has_home(y); i++) {
        block *from = root(p->of[n->inputs[i]->id]);
        if (from->at.slot == SLOT_ARENA && from->last == time && reads_in_step(p, n, from, y)) {
            from->last = p->blocks[y->id].last;
            p->blocks[y->id].merged = from;
            return;
        }
    }
}

static int by_size_then_age(const void *left, const void *right) {
    const block *a = *(const block *const *)left;
    const block *b = *(const block *const *)right;
    if (a->bytes != b->bytes) {
        return a->bytes > b->bytes ? -1 : 1;
    }
    return (a > b) - (a < b);
}

/* `lowest` heads the list of placed blocks. */
static void place(block **lowest, block *b) {
    uint64_t offset = 0;
    for (const block *other = *lowest; other != NULL; other = other->higher) {
        if (other->first > b->last || other->last < b->first) {
            continue;
        }
        if (add_saturating(offset, b->bytes) <= other->at.offset) {
            break;
        }
        uint64_t end = add_saturating(other->at.offset, other->bytes);
        offset = end > offset ? end : offset;
    }
    b->at.offset = offset;
    while (*lowest != NULL && (*lowest)->at.offset < offset) {
        lowest = &(*lowest)->higher;
    }
    b->higher = *lowest;
    *lowest = b;
}

static uint64_t place_all(planner *p) {
    size_t count = 0;
    for (block *b = p->blocks; b < p->blocks + p->block_count; b++) {
        if (b->at.slot == SLOT_ARENA && b->merged == NULL && b->bytes > 0) {
            p->order[count++] = b;
        }
    }
    qsort(p->order, count, sizeof(block *), by_size_then_age);
    block *lowest = NULL;
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        place(&lowest, p->order[i]);
        uint64_t end = add_saturating(p->order[i]->at.offset, p->order[i]->bytes);
        total = end > total ? end : total;
    }
    return total;
}

static void fill_plan(memory_plan *plan, planner *p, const graph *g,
                      const uint64_t *workspace_bytes) {
    find_lives(p, g, workspace_bytes);
    int time = 0;
    for (const node *n = g->first; n != NULL; n = n->next, time++) {
        int may_overwrite = n->op->exchange != EXCHANGE_NONE ? n->output_count : 1;
        for (int i = 0; n->op->in_place && i < may_overwrite; i++) {
            work_in_place(p, n, i, time);
        }
    }
    plan->arena_bytes = place_all(p);
    for (int id = 0; id < g->value_count; id++) {
        plan->values[id] = root(p->of[id])->at;
    }
    for (int i = 0; i < time; i++) {
        plan->workspaces[i] = p->blocks[g->value_count + i].at.offset;
    }
}

trga_status plan_memory(memory_plan *plan, graph *g, const uint64_t *workspace_bytes,
                        int node_count) {
    arena scratch = {0};
    planner p = {.block_count = g->value_count + node_count};
    p.blocks = arena_allocate(&scratch, (size_t)p.block_count, sizeof(block));
    p.of = arena_allocate(&scratch, (size_t)g->value_count, sizeof(block *));
    p.order = arena_allocate(&scratch, (size_t)p.block_count, sizeof(block *));
    plan->values = arena_allocate(&g->arena, (size_t)g->value_count, sizeof(home));
    plan->workspaces = arena_allocate(&g->arena, (size_t)node_count, sizeof(uint64_t));
    bool allocated = p.blocks != NULL && p.of != NULL && p.order != NULL && plan->values != NULL &&
                     plan->workspaces != NULL;
    if (allocated) {
        fill_plan(plan, &p, g, workspace_bytes);
    }
    arena_release(&scratch);
    return allocated ? TRGA_OK : TRGA_ERROR_MEMORY;
}
