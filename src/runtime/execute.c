/* The executor: hands a program's instructions to the back end and the communicator, in order. */
#include <string.h>

#include "base/dtype.h"
#include "runtime/program.h"

static trga_status start(instruction *in, trga_comm *rank, const collective *what) {
    return rank->communicator->transport->start(&in->started, rank->communicator, rank->stream,
                                                what);
}

static trga_status finish(const instruction *in, trga_comm *rank) {
    return rank->communicator->transport->finish(rank->communicator, rank->stream, in->started);
}

static bool follows(const value *next, const value *v) {
    home after = {v->home.slot, v->home.offset + type_aligned_bytes(&v->type)};
    return value_has_home(v) && next->type.dtype == v->type.dtype && home_equal(next->home, after);
}

/* Values whose homes adjoin go as one collective, the zeros that pad them included. */
static trga_status start_all_reduce(const program *p, instruction *in, trga_comm *rank) {
    const node *n = in->kernel.node;
    for (int first = 0, last = 0; first < n->input_count; first = ++last) {
        while (last + 1 < n->input_count && follows(n->inputs[last + 1], n->inputs[last])) {
            last++;
        }
        const tensor_type *type = input_type(n, last);
        uint64_t bytes =
            n->inputs[last]->home.offset - n->inputs[first]->home.offset + type_bytes(type);
        TRY(start(in, rank,
                  &(collective){.kind = COLLECTIVE_ALL_REDUCE,
                                .from = p->addresses[first],
                                .to = p->addresses[n->input_count + first],
                                .dtype = type->dtype,
                                .rows = (int64_t)(bytes / dtype_size(type->dtype)),
                                .row_elements = 1,
                                .reduction = TRGA_SUM}));
    }
    return TRGA_OK;
}

static trga_status start_exchange(const program *p, instruction *in, trga_comm *rank) {
    const node *n = in->kernel.node;
    if (n->op->exchange == EXCHANGE_ALL_REDUCE) {
        return start_all_reduce(p, in, rank);
    }
    bool gathers = n->op->exchange == EXCHANGE_ALL_GATHER;
    const tensor_type *whole = gathers ? output_type(n, 0) : input_type(n, 0);
    int64_t rows = p->piece.batch_rows;
    return start(in, rank,
                 &(collective){.kind = gathers ? COLLECTIVE_ALL_GATHER : COLLECTIVE_REDUCE_SCATTER,
                               .from = p->addresses[0],
                               .to = p->addresses[1],
                               .dtype = whole->dtype,
                               .rows = rows,
                               .row_elements = shape_elements(&whole->shape) / max_i64(rows, 1),
                               .reduction = TRGA_SUM});
}

static trga_status execute(program *p, instruction *in, trga_comm *rank,
                           device_memory *const *slots) {
    const node *n = in->kernel.node;
    if (in->awaits != NULL) {
        TRY(finish(in->awaits, rank));
    }
    for (int i = 0; i < operand_count(n); i++) {
        home at = p->memory.values[node_operand(n, i)->id];
        p->addresses[i] = device_offset(slots[at.slot], at.offset);
    }
    if (n->op->exchange != EXCHANGE_NONE) {
        TRY(start_exchange(p, in, rank));
        return in->deferred ? TRGA_OK : finish(in, rank);
    }
    kernel_operands operands = {p->addresses, p->addresses + n->input_count,
                                device_offset(slots[SLOT_ARENA], in->workspace)};
    return stream_backend(rank->stream)->launch(rank->stream, &in->kernel, &operands);
}

static trga_status run_instructions(program *p, trga_comm *rank, device_memory *const *slots,
                                    probe *watching) {
    const instruction *unfinished = NULL;
    for (instruction *in = p->instructions; in < p->instructions + p->instruction_count; in++) {
        TRY(execute(p, in, rank, slots));
        if (watching != NULL) {
            TRY(probe_node(watching, in->kernel.node, p->addresses, rank->stream));
        }
        unfinished = in->deferred ? in : unfinished;
    }
    return unfinished != NULL ? finish(unfinished, rank) : TRGA_OK;
}

static trga_status record(program *p, trga_comm *rank, device_memory *const *slots) {
    const backend *owner = stream_backend(rank->stream);
    TRY(owner->record_begin(rank->stream));
    saved_error first = {0};
    error_save(&first, run_instructions(p, rank, slots, NULL));
    error_save(&first,
               owner->record_end(first.status == TRGA_OK ? &p->recorded : NULL, rank->stream));
    return error_restore(&first);
}

/* The first run is never recorded: libraries set themselves up in it, and many programs have no
 * second. */
trga_status program_run(program *p, trga_comm *rank, device_memory *const *slots,
                        uint64_t arrangement, probe *watching) {
    const backend *owner = stream_backend(rank->stream);
    if (owner->replay == NULL || watching != NULL || p->instruction_count == 0 ||
        (p->has_exchange && !rank->communicator->transport->recordable)) {
        return run_instructions(p, rank, slots, watching);
    }
    size_t bytes = (size_t)p->slot_count * sizeof(device_memory *);
    if (memcmp(p->last_slots, slots, bytes) == 0 && p->last_arrangement == arrangement) {
        TRY(p->recorded == NULL ? record(p, rank, slots) : TRGA_OK);
        return owner->replay(rank->stream, p->recorded);
    }
    if (p->recorded != NULL) {
        owner->recording_free(rank->stream, p->recorded);
        p->recorded = NULL;
    }
    memcpy(p->last_slots, slots, bytes);
    p->last_arrangement = arrangement;
    return run_instructions(p, rank, slots, NULL);
}
