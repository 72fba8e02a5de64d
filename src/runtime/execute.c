/* The executor: hands a program's instructions to the back end and the communicator, in order. */
#include <string.h>

#include "base/dtype.h"
#include "base/system.h"
#include "ops/collective.h"
#include "runtime/program.h"
#include "runtime/recorder.h"

static communicator *communicator_of(const instruction *in, const trga_comm *rank) {
    return rank->groups[node_exchange(in->kernel.node)->group];
}

static trga_status start(instruction *in, trga_comm *rank, const collective *what) {
    communicator *c = communicator_of(in, rank);
    return c->transport->start(&in->started, c, rank->stream, what);
}

static trga_status note_time(double *now, const trga_comm *rank) {
    return rank->recorder != NULL ? recorder_now(now, rank->recorder, rank->stream) : TRGA_OK;
}

static trga_status finish_group(trga_comm *rank, int group, ticket last) {
    communicator *c = rank->groups[group];
    double begin = 0;
    TRY(note_time(&begin, rank));
    TRY(rank->timing ? stream_backend(rank->stream)->synchronize(rank->stream) : TRGA_OK);
    double since = system_seconds();
    TRY(c->transport->finish(c, rank->stream, last));
    TRY(rank->timing ? stream_backend(rank->stream)->synchronize(rank->stream) : TRGA_OK);
    rank->waited += system_seconds() - since;
    return rank->recorder != NULL
               ? recorder_finished(rank->recorder, group, begin, last, rank->stream)
               : TRGA_OK;
}

static trga_status finish(const instruction *in, trga_comm *rank) {
    return finish_group(rank, node_exchange(in->kernel.node)->group, in->started);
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
                                .reduction = TRGA_SUM,
                                .as_bf16 = rank->bf16_gradients &&
                                           node_exchange(n)->group == GROUP_DATA &&
                                           is_parameter_gradient(n->inputs[last])}));
    }
    return TRGA_OK;
}

static trga_status start_between_parts(const program *p, instruction *in, trga_comm *rank) {
    const node *n = in->kernel.node;
    const exchange_attributes *how = node_exchange(n);
    bool gathers = n->op->exchange == EXCHANGE_ALL_GATHER;
    const tensor_type *whole = gathers ? output_type(n, 0) : input_type(n, 0);
    int64_t elements = shape_elements(&whole->shape);
    int64_t row_elements = how->grain > 0 ? how->grain : elements / max_i64(how->rows, 1);
    return start(in, rank,
                 &(collective){.kind = gathers ? COLLECTIVE_ALL_GATHER : COLLECTIVE_REDUCE_SCATTER,
                               .from = p->addresses[0],
                               .to = p->addresses[1],
                               .dtype = whole->dtype,
                               .rows = how->rows,
                               .row_elements = row_elements,
                               .shortfall = how->rows * row_elements - elements,
                               .reduction = TRGA_SUM,
                               .as_bf16 = rank->bf16_gradients && n->op == &op_scatter_shards});
}

/* A receive's one operand is its output. */
static trga_status start_between_stages(const program *p, instruction *in, trga_comm *rank) {
    const node *n = in->kernel.node;
    bool sends = n->op->exchange == EXCHANGE_SEND;
    for (int i = 0; i < (sends ? n->input_count : 1); i++) {
        const tensor_type *type = &node_operand(n, i)->type;
        TRY(start(in, rank,
                  &(collective){.kind = sends ? COLLECTIVE_SEND : COLLECTIVE_RECEIVE,
                                .from = p->addresses[i],
                                .to = p->addresses[i],
                                .dtype = type->dtype,
                                .rows = shape_elements(&type->shape),
                                .row_elements = 1,
                                .peer = node_exchange(n)->peer}));
    }
    return TRGA_OK;
}

static trga_status start_exchange(const program *p, instruction *in, trga_comm *rank) {
    switch (in->kernel.node->op->exchange) {
    case EXCHANGE_ALL_REDUCE:
        return start_all_reduce(p, in, rank);
    case EXCHANGE_SEND:
    case EXCHANGE_RECEIVE:
        return start_between_stages(p, in, rank);
    default:
        return start_between_parts(p, in, rank);
    }
}

/* A run of a program's instructions. */
typedef struct execution {
    program *program;
    trga_comm *rank;
    device_memory *const *slots;
    probe *watching;
    ticket *sent; /* if not NULL, a send is only started */
} execution;

static trga_status execute(const execution *e, instruction *in) {
    program *p = e->program;
    const node *n = in->kernel.node;
    for (int i = 0; i < in->await_count; i++) {
        TRY(finish(in->awaits[i], e->rank));
    }
    if (in->only_waits) {
        return TRGA_OK;
    }
    TRY(e->rank->await_weights != NULL ? e->rank->await_weights(e->rank, n, p->memory.values)
                                       : TRGA_OK);
    for (int i = 0; i < operand_count(n); i++) {
        home at = p->memory.values[node_operand(n, i)->id];
        p->addresses[i] = device_offset(e->slots[at.slot], at.offset);
    }
    recorder *notes = e->rank->recorder;
    double begin = 0;
    TRY(note_time(&begin, e->rank));
    if (n->op->exchange == EXCHANGE_NONE) {
        kernel_operands operands = {p->addresses, p->addresses + n->input_count,
                                    device_offset(e->slots[SLOT_ARENA], in->workspace)};
        TRY(stream_backend(e->rank->stream)->launch(e->rank->stream, &in->kernel, &operands));
        return notes != NULL ? recorder_ran(notes, n, begin, e->rank->stream) : TRGA_OK;
    }
    TRY(start_exchange(p, in, e->rank));
    if (notes != NULL) {
        recorder_started(notes, n, begin, in->started);
    }
    if (n->op->exchange == EXCHANGE_SEND && e->sent != NULL) {
        *e->sent = in->started;
        return TRGA_OK;
    }
    return in->deferred ? TRGA_OK : finish(in, e->rank);
}

static trga_status run_range(const execution *e, int first, int end) {
    instruction *all = e->program->instructions;
    for (instruction *in = all + first; in < all + end; in++) {
        TRY(execute(e, in));
        if (e->watching != NULL && !in->only_waits) {
            TRY(probe_node(e->watching, in->kernel.node, e->program->addresses, e->rank->stream));
        }
    }
    for (const instruction *in = all + first; in < all + end; in++) {
        TRY(in->last_deferred ? finish(in, e->rank) : TRGA_OK);
    }
    return TRGA_OK;
}

static trga_status run_instructions(program *p, trga_comm *rank, device_memory *const *slots,
                                    probe *watching) {
    return run_range(&(execution){p, rank, slots, watching, NULL}, 0, p->instruction_count);
}

trga_status program_run_forward(ticket *sent, program *p, trga_comm *rank,
                                device_memory *const *slots, probe *watching) {
    *sent = 0;
    return run_range(&(execution){p, rank, slots, watching, sent}, 0, p->forward_count);
}

trga_status program_run_rest(ticket sent, program *p, trga_comm *rank, device_memory *const *slots,
                             probe *watching) {
    TRY(sent > 0 ? finish_group(rank, GROUP_ONWARD, sent) : TRGA_OK);
    return run_range(&(execution){p, rank, slots, watching, NULL}, p->forward_count,
                     p->instruction_count);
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

    if (owner->replay == NULL || watching != NULL || rank->recorder != NULL || rank->timing ||
        rank->groups[GROUP_SERVERS] != NULL || p->instruction_count == 0 || p->has_stages ||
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
