/* Setting servers up, synchronous steps, and their part in checkpoints. */
#include <string.h>

#include "runtime/span.h"
#include "train/servers/parts.h"

static station *stations_end(const servers *s) {
    return s->stations + (s->stations != NULL ? team_size(s->team) : 0);
}

/* NULL for a rank of another process. */
static station *station_of(const servers *s, int rank) {
    int index = rank - team_first(s->team);
    return index >= 0 && index < team_size(s->team) ? &s->stations[index] : NULL;
}

/* ---- Lifetime ---- */

void servers_plan(job *training) {
    team *t = training->model->team;
    const trga_device_options *o = team_options(t);
    int copies = 1 + training->stages->moment_count + team_total(t) - first_worker(o);
    for (int rank = 0; rank < team_size(t) && team_first(t) + rank < o->servers; rank++) {
        if (stream_backend(team_rank(t, rank)->stream)->shares_host) {
            training->ranks[rank].server_bytes =
                training->stages->moment_bytes / (uint64_t)o->servers * (uint64_t)copies;
        }
    }
}

static trga_status link_threads(thread_group **pair, link_end *serving, link_end *asking,
                                const int ranks[2], double timeout) {
    const device *hosts[] = {serving->stream->device, asking->stream->device};
    TRY(thread_group_create(pair, hosts, 2, timeout, true));
    thread_group_number(*pair, 0, ranks[0]);
    thread_group_number(*pair, 1, ranks[1]);
    serving->communicator = thread_group_communicator(*pair, 0);
    asking->communicator = thread_group_communicator(*pair, 1);
    return TRGA_OK;
}

static trga_status link_pair(servers *s, span *across, int index, int rank) {
    station *host = station_of(s, index);
    station *guest = station_of(s, rank);
    link_end *serving = host != NULL ? &host->server->attendants[rank].link : NULL;
    link_end *asking = guest != NULL ? &guest->client.links[index].end : NULL;
    TRY(serving != NULL ? link_open(serving) : TRGA_OK);
    TRY(asking != NULL ? link_open(asking) : TRGA_OK);
    if (serving != NULL && asking != NULL) {
        return link_threads(&guest->pairs[index], serving, asking, (int[]){index, rank},
                            s->commons.options->timeout);
    }
    link_end *own = serving != NULL ? serving : asking != NULL ? asking : &(link_end){0};
    return index != rank ? span_connect_pair(&own->communicator, across, own->stream, index, rank)
                         : TRGA_OK;
}

/* In step, a rank that is only a server pulls too, so that every rank has the model. */
static trga_status link_all(trga_comm *comm, void *user) {
    servers *s = user;
    const commons *c = &s->commons;
    for (int index = 0; comm->index == 0 && index < c->blocks.servers; index++) {
        for (int rank = c->is_async ? first_worker(c->options) : 0; rank < c->ranks; rank++) {
            TRY(link_pair(s, comm->span, index, rank));
        }
    }
    return TRGA_OK;
}

trga_status servers_create(servers **created, job *training) {
    TRY(ALLOCATE(*created, 1));
    servers *s = *created;
    s->team = training->model->team;
    const trga_device_options *o = team_options(s->team);
    s->commons = (commons){.job = training,
                           .options = o,
                           .ranks = team_total(s->team),
                           .workers = team_total(s->team) - first_worker(o),
                           .is_async = o->pooling == TRGA_ASYNC_SERVERS,
                           .lock = PTHREAD_MUTEX_INITIALIZER};
    TRY(blocks_create(&s->commons.blocks, training, o->servers));
    TRY(ALLOCATE(s->stations, team_size(s->team)));
    for (station *own = s->stations; own < stations_end(s); own++) {
        int rank = station_rank(s, own);
        TRY(client_create(&own->client, &s->commons, team_rank(s->team, (int)(own - s->stations))));
        TRY(rank < o->servers ? server_create(&own->server, &s->commons, rank) : TRGA_OK);
        own->pairs = memory_allocate((size_t)o->servers, sizeof(thread_group *));
        TRY(own->pairs != NULL ? TRGA_OK : TRGA_ERROR_MEMORY);
    }
    TRY(team_run(s->team, link_all, s));
    for (station *own = s->stations; own < stations_end(s); own++) {
        TRY(own->server != NULL ? server_start(own->server) : TRGA_OK);
    }
    return TRGA_OK;
}

void servers_free(servers *s) {
    if (s == NULL) {
        return;
    }
    saved_error pending = {0}; /* a failure may be why they are freed */
    error_save(&pending, TRGA_ERROR_INTERNAL);
    (void)(s->has_weights ? servers_settle(s) : TRGA_OK);
    for (station *own = s->stations; own < stations_end(s); own++) {
        server_free(own->server);
    }
    for (station *own = s->stations; own < stations_end(s); own++) {
        loader_free(own->batches.loader);
        client_release(&own->client);
        for (int index = 0; own->pairs != NULL && index < s->commons.blocks.servers; index++) {
            thread_group_free(own->pairs[index]);
        }
        memory_free(own->pairs);
    }
    memory_free(s->stations);
    blocks_release(&s->commons.blocks);
    memory_free(s);
    (void)error_restore(&pending);
}

/* ---- State ---- */

trga_status servers_settle(servers *s) {
    trga_status status = commons_confer(&s->commons, TRGA_OK);
    for (station *own = s->stations; own < stations_end(s); own++) {
        status = client_end(&own->client, status == TRGA_OK ? client_settle(&own->client) : status);
    }
    return status;
}

/* Until then a server may still be sending, or making an update that no rank here has waited for.
 */
static trga_status await_idle(servers *s) {
    TRY(servers_settle(s));
    for (station *own = s->stations; own < stations_end(s); own++) {
        TRY(own->server != NULL ? commons_confer(&s->commons, server_await_idle(own->server))
                                : TRGA_OK);
    }
    return TRGA_OK;
}

trga_status servers_seek(servers *s, const update_state *state) {
    TRY(await_idle(s));
    for (station *own = s->stations; own < stations_end(s); own++) {
        own->client.state = *state;
        if (own->server != NULL) {
            *own->server->shard.state = *state;
        }
    }
    s->has_weights = false;
    return TRGA_OK;
}

trga_status servers_prepare(servers *s) {
    const trga_model *model = s->commons.job->model;
    TRY(commons_confer(&s->commons, TRGA_OK));
    if (s->has_weights && s->revision == model->revision) {
        return TRGA_OK;
    }
    TRY(await_idle(s));
    for (station *own = s->stations; own < stations_end(s); own++) {
        trga_comm *rank = own->client.rank;
        TRY(own->server != NULL
                ? shard_take_weights(&own->server->shard, model->replicas[rank->index].weights,
                                     rank->stream)
                : TRGA_OK);
    }
    s->has_weights = true;
    s->revision = model->revision;
    return TRGA_OK;
}

/* The process that has a block adds it to the others' zeros. */
static trga_status read_block(float *to, servers *s, int moment, int block) {
    const blocks *b = &s->commons.blocks;
    range elements = block_elements(b, block);
    const station *host = station_of(s, block_server(b, block));
    size_t bytes = (size_t)elements.count * sizeof *to;
    if (host != NULL) {
        memcpy(to, shard_moment(&host->server->shard, moment) + server_index(b, elements.first),
               bytes);
    } else {
        memset(to, 0, bytes);
    }
    return team_sum_words(s->team, to, elements.count);
}

trga_status servers_read_moments(servers *s, char *optimizer) {
    const blocks *b = &s->commons.blocks;
    const stages *plan = s->commons.job->stages;
    float *spare = NULL;
    TRY(await_idle(s));
    TRY(ALLOCATE(spare, b->block_floats));
    trga_status status = TRGA_OK;
    for (int i = 0; status == TRGA_OK && i < plan->moment_count * b->count; i++) {
        int moment = i / b->count;
        uint64_t offset = (uint64_t)block_elements(b, i % b->count).first * sizeof(float);
        void *to = optimizer != NULL
                       ? optimizer + moment_home(plan->moment_bytes, offset, moment).offset
                       : (void *)spare;
        status = read_block(to, s, moment, i % b->count);
    }
    memory_free(spare);
    return status;
}

void servers_write_moment(servers *s, int parameter, int moment, const float *stored) {
    const blocks *b = &s->commons.blocks;
    for (const segment *part = b->segments; part < b->segments + b->first_segments[b->count];
         part++) {
        int64_t first = part->elements.first;
        const station *host = station_of(s, block_server(b, (int)(first / b->block_floats)));
        if (part->tensor->parameter == parameter && host != NULL) {
            memcpy(shard_moment(&host->server->shard, moment) + server_index(b, first),
                   stored + (first - part->tensor->elements.first),
                   (size_t)part->elements.count * sizeof *stored);
        }
    }
}

/* ---- A synchronous step ---- */

/* The first worker's report stands for all, which are alike. */
static trga_status update_in_step(client *c, int worker, const feed *batch) {
    note about = {0};
    TRY(worker >= 0 ? client_report(&about, c, batch) : TRGA_OK);
    about.turn = c->version;
    about.version = c->version + 1;
    about.asks = (worker == 0 ? ASK_APPLY : 0) | ASK_PULL | ASK_END;
    for (int index = 0; index < c->commons->blocks.servers; index++) {
        TRY(client_tell(c, index, &about));
    }
    TRY(client_pull(c, about.version));
    TRY(client_track(c, &c->state));
    return worker >= 0 ? TRGA_OK : client_settle(c);
}

static trga_status around_step(trga_comm *comm, const feed *batch, trga_rank_fn run, void *user) {
    servers *s = batch->user;
    station *own = &s->stations[comm->index];
    int worker = station_rank(s, own) - first_worker(s->commons.options);
    bool updates = batch->probes == NULL;
    if (updates && own->server != NULL) {
        server_open(own->server, (range){0}, NULL);
    }
    client_begin(&own->client, updates && worker >= 0);
    trga_status status = run(comm, user);
    return client_end(&own->client, status == TRGA_OK && updates
                                        ? update_in_step(&own->client, worker, batch)
                                        : status);
}

trga_status servers_run(servers *s, feed *batch) {
    TRY(servers_prepare(s));
    batch->around = around_step;
    batch->user = s;
    return job_run(s->commons.job, batch);
}
