/* The wire of MPI. It is built once for each implementation, since their binary interfaces differ.
 */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device/wire.h"

#define QUOTE(text) #text
#define RELEASE(major, minor, patch) QUOTE(major) "." QUOTE(minor) "." QUOTE(patch)

#ifdef OPEN_MPI
#define LIBRARY "Open MPI " RELEASE(OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION, OMPI_RELEASE_VERSION)
#else
#define LIBRARY "MPICH " MPICH_VERSION
#endif

enum { TAG_COUNT = 32768 }; /* that every implementation has */

struct wire_channel {
    const wire_group *group;
    MPI_Comm comm;
    bool failed;
    MPI_Request requests[WIRE_MOST_MESSAGES];
    MPI_Status outcomes[WIRE_MOST_MESSAGES];
};

static pthread_once_t starting = PTHREAD_ONCE_INIT;
static bool started_here; /* and not by the program, which would then end MPI too */

static bool refuse(wire_error *error, const char *reason) {
    (void)snprintf(error->text, sizeof error->text, "%.*s", WIRE_ERROR_SIZE - 1, reason);
    return false;
}

static bool check(int result, wire_error *error) {
    char text[MPI_MAX_ERROR_STRING] = "";
    int length = 0;
    if (result == MPI_SUCCESS) {
        return true;
    }
    (void)MPI_Error_string(result, text, &length);
    return refuse(error, text);
}

static bool has_ended(void) {
    int ended = 0;
    (void)MPI_Finalized(&ended);
    return ended != 0;
}

static bool same_variables(const char *one, const char *other) {
    const char *a = getenv(one);
    const char *b = getenv(other);
    return a != NULL && b != NULL && strcmp(a, b) == 0;
}

/* A job on one host needs only shared memory, and then MPI opens no port. A user's choice stands.
 */
static void prepare(void) {
    if (same_variables("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE") &&
        getenv("OMPI_MCA_pml") == NULL && getenv("OMPI_MCA_btl") == NULL) {
        (void)setenv("OMPI_MCA_pml", "ob1", 0);
        (void)setenv("OMPI_MCA_btl", "self,vader", 0);
    }
    if (same_variables("PMI_SIZE", "MPI_LOCALNRANKS")) {
        (void)setenv("UCX_TLS", "self,sm", 0);
    }
}

static void start(void) {
    int started = 0;
    int threading = 0;
    (void)MPI_Initialized(&started);
    started_here =
        !started && MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &threading) == MPI_SUCCESS;
}

static bool check_world(const wire_group *group, wire_error *error) {
    int threading = 0;
    int rank = 0;
    int size = 0;
    if (has_ended()) {
        return refuse(error, "it has been finalized, and cannot start twice in a process");
    }
    (void)MPI_Query_thread(&threading);
    if (threading < MPI_THREAD_MULTIPLE) {
        return refuse(error,
                      "it was started without MPI_THREAD_MULTIPLE; ask MPI_Init_thread for it");
    }
    (void)MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    (void)MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (rank != group->world_rank || size != group->world_size) {
        (void)snprintf(
            error->text, sizeof error->text,
            "it takes rank %d of %d for rank %d of %d; start the job with this MPI's own "
            "mpirun, or use Gloo",
            group->world_rank, group->world_size, rank, size);
        return false;
    }
    return true;
}

static bool make_comm(MPI_Comm *comm, const wire_group *group, wire_error *error) {
    MPI_Group all = MPI_GROUP_NULL;
    MPI_Group members = MPI_GROUP_NULL;
    (void)MPI_Comm_group(MPI_COMM_WORLD, &all);
    (void)MPI_Group_incl(all, group->size, group->members, &members);
    int result = MPI_Comm_create_group(MPI_COMM_WORLD, members, group->serial % TAG_COUNT, comm);
    (void)MPI_Group_free(&members);
    (void)MPI_Group_free(&all);
    return check(result, error) && check(MPI_Comm_set_errhandler(*comm, MPI_ERRORS_RETURN), error);
}

static wire_channel *open_channel(const wire_group *group, wire_error *error) {
    (void)pthread_once(&starting, start);
    wire_channel *channel = calloc(1, sizeof *channel);
    if (channel == NULL) {
        (void)refuse(error, "out of memory");
        return NULL;
    }
    channel->group = group;
    if (!check_world(group, error) || !make_comm(&channel->comm, group, error)) {
        free(channel);
        return NULL;
    }
    return channel;
}

/* Integers are added without a sign, so that they wrap. */
static MPI_Datatype summed_as(trga_dtype dtype) {
    return dtype == TRGA_F32   ? MPI_FLOAT
           : dtype == TRGA_F64 ? MPI_DOUBLE
           : dtype == TRGA_I32 ? MPI_UINT32_T
                               : MPI_UINT64_T;
}

static int post_messages(wire_channel *c, const wire_call *call) {
    int result = MPI_SUCCESS;
    for (int i = 0; i < call->count && result == MPI_SUCCESS; i++) {
        const wire_message *m = &call->messages[i];
        result = m->sends
                     ? MPI_Isend(m->start, m->size, MPI_BYTE, m->peer, 0, c->comm, &c->requests[i])
                     : MPI_Irecv(m->start, m->size, MPI_BYTE, m->peer, 0, c->comm, &c->requests[i]);
    }
    return result;
}

static int post(wire_channel *c, const wire_call *call) {
    const wire_parts *in = &call->in;
    const wire_parts *out = &call->out;
    void *in_place = MPI_IN_PLACE; /* NOLINT(performance-no-int-to-ptr) */
    switch (call->verb) {
    case WIRE_BARRIER:
        return MPI_Ibarrier(c->comm, c->requests);
    case WIRE_BROADCAST:
        return MPI_Ibcast(call->buffer, call->count, MPI_BYTE, call->root, c->comm, c->requests);
    case WIRE_SUM:
        return MPI_Iallreduce(in_place, call->buffer, call->count, summed_as(call->dtype), MPI_SUM,
                              c->comm, c->requests);
    case WIRE_ALL_GATHER:
        return MPI_Iallgatherv(in_place, 0, MPI_BYTE, in->start, in->sizes, in->offsets, MPI_BYTE,
                               c->comm, c->requests);
    case WIRE_ALL_TO_ALL:
        return MPI_Ialltoallv(out->start, out->sizes, out->offsets, MPI_BYTE, in->start, in->sizes,
                              in->offsets, MPI_BYTE, c->comm, c->requests);
    default:
        return post_messages(c, call);
    }
}

/* MPI's blocking calls spin, and nothing ends them. */
/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it does not know MPI_Testall */
static bool run(wire_channel *c, const wire_call *call, wire_error *error) {
    int count = call->verb == WIRE_MESSAGES ? call->count : 1;
    int done = 0;
    bool going = check(post(c, call), error);
    while (going && !done) {
        going = check(MPI_Testall(count, c->requests, &done, c->outcomes), error) &&
                (done || c->group->pause(c->group->user) || refuse(error, "it was given up"));
    }
    c->failed = c->failed || !going;
    return going;
}

/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

static void close_channel(wire_channel *channel) {
    if (!channel->failed && !has_ended()) {
        (void)MPI_Comm_free(&channel->comm);
    }
    free(channel);
}

static void end(void) {
    if (started_here && !has_ended()) {
        (void)MPI_Finalize();
    }
}

__attribute__((visibility("default"))) const wire WIRE_SYMBOL = {.version = TRGA_VERSION,
                                                                 .layout = WIRE_LAYOUT,
                                                                 .library = LIBRARY,
                                                                 .polls = true,
                                                                 .prepare = prepare,
                                                                 .open = open_channel,
                                                                 .run = run,
                                                                 .close = close_channel,
                                                                 .end = end};
