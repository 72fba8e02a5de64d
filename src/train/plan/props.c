#include "train/plan/props.h"

#include "base/dtype.h"
#include "base/system.h"

enum { LONGEST_ROUND_BYTES = 128 << 20, PATTERN_WORDS = 1 << 10 };

/* It saves growing often, and has room for row 1 of a table of one row. */
enum { SLACK_BYTES = 1 << 20 };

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
    int at = v->home.slot;
    if (dtype_is_float(v->type.dtype) && at >= SLOT_PARAMETERS && at <= SLOT_OPTIMIZER) {
        return at == SLOT_PARAMETERS  ? PROP_WEIGHTS
               : at == SLOT_GRADIENTS ? PROP_GRADIENTS
                                      : PROP_MOMENTS;
    }
    if (operand >= n->input_count) {
        return PROP_RESULT;
    }
    if (successor_of(n, v) >= 0) {
        return PROP_KINDS;
    }
    return dtype_is_float(v->type.dtype) ? PROP_INPUT
           : v->type.dtype == TRGA_I64   ? PROP_IDS
                                         : PROP_ZEROS;
}

static bool is_slot(prop_kind kind) {
    return kind >= PROP_WEIGHTS && kind < PROP_KINDS;
}

/* Copies double what has been written. */
static trga_status fill(const struct prop_pool *pool, prop_kind kind, stream *s) {
    const backend *owner = stream_backend(s);
    if (kind != PROP_IDS && kind != PROP_INPUT && kind != PROP_WEIGHTS) {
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
    if (bytes + SLACK_BYTES / 2 <= pool->bytes) {
        return TRGA_OK;
    }
    device_release(s, &pool->memory);
    pool->bytes = pool->next = 0;
    bytes += SLACK_BYTES;
    TRY(stream_backend(s)->allocate(&pool->memory, s->device, bytes));
    pool->bytes = bytes;
    return fill(pool, kind, s);
}

trga_status props_reserve(props *self, const kernel *k, uint64_t state_bytes, stream *s) {
    const node *n = k->node;
    for (prop_kind kind = 0; kind < PROP_KINDS; kind++) {
        self->pools[kind].first = is_slot(kind) ? UINT64_MAX : 0;
        self->pools[kind].end = kind == PROP_WORKSPACE ? k->workspace_bytes : 0;
    }
    for (int i = 0; i < operand_count(n); i++) {
        const value *v = node_operand(n, i);
        prop_kind kind = kind_of(n, i);
        if (kind != PROP_KINDS) {
            struct prop_pool *pool = &self->pools[kind];
            uint64_t first = is_slot(kind) ? v->home.offset : pool->end;
            uint64_t end = first + type_aligned_bytes(&v->type);
            pool->first = first < pool->first ? first : pool->first;
            pool->end = end > pool->end ? end : pool->end;
        }
    }
    self->round_bytes =
        state_bytes / 3 < LONGEST_ROUND_BYTES ? state_bytes / 3 : LONGEST_ROUND_BYTES;
    for (prop_kind kind = 0; kind < PROP_KINDS; kind++) {
        struct prop_pool *pool = &self->pools[kind];
        pool->first = pool->end > 0 ? pool->first : 0;
        uint64_t bytes = pool->end - pool->first;
        TRY(grow(pool, kind, is_slot(kind) && bytes < self->round_bytes ? self->round_bytes : bytes,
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

static kernel_operands place(props *self, const node *n) {
    uint64_t places[PROP_KINDS] = {0};
    for (prop_kind kind = PROP_WEIGHTS; kind < PROP_KINDS; kind++) {
        struct prop_pool *pool = &self->pools[kind];
        uint64_t bytes = (uint64_t)round_up((int64_t)(pool->end - pool->first), MEMORY_ALIGNMENT);
        places[kind] = pool->next + bytes <= self->round_bytes ? pool->next : 0;
        pool->next = places[kind] + bytes;
    }
    for (int i = operand_count(n) - 1; i >= 0; i--) {
        const value *v = node_operand(n, i);
        prop_kind kind = kind_of(n, i);
        if (kind == PROP_KINDS) {
            self->addresses[i] = self->addresses[n->input_count + successor_of(n, v)];
            continue;
        }
        const struct prop_pool *pool = &self->pools[kind];
        self->addresses[i] = device_offset(
            pool->memory, places[kind] + (is_slot(kind) ? v->home.offset - pool->first : 0));
        places[kind] += is_slot(kind) ? 0 : type_aligned_bytes(&v->type);
    }
    return (kernel_operands){self->addresses, self->addresses + n->input_count,
                             self->pools[PROP_WORKSPACE].memory};
}

trga_status props_time(double *seconds, props *self, const kernel *k, stream *s) {
    kernel_operands operands = place(self, k->node);
    double start = system_seconds();
    TRY(stream_backend(s)->launch(s, k, &operands));
    TRY(stream_backend(s)->synchronize(s));
    *seconds = system_seconds() - start;
    return TRGA_OK;
}
