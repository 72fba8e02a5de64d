#include "train/servers/client.h"

#include "base/system.h"

static const blocks *blocks_of(const client *c) {
    return &c->commons->blocks;
}

static device_memory *address_of(const client *c, int which, uint64_t offset) {
    return job_address(c->commons->job, c->rank->index, (home){which, offset});
}

/* On a CPU the gradients' own memory also takes the weights in, before the next backward pass. */
static float *flat_array(const client *c) {
    void *gradients = address_of(c, SLOT_GRADIENTS, blocks_of(c)->gradient_offset);
    return c->staging != NULL ? c->staging : gradients;
}

static trga_status wait_for(const client *c, int server, ticket last) {
    double since = system_seconds();
    trga_status status = link_finish(&c->links[server].end, last);
    c->rank->waited += system_seconds() - since;
    return status;
}

static trga_status wait_for_all(const client *c) {
    for (int server = 0; server < blocks_of(c)->servers; server++) {
        TRY(wait_for(c, server, c->links[server].end.last));
    }
    return TRGA_OK;
}

trga_status client_tell(client *c, int server, const note *what) {
    client_link *to = &c->links[server];
    TRY(wait_for(c, server, to->end.last));
    to->said = *what;
    return link_send(&to->end, &to->said, sizeof to->said);
}

trga_status client_hear(client *c, void *data, size_t bytes) {
    TRY(link_receive(&c->links[0].end, data, bytes));
    return wait_for(c, 0, c->links[0].end.last);
}

/* ---- Pulling ---- */

trga_status client_pull(client *c, int64_t version) {
    const blocks *b = blocks_of(c);
    TRY(link_receive(&c->links[0].end, &c->state, sizeof c->state));
    ticket state = c->links[0].end.last;
    for (int turn = 0; turn < b->count; turn++) {
        range elements = block_elements(b, pulled_block(b, turn));
        link_end *from = &c->links[block_server(b, pulled_block(b, turn))].end;
        TRY(link_receive(from, flat_array(c) + elements.first,
                         (size_t)elements.count * sizeof(float)));
        c->arrivals[turn] = from->last;
    }
    c->pulled = 0;
    c->version = version;
    TRY(wait_for(c, 0, state));
    stream *s = c->rank->stream;
    return stream_backend(s)->upload(s, address_of(c, SLOT_OPTIMIZER, 0), &c->state,
                                     sizeof c->state);
}

static trga_status take_blocks(client *c, int turns) {
    const blocks *b = blocks_of(c);
    stream *s = c->rank->stream;
    for (; c->pulled < turns; c->pulled++) {
        int block = pulled_block(b, c->pulled);
        TRY(wait_for(c, block_server(b, block), c->arrivals[c->pulled]));
        for (int i = b->first_segments[block]; i < b->first_segments[block + 1]; i++) {
            const segment *part = &b->segments[i];
            TRY(stream_backend(s)->upload(
                s, address_of(c, SLOT_PARAMETERS, segment_weight_offset(part)),
                flat_array(c) + part->elements.first,
                (uint64_t)part->elements.count * sizeof(float)));
        }
    }
    return TRGA_OK;
}

static trga_status await_weights(trga_comm *rank, const node *n, const home *homes) {
    client *c = (client *)rank->groups[GROUP_SERVERS];
    const blocks *b = blocks_of(c);
    int due = n->phase == PHASE_FORWARD ? 0 : b->count;
    for (int i = 0; i < operand_count(n); i++) {
        home at = homes[node_operand(n, i)->id];
        due = at.slot == SLOT_GRADIENTS && at.offset >= b->gradient_offset ? b->count : due;
        for (const flat_tensor *t = b->tensors;
             at.slot == SLOT_PARAMETERS && t < b->tensors + b->tensor_count; t++) {
            bool inside =
                at.offset - t->weight_offset < (uint64_t)t->elements.count * sizeof(float);
            due = inside && t->due > due ? t->due : due;
        }
    }
    rank->await_weights = due < b->count ? await_weights : NULL;
    return take_blocks(c, due);
}

trga_status client_settle(client *c) {
    TRY(take_blocks(c, blocks_of(c)->count));
    return wait_for_all(c);
}

/* ---- Pushing ---- */

static trga_status announce_push(client *c) {
    TRY(take_blocks(c, blocks_of(c)->count));
    for (int server = 0; c->pushed < 0 && server < blocks_of(c)->servers; server++) {
        TRY(client_tell(c, server, &(note){.asks = ASK_PUSH}));
    }
    c->pushed = c->pushed < 0 ? 0 : c->pushed;
    return TRGA_OK;
}

static trga_status push_complete_blocks(client *c) {
    const blocks *b = blocks_of(c);
    stream *s = c->rank->stream;
    TRY(announce_push(c));
    for (; c->pushed < b->count && c->missing[b->order[c->pushed]] == 0; c->pushed++) {
        int block = b->order[c->pushed];
        range elements = block_elements(b, block);
        float *data = flat_array(c) + elements.first;
        if (c->staging != NULL) {
            uint64_t offset = b->gradient_offset + (uint64_t)elements.first * sizeof(float);
            TRY(stream_backend(s)->download(s, data, address_of(c, SLOT_GRADIENTS, offset),
                                            (uint64_t)elements.count * sizeof(float)));
            TRY(stream_backend(s)->synchronize(s));
        }
        TRY(link_pass_gradient(&c->links[block_server(b, block)].end, COLLECTIVE_SEND, data,
                               elements.count, c->commons->options->bf16_gradients));
    }
    return TRGA_OK;
}

static trga_status start(ticket *started, communicator *self, stream *s, const collective *what) {
    (void)s;
    client *c = (client *)self;
    *started = 1;
    if (!c->pushes) {
        return TRGA_OK;
    }
    const char *first = (const char *)address_of(c, SLOT_GRADIENTS, blocks_of(c)->gradient_offset);
    int64_t skipped = ((const char *)what->from - first) / (int64_t)sizeof(float);
    blocks_receive(c->missing, blocks_of(c), (range){skipped, what->rows});
    return push_complete_blocks(c);
}

/* The servers' replies show that they have it all. */
static trga_status finish(communicator *self, stream *s, ticket last) {
    (void)self;
    (void)s;
    (void)last;
    return TRGA_OK;
}

static const transport to_servers = {.name = "servers", .start = start, .finish = finish};

trga_status client_report(note *about, client *c, const feed *batch) {
    int counts = c->commons->job->stages->count_count;
    stream *s = c->rank->stream;
    TRY(push_complete_blocks(c));
    for (client_link *l = c->links; l < c->links + blocks_of(c)->servers; l++) {
        TRY(link_receive(&l->end, &l->squares, sizeof l->squares));
    }
    TRY(stream_backend(s)->download(s, c->totals, address_of(c, SLOT_TOTALS, 0),
                                    COUNT_HOME(counts).offset));
    TRY(stream_backend(s)->synchronize(s));
    TRY(wait_for_all(c));
    *about =
        (note){.made_at = c->version,
               .rows = batch->size.rows,
               .figures = {.loss = c->totals[0], .lr = batch->lr, .counts_are_zero = counts > 0},
               .loss_scale = c->state.loss_scale};
    for (int i = 0; i < counts; i++) {
        about->figures.counts_are_zero &= c->totals[1 + i] == 0;
    }
    for (const client_link *l = c->links; l < c->links + blocks_of(c)->servers; l++) {
        about->figures.squares += l->squares;
    }
    return TRGA_OK;
}

trga_status client_track(client *c, const update_state *state) {
    stream *s = c->rank->stream;
    c->rank->await_weights = NULL;
    TRY(stream_backend(s)->upload(s, address_of(c, SLOT_OPTIMIZER, 0), state, sizeof *state));
    return job_track_statistics(c->commons->job, c->rank);
}

/* ---- Lifetime ---- */

void client_begin(client *c, bool pushes) {
    c->pushes = pushes;
    c->pushed = -1;
    blocks_expect(c->missing, blocks_of(c));
    c->rank->groups[GROUP_SERVERS] = &c->base;
    c->rank->await_weights = c->pulled < blocks_of(c)->count ? await_weights : NULL;
}

trga_status client_end(client *c, trga_status status) {
    if (c->rank->groups != NULL) {
        c->rank->groups[GROUP_SERVERS] = NULL;
    }
    c->rank->await_weights = NULL;
    if (status == TRGA_OK) {
        return TRGA_OK;
    }
    status = commons_confer(c->commons, status);
    for (int server = 0; server < blocks_of(c)->servers; server++) {
        link_abandon(&c->links[server].end, status);
    }
    return commons_confer(c->commons, status);
}

trga_status client_create(client *made, commons *c, trga_comm *rank) {
    const blocks *b = &c->blocks;
    *made = (client){.base = {&to_servers, 0, 1}, .commons = c, .rank = rank, .pulled = b->count};
    TRY(ALLOCATE(made->links, b->servers));
    TRY(ALLOCATE(made->totals, 1 + c->job->stages->count_count));
    TRY(ALLOCATE(made->missing, b->count));
    TRY(ALLOCATE(made->arrivals, b->count));
    const backend *owner = stream_backend(rank->stream);
    void *staging = NULL;
    TRY(owner->shares_host ? TRGA_OK
                           : owner->allocate_pinned(&staging, rank->stream,
                                                    (uint64_t)(b->floats + 1) * sizeof(float)));
    made->staging = staging;
    return TRGA_OK;
}

void client_release(client *c) {
    for (int server = 0; c->links != NULL && server < blocks_of(c)->servers; server++) {
        link_close(&c->links[server].end);
    }
    if (c->staging != NULL) {
        stream_backend(c->rank->stream)->release_pinned(c->rank->stream, c->staging);
    }
    memory_free(c->links);
    memory_free(c->totals);
    memory_free(c->missing);
    memory_free(c->arrivals);
}
