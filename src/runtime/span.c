#include "runtime/span.h"

#include <string.h>

#include "base/log.h"
#include "comm/collective.h"
#include "comm/world/world.h"
#include "runtime/networks.h"

struct span {
    trga_comm *comm;
    double patience;
    uint64_t world_serial;
    const partition *partition; /* or NULL */

    communicator *unconnected; /* what `comm` had at first */
    communicator **made;   /* by rank_group and then of all the ranks; NULL before the first run */
    communicator **groups; /* some of those */
    int *members;          /* of the group that is being connected */
    arena memory;
};

/* Alike in all the processes, because they connect the same teams in the same order. */
static struct {
    uint64_t world_serial;
    int count;
} groups_so_far;

trga_status span_take_device(int *sharers, device_list *list, const char *names) {
    const world_facts *w = world();
    bool whole_kind = names == NULL || strpbrk(names, "0123456789") == NULL;
    if (list->count > w->local_size && !whole_kind) {
        return FAIL(TRGA_ERROR_INVALID,
                    "device \"%.100s\" is a list of %d, but a process has one device and this host "
                    "has %d; list fewer, or start more",
                    names, list->count, w->local_size);
    }
    if (list->count > w->local_size && w->local_rank == 0) {
        log_line(TRGA_LOG_WARNING,
                 "only %d of this host's %d %s devices will be used; start a process for each",
                 w->local_size, list->count, list->items[0]->backend->name);
    }
    int place = w->local_rank % list->count;
    *sharers = list->count > 1 ? (int)range_part(w->local_size, list->count, place).count : 1;
    *sharers = list->items[place]->backend->shares_host ? w->neighbours : *sharers;
    *list = (device_list){{list->items[place]}, 1};
    return TRGA_OK;
}

trga_status span_create(span **created, trga_comm *comm, double patience) {
    TRY(ALLOCATE(*created, 1));
    **created = (span){comm, patience, world()->serial, .unconnected = comm->communicator};
    return TRGA_OK;
}

void span_divide(span *s, const partition *p) {
    s->partition = p;
}

static int group_count(const span *s) {
    return s->partition != NULL ? partition_group_count(s->partition) : 0;
}

/* ---- Connecting ---- */

bool span_uses_own_transport(const backend *kind) {
    const char *asked = world()->transport;
    return kind->transport != NULL && (asked == NULL || strcmp(asked, kind->transport->name) == 0);
}

static trga_status find_network(const network **found) {
    const char *asked = world()->transport;
    asked = asked != NULL && strcmp(asked, "nccl") != 0 ? asked : NULL;
    if (asked == NULL && strcmp(world()->launcher, "mpirun") == 0 &&
        network_find(found, "mpi") == TRGA_OK) {
        return TRGA_OK;
    }
    return network_find(found, asked != NULL ? asked : "gloo");
}

/* Gives NULL for the devices' own transport, which all of them must have. */
static trga_status choose_network(const network **chosen, span *s) {
    const backend *kind = stream_backend(s->comm->stream);
    const char *asked = world()->transport;
    bool own = span_uses_own_transport(kind);
    *chosen = NULL;
    if (!own && asked != NULL && strcmp(asked, "nccl") == 0) {
        return FAIL(TRGA_ERROR_INVALID, "nccl joins only GPUs, not %s devices; use gloo or mpi",
                    kind->name);
    }
    bool *all = arena_allocate(&s->memory, (size_t)world()->size, sizeof *all);
    TRY(all != NULL ? world_all_gather(all, &own, sizeof own, "the kinds of device")
                    : TRGA_ERROR_MEMORY);
    for (int rank = 0; rank < world()->size; rank++) {
        own = own && all[rank];
    }
    return own ? TRGA_OK : find_network(chosen);
}

static trga_status connect_devices(communicator **made, stream *s, const network_group *group) {
    const transport *carrier = stream_backend(s)->transport;
    communicator_id id;
    if (group->rank == 0) {
        TRY(carrier->make_id(&id));
        TRY(world_put(group->name, &id, sizeof id));
    } else {
        TRY(world_get(&id, &(size_t){sizeof id}, group->name));
    }
    return carrier->connect(made, s, &id, group->rank, group->size, &group->line);
}

/* Returns the first of `count` new numbers for groups. */
static int take_serials(const span *s, int count) {
    int first = groups_so_far.world_serial == s->world_serial ? groups_so_far.count : 0;
    groups_so_far.world_serial = s->world_serial;
    groups_so_far.count = first + count;
    return first;
}

/* The group is the first `size` of `members`. */
static trga_status connect_group(communicator **made, const span *s, stream *on,
                                 const network *over, int size, int serial) {
    const world_facts *w = world();
    short_text name = {""};
    text_append(name.chars, sizeof name.chars, "group %d of rank %d", serial, s->members[0]);
    network_group group = {.name = name.chars,
                           .serial = serial,
                           .members = s->members,
                           .size = size,
                           .world_rank = w->rank,
                           .world_size = w->size,
                           .address = w->address,
                           .crowded = w->crowded,
                           .line = world_lifeline(s->patience),
                           .put = world_put,
                           .get = world_get};
    while (s->members[group.rank] != w->rank) {
        group.rank++;
    }
    return over != NULL ? over->connect(made, on, &group) : connect_devices(made, on, &group);
}

static trga_status agree_on_placement(const span *s, const network *over) {
    const backend *kind = stream_backend(s->comm->stream);
    const partition *p = s->partition;
    short_text text = {""};
    text_append(text.chars, sizeof text.chars, "devices on %s%s",
                over != NULL ? over->name : kind->transport->name,
                s->comm->bf16_gradients ? " with bf16 gradients" : "");
    if (p != NULL) {
        text_append(text.chars, sizeof text.chars,
                    " (data %d, tensor %d, pipeline %d, ZeRO %d, %d ties)", p->size.data,
                    p->size.tensor, p->size.pipeline, p->zero, p->tie_count);
    }
    return span_meet(s, text.chars);
}

static trga_status connect_all(span *s) {
    int count = group_count(s);
    int size = world()->size;
    const network *over = NULL;
    TRY(choose_network(&over, s));
    TRY(agree_on_placement(s, over));
    s->made = arena_allocate(&s->memory, (size_t)count + 1, sizeof(communicator *));
    s->groups = arena_allocate(&s->memory, (size_t)count, sizeof(communicator *));
    s->members = arena_allocate(&s->memory, (size_t)size, sizeof(int));
    if (s->made == NULL || s->groups == NULL || s->members == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    int serial = take_serials(s, count + 1);
    stream *on = s->comm->stream;
    for (int rank = 0; rank < size; rank++) {
        s->members[rank] = rank;
    }
    TRY(connect_group(&s->made[count], s, on, over, size, serial));
    for (int group = 0; group < count; group++) {
        int members = partition_group(s->members, s->partition, group, world()->rank);
        if (group_is_everyone(group, members, size)) {
            s->groups[group] = s->made[count];
        } else if (members > 1) {
            TRY(connect_group(&s->made[group], s, on, over, members, serial + 1 + group));
            s->groups[group] = s->made[group];
        }
    }
    s->comm->communicator = s->made[count];
    s->comm->groups = s->groups;
    return TRGA_OK;
}

trga_status span_connect_pair(communicator **made, span *s, stream *host, int first, int second) {
    int serial = take_serials(s, 1);
    if (world()->rank != first && world()->rank != second) {
        return TRGA_OK;
    }
    const network *over = NULL;
    TRY(find_network(&over));
    s->members[0] = first;
    s->members[1] = second;
    return connect_group(made, s, host, over, 2, serial);
}

static void disconnect_all(span *s) {
    for (int i = 0; s->made != NULL && i <= group_count(s); i++) {
        if (s->made[i] != NULL) {
            s->made[i]->transport->disconnect(s->made[i]);
            s->made[i] = NULL;
        }
    }
    s->comm->communicator = s->unconnected;
    s->comm->groups = NULL;
}

void span_free(span *s) {
    if (s != NULL) {
        disconnect_all(s);
        arena_release(&s->memory);
        memory_free(s);
    }
}

/* ---- Running ---- */

trga_status span_run(span *s, trga_rank_fn run, void *user) {
    if (s->world_serial != world()->serial) {
        return FAIL(
            TRGA_ERROR_INVALID,
            "the model is placed on a world that this process has left; free it before leaving");
    }
    trga_status status = world_begin_work();
    status = status == TRGA_OK && s->made == NULL ? connect_all(s) : status;
    status = status == TRGA_OK ? run(s->comm, user) : status;
    if (status == TRGA_OK) {
        return TRGA_OK;
    }
    /* The others hear the cause before their connections break. Those end here, because collectives
     * under way may use memory that the caller goes on to free. */
    saved_error first = {0};
    error_save(&first, world_confer(status));
    disconnect_all(s);
    (void)stream_backend(s->comm->stream)->synchronize(s->comm->stream);
    return error_restore(&first);
}

trga_status span_meet(const span *s, const char *about) {
    return world_barrier_within(about, s->patience);
}

trga_status span_agree(const span *s, const collective *what) {
    if (collective_is_pairwise(what)) {
        return TRGA_OK;
    }
    collective said = *what;
    if (what->kind == COLLECTIVE_SCATTER || what->kind == COLLECTIVE_GATHER) {
        int64_t rows = what->rows;
        TRY(world_broadcast(&rows, sizeof rows, what->peer, collective_name(what->kind)));
        if (what->rows == range_part(rows, world()->size, world()->rank).count) {
            said.rows = rows;
            said.rows_of_part = false;
        }
    }
    return span_meet(s, collective_text(&said).chars);
}
