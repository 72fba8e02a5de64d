#include "train/plan/props.h"

#include "base/dtype.h"

enum { LONGEST_ROUND_BYTES = 256 << 20, PATTERN_WORDS = 1 << 10 };

static int successor_of(const node *n, const value *input) {
    for (int i = 0; value_has_home(input) && i < n->output_count; i++) {
        if (home_equal(n->outputs[i]->home, input->home)) {
            return i;
        }
    }
    return -1;
}

/* PROP_KINDS for an input that shares an output's memory. */
static prop_kind kind_of(const node *n, int operand) {
    const value *v = node_operand(n, operand);
    if (operand >= n->input_count) {
        return value_has_home(v) ? PROP_STATE : PROP_RESULT;
    }
    if (successor_of(n, v) >= 0) {
        return PROP_KINDS;
    }
    if (!dtype_is_float(v->type.dtype)) {
        return v->type.dtype == TRGA_I64 ? PROP_IDS : PROP_ZEROS;
    }
    return value_has_home(v) ? PROP_WEIGHT : PROP_INPUT;
}

static bool moves_on(prop_kind kind) {
    return kind == PROP_WEIGHT || kind == PROP_STATE;
}

/* Copies double what has been written. */
static trga_status fill(const struct prop_pool *pool, prop_kind kind, stream *s) {
    const backend *owner = stream_backend(s);
    if (kind != PROP_IDS && kind != PROP_INPUT && kind != PROP_WEIGHT) {
        return owner->zero(s, pool->memory, pool->bytes);
    }
    uint64_t pattern[PATTERN_WORDS];
    for (int i = 0; i < PATTERN_WORDS; i++) {
        pattern[i] = kind == PROP_IDS ? 1 : UINT64_C(0x3F803F803F803F80);
    }
    TRY(owner->upload(s, pool->memory, pattern, sizeof pattern));
    for (uint64_t done = sizeof pattern; done < pool->bytes; done *= 2) {
        TRY(owner->copy(s, device_offset(pool->memory, done), pool->memory,
                        done < pool->bytes - done ? done : pool->bytes - done));
    }
    return TRGA_OK;
}

static trga_status grow(struct prop_pool *pool, prop_kind kind, uint64_t bytes, stream *s) {
    if (bytes <= pool->bytes) {
        return TRGA_OK;
    }
    device_release(s, &pool->memory);
    *pool = (struct prop_pool){0};
    bytes += bytes / 4 + PATTERN_WORDS * sizeof(uint64_t);
    TRY(stream_backend(s)->allocate(&pool->memory, s->device, bytes));
    pool->bytes = bytes;
    return fill(pool, kind, s);
}

trga_status props_reserve(props *self, const kernel *k, uint64_t state_bytes, stream *s) {
    const node *n = k->node;
    uint64_t sums[PROP_KINDS + 1] = {[PROP_WORKSPACE] = k->workspace_bytes + 1};
    uint64_t largest[PROP_KINDS + 1] = {0};
    for (int i = 0; i < operand_count(n); i++) {
        prop_kind kind = kind_of(n, i);
        uint64_t bytes = type_aligned_bytes(&node_operand(n, i)->type);
        sums[kind] += bytes;
        largest[kind] = bytes > largest[kind] ? bytes : largest[kind];
    }
    self->round_bytes =
        state_bytes / 2 < LONGEST_ROUND_BYTES ? state_bytes / 2 : LONGEST_ROUND_BYTES;
    for (prop_kind kind = 0; kind < PROP_KINDS;
         kind++) { /* the rest is for row 1 of a table of one */
        uint64_t bytes = moves_on(kind) ? self->round_bytes + largest[kind] : sums[kind];
        TRY(grow(&self->pools[kind], kind, bytes + (largest[kind] < 1 << 20 ? largest[kind] : 0),
                 s));
    }
    memory_free(self->addresses);
    self->addresses = memory_allocate((size_t)operand_count(n), sizeof(device_memory *));
    return self->addresses != NULL ? stream_backend(s)->synchronize(s) : TRGA_ERROR_MEMORY;
}

void props_release(props *self, stream *s) {
    for (prop_kind kind = 0; kind < PROP_KINDS; kind++) {
        device_release(s, &self->pools[kind].memory);
    }
    memory_free(self->addresses);
}

kernel_operands props_place(props *self, const node *n) {
    for (prop_kind kind = 0; kind < PROP_KINDS; kind++) {
        self->pools[kind].next = moves_on(kind) ? self->pools[kind].next : 0;
    }
    for (int i = operand_count(n) - 1; i >= 0; i--) {
        prop_kind kind = kind_of(n, i);
        if (kind == PROP_KINDS) {
            self->addresses[i] = self->addresses[n->input_count + successor_of(n, n->inputs[i])];
            continue;
        }
        struct prop_pool *pool = &self->pools[kind];
        pool->next = moves_on(kind) && pool->next > self->round_bytes ? 0 : pool->next;
        self->addresses[i] = device_offset(pool->memory, pool->next);
        pool->next += type_aligned_bytes(&node_operand(n, i)->type);
    }
    return (kernel_operands){self->addresses, self->addresses + n->input_count,
                             self->pools[PROP_WORKSPACE].memory};
}
