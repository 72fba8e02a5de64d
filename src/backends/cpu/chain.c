/* Planning and running chains of elementwise ops. */
#include "backends/cpu/chain.h"

#include "ops/elementwise.h"

enum { BLOCK_ELEMENTS = 512 };

static chain_operand plan_operand(const node *n, int input) {
    chain_operand operand = {.input = input};
    if (input >= 0) {
        strides to = type_strides(output_type(n, 0));
        strides from = type_broadcast_strides(input_type(n, input), output_shape(n, 0));
        operand.order = walk_create(output_shape(n, 0), &to, &from);
        operand.is_scalar = shape_elements(input_shape(n, input)) == 1;
    }
    return operand;
}

static void add_link(chain *c, const cpu_planning *p, fused_step step) {
    if (step.op == &op_cast) { /* reading and writing convert */
        return;
    }
    c->links[c->link_count++] =
        (chain_link){step, isa_map(p->isa, step.op), plan_operand(p->node, step.operand)};
}

void chain_plan(chain *c, const cpu_planning *p) {
    const node *n = p->node;
    bool elementwise = n->op->scalar != NULL;
    c->start = plan_operand(n, elementwise ? 0 : -1);
    if (elementwise) {
        add_link(c, p, (fused_step){n->op, n->attributes, n->own_input_count > 1 ? 1 : -1, false});
    }
    for (int i = 0; i < n->step_count; i++) {
        add_link(c, p, n->steps[i]);
    }
}

bool chain_can_follow(const node *n) {
    for (int i = 0; i < n->step_count; i++) {
        if (step_reads_output(n, &n->steps[i])) {
            return false;
        }
    }
    return true;
}

/* The block's elements of an operand: where they lie, or else gathered and widened into `buffer`.
 */
static const float *fetch(const chain_operand *operand, const cpu_call *call, range block,
                          float *buffer) {
    floats from = input_floats(call, operand->input);
    if (walk_is_dense(&operand->order)) {
        return staged_input(call->isa, floats_at(from, block.first), block.count, buffer);
    }
    uint16_t halves[BLOCK_ELEMENTS];
    floats gathered = {from.dtype == TRGA_F32 ? (void *)buffer : halves, from.dtype};
    walk_copy(&operand->order, block, (size_t)float_bytes(from.dtype), gathered.data, block.first,
              from.data);
    (void)staged_input(call->isa, gathered, block.count, buffer);
    return buffer;
}

static void run_link(const chain_link *link, float *to, const float *a, const float *b,
                     int64_t count) {
    const fused_step *step = &link->step;
    if (link->map != NULL) {
        link->map(to, a, b, count, step->attributes);
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        to[i] = step->op->scalar(a[i], step->operand >= 0 ? b[i] : 0, step->attributes);
    }
}

typedef struct chain_buffers {
    _Alignas(MEMORY_ALIGNMENT) float running[BLOCK_ELEMENTS];
    float gathered[MAX_FUSED_STEPS + 1][BLOCK_ELEMENTS];
    bool filled; /* by an earlier block, which leaves a scalar operand as the next needs it */
} chain_buffers;

/* Only the last link writes to the output, since any operand may share its memory. `result` is
 * what the chain starts from, or NULL if that is yet to be read. */
static void run_block(const chain *c, const cpu_call *call, range block, const float *result,
                      chain_buffers *buffers) {
    floats output = floats_at(output_floats(call, 0), block.first);
    float *last = staged_output(output, buffers->running);
    if (c->start.input >= 0) {
        result = fetch(&c->start, call, block, c->link_count > 0 ? buffers->running : last);
    } else if (result == NULL) {
        result = staged_input(call->isa, output, block.count, buffers->running);
    }
    for (int i = 0; i < c->link_count; i++) {
        const chain_link *link = &c->links[i];
        const float *other = result;
        if (link->operand.is_scalar && buffers->filled) {
            other = buffers->gathered[i];
        } else if (link->operand.input >= 0) {
            other = fetch(&link->operand, call, block, buffers->gathered[i]);
        }
        float *to = i + 1 < c->link_count ? buffers->running : last;
        bool swap = link->step.operand_first;
        run_link(link, to, swap ? other : result, swap ? result : other, block.count);
        result = to;
    }
    store_staged(call->isa, output, result, block.count);
    buffers->filled = true;
}

static void run_blocks(const chain *c, const cpu_call *call, range elements, const float *results) {
    chain_buffers buffers;
    buffers.filled = false;
    for (int64_t done = 0; done < elements.count; done += BLOCK_ELEMENTS) {
        range block = {elements.first + done, min_i64(elements.count - done, BLOCK_ELEMENTS)};
        run_block(c, call, block, results != NULL ? results + done : NULL, &buffers);
    }
}

void chain_run(const chain *c, const cpu_call *call, range elements) {
    if (c->link_count > 0 || c->start.input >= 0) {
        run_blocks(c, call, elements, NULL);
    }
}

void chain_finish(const chain *c, const cpu_call *call, range elements, const float *results) {
    if (c->link_count > 0) {
        run_blocks(c, call, elements, results);
    } else {
        store_staged(call->isa, floats_at(output_floats(call, 0), elements.first), results,
                     elements.count);
    }
}
