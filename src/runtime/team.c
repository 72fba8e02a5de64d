/* Starts a thread per device, and runs a function on all of them at once. */
#include "runtime/team.h"

#include <math.h>

#include "base/log.h"
#include "base/numbers.h"
#include "base/system.h"
#include "base/thread.h"
#include "base/versioned.h"
#include "comm/threads.h"
#include "comm/world/world.h"
#include "runtime/devices.h"
#include "runtime/networks.h"
#include "runtime/pooling.h"
#include "runtime/span.h"
#include "runtime/subgroups.h"

enum { MAX_THREADS = 4096, DEFAULT_TIMEOUT_SECONDS = 600 };

typedef struct member {
    trga_comm comm;
    team *team;
    pthread_t thread; /* rank 0 has none */
} member;

struct team {
    trga_device_options options;
    thread_group *group;
    subgroups *subgroups;
    bool crowded;
    int size;
    int first, total;
    int thread_count;

    monitor monitor; /* over the next four */
    uint64_t round;
    trga_rank_fn run; /* NULL tells the threads to end */
    void *user;
    int running; /* threads that have not finished the round */

    member members[];
};

/* ---- Options -------------------------------------------------------------------------------- */

static trga_status check_options(const trga_device_options *options, int size) {
    if (options->threads < 0 || options->threads > MAX_THREADS / size) {
        return FAIL(TRGA_ERROR_INVALID,
                    "threads is %d; give 1 to %d per device, for at most %d in all",
                    options->threads, MAX_THREADS / size, MAX_THREADS);
    }
    if (options->micro_batches < 0) {
        return FAIL(TRGA_ERROR_INVALID, "micro_batches is %d; give 1 or more",
                    options->micro_batches);
    }
    if (isnan(options->timeout) || options->timeout < 0) {
        return FAIL(TRGA_ERROR_INVALID, "timeout is %g; give a positive number of seconds",
                    options->timeout);
    }
    return TRGA_OK;
}

static int choose_threads(int asked, const device_list *list, int cores) {
    const backend *kind = list->items[0]->backend;
    if (kind->single_threaded && asked > 1) {
        log_line(TRGA_LOG_WARNING, "a %s device uses one thread, not the %d asked for", kind->name,
                 asked);
    }
    if (kind->single_threaded) {
        return 1;
    }
    return asked > 0 ? asked : (int)max_i64(cores / list->count, 1);
}

static trga_status limit_memory(uint64_t *limit, const device_list *list, int sharers) {
    const backend *kind = list->items[0]->backend;
    for (int i = 0; i < list->count; i += sharers) {
        trga_device_info info = TRGA_INIT(trga_device_info);
        TRY(kind->describe(&info, list->items[i]));
        uint64_t share = info.free_memory / (uint64_t)sharers;
        *limit = share < *limit ? share : *limit;
    }
    return TRGA_OK;
}

static bool is_spread(const trga_device_options *options) {
    return world()->size > 1 && !options->alone;
}

static trga_status check_gradients(const trga_device_options *options, const backend *kind) {
    if (options->bf16_gradients && !is_spread(options)) {
        return FAIL(TRGA_ERROR_UNSUPPORTED, "gradients travel as bf16 only between processes, and "
                                            "this one is alone; leave them in fp32");
    }
    if (options->bf16_gradients && span_uses_own_transport(kind)) {
        return FAIL(TRGA_ERROR_UNSUPPORTED,
                    "%s would also add gradients in bf16; leave them in fp32, or use gloo or mpi",
                    kind->transport->name);
    }
    return TRGA_OK;
}

static trga_status resolve(device_list *list, trga_device_options *options, const char *devices,
                           int cores) {
    TRY(device_list_parse(list, devices));
    int sharers = list->items[0]->backend->shares_host ? list->count * world()->neighbours : 1;
    TRY(is_spread(options) ? span_take_device(&sharers, list, devices) : TRGA_OK);
    TRY(device_list_check_kind(list));
    TRY(pooling_resolve(options, is_spread(options) ? world()->size : list->count));
    TRY(check_options(options, list->count));
    TRY(check_gradients(options, list->items[0]->backend));
    options->threads = choose_threads(options->threads, list, cores);
    double patience = is_spread(options) ? world()->patience : DEFAULT_TIMEOUT_SECONDS;
    options->timeout = options->timeout > 0 ? options->timeout : patience;
    options->memory_limit = options->memory_limit > 0 ? options->memory_limit : UINT64_MAX;
    return limit_memory(&options->memory_limit, list, sharers);
}

/* ---- Rounds --------------------------------------------------------------------------------- */

/* The group of all the ranks hears first, and so knows the first failure. */
static void run_rank(team *t, trga_comm *comm, trga_rank_fn run, void *user) {
    trga_status status = run(comm, user);
    thread_group_leave(comm->among_threads, comm->stream, status);
    subgroups_leave(t->subgroups, comm, status);
}

static void *serve(void *argument) {
    member *self = argument;
    team *t = self->team;
    monitor_lock(&t->monitor);
    for (uint64_t served = 0;; served++) {
        while (t->round == served) {
            monitor_wait(&t->monitor);
        }
        if (t->run == NULL) {
            break;
        }
        monitor_unlock(&t->monitor);
        run_rank(t, &self->comm, t->run, t->user);
        monitor_lock(&t->monitor);
        if (--t->running == 0) {
            monitor_notify(&t->monitor);
        }
    }
    monitor_unlock(&t->monitor);
    return NULL;
}

static void begin_round(team *t, trga_rank_fn run, void *user) {
    monitor_lock(&t->monitor);
    t->round++;
    t->run = run;
    t->user = user;
    t->running = t->thread_count;
    monitor_notify(&t->monitor);
    monitor_unlock(&t->monitor);
}

/* A rank may have returned with collectives queued that will now never end, until it is waited for.
 */
static trga_status end_round(team *t, bool name_the_rank) {
    saved_error first = {0};
    subgroups_reset(t->subgroups);
    error_save(&first, thread_group_reset(t->group, name_the_rank));
    for (int rank = 0; first.status != TRGA_OK && rank < t->size; rank++) {
        stream *s = t->members[rank].comm.stream;
        (void)stream_backend(s)->synchronize(s);
    }
    return error_restore(&first);
}

static trga_status run_round(team *t, trga_rank_fn run, void *user, bool name_the_rank) {
    if (team_spans_processes(t)) {
        return span_run(team_rank(t, 0)->span, run, user);
    }
    TRY(thread_group_reset(t->group, true)); /* for a failure that was final */
    begin_round(t, run, user);
    run_rank(t, team_rank(t, 0), run, user);
    monitor_lock(&t->monitor);
    while (t->running > 0) {
        monitor_wait(&t->monitor);
    }
    monitor_unlock(&t->monitor);
    return end_round(t, name_the_rank);
}

trga_status team_run(team *t, trga_rank_fn run, void *user) {
    return run_round(t, run, user, false);
}

static trga_status drain_rank(trga_comm *comm, void *user) {
    (void)user;
    return stream_backend(comm->stream)->synchronize(comm->stream);
}

trga_status team_drain(team *t) {
    const trga_comm *first = team_rank(t, 0);
    bool has_links = t->size > 1 && first->communicator != first->among_threads;
    return has_links ? team_run(t, drain_rank, NULL) : TRGA_OK;
}

/* ---- The team ------------------------------------------------------------------------------- */

static trga_status connect_rank(trga_comm *comm, void *id) {
    const communicator *own = comm->among_threads;
    lifeline line = thread_group_lifeline(comm->among_threads);
    communicator *made = NULL;
    TRY(stream_backend(comm->stream)
            ->transport->connect(&made, comm->stream, id, own->rank, own->size, &line));
    comm->communicator = made;
    return TRGA_OK;
}

static trga_status connect_devices(team *t, const transport *carrier) {
    if (carrier == NULL || t->size == 1) {
        return TRGA_OK;
    }
    communicator_id id;
    TRY(carrier->make_id(&id));
    return team_run(t, connect_rank, &id);
}

static trga_status add_members(team *t, const device_list *list, bool crowded) {
    TRY(thread_group_create(&t->group, list->items, t->size, t->options.timeout, crowded));
    for (int rank = 0; rank < t->size; rank++) {
        const device *d = list->items[rank];
        member *m = &t->members[rank];
        m->team = t;
        m->comm.index = rank;
        m->comm.bf16_gradients = t->options.bf16_gradients;
        m->comm.among_threads = thread_group_communicator(t->group, rank);
        m->comm.communicator = m->comm.among_threads;
        TRY(d->backend->stream_create(&m->comm.stream, d, t->options.threads, crowded));
        if (rank > 0) {
            TRY(thread_start(&m->thread, serve, m));
            t->thread_count++;
        }
    }
    trga_comm *own = team_rank(t, 0);
    return team_spans_processes(t) ? span_create(&own->span, own, t->options.timeout)
                                   : connect_devices(t, list->items[0]->backend->transport);
}

static trga_status assemble(team **created, const device_list *list,
                            const trga_device_options *options, bool crowded) {
    team *t = memory_allocate(1, sizeof *t + (size_t)list->count * sizeof(member));
    if (t == NULL || monitor_init(&t->monitor, !crowded) != TRGA_OK) {
        memory_free(t);
        return TRGA_ERROR_MEMORY;
    }
    t->options = *options;
    t->size = list->count;
    t->first = is_spread(options) ? world()->rank : 0;
    t->total = is_spread(options) ? world()->size : list->count;
    t->crowded = crowded;
    trga_status status = add_members(t, list, crowded);
    if (status != TRGA_OK) {
        team_free(t);
        return status;
    }
    *created = t;
    return TRGA_OK;
}

trga_status team_create(team **created, const char *devices, const trga_device_options *options) {
    *created = NULL;
    device_list list;
    trga_device_options resolved;
    int cores = world()->size > 1 ? world()->cores : system_core_count();
    TRY(OPTIONS_READ(&resolved, options));
    TRY(resolve(&list, &resolved, devices, cores));
    return assemble(created, &list, &resolved,
                    world()->crowded || resolved.threads * list.count > cores);
}

trga_status team_create_on(team **created, const device *d, int threads) {
    trga_device_options options = {.threads = threads,
                                   .memory_limit = UINT64_MAX,
                                   .timeout = DEFAULT_TIMEOUT_SECONDS,
                                   .alone = true};
    return assemble(created, &(device_list){{d}, 1}, &options, true);
}

void team_free(team *t) {
    if (t == NULL) {
        return;
    }
    begin_round(t, NULL, NULL);
    for (int rank = 1; rank <= t->thread_count; rank++) {
        pthread_join(t->members[rank].thread, NULL);
    }
    subgroups_free(t->subgroups);
    span_free(team_rank(t, 0)->span);
    for (int rank = 0; rank < t->size; rank++) {
        trga_comm *comm = &t->members[rank].comm;
        if (comm->communicator != comm->among_threads) {
            comm->communicator->transport->disconnect(comm->communicator);
        }
        if (comm->stream != NULL) {
            stream_backend(comm->stream)->stream_destroy(comm->stream);
        }
    }
    thread_group_free(t->group);
    monitor_destroy(&t->monitor);
    memory_free(t);
}

int team_size(const team *t) {
    return t->size;
}

trga_comm *team_rank(team *t, int index) {
    return &t->members[index].comm;
}

int team_first(const team *t) {
    return t->first;
}

int team_total(const team *t) {
    return t->total;
}

trga_status team_divide(team *t, const partition *p) {
    if (team_spans_processes(t)) {
        span_divide(team_rank(t, 0)->span, p);
        return TRGA_OK;
    }
    TRY(subgroups_create(&t->subgroups, t, p, t->crowded));
    return team_run(t, subgroups_connect, t->subgroups);
}

const trga_device_options *team_options(const team *t) {
    return &t->options;
}

/* ---- The public API ------------------------------------------------------------------------- */

const char *trga_transport(int index) {
    static const char *const networks[] = {"mpi", "gloo"};
    if (index == 0) {
        return transport_threads.name;
    }
    for (int i = 0; index > 0 && i < COUNT_OF(networks); i++) {
        if (network_is_built(networks[i]) && --index == 0) {
            return networks[i];
        }
    }
    for (int kind = 0; index > 0 && trga_device_kind(kind) != NULL; kind++) {
        const device *d = NULL;
        if (device_find(&d, trga_device_kind(kind)) == TRGA_OK && d->backend->transport != NULL &&
            --index == 0) {
            return d->backend->transport->name;
        }
    }
    return NULL;
}

typedef struct callback {
    trga_rank_fn run;
    void *user;
} callback;

/* The caller's function may fail for a reason of its own, and so without a message. */
static trga_status run_callback(trga_comm *comm, void *user) {
    const callback *call = user;
    error_set("its function returned an error");
    TRY(call->run(comm, call->user));
    return comm->span != NULL ? span_meet(comm->span, "the end of its function") : TRGA_OK;
}

trga_status trga_spawn(const char *devices, const trga_device_options *options, trga_rank_fn run,
                       void *user) {
    REQUIRE(run);
    trga_device_options given;
    TRY(OPTIONS_READ(&given, options));
    if (given.micro_batches > 1 || given.memory_limit > 0 || given.local_batch_norm ||
        given.recompute || given.tensor_parallel > 1 || given.pipeline_parallel > 1 ||
        given.zero != 0 || given.stage_starts != NULL) {
        return FAIL(TRGA_ERROR_INVALID, "trga_spawn: the options other than threads, timeout and "
                                        "alone apply to models; leave them 0");
    }
    team *t = NULL;
    TRY(team_create(&t, devices, options));
    trga_status status = run_round(t, run_callback, &(callback){run, user}, true);
    team_free(t);
    return status;
}
