#include "runtime/subgroups.h"

#include "comm/threads.h"

/* One rank's membership of one group. */
typedef struct seat {
    int place, size;    /* the size is 0 where the group needs no communicator of its own */
    struct seat *first; /* that of the group's first member, which has the next two */
    thread_group *threads;
    communicator_id id; /* in their stead, for the devices' own transport */
} seat;

struct subgroups {
    team *team;
    int count;                    /* of groups, for each rank */
    seat *seats;                  /* by rank, then by group */
    communicator **communicators; /* likewise */
};

static int seat_count(const subgroups *s) {
    return team_size(s->team) * s->count;
}

static const transport *carrier_of(const trga_comm *comm) {
    return stream_backend(comm->stream)->transport;
}

static trga_status gather_threads(seat *first, team *t, const int *members, bool crowded) {
    const device *devices[TRGA_MAX_DEVICES];
    for (int i = 0; i < first->size; i++) {
        devices[i] = team_rank(t, members[i])->stream->device;
    }
    TRY(thread_group_create(&first->threads, devices, first->size, team_options(t)->timeout,
                            crowded));
    for (int i = 0; i < first->size; i++) {
        thread_group_number(first->threads, i, members[i]);
    }
    return TRGA_OK;
}

static trga_status take_seat(subgroups *s, const partition *p, trga_comm *comm, int group,
                             bool crowded) {
    int members[TRGA_MAX_DEVICES];
    int size = partition_group(members, p, group, comm->index);
    if (group_is_everyone(group, size, team_size(s->team))) {
        comm->groups[group] = comm->communicator;
        return TRGA_OK;
    }
    if (size < 2) {
        return TRGA_OK;
    }
    seat *own = &s->seats[comm->index * s->count + group];
    *own = (seat){.size = size, .first = &s->seats[members[0] * s->count + group]};
    while (members[own->place] != comm->index) {
        own->place++;
    }
    if (own->place > 0) {
        return TRGA_OK;
    }
    return carrier_of(comm) != NULL ? carrier_of(comm)->make_id(&own->id)
                                    : gather_threads(own, s->team, members, crowded);
}

trga_status subgroups_create(subgroups **created, team *t, const partition *p, bool crowded) {
    TRY(ALLOCATE(*created, 1));
    subgroups *s = *created;
    *s = (subgroups){.team = t, .count = partition_group_count(p)};
    TRY(ALLOCATE(s->seats, seat_count(s)));
    s->communicators = memory_allocate((size_t)seat_count(s), sizeof(communicator *));
    if (s->communicators == NULL) {
        return TRGA_ERROR_MEMORY;
    }
    for (int rank = 0; rank < team_size(t); rank++) {
        trga_comm *comm = team_rank(t, rank);
        comm->groups = s->communicators + (ptrdiff_t)rank * s->count;
        for (int group = 0; group < s->count; group++) {
            TRY(take_seat(s, p, comm, group, crowded));
        }
    }
    return TRGA_OK;
}

trga_status subgroups_connect(trga_comm *comm, void *groups) {
    const subgroups *s = groups;
    for (int group = 0; group < s->count; group++) {
        const seat *own = &s->seats[comm->index * s->count + group];
        if (own->size > 0 && own->first->threads != NULL) {
            comm->groups[group] = thread_group_communicator(own->first->threads, own->place);
        } else if (own->size > 0) {
            lifeline line = thread_group_lifeline(comm->among_threads);
            TRY(carrier_of(comm)->connect(&comm->groups[group], comm->stream, &own->first->id,
                                          own->place, own->size, &line));
        }
    }
    return TRGA_OK;
}

void subgroups_leave(subgroups *s, trga_comm *comm, trga_status status) {
    for (int group = 0; s != NULL && group < s->count; group++) {
        const seat *own = &s->seats[comm->index * s->count + group];
        if (own->size > 0 && own->first->threads != NULL) {
            thread_group_leave(thread_group_communicator(own->first->threads, own->place),
                               comm->stream, status);
        }
    }
}

void subgroups_reset(subgroups *s) {
    for (int i = 0; s != NULL && i < seat_count(s); i++) {
        if (s->seats[i].threads != NULL) {
            (void)thread_group_reset(s->seats[i].threads, false);
        }
    }
}

void subgroups_free(subgroups *s) {
    if (s == NULL) {
        return;
    }
    for (int i = 0; s->communicators != NULL && i < seat_count(s); i++) {
        communicator *c = s->communicators[i];
        if (s->seats[i].size > 0 && c != NULL && c->transport->disconnect != NULL) {
            c->transport->disconnect(c);
        }
    }
    for (int i = 0; s->seats != NULL && i < seat_count(s); i++) {
        thread_group_free(s->seats[i].threads);
    }
    memory_free(s->seats);
    memory_free(s->communicators);
    memory_free(s);
}
