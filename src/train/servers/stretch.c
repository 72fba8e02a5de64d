/* Asynchronous training, in stretches between which the trainer validates and saves as ever. */
#include "runtime/company.h"
#include "train/servers/parts.h"

typedef struct free_run {
    servers *servers;
    stretch *work;
    int root; /* the rank that has the last update's weights */
} free_run;

static trga_status tell_all(client *c, int first_server, const note *what) {
    for (int index = first_server; index < c->commons->blocks.servers; index++) {
        TRY(client_tell(c, index, what));
    }
    return TRGA_OK;
}

static trga_status catch_up(client *c, int64_t version) {
    if (version == c->version) {
        return TRGA_OK;
    }
    TRY(tell_all(c, 0, &(note){.version = version, .asks = ASK_PULL}));
    return client_pull(c, version);
}

/* A batch's own overflow decides whether its statistics count. */
static trga_status hand_in(grant *given, client *c, const feed *batch, bool goes_on) {
    note about;
    TRY(client_report(&about, c, batch));
    about.wants_to_stop = atomic_load(&c->commons->job->model->interrupted);
    about.asks = ASK_TURN | ASK_APPLY | (goes_on ? ASK_ENTRY : 0);
    TRY(client_tell(c, 0, &about));
    TRY(client_hear(c, given, sizeof *given));
    about.turn = given->turn;
    about.asks = ASK_APPLY;
    TRY(tell_all(c, 1, &about));
    update_state own = c->state;
    own.skip = !isfinite(about.figures.squares + about.figures.loss) || own.diverged_step != 0;
    return client_track(c, &own);
}

static trga_status take_batch(grant *given, station *own, const stretch *work, hand held) {
    client *c = &own->client;
    feed batch = {.number = work->first_number + held.batch, .lr = work->lr};
    int64_t version = 0;
    TRY(batches_next(&batch, &own->batches));
    TRY(client_hear(c, &version, sizeof version));
    TRY(catch_up(c, version));
    client_begin(c, true);
    TRY(job_run_alone(c->commons->job, c->rank, &batch));
    return hand_in(given, c, &batch, held.queued != NO_BATCH);
}

static void order(station *own, int64_t batch) {
    if (batch != NO_BATCH) {
        loader_order(own->batches.loader, batch);
    }
}

static trga_status take_batches(station *own, const stretch *work, int worker) {
    client *c = &own->client;

    hand held = sequencer_first_hand(work->batches, c->commons->workers, worker);
    order(own, held.batch);
    order(own, held.queued);
    TRY(held.batch != NO_BATCH ? client_tell(c, 0, &(note){.asks = ASK_ENTRY}) : TRGA_OK);
    grant given = {0};
    for (; held.batch != NO_BATCH; held = (hand){held.queued, given.queued, -1}) {
        TRY(take_batch(&given, own, work, held));
        order(own, given.queued);
    }
    TRY(given.is_last ? catch_up(c, given.turn + 1) : TRGA_OK);
    TRY(client_settle(c));
    TRY(tell_all(c, 0, &(note){.asks = ASK_END}));
    return client_settle(c);
}

static trga_status run_station(trga_comm *comm, void *user) {
    const free_run *r = user;
    station *own = &r->servers->stations[comm->index];
    int worker = station_rank(r->servers, own) - first_worker(r->servers->commons.options);
    if (own->server != NULL) {
        server_open(own->server, r->work->batches, r->work->records);
    }
    trga_status status = worker >= 0 ? take_batches(own, r->work, worker) : TRGA_OK;
    return client_end(&own->client, status == TRGA_OK && own->server != NULL
                                        ? server_await_idle(own->server)
                                        : status);
}

/* The running statistics go with them. */
static trga_status spread_weights(trga_comm *comm, void *user) {
    const free_run *r = user;
    const replica *own = &r->servers->commons.job->model->replicas[comm->index];
    return communicator_run(comm->communicator, comm->stream,
                            &(collective){.kind = COLLECTIVE_BROADCAST,
                                          .from = own->weights,
                                          .to = own->weights,
                                          .dtype = TRGA_U8,
                                          .rows = (int64_t)own->role.variable_bytes,
                                          .row_elements = 1,
                                          .peer = r->root});
}

/* Before the ranks run, as it reads all their plans. */
static trga_status start_loaders(servers *s, const stretch *work) {
    uint64_t bytes = 0;
    for (station *own = s->stations; own < s->stations + team_size(s->team); own++) {
        if (own->batches.loader == NULL &&
            station_rank(s, own) >= first_worker(s->commons.options)) {
            own->batches = *work->source;
            own->batches.loader = NULL;
            own->batches.options.on_demand = true;
            bytes += loader_bytes(own->batches.data, &own->batches.options);
            TRY(model_check_memory(s->commons.job->model, bytes));
            TRY(batches_start(&own->batches, s->commons.job, work->first_epoch,
                              (range){0, INT64_MAX}));
        }
    }
    return TRGA_OK;
}

trga_status servers_run_freely(servers *s, stretch *work) {
    job *training = s->commons.job;
    const trga_model *model = training->model;
    free_run r = {s, work, 0};
    TRY(servers_prepare(s));
    TRY(job_reserve(training, batches_largest(work->source)));
    training->reserved = NOT_RESERVED;
    TRY(start_loaders(s, work));
    int64_t version = s->stations->client.version;
    TRY(team_run(s->team, run_station, &r));

    if (company_leads(model)) {
        work->batches.count = s->stations->server->sequencer.end - work->batches.first;
    }
    TRY(company_broadcast(model, &work->batches, sizeof work->batches, "the length of a stretch"));
    TRY(company_broadcast(model, work->records, (size_t)work->batches.count * sizeof *work->records,
                          "the updates of a stretch"));
    const applied_batch *last = &work->records[work->batches.count - 1];
    r.root = (int)last->rank;
    for (int rank = 0; rank < team_size(s->team); rank++) {
        s->stations[rank].client.version = version + work->batches.count;
        s->stations[rank].client.state = last->state;
    }
    TRY(team_run(s->team, spread_weights, &r));
    return job_write(training, (home){SLOT_OPTIMIZER, 0}, &last->state, sizeof last->state);
}

double servers_loading_seconds(const servers *s, int rank) {
    return s->stations[rank].batches.waited;
}
